// SPDX-License-Identifier: MIT
/* What every refused region must do: say why in one line, and leave nothing behind. */
#include <glob.h>

#include "rig.h"

#define LOG_PREFIX	";devmempool: "
/* The kernel says these once, under the name of the first module that it did not ship. */
#define TAINT_NOTICE		"loading out-of-tree module"
#define SIGNATURE_NOTICE	"module verification failed"

/* All that a region adds to the machine, but for its pages. */
static char *traces_of_regions(void)
{
	size_t length;
	glob_t found;
	char *text;
	FILE *out = open_memstream(&text, &length);

	CHECK(out);
	if (!glob("{/dev,/sys/module,/sys/class/misc,/sys/bus/platform/devices}/devmempool*",
		  GLOB_BRACE, NULL, &found))
		for (size_t i = 0; i < found.gl_pathc; i++)
			fprintf(out, "%s\n", found.gl_pathv[i]);
	fputs(read_text("/proc/iomem"), out);
	fclose(out);
	return text;
}

static void check_explained(int log, const char *cause)
{
	char *text = kernel_log_read(log), *line = strstr(text, LOG_PREFIX);

	while (line && (line == strstr(line, LOG_PREFIX TAINT_NOTICE) ||
			line == strstr(line, LOG_PREFIX SIGNATURE_NOTICE)))
		line = strstr(line + 1, LOG_PREFIX);
	if (!line || strstr(line + 1, LOG_PREFIX))
		FAIL("not exactly one line of the module's in: %s", text);
	*strchrnul(line, '\n') = '\0';
	CHECK_CONTAINS(line, cause);
	/* The remedy follows the cause, after a colon. */
	CHECK_CONTAINS(strstr(line, cause), ": ");
	close(log);
}

static void check_unchanged(const char *before)
{
	const char *after = traces_of_regions();

	if (strcmp(before, after))
		FAIL("before:\n%s\nafter:\n%s", before, after);
}

void check_refused(struct devmempool_region_create arg, int error, const char *cause)
{
	const char *before = traces_of_regions(), *node;
	int log = kernel_log_open();

	context("a region to be refused for \"%s\"", cause);
	CHECK_ERR(region_try_create(&arg, &node), error);
	CHECK_CONTAINS(arg.out_error, cause);
	/* A full buffer would mean that the remedy was cut short. */
	CHECK_LT(strlen(arg.out_error), sizeof(arg.out_error) - 1);
	check_explained(log, cause);
	check_unchanged(before);
	context("%s", "");
}

void check_load_refused(const char *parameters, int error, const char *cause)
{
	const char *before = traces_of_regions();
	int log = kernel_log_open();

	context("loading with %s", parameters);
	CHECK_ERR(module_load("%s", parameters), error);
	check_explained(log, cause);
	check_unchanged(before);
	context("%s", "");
}
