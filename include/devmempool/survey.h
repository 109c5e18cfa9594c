/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A survey is a copy of all the memory that one stream could have, whoever
 * holds it, merged as if nobody did. It is the ladder's last resort: from it
 * comes either a plan of what to take back, or the reason for a failure.
 * Everything here is called with no lock held.
 */
#ifndef _DEVMEMPOOL_SURVEY_H
#define _DEVMEMPOOL_SURVEY_H

#include <devmempool/client.h>

/**
 * struct dmp_need - the memory that one block needs
 * @shape: the span that would serve best
 * @granule: extents that are multiples of this would serve too; 0 if none would
 * @max_extents: the most extents that would; with 0, not even one span can serve
 * @reuse: the stream's own pending memory would serve
 */
struct dmp_need {
	struct dmp_shape shape;
	u64 granule;
	u32 max_extents;
	bool reuse;
};

/**
 * enum dmp_horizon - when the memory of a survey could be had
 * @DMP_NOW: at once
 * @DMP_SOON: once the streams that are making progress have completed their work
 * @DMP_LATER: once all work has completed and every grace period has ended
 */
enum dmp_horizon {
	DMP_NOW,
	DMP_SOON,
	DMP_LATER,
};

/**
 * struct dmp_quota - a limit, as one stream meets it
 * @bound: which limit
 * @limit: its bytes
 * @used: how many of them are held
 * @room: how many could be had under it
 */
struct dmp_quota {
	enum devmempool_bound bound;
	u64 limit;
	u64 used;
	u64 room;
};

/**
 * struct dmp_survey - a survey
 * @client: who asks
 * @stream: on which stream
 * @reuse: the stream's own pending memory counts
 * @horizon: what else does
 * @since: for DMP_SOON, progress counts after this time in jiffies
 * @incomplete: there were too many spans to copy, so @spans lacks some
 * @err: 0, -ENOMEM or -EINTR
 * @bytes: all that could be had, were there no limit; copied or not
 * @own_bytes: the part of that which is charged to the client's uid
 * @quota: the tightest limit on the stream, its client or its uid
 * @share: the limit that others' guarantees set
 * @spans: the memory
 * @layers: the layers of @spans
 */
struct dmp_survey {
	struct dmp_client *client;
	struct dmp_stream *stream;
	bool reuse;
	enum dmp_horizon horizon;
	u64 since;
	bool incomplete;
	int err;
	u64 bytes;
	u64 own_bytes;
	struct dmp_quota quota;
	struct dmp_quota share;
	struct dmp_spanset spans;
	struct dmp_layers layers;
};

/* The bytes that could be had, in spans of any size. */
static inline u64 dmp_survey_available(const struct dmp_survey *survey)
{
	return min3(survey->bytes, survey->quota.room, survey->share.room);
}

struct dmp_survey *dmp_survey_new(struct dmp_client *client, struct dmp_stream *stream, bool reuse);
void dmp_survey_delete(struct dmp_survey *survey);
int dmp_survey_take(struct dmp_survey *survey, enum dmp_horizon horizon);

/* plan.c */
int dmp_survey_plan(const struct dmp_survey *survey, const struct dmp_need *need,
		    struct dmp_spanset *plan);
u64 dmp_survey_largest(const struct dmp_survey *survey);

#endif /* _DEVMEMPOOL_SURVEY_H */
