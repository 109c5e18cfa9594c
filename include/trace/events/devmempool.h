/* SPDX-License-Identifier: GPL-2.0 */
/* The tracepoints. Where one is about a pool, stream 0 stands for the client's L1. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM devmempool

#if !defined(_TRACE_DEVMEMPOOL_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_DEVMEMPOOL_H

#include <linux/tracepoint.h>

int dmp_trace_start(void);
void dmp_trace_stop(void);

TRACE_EVENT_FN(dmp_alloc,
	TP_PROTO(u64 client, u64 stream, u64 handle, u64 address, u64 length),
	TP_ARGS(client, stream, handle, address, length),
	TP_STRUCT__entry(__field(u64, client) __field(u64, stream) __field(u64, handle)
			 __field(u64, address) __field(u64, length)),
	TP_fast_assign(__entry->client = client; __entry->stream = stream;
		       __entry->handle = handle; __entry->address = address;
		       __entry->length = length;),
	TP_printk("client=%llu stream=%llu handle=0x%llx address=0x%llx length=%llu",
		  __entry->client, __entry->stream, __entry->handle, __entry->address,
		  __entry->length),
	dmp_trace_start, dmp_trace_stop
);

TRACE_EVENT_FN(dmp_free,
	TP_PROTO(u64 client, u64 stream, u64 handle, u64 length, u64 stamp),
	TP_ARGS(client, stream, handle, length, stamp),
	TP_STRUCT__entry(__field(u64, client) __field(u64, stream) __field(u64, handle)
			 __field(u64, length) __field(u64, stamp)),
	TP_fast_assign(__entry->client = client; __entry->stream = stream;
		       __entry->handle = handle; __entry->length = length;
		       __entry->stamp = stamp;),
	TP_printk("client=%llu stream=%llu handle=0x%llx length=%llu stamp=%llu",
		  __entry->client, __entry->stream, __entry->handle, __entry->length,
		  __entry->stamp),
	dmp_trace_start, dmp_trace_stop
);

DECLARE_EVENT_CLASS(dmp_move,
	TP_PROTO(u64 client, u64 stream, u64 address, u64 length),
	TP_ARGS(client, stream, address, length),
	TP_STRUCT__entry(__field(u64, client) __field(u64, stream) __field(u64, address)
			 __field(u64, length)),
	TP_fast_assign(__entry->client = client; __entry->stream = stream;
		       __entry->address = address; __entry->length = length;),
	TP_printk("client=%llu stream=%llu address=0x%llx length=%llu",
		  __entry->client, __entry->stream, __entry->address, __entry->length)
);

DEFINE_EVENT(dmp_move, dmp_grow,
	TP_PROTO(u64 client, u64 stream, u64 address, u64 length),
	TP_ARGS(client, stream, address, length)
);

DEFINE_EVENT(dmp_move, dmp_recycle,
	TP_PROTO(u64 client, u64 stream, u64 address, u64 length),
	TP_ARGS(client, stream, address, length)
);

DECLARE_EVENT_CLASS(dmp_no_memory,
	TP_PROTO(u64 client, u64 stream, u64 length, int reason, u64 largest),
	TP_ARGS(client, stream, length, reason, largest),
	TP_STRUCT__entry(__field(u64, client) __field(u64, stream) __field(u64, length)
			 __field(u64, largest) __field(int, reason)),
	TP_fast_assign(__entry->client = client; __entry->stream = stream;
		       __entry->length = length; __entry->largest = largest;
		       __entry->reason = reason;),
	TP_printk("client=%llu stream=%llu length=%llu reason=%d largest=%llu",
		  __entry->client, __entry->stream, __entry->length, __entry->reason,
		  __entry->largest)
);

DEFINE_EVENT(dmp_no_memory, dmp_wait,
	TP_PROTO(u64 client, u64 stream, u64 length, int reason, u64 largest),
	TP_ARGS(client, stream, length, reason, largest)
);

DEFINE_EVENT(dmp_no_memory, dmp_fail,
	TP_PROTO(u64 client, u64 stream, u64 length, int reason, u64 largest),
	TP_ARGS(client, stream, length, reason, largest)
);

#endif /* _TRACE_DEVMEMPOOL_H */

#include <trace/define_trace.h>
