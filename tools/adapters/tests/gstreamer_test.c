// SPDX-License-Identifier: MIT
/* GStreamer captures from vivid, the kernel's test camera, into buffers of a region's heap. */
#include <gst/allocators/gstdmabuf.h>
#include <gst/gst.h>
#include <linux/dma-heap.h>
#include <sys/ioctl.h>

#include "devmempool.h"
#include "harness.h"

#define FRAMES		10
#define FRAME_SIZE	(320 * 180 * 2)
/* With no text over it, vivid's picture is the same in every frame. */
#define PIPELINE	"v4l2src io-mode=%s num-buffers=%d " \
			"extra-controls=c,osd_text_mode=2 ! " \
			"video/x-raw,format=YUY2,width=320,height=180,framerate=30/1 ! " \
			"fakesink name=sink signal-handoffs=true"

static int heap, frames;
static struct dmp_pool *region;
static char picture[FRAME_SIZE];

static GstFlowReturn heap_alloc_buffer(GstBufferPool *pool, GstBuffer **buffer,
				       GstBufferPoolAcquireParams *params)
{
	struct dma_heap_allocation_data data = { .len = FRAME_SIZE, .fd_flags = O_RDWR };
	GstAllocator *allocator = gst_dmabuf_allocator_new();

	(void)pool;
	(void)params;
	CHECK_SYS(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &data));
	*buffer = gst_buffer_new();
	gst_buffer_append_memory(*buffer, gst_dmabuf_allocator_alloc(allocator, data.fd, data.len));
	gst_object_unref(allocator);
	return GST_FLOW_OK;
}

static void heap_pool_class_init(void *class, void *unused)
{
	(void)unused;
	GST_BUFFER_POOL_CLASS(class)->alloc_buffer = heap_alloc_buffer;
}

/* v4l2src imports the buffers of whatever pool is offered from downstream. */
static GstPadProbeReturn offer_heap(GstPad *pad, GstPadProbeInfo *info, void *pool)
{
	GstQuery *query = GST_PAD_PROBE_INFO_QUERY(info);

	(void)pad;
	if (GST_QUERY_TYPE(query) != GST_QUERY_ALLOCATION)
		return GST_PAD_PROBE_OK;
	gst_query_add_allocation_pool(query, pool, FRAME_SIZE, 2, 0);
	return GST_PAD_PROBE_HANDLED;
}

static uint64_t bytes_in_use(void)
{
	struct dmp_figures figures;

	CHECK_OK(dmp_get_region_figures(region, &figures));
	return figures.bytes[DMP_STATE_LIVE] + figures.bytes[DMP_STATE_EXPORTED];
}

static void take_frame(GstElement *sink, GstBuffer *buffer, GstPad *pad, void *pool)
{
	GstMemory *memory = gst_buffer_peek_memory(buffer, 0);
	int fd;

	(void)sink;
	(void)pad;
	frames++;
	CHECK_EQ(gst_buffer_get_size(buffer), FRAME_SIZE);
	if (!pool) {
		gst_buffer_extract(buffer, 0, picture, FRAME_SIZE);
		return;
	}
	CHECK(gst_is_dmabuf_memory(memory));
	fd = gst_dmabuf_memory_get_fd(memory);
	CHECK_CONTAINS(read_text("/proc/self/fdinfo/%d", fd), "exp_name:\tdevmempool");
	CHECK_GE(bytes_in_use(), 2 * FRAME_SIZE);
	CHECK_EQ(gst_buffer_memcmp(buffer, 0, picture, FRAME_SIZE), 0);
	/* So that the camera must fill it again. */
	CHECK_SYS(munmap(memset(map_range(fd, 0, FRAME_SIZE), 0, FRAME_SIZE), FRAME_SIZE));
}

static void capture(const char *mode, GstBufferPool *pool)
{
	GstElement *pipeline = gst_parse_launch(g_strdup_printf(PIPELINE, mode, FRAMES), NULL);
	GstElement *sink = gst_bin_get_by_name(GST_BIN(pipeline), "sink");
	GstMessage *message;

	if (pool)
		gst_pad_add_probe(gst_element_get_static_pad(sink, "sink"),
				  GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM, offer_heap, pool, NULL);
	g_signal_connect(sink, "handoff", G_CALLBACK(take_frame), pool);
	frames = 0;
	gst_element_set_state(pipeline, GST_STATE_PLAYING);
	message = gst_bus_timed_pop_filtered(GST_ELEMENT_BUS(pipeline), GST_CLOCK_TIME_NONE,
					     GST_MESSAGE_EOS | GST_MESSAGE_ERROR);
	if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_ERROR)
		FAIL("%s", gst_structure_to_string(gst_message_get_structure(message)));
	gst_element_set_state(pipeline, GST_STATE_NULL);
	CHECK_EQ(frames, FRAMES);
}

TEST(gstreamer_captures_into_the_heap)
{
	GType heap_pool;

	CHECK_EQ(shell("modprobe vivid n_devs=1 node_types=0x1 num_inputs=1 input_types=0"), 0);
	region = dmp_open(REGION(.length = 4 * MIB, .heap = "video"));
	CHECK(region);
	heap = CHECK_SYS(open("/dev/dma_heap/video", O_RDWR));

	/* To build a registry, it would load every plugin that is installed. */
	setenv("GST_REGISTRY_DISABLE", "yes", 1);
	gst_init(NULL, NULL);
	CHECK(gst_plugin_load_file(PLUGINS "/libgstcoreelements.so", NULL));
	CHECK(gst_plugin_load_file(PLUGINS "/libgstvideo4linux2.so", NULL));
	heap_pool = g_type_register_static_simple(GST_TYPE_BUFFER_POOL, "HeapPool",
						  sizeof(GstBufferPoolClass), heap_pool_class_init,
						  sizeof(GstBufferPool), NULL, 0);

	capture("mmap", NULL);
	/* The first colour bar differs from the last. */
	CHECK(memcmp(picture, picture + FRAME_SIZE - 4, 4));
	CHECK_EQ(bytes_in_use(), 0);
	capture("dmabuf-import", g_object_new(heap_pool, NULL));
	EVENTUALLY(!bytes_in_use());
}
