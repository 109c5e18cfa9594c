// SPDX-License-Identifier: MIT
/*
 * Streaming from vivid, the kernel's test camera, into exported blocks. It fills
 * frames with the CPU, through the dma-buf's vmap.
 */
#include <glob.h>
#include <linux/videodev2.h>

#include "rig.h"

#define FRAMES	3
#define UNSEEN	0x01

static int camera_open(uint32_t *frame_size)
{
	struct v4l2_format format = {
		.type = V4L2_BUF_TYPE_VIDEO_CAPTURE,
		.fmt.pix = { .width = 320, .height = 180, .pixelformat = V4L2_PIX_FMT_YUYV },
	};
	struct v4l2_requestbuffers buffers = {
		.count = FRAMES,
		.type = V4L2_BUF_TYPE_VIDEO_CAPTURE,
		.memory = V4L2_MEMORY_DMABUF,
	};
	glob_t nodes;
	int camera;

	CHECK_EQ(shell("modprobe vivid n_devs=1 node_types=0x1 num_inputs=1 input_types=0"), 0);
	CHECK_EQ(glob("/dev/video*", 0, NULL, &nodes), 0);
	camera = CHECK_SYS(open(nodes.gl_pathv[0], O_RDWR));
	CHECK_SYS(ioctl(camera, VIDIOC_S_FMT, &format));
	CHECK_SYS(ioctl(camera, VIDIOC_REQBUFS, &buffers));
	*frame_size = format.fmt.pix.sizeimage;
	return camera;
}

static struct v4l2_buffer frame(uint32_t index, int dmabuf)
{
	return (struct v4l2_buffer){
		.index = index,
		.type = V4L2_BUF_TYPE_VIDEO_CAPTURE,
		.memory = V4L2_MEMORY_DMABUF,
		.m.fd = dmabuf,
	};
}

static int queue(int camera, uint32_t index, int dmabuf)
{
	struct v4l2_buffer buffer = frame(index, dmabuf);

	return negative_errno(ioctl(camera, VIDIOC_QBUF, &buffer));
}

static struct v4l2_buffer dequeue(int camera)
{
	struct v4l2_buffer buffer = frame(0, 0);

	CHECK_SYS(ioctl(camera, VIDIOC_DQBUF, &buffer));
	return buffer;
}

static void stream_on(int camera)
{
	CHECK_SYS(ioctl(camera, VIDIOC_STREAMON, &(int){ V4L2_BUF_TYPE_VIDEO_CAPTURE }));
}

TEST(camera_frames_arrive_in_blocks)
{
	uint32_t size;
	int camera = camera_open(&size), fd = client_open(setup_region());
	uint8_t *frames[FRAMES];

	for (int i = 0; i < FRAMES; i++) {
		struct devmempool_block block = ALLOC(fd, .length = size, .flags = EXPORTABLE);

		frames[i] = map_range(fd, block.offset, size);
		memset(frames[i], UNSEEN, size);
		CHECK_OK(queue(camera, i, export_block(fd, block.handle, 0)));
	}
	stream_on(camera);
	for (int i = 0; i < FRAMES; i++) {
		struct v4l2_buffer buffer = dequeue(camera);

		CHECK_EQ(buffer.bytesused, size);
		CHECK(!(buffer.flags & V4L2_BUF_FLAG_ERROR));
		/* No colour bar has such a byte, and the bars differ. */
		CHECK(!memchr(frames[buffer.index], UNSEEN, size));
		CHECK(memcmp(frames[buffer.index] + size - 640, frames[buffer.index] + size - 4, 4));
	}
}

TEST(camera_keeps_blocks_that_are_freed_while_queued)
{
	uint32_t size;
	int camera = camera_open(&size), fd = client_open(setup_region());
	struct devmempool_block queued[FRAMES], rest[SETUP_SIZE / (64 * KIB)];
	uint8_t *base = map_region(fd);
	size_t count = 0;

	for (int i = 0; i < FRAMES; i++) {
		int dmabuf;

		queued[i] = ALLOC(fd, .length = size, .flags = EXPORTABLE);
		dmabuf = export_block(fd, queued[i].handle, 0);
		CHECK_OK(queue(camera, i, dmabuf));
		close(dmabuf);
		block_free(fd, queued[i].handle);
	}
	for (; !TRY_ALLOC(fd, &rest[count], .length = 64 * KIB); count++) {
		for (int i = 0; i < FRAMES; i++)
			CHECK(!blocks_overlap(&rest[count], &queued[i]));
		memset(base + rest[count].offset, UNSEEN, 64 * KIB);
	}
	stream_on(camera);
	for (int i = 0; i < FRAMES; i++)
		dequeue(camera);
	while (count--)
		CHECK_FILLED(base + rest[count].offset, 64 * KIB, UNSEEN);
	CHECK_EQ(REGION_BYTES(fd, EXPORTED), FRAMES * queued[0].length);

	close(camera);
	EVENTUALLY(!REGION_BYTES(fd, EXPORTED));
	ALLOC(fd, .length = size);
}

TEST(camera_cannot_write_a_read_only_block)
{
	uint32_t size;
	int camera = camera_open(&size), fd = client_open(setup_region());
	struct devmempool_block block = ALLOC(fd, .length = size, .flags = EXPORTABLE);

	CHECK(queue(camera, 0, export_block(fd, block.handle, READ_ONLY)));
	CHECK_OK(queue(camera, 0, export_block(fd, block.handle, 0)));
}
