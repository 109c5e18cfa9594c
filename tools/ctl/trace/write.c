// SPDX-License-Identifier: MIT
#include "cli/text.h"
#include "trace/trace.h"
#include "trace/write.h"

void write_header(FILE *out, const char *source)
{
	fprintf(out, "# %s %d\n# source: ", TRACE_SIGNATURE, TRACE_VERSION);
	text_write(out, source, TEXT_TERMINAL);
	fputs("\n# format: `a ID BYTES STREAM` allocates, `f ID STREAM` frees\n", out);
}

void write_allocation(FILE *out, u64 id, u64 size, u32 stream)
{
	fprintf(out, "a %llu %llu %u\n", id, size, stream);
}

void write_free(FILE *out, u64 id, u32 stream)
{
	fprintf(out, "f %llu %u\n", id, stream);
}
