// SPDX-License-Identifier: MIT
/* The calls of calls.def, and their results. */
#include "core.h"

#include <dmp_adapter.h>

enum trait {
	QUICK = 1 << 0,			/* see struct call */
	TAKES_MEMORY = 1 << 1,
	UNOWNED = 1 << 2,		/* needs no open owner */
	RESIZES = 1 << 3,		/* to arg[0] */
	TAKES_ITEM = 1 << 4,
	RELEASES_ITEMS = 1 << 5,
};

struct entry {
	const char *name;
	unsigned int traits;
	int64_t (*attempt)(struct call *c);

	PyObject *(*result)(struct call *c, int64_t returned);
};

/* For a call that returns a pool or a stream. */
static int64_t made(struct call *c, void *pointer)
{
	*(void **)c->out = pointer;
	return pointer ? 0 : -errno;
}

static size_t batch_size(const struct call *c)
{
	return c->data_size / sizeof(uint64_t);
}

static PyObject *result_number(struct call *Py_UNUSED(c), int64_t returned)
{
	return PyLong_FromLongLong(returned);
}

static PyObject *result_value(struct call *c, int64_t Py_UNUSED(returned))
{
	return PyLong_FromUnsignedLongLong(*(uint64_t *)c->out);
}

static PyObject *result_pool(struct call *c, int64_t Py_UNUSED(returned))
{
	return adopt_pool(c->owner, *(void **)c->out);
}

static PyObject *result_stream(struct call *c, int64_t Py_UNUSED(returned))
{
	return adopt(package.stream, c->owner, &(struct object){ .stream = *(void **)c->out });
}

static PyObject *result_block(struct call *c, int64_t Py_UNUSED(returned))
{
	return adopt_block(c, c->out);
}

static PyObject *result_file_block(struct call *c, int64_t returned)
{
	c->flags = DMP_READ_ONLY;
	return result_block(c, returned);
}

/* Read here and not in Python, since another thread may promote the block. */
static struct dmp_stream *parent_stream(const struct call *c)
{
	const struct object *parent = c->owner->object->parent;

	return parent ? parent->stream : NULL;
}

/* Its parent is the attachment, in whose mapping it lies. */
static PyObject *result_granted_block(struct call *c, int64_t returned)
{
	c->flags = c->owner->object->read_only ? DMP_READ_ONLY : 0;
	c->owner->object->has_accepted = true;
	return result_block(c, returned);
}

static PyObject *result_part(struct call *c, int64_t Py_UNUSED(returned))
{
	return make_part(c->owner, c->out);
}

static PyObject *result_location(struct call *c, int64_t Py_UNUSED(returned))
{
	return Py_BuildValue("NK", find_block(c->out), (unsigned long long)c->arg[0]);
}

/* Takes over @item, and drops the list if either is NULL. */
static void append(PyObject **list, PyObject *item)
{
	if (!item || PyList_Append(*list, item))
		Py_CLEAR(*list);
	Py_XDECREF(item);
}

static PyObject *result_blocks(struct call *c, int64_t Py_UNUSED(returned))
{
	const struct dmp_block *blocks = c->out;
	PyObject *list = PyList_New(0);

	for (size_t i = 0; i < batch_size(c); i++) {
		if (list)
			append(&list, adopt_block(c, &blocks[i]));
		else
			dmp_free(NULL, &blocks[i]);
	}
	return list;
}

/* arg[0] is the room for them. With none, the result is their number. */
static PyObject *result_extents(struct call *c, int64_t returned)
{
	PyObject *list = c->arg[0] ? PyList_New(0) : PyLong_FromLongLong(returned);

	for (int64_t i = 0; list && c->arg[0] && i < returned; i++)
		append(&list, to_dict(extent_fields, (struct dmp_extent *)c->out + i));
	return list;
}

#define REPORT(name) \
static PyObject *result_##name(struct call *c, int64_t Py_UNUSED(returned)) \
{ \
	return to_dict(name##_fields, c->out); \
}

REPORT(info)
REPORT(view)
REPORT(figures)
REPORT(arena_figures)

/* Room for any one result. */
union out {
	struct dmp_block block;
	struct dmp_info info;
	struct dmp_view view;
	struct dmp_figures figures;
	struct dmp_arena_figures arena_figures;
};

#define CALL(name, result, traits, expression) \
static int64_t try_##name(struct call *c); \
static const struct entry name##_entry = { #name, traits, try_##name, result_##result }; \
static int64_t try_##name(struct call *c) \
{ \
	(void)c; \
	return expression; \
}
#include "calls.def"
#undef CALL

static const struct entry *const entries[] = {
#define CALL(name, ...) (&name##_entry),
#include "calls.def"
};

/*
 * What a change takes away is out of reach from its start, since Python code runs during the call
 * and could make a view. It is in reach again if the call fails.
 */
static bool begin_change(struct call *c, struct object *object, unsigned int traits)
{
	bool shrinks = traits & RESIZES && c->arg[0] < object->block.size;

	if (object->changes && !(traits & TAKES_ITEM))
		return fail(EBUSY, "a call that is in progress is changing it");
	if (object->pins && (shrinks || traits & RELEASES_ITEMS))
		return fail(EBUSY, "cannot %s while an array, tensor or memoryview of it exists; %s",
			    shrinks ? "shrink a block" : "release an arena", "delete those first");
	if (shrinks)
		object->block.size = c->arg[0];
	object->releases += !!(traits & RELEASES_ITEMS);
	object->changes++;
	return true;
}

static void end_change(struct call *c, struct object *object, unsigned int traits, bool done)
{
	if (traits & RESIZES)
		object->block = c->block;
	object->releases -= !done && traits & RELEASES_ITEMS;
	object->changes--;
}

static PyObject *perform(const struct entry *entry, struct call *c)
{
	bool changes = entry->traits & (RESIZES | TAKES_ITEM | RELEASES_ITEMS);
	struct object *object = NULL;
	PyObject *result = NULL;
	int64_t returned;

	if (!(entry->traits & UNOWNED)) {
		object = use_object(c->owner);
		if (!object)
			return NULL;
		c->pool = object->pool;
		c->stream = object->stream ?: c->stream;
		c->block = object->block;
	}
	c->takes_memory = entry->traits & TAKES_MEMORY;
	if (!changes || begin_change(c, object, entry->traits)) {
		returned = run(c, entry->attempt);
		if (changes)
			end_change(c, object, entry->traits, returned >= 0);
		if (returned >= 0)
			result = entry->result(c, returned);
	}
	put_object(object);
	return result;
}

static const struct entry *find_entry(PyObject *name)
{
	static PyObject *index;
	PyObject *place;

	if (!index) {
		PyObject *dict = PyDict_New();

		for (size_t i = 0; dict && i < ARRAY_SIZE(entries); i++) {
			place = PyLong_FromSize_t(i);
			if (!place || PyDict_SetItemString(dict, entries[i]->name, place))
				Py_CLEAR(dict);
			Py_XDECREF(place);
		}
		index = dict;
	}
	place = index ? PyDict_GetItemWithError(index, name) : NULL;
	if (!place && !PyErr_Occurred())
		PyErr_Format(PyExc_TypeError, "there is no call named %R", name);
	return place ? entries[PyLong_AsSize_t(place)] : NULL;
}

/* Numbers, bytes and a stream, whose object the caller must put. */
static bool parse_arguments(struct call *c, PyObject *const *args, size_t count,
			    struct object **other)
{
	for (size_t i = 0; i < count; i++) {
		if (PyBytes_Check(args[i])) {
			c->data = PyBytes_AsString(args[i]);
			c->data_size = PyBytes_Size(args[i]);
		} else if (!*other && PyObject_TypeCheck(args[i], types.owner)) {
			*other = use_object((struct owner *)args[i]);
			if (!*other)
				return false;
			c->stream = (*other)->stream;
		} else if (!to_unsigned("an argument", args[i], 64, &c->arg[i])) {
			return false;
		}
	}
	return true;
}

/* A result that is a list needs more room than union out. */
static bool make_room(const struct entry *entry, struct call *c)
{
	if (entry->result == result_blocks)
		c->out = PyMem_Calloc(batch_size(c), sizeof(struct dmp_block));
	else if (entry->result == result_extents)
		c->out = c->arg[0] > INT_MAX ? NULL : PyMem_Calloc(c->arg[0], sizeof(struct dmp_extent));
	return c->out || PyErr_NoMemory();
}

PyObject *call_by_name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,
		       PyObject *names)
{
	struct object *other = NULL;
	const struct entry *entry;
	PyObject *result = NULL;
	union out out;
	struct call c = { .out = &out };

	if (count < 2 || count > 2 + (Py_ssize_t)ARRAY_SIZE(c.arg))
		return PyErr_Format(PyExc_TypeError, "expected a name, an owner and a few arguments");
	entry = find_entry(args[0]);
	c.owner = entry ? to_owner(args[1]) : NULL;
	if (!c.owner)
		return NULL;
	c.quick = entry->traits & QUICK;
	if (parse_keywords(&c, names, args + count, false) &&
	    parse_arguments(&c, args + 2, count - 2, &other) && make_room(entry, &c))
		result = perform(entry, &c);
	put_object(other);
	if (c.out != &out)
		PyMem_Free(c.out);
	return result;
}

static bool names_size(PyObject *names)
{
	for (Py_ssize_t i = 0; names && i < Py_SIZE(names); i++)
		if (!PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, i), "size"))
			return true;
	return false;
}

/* The one method with no Python in front of it, which would double the cost of a block. */
static PyObject *stream_alloc(struct owner *self, PyObject *const *args, Py_ssize_t count,
			      PyObject *names)
{
	struct dmp_block block;
	struct call c = { .owner = self, .out = &block };

	if (count + names_size(names) != 1)
		return PyErr_Format(PyExc_TypeError, "alloc() takes one size, and then keywords");
	if ((count && !to_unsigned("size", args[0], 64, c.arg)) ||
	    !parse_keywords(&c, names, args + count, true))
		return NULL;
	c.quick = c.arg[0] < MANY_BYTES;
	return perform(&alloc_entry, &c);
}

PyDoc_STRVAR(alloc_doc,
"alloc($self, /, size, *, zero=False, device_only=False, exportable=False, prefault=False,\n"
"      scatter=False, max_extents=0, alignment=0, timeout=0, label='', session=0, boundary=0,\n"
"      highest=0)\n--\n\n"
"A block that no queued work can still be using, unless device_only allows that.");

PyType_Spec stream_spec = {
	.name = "devmempool._core.Stream",
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	.slots = (PyType_Slot[]) {
		{ Py_tp_methods, (PyMethodDef[]) {
			{ "alloc", METHOD(stream_alloc), METH_FASTCALL | METH_KEYWORDS, alloc_doc },
			{},
		} },
		{},
	},
};
