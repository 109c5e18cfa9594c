// SPDX-License-Identifier: MIT
/* A pickle is a program for a stack machine. This one has only the steps that build plain data. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trace/idmap.h"
#include "trace/pickle.h"

#define HIGHEST_PROTOCOL	5

enum action {
	UNKNOWN, RUN_CODE, PROTOCOL, IGNORE, STOP, MARK, OTHER, UNSIGNED, SIGNED, LONG, TEXT, BYTES,
	NEW_LIST, NEW_DICT, NEW_TUPLE, ADD_ITEMS, ADD_PAIRS, DROP, PUT, MEMOIZE, GET,
};

#define TO_MARK	255

static const struct opcode {
	unsigned char action;
	unsigned char width;	/* of the little-endian operand that follows */
	unsigned char takes;	/* how many values from the stack, or TO_MARK */
} opcodes[256] = {
#define OPCODE(code, what, bytes, values)	[code] = { what, bytes, values }
	OPCODE(0x80, PROTOCOL, 1, 0), OPCODE(0x95, IGNORE, 8, 0), OPCODE('.', STOP, 0, 1),
	OPCODE('(', MARK, 0, 0), OPCODE('0', DROP, 0, 1), OPCODE('1', DROP, 0, TO_MARK),
	OPCODE('N', OTHER, 0, 0), OPCODE(0x88, OTHER, 0, 0), OPCODE(0x89, OTHER, 0, 0),
	OPCODE('G', OTHER, 8, 0), OPCODE('K', UNSIGNED, 1, 0), OPCODE('M', UNSIGNED, 2, 0),
	OPCODE('J', SIGNED, 4, 0), OPCODE(0x8a, LONG, 1, 0), OPCODE(0x8b, BYTES, 4, 0),
	OPCODE(0x8c, TEXT, 1, 0), OPCODE('X', TEXT, 4, 0), OPCODE(0x8d, TEXT, 8, 0),
	OPCODE('U', TEXT, 1, 0), OPCODE('T', TEXT, 4, 0), OPCODE('C', BYTES, 1, 0),
	OPCODE('B', BYTES, 4, 0), OPCODE(0x8e, BYTES, 8, 0), OPCODE(0x96, BYTES, 8, 0),
	OPCODE(']', NEW_LIST, 0, 0), OPCODE(0x8f, NEW_LIST, 0, 0), OPCODE('}', NEW_DICT, 0, 0),
	OPCODE(')', NEW_TUPLE, 0, 0), OPCODE(0x85, NEW_TUPLE, 0, 1), OPCODE(0x86, NEW_TUPLE, 0, 2),
	OPCODE(0x87, NEW_TUPLE, 0, 3), OPCODE('t', NEW_TUPLE, 0, TO_MARK),
	OPCODE(0x91, NEW_TUPLE, 0, TO_MARK), OPCODE('a', ADD_ITEMS, 0, 1),
	OPCODE('e', ADD_ITEMS, 0, TO_MARK), OPCODE(0x90, ADD_ITEMS, 0, TO_MARK),
	OPCODE('s', ADD_PAIRS, 0, 2), OPCODE('u', ADD_PAIRS, 0, TO_MARK), OPCODE('q', PUT, 1, 0),
	OPCODE('r', PUT, 4, 0), OPCODE(0x94, MEMOIZE, 0, 0), OPCODE('h', GET, 1, 0),
	OPCODE('j', GET, 4, 0),
	/* Those that name or call a class or a function. */
	OPCODE('c', RUN_CODE, 0, 0), OPCODE(0x93, RUN_CODE, 0, 0), OPCODE('i', RUN_CODE, 0, 0),
	OPCODE('o', RUN_CODE, 0, 0), OPCODE('R', RUN_CODE, 0, 0), OPCODE('b', RUN_CODE, 0, 0),
	OPCODE(0x81, RUN_CODE, 0, 0), OPCODE(0x92, RUN_CODE, 0, 0), OPCODE(0x82, RUN_CODE, 0, 0),
	OPCODE(0x83, RUN_CODE, 0, 0), OPCODE(0x84, RUN_CODE, 0, 0), OPCODE('P', RUN_CODE, 0, 0),
	OPCODE('Q', RUN_CODE, 0, 0),
#undef OPCODE
};

struct machine {
	struct pickle *pickle;
	struct lines *lines;
	u32 *stack;
	size_t depth;
	size_t deepest;
	u32 *marks;
	size_t mark_count;
	size_t most_marks;
	struct idmap memo;
	u32 memo_count;
	u32 taken;	/* how many values, above the stack's top, the current step has taken */
};

static bool damaged(struct machine *machine)
{
	return lines_fail(machine->lines, "the pickle is damaged near byte %llu",
			  machine->lines->bytes - (machine->lines->end - machine->lines->at));
}

static bool too_large(struct machine *machine)
{
	return lines_fail(machine->lines, "the pickle is past the limit of %u values or %u steps",
			  PICKLE_MAX_VALUES, PICKLE_MAX_STEPS);
}

/* Keeps the first @room of @length bytes. */
static bool read_bytes(struct machine *machine, u64 length, void *kept, size_t room)
{
	for (u64 i = 0; i < length; i++) {
		int byte = lines_character(machine->lines);

		if (byte == EOF)
			return lines_fail(machine->lines, "the pickle is cut short");
		if (i < room)
			((unsigned char *)kept)[i] = byte;
	}
	return true;
}

static u64 little_endian(const unsigned char bytes[8])
{
	u64 number = 0;

	for (int i = 8; i--;)
		number = number << 8 | bytes[i];
	return number;
}

static bool push_index(struct machine *machine, u32 index)
{
	if (machine->depth == PICKLE_MAX_VALUES)
		return too_large(machine);
	if (machine->depth == machine->deepest)
		APPEND(machine->stack, machine->deepest);
	machine->stack[machine->depth++] = index;
	return true;
}

static bool push_mark(struct machine *machine)
{
	if (machine->mark_count == PICKLE_MAX_VALUES)
		return too_large(machine);
	if (machine->mark_count == machine->most_marks)
		APPEND(machine->marks, machine->most_marks);
	machine->marks[machine->mark_count++] = machine->depth;
	return true;
}

static bool push(struct machine *machine, struct pickle_value value)
{
	struct pickle *pickle = machine->pickle;

	*APPEND(pickle->values, pickle->count) = value;
	if (pickle->count > PICKLE_MAX_VALUES)
		return too_large(machine);
	return push_index(machine, pickle->count - 1);
}

static bool push_number(struct machine *machine, u64 number, bool kept)
{
	return push(machine, (struct pickle_value){
		.type = kept ? PICKLE_NUMBER : PICKLE_OTHER, .number = number });
}

static bool push_long(struct machine *machine, u64 length)
{
	unsigned char bytes[9] = { 0 };

	return read_bytes(machine, length, bytes, sizeof(bytes)) &&
	       push_number(machine, little_endian(bytes),
			   length <= 9 && !bytes[8] && (!length || bytes[length - 1] < 0x80));
}

static bool push_text(struct machine *machine, u64 length, bool kept)
{
	struct pickle_value value = { .text = "" };

	if (kept && length < sizeof(value.text))
		value.type = PICKLE_TEXT;
	return read_bytes(machine, length, value.text, sizeof(value.text) - 1) &&
	       push(machine, value);
}

static bool take(struct machine *machine, unsigned int count)
{
	size_t floor = machine->mark_count ? machine->marks[machine->mark_count - 1] : 0;

	if (count == TO_MARK ? !machine->mark_count : machine->depth - floor < count)
		return damaged(machine);
	machine->mark_count -= count == TO_MARK;
	machine->taken = count == TO_MARK ? machine->depth - floor : count;
	machine->depth -= machine->taken;
	return true;
}

static void add_taken(const struct machine *machine, struct pickle_value *parent)
{
	for (u32 i = 0; i < machine->taken; i++)
		*APPEND(parent->items, parent->count) = machine->stack[machine->depth + i];
}

static bool push_tuple(struct machine *machine)
{
	struct pickle_value tuple = { .type = PICKLE_LIST, .items = NULL };

	add_taken(machine, &tuple);
	return push(machine, tuple);
}

static bool add_to_top(struct machine *machine, enum pickle_type type)
{
	struct pickle_value *top;

	if (!machine->depth || (type == PICKLE_DICT && machine->taken % 2))
		return damaged(machine);
	top = &machine->pickle->values[machine->stack[machine->depth - 1]];
	if (top->type != type)
		return damaged(machine);
	add_taken(machine, top);
	return true;
}

static bool remember(struct machine *machine, u64 key)
{
	u32 *index = idmap_at(&machine->memo, key);

	if (!machine->depth)
		return damaged(machine);
	machine->memo_count += *index == IDMAP_NONE;
	*index = machine->stack[machine->depth - 1];
	return machine->memo_count <= PICKLE_MAX_VALUES || too_large(machine);
}

static bool recall(struct machine *machine, u64 key)
{
	u32 index = *idmap_at(&machine->memo, key);

	return index == IDMAP_NONE ? damaged(machine) : push_index(machine, index);
}

static bool perform(struct machine *machine, enum action action, u64 operand)
{
	switch (action) {
	case PROTOCOL:
		return operand <= HIGHEST_PROTOCOL ||
		       lines_fail(machine->lines, "pickle protocol %llu is unknown: save it with %d",
				  operand, HIGHEST_PROTOCOL);
	case IGNORE:
	case DROP:
	case STOP:
		return true;
	case MARK:
		return push_mark(machine);
	case OTHER:
	case UNSIGNED:
	case SIGNED:
		return push_number(machine, operand, action != OTHER && operand <= INT32_MAX);
	case LONG:
		return push_long(machine, operand);
	case TEXT:
	case BYTES:
		return push_text(machine, operand, action == TEXT);
	case NEW_DICT:
		return push(machine, (struct pickle_value){ .type = PICKLE_DICT, .items = NULL });
	case NEW_LIST:
	case NEW_TUPLE:
		return push_tuple(machine);
	case ADD_ITEMS:
	case ADD_PAIRS:
		return add_to_top(machine, action == ADD_PAIRS ? PICKLE_DICT : PICKLE_LIST);
	case PUT:
	case MEMOIZE:
		return remember(machine, action == PUT ? operand : machine->memo_count);
	case GET:
		return recall(machine, operand);
	case RUN_CODE:
		return lines_fail(machine->lines, "the pickle would run code, and is refused: %s",
				  "a memory snapshot is plain data, with no class or function");
	default:
		return damaged(machine);
	}
}

/* True if it reaches the pickle's end. */
static bool run(struct machine *machine)
{
	for (u32 steps = 0; steps < PICKLE_MAX_STEPS; steps++) {
		unsigned char code = 0, operand[8] = { 0 };
		const struct opcode *opcode;

		if (!read_bytes(machine, 1, &code, 1))
			return false;
		opcode = &opcodes[code];
		if (!read_bytes(machine, opcode->width, operand, sizeof(operand)) ||
		    !take(machine, opcode->takes) ||
		    !perform(machine, opcode->action, little_endian(operand)))
			return false;
		if (opcode->action == STOP)
			return true;
	}
	return too_large(machine);
}

const struct pickle_value *pickle_read(struct pickle *pickle, struct lines *lines)
{
	struct machine machine = { .pickle = pickle, .lines = lines };
	const struct pickle_value *result = NULL;

	*pickle = (struct pickle){ 0 };
	if (run(&machine))
		result = &pickle->values[machine.stack[machine.depth]];
	/* Reading to the end also checks a gzip file's sum. */
	if (result && lines_character(lines) != EOF)
		lines_fail(lines, "more follows the pickle's end: give one snapshot at a time");
	free(machine.stack);
	free(machine.marks);
	idmap_release(&machine.memo);
	return lines->error[0] ? NULL : result;
}

void pickle_release(struct pickle *pickle)
{
	for (size_t i = 0; i < pickle->count; i++)
		if (pickle->values[i].type == PICKLE_LIST || pickle->values[i].type == PICKLE_DICT)
			free(pickle->values[i].items);
	free(pickle->values);
}

const struct pickle_value *pickle_get(const struct pickle *pickle, const struct pickle_value *dict,
				      const char *key, enum pickle_type type)
{
	for (u32 i = dict->type == PICKLE_DICT ? dict->count : 0; i; i -= 2) {
		const struct pickle_value *name = pickle_item(pickle, dict, i - 2);
		const struct pickle_value *value = pickle_item(pickle, dict, i - 1);

		if (name->type == PICKLE_TEXT && !strcmp(name->text, key))
			return value->type == type ? value : NULL;
	}
	return NULL;
}
