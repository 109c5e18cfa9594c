// SPDX-License-Identifier: MIT
/* Reads devmempool.conf: sections whose keys are the options of create and of limit. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "region/config.h"
#include "trace/fields.h"

enum section { SECTION_NONE, SECTION_REGION, SECTION_LIMIT, SECTION_CGROUP, SECTIONS };

struct parser {
	struct config *config;
	struct lines *lines;
	enum section section;
	u32 section_line;
	const struct option_spec *given[32];	/* the section's keys so far */
	size_t given_count;
};

static struct config_limit limit;
static u64 version;

static const char *option_version(const char *text, void *target)
{
	return option_positive(text, target) ?: *(u64 *)target > CONFIG_VERSION ?
	       "is of a later release: install a later devmempoolctl" : NULL;
}

static const struct option_spec top_keys[] = {
	{ "version", "N", option_version, &version, NULL, 0 },
	{ 0 }
};

static const struct option_spec limit_keys[] = {
	{ "region", "NAME", option_region_name, limit.region, NULL, 0 },
	{ 0 }
};

static const struct {
	const char *word;
	const char *place;
	const struct option_spec *keys[2];
} sections[] = {
	[SECTION_NONE] = { NULL, "before the first section", { top_keys } },
	[SECTION_REGION] = { "region", "in [region NAME]", { creation_options } },
	[SECTION_LIMIT] = { "limit", "in [limit USER]", { limit_keys, bounds_options } },
	[SECTION_CGROUP] = { "cgroup", "in [cgroup PATH]", { limit_keys, bounds_options } },
};

static bool end_region(struct parser *parser)
{
	struct config *config = parser->config;

	if (!creation.length)
		return lines_fail(parser->lines, "region %s needs a size above 0", creation.name);
	if (creation.max_length && creation.max_length < creation.length)
		return lines_fail(parser->lines, "the max-size of region %s is less than its size",
				  creation.name);
	for (size_t i = 0; i < config->region_count; i++)
		if (!strcmp(config->regions[i].request.name, creation.name))
			return lines_fail(parser->lines, "region %s is on line %u too",
					  creation.name, config->regions[i].line);
	*APPEND(config->regions, config->region_count) =
		(struct config_region){ creation, parser->section_line };
	return true;
}

static bool end_limit(struct parser *parser)
{
	struct config *config = parser->config;

	if (bounds.guarantee > bounds.limit)
		return lines_fail(parser->lines, "the guarantee is more than the max");
	limit.all_regions = !*limit.region;
	if (limit.all_regions)
		strcpy(limit.region, DEVMEMPOOL_DEFAULT_REGION);
	for (size_t i = 0; i < config->limit_count; i++)
		if (config->limits[i].is_cgroup == limit.is_cgroup &&
		    !strcmp(config->limits[i].subject, limit.subject) &&
		    !strcmp(config->limits[i].region, limit.region))
			return lines_fail(parser->lines,
					  "%.40s has a limit in region %s on line %u too",
					  limit.subject, limit.region, config->limits[i].line);
	limit.bounds = bounds;
	limit.line = parser->section_line;
	*APPEND(config->limits, config->limit_count) = limit;
	return true;
}

static bool end_section(struct parser *parser)
{
	u32 line = parser->lines->number;
	bool ok = true;

	parser->lines->number = parser->section_line;
	if (parser->section != SECTION_NONE)
		ok = parser->section == SECTION_REGION ? end_region(parser) : end_limit(parser);
	parser->lines->number = line;
	return ok;
}

static enum section find_section(const char *word)
{
	for (enum section section = SECTION_REGION; section < SECTIONS; section++)
		if (!strcasecmp(word, sections[section].word))
			return section;
	return SECTION_NONE;
}

static bool begin_section(struct parser *parser, char *text)
{
	char *end = strchr(text, ']');
	const char *problem, *name;
	struct fields words = { 0 }, rest = { 0 };

	if (end)
		*end++ = '\0';
	if (!end || fields_split(&rest, end, ' ') || rest.count ||
	    fields_split(&words, text, ' ') ||
	    words.count != 2 || !find_section(words.text[0]))
		return lines_fail(parser->lines,
				  "expected [region NAME], [limit USER] or [cgroup PATH]");
	if (parser->config->region_count + parser->config->limit_count == CONFIG_MAX_SECTIONS)
		return lines_fail(parser->lines, "more than the limit of %d sections",
				  CONFIG_MAX_SECTIONS);
	name = words.text[1];
	parser->section = find_section(words.text[0]);
	parser->section_line = parser->lines->number;
	parser->given_count = 0;
	creation = (struct devmempool_region_create){ 0 };
	bounds = (struct bounds){ .limit = DEVMEMPOOL_NO_LIMIT };
	limit = (struct config_limit){ 0 };
	limit.is_cgroup = parser->section == SECTION_CGROUP;
	if (parser->section == SECTION_REGION)
		problem = option_region_name(name, creation.name);
	else
		problem = snprintf(limit.subject, sizeof(limit.subject), "%s", name) <
			  (int)sizeof(limit.subject) ? NULL : "is too long";
	return !problem || lines_fail(parser->lines, "'%.40s' %s", name, problem);
}

/* Keys may be spelt as the module's parameters are, with '_'. */
static const struct option_spec *find_key(struct parser *parser, char *key)
{
	const struct option_spec * const *tables = sections[parser->section].keys;
	char known[200] = "";

	for (char *letter = key; *letter; letter++)
		*letter = *letter == '_' ? '-' : tolower((unsigned char)*letter);
	for (size_t i = 0; i < ARRAY_SIZE(sections->keys) && tables[i]; i++) {
		for (const struct option_spec *option = tables[i]; option->name; option++) {
			size_t length = strlen(known);

			if (!strcmp(option->name, key))
				return option;
			snprintf(known + length, sizeof(known) - length, "%s%s", length ? ", " : "",
				 option->name);
		}
	}
	lines_fail(parser->lines, "'%.40s' is no key %s; use %s", key,
		   sections[parser->section].place, known);
	return NULL;
}

static bool read_setting(struct parser *parser, char *line)
{
	char *separator = line + strcspn(line, "=:#");
	bool has_separator = *separator && *separator != '#';
	const struct option_spec *option;
	const char *problem, *value;
	struct fields fields;

	if (has_separator)
		*separator = '=';
	problem = fields_split(&fields, line, '=');
	if (problem)
		return lines_fail(parser->lines, "%s", problem);
	if (!fields.count)
		return true;
	if (fields.count == 1 && has_separator)
		return lines_fail(parser->lines,
				  "'%.40s' has no value: give one, or remove the line",
				  fields.text[0]);
	if (fields.count != 2)
		return lines_fail(parser->lines,
				  "expected 'KEY = VALUE', or a section in [brackets]");
	option = find_key(parser, fields.text[0]);
	if (!option)
		return false;
	for (size_t i = 0; i < parser->given_count; i++)
		if (parser->given[i] == option)
			return lines_fail(parser->lines, "%s is given twice", option->name);
	parser->given[parser->given_count++] = option;
	value = fields.text[1];
	problem = option->parse(value, option->target);
	return !problem ||
	       lines_fail(parser->lines, "%s: '%.70s' %s", option->name, value, problem);
}

static bool read_line(struct parser *parser, char *line)
{
	/* No name or value has a ';', which starts a comment in many such files. */
	line[strcspn(line, ";")] = '\0';
	line += strspn(line, " \t");
	if (*line == '[')
		return end_section(parser) && begin_section(parser, line + 1);
	return read_setting(parser, line);
}

bool config_read(struct config *config, const char *path, char error[LINES_ERROR_SIZE])
{
	struct parser parser = { .config = config, .lines = lines_open(path, CONFIG_MAX_BYTES) };
	char *line;

	*config = (struct config){ 0 };
	while ((line = lines_next(parser.lines)) && read_line(&parser, line))
		;
	end_section(&parser);
	memcpy(error, parser.lines->error, LINES_ERROR_SIZE);
	lines_close(parser.lines);
	if (error[0])
		config_release(config);
	return !error[0];
}

void config_release(struct config *config)
{
	free(config->regions);
	free(config->limits);
}
