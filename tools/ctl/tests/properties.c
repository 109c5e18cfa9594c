// SPDX-License-Identifier: MIT
/* Seeded properties of everything that reads a user's file. Run under ASan and UBSan. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "cli/size.h"
#include "cli/text.h"
#include "region/config.h"
#include "../../selftests/harness/tap.h"
#include "trace/trace.h"

#define MAX_BLOCKS	40
#define PICK(...)	pick((const char *[]){ __VA_ARGS__, NULL })

/* The truth that every spelling must give back. Block i is live from lower[i] to upper[i]. */
struct model {
	struct trace trace;
	u64 id[MAX_BLOCKS];
	u32 lower[MAX_BLOCKS];
	u32 upper[MAX_BLOCKS];
};

struct file {
	char *bytes;
	size_t length;
};

typedef void speller(FILE *out, const struct model *model);

static u64 state;
static char path[32];
static int scratch;

static u64 below(u64 bound)
{
	return scramble(state += 0x9e3779b97f4a7c15ULL) % bound;
}

static const char *pick(const char * const *choices)
{
	size_t count = 0;

	while (choices[count])
		count++;
	return choices[below(count)];
}

static void invent(struct model *model)
{
	u32 live[MAX_BLOCKS], live_count = 0, blocks = 1 + below(MAX_BLOCKS);
	struct trace *trace = &model->trace;

	*model = (struct model){ 0 };
	while (live_count || trace->block_count < blocks) {
		u32 block = trace->block_count;

		if (block < blocks && (!live_count || below(2))) {
			/* Sparse, and never that of another block. */
			model->id[block] = below(1ULL << below(57)) * 64 + block;
			model->lower[block] = trace->event_count;
			trace_add_allocation(trace, 1 + below(1ULL << below(48)), 0, 0);
			live[live_count++] = block;
		} else {
			u32 *victim = &live[below(live_count)];

			model->upper[*victim] = trace->event_count;
			trace_add_free(trace, *victim, 0, 0);
			*victim = live[--live_count];
		}
	}
}

static void spell_number(FILE *out, u64 number)
{
	fprintf(out, PICK("%llu", "%llu", "0x%llx", "\"%llu\"", "%llu.0", "0%llu"), number);
}

static void spell_events(FILE *out, const struct model *model)
{
	const char *gap = PICK(" ", "  ", "\t", ",", ";", ", "), *end = PICK("\n", "\r\n", "\r");

	fprintf(out, "%s%s%s", PICK("", "\xef\xbb\xbf"), PICK("", "A run of my model", "# note"),
		end);
	for (size_t i = 0; i < model->trace.event_count; i++) {
		const struct trace_event *event = &model->trace.events[i];

		fprintf(out, "%s%s", event->is_free ? PICK("f", "F", "free") : PICK("a", "A"), gap);
		spell_number(out, model->id[event->block]);
		if (!event->is_free) {
			fputs(gap, out);
			spell_number(out, model->trace.blocks[event->block].size);
		}
		fprintf(out, "%s0%s%s%s", gap, PICK("", "", " ", " # why"), end, PICK("", "", end));
	}
}

static void spell_lifetimes(FILE *out, const struct model *model)
{
	const char *names[5] = { PICK("id", "ID"), PICK("lower", "Lower"),
				 PICK("upper", "\"UPPER\""), PICK("size", "Bytes"), "note" };
	const char *gap = PICK(",", ";", "\t", " , "), *end = PICK("\n", "\r\n", "\r");
	u32 shift = below(5), stride = 1 + below(4), first = below(MAX_BLOCKS);

	fprintf(out, "%s%s%s", PICK("", "\xef\xbb\xbf"), PICK("", "Buffers, 2026", "[export]"),
		end);
	for (u32 i = 0; i < 5; i++)
		fprintf(out, "%s%s", names[(shift + i * stride) % 5], i < 4 ? gap : end);
	for (size_t row = 0; row < model->trace.block_count; row++) {
		u32 block = (first + row) % model->trace.block_count;
		u64 values[] = { model->id[block], model->lower[block], model->upper[block],
				 model->trace.blocks[block].size, 7 };

		for (u32 i = 0; i < 5; i++) {
			spell_number(out, values[(shift + i * stride) % 5]);
			fputs(i < 4 ? gap : end, out);
		}
	}
}

static void spell_profile(FILE *out, const struct model *model)
{
	size_t count = model->trace.event_count, first = below(count);
	const char *gap = PICK("", " ", "\r\n\t");
	bool bare = below(2);

	fputs(bare ? "[" : "{\"other\": [{\"a\": [1e3, null]}, \"]\\\"\"], \"traceEvents\": [",
	      out);
	/* Out of order, as the events of several threads are. */
	for (size_t i = 0; i < count; i++) {
		size_t time = (first + i) % count;
		const struct trace_event *event = &model->trace.events[time];

		fputs(PICK("", "{\"name\": \"aten::add\", \"args\": {\"Bytes\": 1}},"), out);
		fprintf(out, "{\"ts\":%s1700000000000000.%03zu, \"args\": {\"Addr\": %llu,%s", gap,
			time, model->id[event->block], gap);
		fprintf(out, "\"Bytes\": %s%llu, \"Device Type\": 1, \"Device Id\": 0},%s",
			event->is_free ? "-" : "", model->trace.blocks[event->block].size, gap);
		fprintf(out, "\"name\": \"%s\"}%s", PICK("[memory]", "\\u005bmemory]"),
			i + 1 < count ? "," : "");
	}
	fputs(bare ? "]" : "]}", out);
}

static void pickle_text(FILE *out, const char *text)
{
	fprintf(out, "\x8c%c%s%s", (int)strlen(text), text, PICK("", "\x94"));
}

static void pickle_number(FILE *out, const char *key, u64 number)
{
	pickle_text(out, key);
	fputs("\x8a\x09", out);
	for (int i = 0; i < 9; i++, number >>= 8)
		fputc(number & 0xff, out);
}

static void spell_snapshot(FILE *out, const struct model *model)
{
	fputs("\x80\x04}", out);
	pickle_text(out, "device_traces");
	fputs("](]\x94(", out);
	for (size_t i = 0; i < model->trace.event_count; i++) {
		const struct trace_event *event = &model->trace.events[i];

		fputs("}(", out);
		pickle_text(out, "action");
		pickle_text(out, event->is_free ? "free_requested" : "alloc");
		pickle_number(out, "addr", model->id[event->block]);
		pickle_number(out, "size", model->trace.blocks[event->block].size);
		pickle_text(out, "frames");
		fputs(PICK("]u", "K\x01N\x86u", "]q\377h\377au"), out);
	}
	fputs("ees.", out);
}

static void spell_config(FILE *out, const struct model *model)
{
	fputs("version = 1\n", out);
	for (size_t i = 0; i < model->trace.block_count && i < 4; i++)
		fprintf(out, "[region r%zu]\nsize = %llu\n%s\n[limit u%zu] # why\nmax = \"1G\"\n",
			i, model->trace.blocks[i].size,
			PICK("heap: h", "bind = pci/0000:00:03.0", "; no"),
			i);
}

static struct file spell(speller *speller, const struct model *model)
{
	struct file file;
	FILE *out = open_memstream(&file.bytes, &file.length);

	speller(out, model);
	fclose(out);
	return file;
}

static void save(struct file file)
{
	if (ftruncate(scratch, 0) || pwrite(scratch, file.bytes, file.length, 0) < 0)
		abort();
}

static void damage(struct file *file)
{
	static const char telling[] = "\n\r\",;#[]{}-0.9ax(e\\\x80\xff=";
	size_t at = below(file->length), from = below(file->length);

	switch (below(5)) {
	case 0:
		file->bytes[at] = below(256);
		break;
	case 1:
		file->bytes[at] = telling[below(sizeof(telling))];
		break;
	case 2:
		memmove(file->bytes + at, file->bytes + from,
			below(file->length - max_u64(at, from)) % 40);
		break;
	case 3:
		memmove(file->bytes + at, file->bytes + at + 1, file->length - at - 1);
		break;
	default:
		file->length = below(4) ? file->length : at + 1;
	}
}

static bool is_same(const struct trace *a, const struct trace *b)
{
	if (a->event_count != b->event_count || a->peak_bytes != b->peak_bytes)
		return false;
	for (size_t i = 0; i < a->event_count; i++)
		if (a->events[i].block != b->events[i].block ||
		    a->events[i].is_free != b->events[i].is_free ||
		    a->blocks[a->events[i].block].size != b->blocks[b->events[i].block].size)
			return false;
	return true;
}

/* All that replay relies on. */
static bool is_playable(const struct trace *trace)
{
	bool *freed = must_calloc(trace->block_count, sizeof(*freed)), ok = true;
	u64 live = 0, peak = 0, total = 0, peak_total = 0, born = 0;

	for (size_t i = 0; ok && i < trace->event_count; i++) {
		const struct trace_event *event = &trace->events[i];
		u64 change;

		ok = event->stream < trace->stream_count &&
		     (event->is_free ? event->block < born && !freed[event->block] :
				       event->block == born++);
		if (!ok)
			break;
		freed[event->block] = event->is_free;
		change = (event->is_free ? -1 : 1) * trace->blocks[event->block].size;
		total += change;
		peak_total = max_u64(peak_total, total);
		live += trace_is_preexisting(trace, event->block) ? 0 : change;
		peak = max_u64(peak, live);
	}
	free(freed);
	return ok && born == trace->block_count && peak == trace->peak_bytes &&
	       peak_total == trace->peak_total;
}

static bool trace_holds(const struct model *model, bool damaged, char *error)
{
	struct trace trace;
	bool ok;

	if (!trace_read(&trace, path, NULL, error))
		return damaged && strstr(error, path);
	ok = is_playable(&trace) && (damaged || is_same(&trace, &model->trace));
	trace_release(&trace);
	return ok;
}

static bool config_holds(const struct model *model, bool damaged, char *error)
{
	struct config config;
	bool ok;

	if (!config_read(&config, path, error))
		return damaged && strstr(error, path);
	ok = damaged || config.region_count == min_u64(model->trace.block_count, 4);
	for (size_t i = 0; i < config.region_count; i++)
		ok &= damaged ? config.regions[i].request.length > 0 :
				config.regions[i].request.length == model->trace.blocks[i].size;
	config_release(&config);
	return ok;
}

static bool holds(speller *speller, bool damaged, u64 rounds)
{
	char error[LINES_ERROR_SIZE];
	bool ok = true;

	while (ok && rounds--) {
		struct model model;
		struct file file;

		invent(&model);
		file = spell(speller, &model);
		for (int harms = damaged ? 1 + below(3) : 0; harms--;)
			damage(&file);
		save(file);
		ok = (speller == spell_config ? config_holds : trace_holds)(&model, damaged, error);
		if (!ok) {
			printf("# %s\n# ", error);
			text_write(stdout, file.bytes, TEXT_JSON);
			putchar('\n');
		}
		free(file.bytes);
		trace_release(&model.trace);
	}
	return ok;
}

static bool sizes_round_trip(u64 rounds)
{
	while (rounds--) {
		u64 number = below(~0ULL) >> below(64), power = 1 + below(4), parsed;
		char text[32];

		snprintf(text, sizeof(text), "%llu%c%s", number, PICK(" KMGT", " kmgt")[power],
			 PICK("", "B", "iB"));
		if (number >> (64 - 10 * power) ? !parse_size(text, &parsed) :
		    parse_size(text, &parsed) || parsed != number << 10 * power)
			return false;
	}
	return true;
}

static bool text_stays_text(u64 rounds)
{
	bool ok = true;

	while (ok && rounds--) {
		enum text_syntax syntax = below(TEXT_METRIC + 1);
		char label[32] = "";
		struct file file;
		FILE *out = open_memstream(&file.bytes, &file.length);

		for (size_t i = below(sizeof(label)); i--;)
			label[i] = 1 + below(255);
		text_write(out, label, syntax);
		fclose(out);
		for (const char *at = file.bytes; *at; at++) {
			ok &= *at >= ' ' && *at <= '~' &&
				!(syntax == TEXT_XML && strchr("<>\"'", *at));
			if (syntax != TEXT_JSON && syntax != TEXT_METRIC)
				continue;
			ok &= *at != '"';
			if (*at == '\\')
				ok &= at[1] &&
					strchr(syntax == TEXT_JSON ? "\"\\u" : "\"\\", *++at);
		}
		free(file.bytes);
	}
	return ok;
}

int main(void)
{
	static const struct {
		const char *name;
		speller *speller;
	} formats[] = {
		{ "events", spell_events }, { "lifetimes", spell_lifetimes },
		{ "a profile", spell_profile }, { "a snapshot", spell_snapshot },
		{ "a configuration", spell_config },
	};
	u64 rounds = strtoull(getenv("DMP_ROUNDS") ?: "300", NULL, 0);
	char name[80];

	state = getenv("DMP_SEED") ? strtoull(getenv("DMP_SEED"), NULL, 0) : (u64)time(NULL);
	printf("# DMP_SEED=%llu\n", state);
	scratch = memfd_create("trace", 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", scratch);
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		snprintf(name, sizeof(name), "%s: every spelling reads the same", formats[i].name);
		tap_result(holds(formats[i].speller, false, rounds), name);
		snprintf(name, sizeof(name), "%s: damage gives a message or a usable result",
			 formats[i].name);
		tap_result(holds(formats[i].speller, true, 4 * rounds), name);
	}
	tap_result(sizes_round_trip(10 * rounds), "a size is exact, or refused if it overflows");
	tap_result(text_stays_text(10 * rounds), "any label stays text in every syntax");
	return tap_finish();
}
