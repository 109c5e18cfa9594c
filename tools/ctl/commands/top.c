// SPDX-License-Identifier: MIT
/* devmempoolctl top */
#include <stdlib.h>
#include <time.h>

#include "cli/report.h"
#include "cli/screen.h"
#include "command.h"
#include "region/status.h"

static struct status_options shown;
static double interval = 1;
static u64 frames;

static const char *option_seconds(const char *text, void *target)
{
	char *end;
	double seconds = strtod(text, &end);

	*(double *)target = seconds;
	return !*end && seconds >= 0.01 && seconds <= 86400 ? NULL :
	       "is not a number of seconds from 0.01 to 86400";
}

static const struct option_spec options[] = {
	{ "interval", "SECONDS", option_seconds, &interval, "between reports; 1 by default", 'i' },
	{ "count", "N", option_positive, &frames, "stop after N reports", 'n' },
	{ "client", "ID", option_positive, &shown.client, "only this client", 0 },
	{ "layers", NULL, option_flag, &shown.layers, "show the layers too", 0 },
	{ 0 }
};

static void show_frame(bool in_place)
{
	time_t now = time(NULL);
	char clock[16], *text = NULL;
	size_t length;
	FILE *out = in_place ? open_memstream(&text, &length) : stdout;

	if (!out)
		die(EXIT_REFUSED, "out of memory");
	strftime(clock, sizeof(clock), "%T", localtime(&now));
	if (!report_as_json)
		fprintf(out, "%s%s, every %g s%s\n", in_place ? "" : "\n", clock, interval,
			in_place ? "; q quits" : "");
	report_status(out, &shown);
	if (in_place && !fclose(out))
		screen_show(text);
	free(text);
}

static int run(int argc __always_unused, char **argv __always_unused)
{
	bool in_place = !report_as_json && screen_is_smart();

	do
		show_frame(in_place);
	while (!fflush(stdout) && (!frames || --frames) && screen_wait(interval) != 'q');
	return EXIT_OK;
}

const struct command top_command = {
	.name = "top",
	.summary = "Show the status live, with the clients that hold most first",
	.details = "Away from a terminal, one report follows another. In JSON, each is a line.",
	.examples = "top\n"
		    "top --json --interval 0.5 --count 10",
	.options = { options, region_options, json_options },
	.run = run,
};
