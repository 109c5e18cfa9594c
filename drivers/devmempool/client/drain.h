/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Finding the memory that streams have and the map does not show: in their rings, caches and
 * leases, or pending. Unless it says otherwise, each function is called with no lock held.
 *
 * A scope is an account, and means the streams of the clients that pay into it. It is only
 * compared, so it need not exist any more. No fixed pool is in any scope but its own.
 */
#ifndef _DEVMEMPOOL_DRAIN_H
#define _DEVMEMPOOL_DRAIN_H

#include "client/l2.h"
#include "region/search.h"

/* How often a stream is locked to be drained once. Each time moves a few spans at least. */
#define DMP_DRAIN_STEPS	(DMP_MAX_BLOCKS / 16)

/* drain.c */
void dmp_stream_delist(struct dmp_stream *stream);
bool dmp_stream_needs_drain(const struct dmp_stream *stream);
int dmp_stream_drain(struct dmp_stream *stream, bool visitor, u64 least);
int dmp_client_drain(struct dmp_client *client, bool visitor);
void dmp_glance(struct dmp_region *region);
struct dmp_stream *dmp_next_active(struct dmp_region *region, const struct dmp_account *scope,
				   struct dmp_stream *prev);
int dmp_drain_active(struct dmp_region *region, const struct dmp_client *self,
		     const struct dmp_account *scope);
void dmp_stream_disarm(struct dmp_stream *stream);
void dmp_arm(struct dmp_stream *self, const struct dmp_account *scope);
void dmp_disarm(struct dmp_stream *self, const struct dmp_account *scope);

/* Drains a scope for the client @self, which may be NULL. */
static inline int dmp_drain(struct dmp_region *region, const struct dmp_client *self,
			    const struct dmp_account *scope)
{
	dmp_glance(region);
	return dmp_drain_active(region, self, scope);
}

/*
 * Visits the streams that had more than live blocks at the last glance, by client, with a
 * reference to that. With @scope NULL they are all there are. Put the client to break out.
 */
#define dmp_for_each_active(stream, region, scope) \
	for ((stream) = NULL; ((stream) = dmp_next_active(region, scope, stream));)

/**
 * enum dmp_sources - what counts as a hole, beside the idle spans of the index and of L1
 * @DMP_REUSABLE: what the asker's stream has pending, and could reuse for the device
 * @DMP_CACHED: what other streams have cached, if they have not been drained
 * @DMP_MOVING: what streams that make progress have pending
 * @DMP_PENDING: all that is pending, or in a quarantine that will end by itself
 */
enum dmp_sources {
	DMP_REUSABLE = BIT(0),
	DMP_CACHED = BIT(1),
	DMP_MOVING = BIT(2),
	DMP_PENDING = BIT(3),
};

/**
 * struct dmp_survey - the holes that there would be, were some of the streams' memory idle
 * @stream: who asks, or NULL for a report
 * @viewer: the client that asks, or NULL
 * @sources: enum dmp_sources
 * @incomplete: some stream had too many spans to copy
 * @bytes: the bytes of all holes, copied or not
 * @own: the spans that were found in the asker's client
 * @own_stream: the bytes of those that are in its stream
 * @foreign: the spans of the other client that is being surveyed
 * @holes: the holes that those lie in, and any that the caller adds
 */
struct dmp_survey {
	struct dmp_stream *stream;
	const struct dmp_client *viewer;
	unsigned int sources;
	bool incomplete;
	u64 bytes;
	struct dmp_spanset own;
	u64 own_stream;
	struct dmp_spanset foreign;
	struct dmp_holes holes;
};

/* survey.c */
void dmp_survey_init(struct dmp_survey *survey, struct dmp_region *region,
		     const struct dmp_client *viewer, struct dmp_stream *stream);
void dmp_survey_fini(struct dmp_survey *survey);
int dmp_survey_take(struct dmp_survey *survey, const struct dmp_account *scope,
		    unsigned int sources);

#endif /* _DEVMEMPOOL_DRAIN_H */
