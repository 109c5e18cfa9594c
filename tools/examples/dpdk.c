// SPDX-License-Identifier: MIT
/*
 * DPDK on a fixed pool, which is mapped for VFIO once. Port 0 sends packets that
 * each have a block of their own, and port 1 receives them into one large block.
 * The arguments are those of DPDK's EAL; `tools/vm/test example-dpdk` runs it.
 */
#include <stdio.h>
#include <unistd.h>

#include <rte_ethdev.h>

#include "example.h"

#define POOL_SIZE	(4096 * KIB)
/* DPDK maps its own memory from 4 GiB up, and x86 has its MSIs just below that. */
#define POOL_ADDRESS	(1ULL << 30)
#define PACKETS		10000
#define WINDOW		32
#define RING		128
#define MBUFS		(4 * RING)

enum { SENDER, RECEIVER, PORTS };

static struct dmp_stream *stream;

static int dpdk_must(int result, const char *what)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s: %s", what, rte_strerror(result == -1 ? rte_errno : -result));
	return result;
}

static void map_pool(struct rte_device *device)
{
	struct dmp_view range;

	must(dmp_fix(stream, POOL_SIZE, 0));
	must(dmp_set_address(stream, POOL_ADDRESS));
	must(dmp_get_fixed(stream, &range));
	/* All of DPDK's devices are in one container, so this serves both ports. */
	dpdk_must(rte_extmem_register(range.cpu, range.size, NULL, 0, getpagesize()), "register");
	dpdk_must(rte_dev_dma_map(device, range.cpu, range.dev, range.size), "map the pool");
}

static struct rte_mempool *make_receive_buffers(struct dmp_block *block)
{
	struct rte_pktmbuf_extmem memory = { .elt_size = RTE_MBUF_DEFAULT_BUF_SIZE };

	must(dmp_alloc(stream, MBUFS * memory.elt_size, 0, block));
	memory.buf_ptr = block->cpu;
	memory.buf_iova = block->dev;
	memory.buf_len = block->size;
	return rte_pktmbuf_pool_create_extbuf("receive", MBUFS, 0, 0, memory.elt_size,
					      SOCKET_ID_ANY, &memory, 1);
}

static void start_port(uint16_t port, struct rte_mempool *buffers)
{
	struct rte_eth_conf configuration = {};
	struct rte_eth_link link;

	dpdk_must(rte_eth_dev_configure(port, 1, 1, &configuration), "configure a port");
	dpdk_must(rte_eth_rx_queue_setup(port, 0, RING, SOCKET_ID_ANY, NULL, buffers), "rx queue");
	dpdk_must(rte_eth_tx_queue_setup(port, 0, RING, SOCKET_ID_ANY, NULL), "tx queue");
	dpdk_must(rte_eth_dev_start(port), "start a port");
	do
		dpdk_must(rte_eth_link_get(port, &link), "read the link");
	while (!link.link_status);
}

/* Writes a broadcast frame whose length and bytes follow from its number. */
static void write_packet(uint8_t *bytes, unsigned int number, size_t length)
{
	struct rte_ether_hdr *header = (struct rte_ether_hdr *)bytes;

	for (size_t i = 0; i < length; i++)
		bytes[i] = (number >> i % 2 * 8) + i;
	memset(&header->dst_addr, 0xff, sizeof(header->dst_addr));
	header->ether_type = RTE_BE16(0x88b5);
}

static size_t packet_length(unsigned int number)
{
	return 60 + number * 37 % 1455;
}

/* A port's driver lets go of its mbufs when it likes, and in any order. */
static void packet_sent(void *bytes __rte_unused, void *point)
{
	must(dmp_complete(stream, (uintptr_t)point));
}

static void send_packet(struct rte_mempool *headers, unsigned int number)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(headers);
	struct rte_mbuf_ext_shared_info *shared;
	struct dmp_block block;
	int64_t point;

	if (!mbuf)
		errx(EXIT_FAILURE, "out of mbufs");
	must(dmp_alloc(stream, packet_length(number), 0, &block));
	write_packet(block.cpu, number, block.size);
	point = must(dmp_submit(stream));

	shared = rte_mbuf_to_priv(mbuf);
	shared->free_cb = packet_sent;
	shared->fcb_opaque = (void *)(uintptr_t)point;
	rte_mbuf_ext_refcnt_set(shared, 1);
	rte_pktmbuf_attach_extbuf(mbuf, block.cpu, block.dev, block.size, shared);
	rte_pktmbuf_append(mbuf, block.size);
	while (!rte_eth_tx_burst(SENDER, 0, &mbuf, 1))
		rte_pause();
	must(dmp_free_at(stream, &block, point));
}

/* Checks the packets that have arrived, from number @next on, and returns how many. */
static unsigned int receive_packets(const struct dmp_block *buffers, unsigned int next)
{
	struct rte_mbuf *mbufs[WINDOW];
	uint8_t expected[RTE_ETHER_MAX_LEN];
	unsigned int count = rte_eth_rx_burst(RECEIVER, 0, mbufs, WINDOW);

	for (unsigned int i = 0; i < count; i++, next++) {
		size_t length = packet_length(next);

		write_packet(expected, next, length);
		if (mbufs[i]->data_len != length ||
		    memcmp(rte_pktmbuf_mtod(mbufs[i], void *), expected, length))
			errx(EXIT_FAILURE, "packet %u is not as it was sent", next);
		if (rte_mbuf_data_iova(mbufs[i]) - buffers->dev >= buffers->size)
			errx(EXIT_FAILURE, "packet %u arrived outside the pool", next);
	}
	rte_pktmbuf_free_bulk(mbufs, count);
	return count;
}

int main(int argc, char **argv)
{
	struct dmp_pool *pool = must_have(dmp_open(NULL));
	struct rte_mempool *headers, *buffers;
	unsigned int sent = 0, received = 0;
	struct rte_eth_dev_info info;
	struct dmp_block block;
	struct dmp_view range;

	setlinebuf(stdout);
	dpdk_must(rte_eal_init(argc, argv), "start DPDK");
	if (rte_eth_dev_count_avail() != PORTS)
		errx(EXIT_FAILURE, "this needs two ports that are wired to each other");
	dpdk_must(rte_eth_dev_info_get(SENDER, &info), "find the device");
	stream = must_have(dmp_stream_create_with(pool, DMP_STREAM_UNORDERED));
	map_pool(info.device);
	buffers = make_receive_buffers(&block);
	headers = rte_pktmbuf_pool_create("send", MBUFS, 0, sizeof(struct rte_mbuf_ext_shared_info),
					  0, SOCKET_ID_ANY);
	dpdk_must(buffers && headers ? 0 : -1, "make the mbufs");
	for (int port = 0; port < PORTS; port++)
		start_port(port, buffers);

	puts("started");
	while (received < PACKETS) {
		while (sent < PACKETS && sent - received < WINDOW)
			send_packet(headers, sent++);
		received += receive_packets(&block, received);
	}
	printf("sent and received %u packets in pool memory: all match\n", received);

	/* Stopping a port frees the mbufs that it still has, which completes their points. */
	for (int port = 0; port < PORTS; port++)
		dpdk_must(rte_eth_dev_stop(port), "stop a port");
	rte_mempool_free(buffers);
	must(dmp_free(stream, &block));
	must(dmp_get_fixed(stream, &range));
	dpdk_must(rte_dev_dma_unmap(info.device, range.cpu, range.dev, range.size), "unmap");
	dpdk_must(rte_extmem_unregister(range.cpu, range.size), "unregister");
	must(dmp_stream_destroy(stream));
	dmp_close(pool);
	return rte_eal_cleanup();
}
