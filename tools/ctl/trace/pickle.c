// SPDX-License-Identifier: MIT
/* A pickle is a program for a stack machine. This one has only the steps that build plain data. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trace/pickle.h"

#define HIGHEST_PROTOCOL	5

enum action {
	UNKNOWN, RUN_CODE, PROTOCOL, IGNORE, STOP, MARK, OTHER, NUMBER, LONG, TEXT, BYTES,
	NEW_LIST, NEW_DICT, ADD_ITEMS, ADD_PAIRS, DROP, PUT, MEMOIZE, GET,
};

#define TO_MARK	255

static const struct opcode {
	unsigned char action;
	unsigned char width;	/* of the little-endian operand that follows */
	unsigned char takes;	/* how many values from the stack, or TO_MARK */
} opcodes[256] = {
	[0x80] = { PROTOCOL, 1, 0 },		/* PROTO */
	[0x95] = { IGNORE, 8, 0 },		/* FRAME */
	['.'] = { STOP, 0, 1 },			/* STOP */
	['('] = { MARK, 0, 0 },			/* MARK */
	['0'] = { DROP, 0, 1 },			/* POP */
	['1'] = { DROP, 0, TO_MARK },		/* POP_MARK */
	['N'] = { OTHER, 0, 0 },		/* NONE */
	[0x88] = { OTHER, 0, 0 },		/* NEWTRUE */
	[0x89] = { OTHER, 0, 0 },		/* NEWFALSE */
	['G'] = { OTHER, 8, 0 },		/* BINFLOAT */
	['K'] = { NUMBER, 1, 0 },		/* BININT1 */
	['M'] = { NUMBER, 2, 0 },		/* BININT2 */
	['J'] = { NUMBER, 4, 0 },		/* BININT */
	[0x8a] = { LONG, 1, 0 },		/* LONG1 */
	[0x8b] = { BYTES, 4, 0 },		/* LONG4 */
	[0x8c] = { TEXT, 1, 0 },		/* SHORT_BINUNICODE */
	['X'] = { TEXT, 4, 0 },			/* BINUNICODE */
	[0x8d] = { TEXT, 8, 0 },		/* BINUNICODE8 */
	['U'] = { TEXT, 1, 0 },			/* SHORT_BINSTRING */
	['T'] = { TEXT, 4, 0 },			/* BINSTRING */
	['C'] = { BYTES, 1, 0 },		/* SHORT_BINBYTES */
	['B'] = { BYTES, 4, 0 },		/* BINBYTES */
	[0x8e] = { BYTES, 8, 0 },		/* BINBYTES8 */
	[0x96] = { BYTES, 8, 0 },		/* BYTEARRAY8 */
	[']'] = { NEW_LIST, 0, 0 },		/* EMPTY_LIST */
	[0x8f] = { NEW_LIST, 0, 0 },		/* EMPTY_SET */
	['}'] = { NEW_DICT, 0, 0 },		/* EMPTY_DICT */
	[')'] = { NEW_LIST, 0, 0 },		/* EMPTY_TUPLE */
	[0x85] = { NEW_LIST, 0, 1 },		/* TUPLE1 */
	[0x86] = { NEW_LIST, 0, 2 },		/* TUPLE2 */
	[0x87] = { NEW_LIST, 0, 3 },		/* TUPLE3 */
	['t'] = { NEW_LIST, 0, TO_MARK },	/* TUPLE */
	[0x91] = { NEW_LIST, 0, TO_MARK },	/* FROZENSET */
	['a'] = { ADD_ITEMS, 0, 1 },		/* APPEND */
	['e'] = { ADD_ITEMS, 0, TO_MARK },	/* APPENDS */
	[0x90] = { ADD_ITEMS, 0, TO_MARK },	/* ADDITEMS */
	['s'] = { ADD_PAIRS, 0, 2 },		/* SETITEM */
	['u'] = { ADD_PAIRS, 0, TO_MARK },	/* SETITEMS */
	['q'] = { PUT, 1, 0 },			/* BINPUT */
	['r'] = { PUT, 4, 0 },			/* LONG_BINPUT */
	[0x94] = { MEMOIZE, 0, 0 },		/* MEMOIZE */
	['h'] = { GET, 1, 0 },			/* BINGET */
	['j'] = { GET, 4, 0 },			/* LONG_BINGET */
	['c'] = { RUN_CODE, 0, 0 },		/* GLOBAL */
	[0x93] = { RUN_CODE, 0, 0 },		/* STACK_GLOBAL */
	['i'] = { RUN_CODE, 0, 0 },		/* INST */
	['o'] = { RUN_CODE, 0, 0 },		/* OBJ */
	['R'] = { RUN_CODE, 0, 0 },		/* REDUCE */
	['b'] = { RUN_CODE, 0, 0 },		/* BUILD */
	[0x81] = { RUN_CODE, 0, 0 },		/* NEWOBJ */
	[0x92] = { RUN_CODE, 0, 0 },		/* NEWOBJ_EX */
	[0x82] = { RUN_CODE, 0, 0 },		/* EXT1 */
	[0x83] = { RUN_CODE, 0, 0 },		/* EXT2 */
	[0x84] = { RUN_CODE, 0, 0 },		/* EXT4 */
	['P'] = { RUN_CODE, 0, 0 },		/* PERSID */
	['Q'] = { RUN_CODE, 0, 0 },		/* BINPERSID */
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
	u32 *memo;	/* by key: a value's index plus 1, or 0 */
	size_t memo_size;
	u32 memo_count;
	u32 taken;	/* how many values, above the stack's top, the current step has taken */
};

static bool fail_as_corrupt(struct machine *machine)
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
	struct pickle_value value = {
		.type = kept ? PICKLE_TEXT : PICKLE_OTHER, .count = length, .text = ""
	};

	return read_bytes(machine, length, value.text, sizeof(value.text) - 1) &&
	       push(machine, value);
}

static bool take(struct machine *machine, unsigned int count)
{
	size_t floor = machine->mark_count ? machine->marks[machine->mark_count - 1] : 0;

	if (count == TO_MARK ? !machine->mark_count : machine->depth - floor < count)
		return fail_as_corrupt(machine);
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

static bool push_list(struct machine *machine)
{
	struct pickle_value list = { .type = PICKLE_LIST, .items = NULL };

	add_taken(machine, &list);
	return push(machine, list);
}

static bool add_to_top(struct machine *machine, enum pickle_type type)
{
	struct pickle_value *top;

	if (!machine->depth || (type == PICKLE_DICT && machine->taken % 2))
		return fail_as_corrupt(machine);
	top = &machine->pickle->values[machine->stack[machine->depth - 1]];
	if (top->type != type)
		return fail_as_corrupt(machine);
	add_taken(machine, top);
	return true;
}

/* Picklers number the memo's keys from 0, so an array serves. */
static bool remember(struct machine *machine, u64 key)
{
	if (!machine->depth)
		return fail_as_corrupt(machine);
	if (key >= PICKLE_MAX_VALUES)
		return too_large(machine);
	while (machine->memo_size <= key)
		*APPEND(machine->memo, machine->memo_size) = 0;
	machine->memo_count += !machine->memo[key];
	machine->memo[key] = machine->stack[machine->depth - 1] + 1;
	return true;
}

static bool recall(struct machine *machine, u64 key)
{
	if (key >= machine->memo_size || !machine->memo[key])
		return fail_as_corrupt(machine);
	return push_index(machine, machine->memo[key] - 1);
}

static bool perform(struct machine *machine, enum action action, u64 operand)
{
	switch (action) {
	case PROTOCOL:
		return operand <= HIGHEST_PROTOCOL ||
		       lines_fail(machine->lines,
				  "pickle protocol %llu is unknown: save it with %d",
				  operand, HIGHEST_PROTOCOL);
	case IGNORE:
	case DROP:
	case STOP:
		return true;
	case MARK:
		return push_mark(machine);
	case OTHER:
	case NUMBER:
		return push_number(machine, operand, action == NUMBER && operand <= INT32_MAX);
	case LONG:
		return push_long(machine, operand);
	case TEXT:
	case BYTES:
		return push_text(machine, operand, action == TEXT);
	case NEW_DICT:
		return push(machine, (struct pickle_value){ .type = PICKLE_DICT, .items = NULL });
	case NEW_LIST:
		return push_list(machine);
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
		return fail_as_corrupt(machine);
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
	free(machine.memo);
	return lines->error[0] ? NULL : result;
}

void pickle_release(struct pickle *pickle)
{
	for (size_t i = 0; i < pickle->count; i++)
		if (pickle->values[i].type == PICKLE_LIST || pickle->values[i].type == PICKLE_DICT)
			free(pickle->values[i].items);
	free(pickle->values);
}

bool pickle_is_text(const struct pickle_value *value, const char *text)
{
	return value && value->type == PICKLE_TEXT && value->count == strlen(text) &&
	       !strncmp(value->text, text, sizeof(value->text) - 1);
}

const struct pickle_value *pickle_get(const struct pickle *pickle, const struct pickle_value *dict,
				      const char *key, enum pickle_type type)
{
	for (u32 i = dict->type == PICKLE_DICT ? dict->count : 0; i; i -= 2) {
		const struct pickle_value *name = pickle_item(pickle, dict, i - 2);
		const struct pickle_value *value = pickle_item(pickle, dict, i - 1);

		if (pickle_is_text(name, key))
			return value->type == type ? value : NULL;
	}
	return NULL;
}
