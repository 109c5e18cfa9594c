/* SPDX-License-Identifier: MIT */
#ifndef CTL_PICKLE_H
#define CTL_PICKLE_H

#include "trace/lines.h"

#define PICKLE_MAX_VALUES	(1U << 25)
#define PICKLE_MAX_STEPS	(1U << 28)

enum pickle_type {
	PICKLE_OTHER,	/* nothing is kept of it: a float, bytes, a negative number... */
	PICKLE_NUMBER,
	PICKLE_TEXT,
	PICKLE_LIST,	/* a tuple or a set, too */
	PICKLE_DICT,	/* its items are keys and values in turn */
};

struct pickle_value {
	enum pickle_type type;
	u32 count;		/* of its items, or of a text's bytes */
	union {
		u64 number;
		char text[16];	/* only its start */
		u32 *items;
	};
};

/* The plain data of a Python pickle. Nothing here can import or call: such a pickle is refused. */
struct pickle {
	struct pickle_value *values;
	size_t count;
};

/* Returns the outermost value, or NULL after lines_fail(). Release the pickle either way. */
const struct pickle_value *pickle_read(struct pickle *pickle, struct lines *lines);
void pickle_release(struct pickle *pickle);

static inline const struct pickle_value *pickle_item(const struct pickle *pickle,
						     const struct pickle_value *parent, u32 index)
{
	return &pickle->values[parent->items[index]];
}

/* Compares the length and the start that is kept. @value may be NULL. */
bool pickle_is_text(const struct pickle_value *value, const char *text);

/* NULL unless @dict is a dict, and has a value of that type under @key. */
const struct pickle_value *pickle_get(const struct pickle *pickle, const struct pickle_value *dict,
				      const char *key, enum pickle_type type);

#endif
