// SPDX-License-Identifier: MIT
#include "cli/report.h"
#include "region/names.h"
#include "replay/summary.h"

void report_preexisting(u64 bytes, u64 peak_total)
{
	report_bytes("preexisting", bytes ? "Preexisting" : NULL, bytes);
	report_bytes("peak_total", bytes ? "Peak in total" : NULL, peak_total);
}

void report_work(const struct replay_plan *plan, const struct replay_result *result)
{
	report_count("events", "Events", result->total.events);
	report_count("allocations", "Allocations", result->allocations);
	report_count("streams", result->streams > 1 ? "Streams" : NULL, result->streams);
	report_count("lag", plan->lag ? "Lag" : NULL, plan->lag);
	report_count("waits", plan->wait ? "Waits" : NULL, result->waits);
	report_bytes("peak_requested", "Peak requested", result->peak_requested);
	report_preexisting(result->preexisting, result->peak_total);
}

void report_extents(const struct replay_plan *plan, const struct replay_result *result)
{
	report_count("scattered", plan->scatter ? "Scattered blocks" : NULL, result->scattered);
	report_real("extents_mean", plan->scatter ? "Extents, mean" : NULL,
		    ratio(result->extents, result->allocations), 3, "");
	report_count("extents_max", plan->scatter ? "Extents, most" : NULL, result->most_extents);
}

void report_failure(const struct replay_result *result)
{
	const struct replay_failure *failure = &result->failure;

	if (result->status == EXIT_OK) {
		report_text("failure", NULL, NULL);
		return;
	}
	report_object("failure");
	report_text("trace", NULL, failure->trace->name);
	report_count("line", NULL, failure->line);
	report_count("size", NULL, failure->size);
	report_text("reason", NULL, reason_name(failure->error));
	report_count("largest", NULL, failure->largest);
	report_text("message", NULL, failure->text);
	report_close();
}
