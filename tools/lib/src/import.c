// SPDX-License-Identifier: MIT
/* Blocks whose memory is not the client's own: dma-bufs, grants and files' bytes. */
#include <sys/mman.h>
#include <unistd.h>

#include "table.h"

/* A granted block leaves its lease for good, so a stream that grants is better off with none. */
#define GRANT_PAUSE	1024

/* A @size of 0 stands for all of the dma-buf. */
static int import_dmabuf(struct dmp_stream *stream, int dmabuf, uint64_t size, unsigned int flags,
			 const struct dmp_options *options, struct dmp_block *block)
{
	struct devmempool_import arg = {
		.size = sizeof(arg), .flags = flags & ~DMP_MAP, .fd = dmabuf,
	};
	struct alloc_ctx ctx;
	int err;

	err = dmpi_alloc_begin(&ctx, stream, 0, 0, options, block) ?:
	      check_flags(flags, DMP_READ_ONLY | DMP_MAP);
	if (err)
		return err;
	if (ctx.request.alignment || ctx.request.deadline || ctx.request.granule ||
	    ctx.request.max_extents || ctx.request.boundary || ctx.request.highest)
		return dmpi_fail(EINVAL, "an import's options take only a label and a session");
	arg.stream = stream->id;
	arg.label = ctx.request.label;
	arg.session = ctx.request.session;
	err = call(stream->pool, DEVMEMPOOL_IOC_IMPORT, &arg);
	if (err == -EBADF)
		return dmpi_fail(EBADF, "descriptor %d is not a dma-buf%s", dmabuf,
				 arg.flags ? "" : ", or is read-only and needs DMP_READ_ONLY");
	if (err == -EOPNOTSUPP)
		return dmpi_fail(EOPNOTSUPP,
				 "descriptor %d cannot be mapped for this region's device: its memory is beyond the device's DMA mask, or its exporter refuses",
				 dmabuf);
	if (err)
		return dmpi_fail_call(err, "cannot import descriptor %d", dmabuf);
	memcpy((char *)block + MODULE_PART, &arg.out_block, sizeof(arg.out_block));
	fill_block(stream->pool, block, size ?: block->length);
	ctx.extras.dmabuf = dmabuf;
	if (flags & DMP_MAP)
		ctx.extras.protection = PROT_READ | (flags & DMP_READ_ONLY ? 0 : PROT_WRITE);
	return dmpi_publish_or_discard(stream, block, &ctx.extras);
}

int dmp_import(struct dmp_stream *stream, int dmabuf, unsigned int flags,
	       const struct dmp_options *options, struct dmp_block *block)
{
	return import_dmabuf(stream, dmabuf, 0, flags, options, block);
}

static int fail_no_attachment(uint64_t attachment)
{
	return dmpi_fail(ENOENT, "there is no attachment %#" PRIx64 ": %s", attachment,
			 "its importer has gone, or has not imported a pool of this client");
}

int64_t dmp_grant(const struct dmp_block *block, uint64_t attachment)
{
	struct devmempool_grant arg = { .size = sizeof(arg), .attachment = attachment };
	struct lease *lease = lease_for(block);
	int err = check_live(block);

	if (err)
		return err;
	if (lease && load_relaxed(&lease->stream->lease_pause) != NEVER_LEASE)
		store_relaxed(&lease->stream->lease_pause, GRANT_PAUSE);
	arg.handle = block->handle;
	err = call(block->pool, DEVMEMPOOL_IOC_GRANT, &arg);
	if (err == -ENOENT)
		return fail_no_attachment(attachment);
	if (err == -EINVAL)
		return dmpi_fail(EINVAL, "cannot grant the block: %s",
				 "it must be plain or windowed, and lie in the pool that was imported");
	return err ? dmpi_fail_call(err, "cannot grant a block") : (int64_t)arg.out_grant;
}

int dmp_revoke(struct dmp_pool *pool, uint64_t attachment)
{
	struct devmempool_grant arg = {
		.size = sizeof(arg), .flags = DEVMEMPOOL_GRANT_REVOKE, .attachment = attachment,
	};
	int err = check_pool(pool);

	if (err)
		return err;
	err = call(pool, DEVMEMPOOL_IOC_GRANT, &arg);
	if (err == -ENOENT)
		return fail_no_attachment(attachment);
	if (err == -EBUSY)
		return dmpi_fail(EBUSY, "cannot take grants back from an importer that may write");
	return err ? dmpi_fail_call(err, "cannot take grants back") : 0;
}

int dmp_accept(struct dmp_stream *stream, const struct dmp_block *attachment, uint64_t grant,
	       struct dmp_block *block)
{
	struct devmempool_accept arg = { .size = sizeof(arg), .grant = grant };
	int err = check_stream(stream) ?: check_live(attachment) ?: check_given(block, "result");
	struct tracked *tracked;
	char *base;

	if (err)
		return err;
	base = attachment->cpu;
	arg.stream = stream->id;
	arg.attachment = attachment->handle;
	err = call(stream->pool, DEVMEMPOOL_IOC_ACCEPT, &arg);
	if (err == -ENOENT)
		return dmpi_fail(ENOENT, "there is no grant %" PRIu64 ": %s", grant,
				 "it has been accepted or taken back, or is for another attachment");
	if (err == -EINVAL)
		return dmpi_fail(EINVAL, "an attachment is an import of a dma-buf from dmp_export_fixed()");
	if (err)
		return dmpi_fail_call(err, "cannot accept grant %" PRIu64, grant);
	memcpy((char *)block + MODULE_PART, &arg.out_block, sizeof(arg.out_block));
	fill_block(stream->pool, block, arg.out_requested);
	err = dmpi_publish_or_discard(stream, block, NULL);
	if (err || !base)
		return err;
	block->cpu = base + block->offset;
	pthread_mutex_lock(&stream->pool->lock);
	if (!dmpi_track(stream->pool, arg.attachment, &tracked))
		tracked->has_accepted = true;
	pthread_mutex_unlock(&stream->pool->lock);
	return 0;
}

static int call_load(struct dmp_pool *pool, struct devmempool_load *arg)
{
	int err = call_until(pool, DEVMEMPOOL_IOC_LOAD, arg, arg->deadline);
	const char *why = NULL;

	if (err == -EMFILE || err == -ENFILE || err == -EOPNOTSUPP)
		return dmpi_fail_export(err, "file");
	if (err == -EBADF)
		why = "it is not a regular file that is open for reading";
	else if (err == -ERANGE)
		why = "the file does not have those bytes";
	else if (err == -ESTALE)
		why = "the file keeps changing; try again once it has been written";
	else if (err == -EPERM)
		why = "this process may not read the file";
	if (why)
		return dmpi_fail(-err, "cannot load descriptor %d: %s", arg->fd, why);
	if (err)
		return dmpi_fail_shortage(pool, err, arg->out_largest, "cannot load descriptor %d",
					  arg->fd);
	return 0;
}

int dmp_export_file(struct dmp_pool *pool, int file, uint64_t offset, uint64_t size,
		    uint64_t deadline)
{
	struct devmempool_load arg = {
		.size = sizeof(arg), .fd = file, .offset = offset, .length = size, .deadline = deadline,
	};

	return check_pool(pool) ?: call_load(pool, &arg) ?: arg.out_fd;
}

int dmp_load(struct dmp_stream *stream, int file, uint64_t offset, uint64_t size,
	     const struct dmp_options *options, struct dmp_block *block)
{
	struct dmp_options rest = options ? *options : (struct dmp_options){ 0 };
	struct devmempool_load arg = {
		.size = sizeof(arg), .fd = file, .offset = offset, .length = size,
		.deadline = rest.deadline,
	};
	int err = check_stream(stream) ?: check_given(block, "result") ?: call_load(stream->pool, &arg);

	if (err)
		return err;
	rest.deadline = 0;
	err = import_dmabuf(stream, arg.out_fd, arg.out_length,
			    DMP_READ_ONLY | (has_pointers(stream->pool) ? DMP_MAP : 0), &rest, block);
	close(arg.out_fd);
	return err;
}
