// SPDX-License-Identifier: MIT
/* Has edu copy one block to another, with the installed header and library. */
#include <devmempool.h>
#include <err.h>
#include <string.h>

#include "edu.h"

int main(void)
{
	static const char text[] = "through the device";
	struct dmp_pool *pool = dmp_open(NULL);
	struct dmp_stream *stream = pool ? dmp_stream_create(pool) : NULL;
	struct dmp_block from, to;
	struct edu edu;
	int64_t point;

	if (!stream || dmp_alloc(stream, sizeof(text), 0, &from) ||
	    dmp_alloc(stream, sizeof(text), DMP_ZERO, &to))
		errx(1, "%s", dmp_last_error());
	memcpy(from.cpu, text, sizeof(text));
	dmp_sync(&from, 0, sizeof(text), DMP_TO_DEVICE);
	dmp_sync(&to, 0, sizeof(text), DMP_TO_DEVICE);

	point = dmp_submit(stream);
	if (edu_open(&edu) || edu_copy(&edu, to.dev, from.dev, sizeof(text)))
		errx(1, "cannot drive edu");
	dmp_complete(stream, point);

	dmp_sync(&to, 0, sizeof(text), DMP_FROM_DEVICE);
	if (memcmp(to.cpu, text, sizeof(text)))
		errx(1, "the copy differs");
	dmp_free(stream, &from);
	dmp_free(stream, &to);
	dmp_close(pool);
	return 0;
}
