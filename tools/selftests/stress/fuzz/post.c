// SPDX-License-Identifier: MIT
/* Passing descriptors from worker to worker. */
#include <sys/socket.h>

#include "fuzz.h"

static int post[2];

union one_descriptor {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

void post_open(void)
{
	/* Small, so that parcels in transit hold little of a region. */
	int bytes = 4096;

	CHECK_SYS(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, post));
	CHECK_SYS(setsockopt(post[0], SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes)));
}

static struct msghdr envelope(struct iovec *body, union one_descriptor *control)
{
	return (struct msghdr){ .msg_iov = body, .msg_iovlen = 1, .msg_control = control,
				.msg_controllen = sizeof(*control) };
}

bool post_send(const struct parcel *parcel)
{
	union one_descriptor control = {
		.header = { .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET,
			    .cmsg_type = SCM_RIGHTS },
	};
	struct iovec body = { (void *)parcel, sizeof(*parcel) };
	struct msghdr message = envelope(&body, &control);

	memcpy(CMSG_DATA(&control.header), &parcel->fd, sizeof(int));
	if (sendmsg(post[0], &message, 0) > 0)
		return true;
	CHECK_EQ(errno, EAGAIN);
	return false;
}

bool post_receive(struct parcel *parcel)
{
	struct iovec body = { parcel, sizeof(*parcel) };
	union one_descriptor control;
	struct msghdr message = envelope(&body, &control);

	if (recvmsg(post[1], &message, 0) < 0) {
		CHECK_EQ(errno, EAGAIN);
		return false;
	}
	CHECK(CMSG_FIRSTHDR(&message));
	memcpy(&parcel->fd, CMSG_DATA(&control.header), sizeof(int));
	return true;
}

void parcel_unpack(const struct parcel *parcel, uint64_t *random)
{
	uint8_t *memory;

	if (parcel->kind == PARCEL_PIPE) {
		memory = malloc(parcel->length);
		CHECK_EQ(read(parcel->fd, memory, parcel->length), parcel->length);
		mark_check_own(memory, parcel->length, parcel->mark);
		free(memory);
		close(parcel->fd);
		return;
	}
	memory = mmap(NULL, parcel->length, PROT_READ, MAP_SHARED, parcel->fd, 0);
	CHECK(memory != MAP_FAILED);
	/* The mapping alone must keep it alive. */
	close(parcel->fd);
	if (parcel->kind == PARCEL_DMABUF)
		mark_check(memory, parcel->length, parcel->mark, parcel->tag);
	else
		for (int i = 0; i < 8; i++)
			mark_probe(memory + random_below(random, parcel->length / CELL) * CELL,
				   parcel->mark);
	CHECK_SYS(munmap(memory, parcel->length));
}
