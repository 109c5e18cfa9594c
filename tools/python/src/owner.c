// SPDX-License-Identifier: MIT
/* Objects and their owners: see core.h. */
#include "core.h"

#include <search.h>
#include <structmember.h>

/* Every block that has not ended, for Pool.lookup(). */
static void *blocks;

static int compare(const void *left, const void *right)
{
	const struct dmp_block *a = &((const struct object *)left)->block;
	const struct dmp_block *b = &((const struct object *)right)->block;

	if (a->pool != b->pool)
		return (uintptr_t)a->pool < (uintptr_t)b->pool ? -1 : 1;
	return (a->handle > b->handle) - (a->handle < b->handle);
}

static void drop_reference(const struct dmp_block *block, uint64_t point)
{
	if (point == ALL_POINTS)
		dmp_free(NULL, block);
	else
		dmp_free_at(NULL, block, point);
}

/* A stream with work in flight refuses to end, and then keeps its memory until its pool does. */
static void end(const struct object *object)
{
	if (object->block.pool) {
		tdelete(object, &blocks, compare);
		drop_reference(&object->block, object->last_point);
	} else if (dmp_stream_id(object->stream)) {
		dmp_stream_destroy(object->stream);
	} else {
		dmp_close(object->pool);
	}
}

static void free_if_unknown(struct object *object)
{
	if (!object->users && LIST_EMPTY(&object->owners))
		PyMem_Free(object);
}

void put_object(struct object *object)
{
	while (object && !--object->users) {
		struct object *parent = object->parent;

		end(object);
		free_if_unknown(object);
		object = parent;
	}
}

struct owner *to_owner(PyObject *value)
{
	if (PyObject_TypeCheck(value, types.owner))
		return (struct owner *)value;
	PyErr_Format(PyExc_TypeError, "expected a pool, a stream or a block, not %R", value);
	return NULL;
}

struct object *open_object(struct owner *owner)
{
	if (owner->open)
		return owner->object;
	if (!owner->parent)
		return fail_closed("the pool is closed");
	return fail_closed(owner->object->stream ? "the stream or its pool is closed" :
			   "the block is freed, or its stream or pool closed");
}

/* For put_object(). */
struct object *use_object(struct owner *owner)
{
	struct object *object = open_object(owner);

	if (object)
		object->users++;
	return object;
}

/* The last reference to a block goes with its last pin. The others go at once. */
static void give_up_block(struct object *object, uint64_t point)
{
	if (!object->extra_references) {
		if (object->last_point != ALL_POINTS)
			object->last_point = point;
		return;
	}
	object->extra_references--;
	drop_reference(&object->block, point);
	/* Work on this owner's views may yet be submitted. */
	if (object->pins && point == ALL_POINTS)
		object->last_point = ALL_POINTS;
}

static void close_owner(struct owner *owner, uint64_t point)
{
	PyObject *on_close = owner->on_close, *held = NULL, *result;

	if (!owner->open)
		return;
	owner->open = false;
	owner->on_close = NULL;
	if (owner->parent)
		LIST_REMOVE(owner, sibling);
	/* A child's on_close may drop that child, and with it the last reference to this. */
	if (!LIST_EMPTY(&owner->children))
		held = Py_NewRef((PyObject *)owner);
	while (!LIST_EMPTY(&owner->children))
		close_owner(LIST_FIRST(&owner->children), ALL_POINTS);
	give_up_block(owner->object, point);
	put_object(owner->object);
	Py_XDECREF(held);
	if (!on_close)
		return;
	result = PyObject_CallNoArgs(on_close);
	if (!result)
		PyErr_WriteUnraisable(on_close);
	Py_XDECREF(result);
	Py_DECREF(on_close);
}

/* The caller drops the reference to any earlier parent. */
static void set_parent(struct owner *owner, struct owner *parent)
{
	if (owner->open && owner->parent)
		LIST_REMOVE(owner, sibling);
	owner->parent = (struct owner *)Py_XNewRef((PyObject *)parent);
	if (owner->open && parent)
		LIST_INSERT_HEAD(&parent->children, owner, sibling);
}

static void attach(struct owner *owner, struct object *object, struct owner *parent)
{
	object->users++;
	owner->object = object;
	owner->open = true;
	LIST_INSERT_HEAD(&object->owners, owner, twin);
	set_parent(owner, parent);
	/* Another thread may have closed the parent during the call that made this. */
	if (parent && !parent->open)
		close_owner(owner, ALL_POINTS);
}

/* Ends @made if it fails. The caller is a user of @parent, and becomes one of the result. */
static struct object *new_object(const struct object *made, struct object *parent)
{
	struct object *object = PyMem_Malloc(sizeof(*object));

	if (object)
		*object = *made;
	if (!object || (made->block.pool && !tsearch(object, &blocks, compare))) {
		end(made);
		PyMem_Free(object);
		return (void *)PyErr_NoMemory();
	}
	object->users = 1;
	object->parent = parent;
	if (parent)
		parent->users++;
	return object;
}

PyObject *adopt(PyTypeObject *type, struct owner *parent, const struct object *made)
{
	struct object *object = new_object(made, parent->object);
	PyObject *owner = object ? PyType_GenericAlloc(type, 0) : NULL;

	if (owner)
		attach((struct owner *)owner, object, parent);
	put_object(object);
	return owner;
}

PyObject *adopt_pool(struct owner *owner, struct dmp_pool *pool)
{
	struct object *object = new_object(&(struct object){ .pool = pool }, NULL);
	bool is_new = !owner->object;

	if (!object)
		return NULL;
	if (is_new)
		attach(owner, object, NULL);
	put_object(object);
	return is_new ? none() : fail(EINVAL, "a pool is opened only once");
}

PyObject *adopt_block(const struct call *call, const struct dmp_block *block)
{
	struct object made = {
		.block = *block,
		.read_only = block->kind == DMP_KIND_IMPORTED && call->flags & DMP_READ_ONLY,
	};
	PyObject *self = (PyObject *)call->owner, *owner, *joined;

	owner = adopt(block->kind == DMP_KIND_ARENA ? package.arena : package.block, call->owner,
		      &made);
	if (!owner)
		return NULL;
	((struct owner *)owner)->label = Py_XNewRef(call->label);
	if (!call->options.session)
		return owner;
	joined = PyObject_CallMethod(self, "_join_session", "KO",
				     (unsigned long long)call->options.session, owner);
	if (!joined)
		Py_CLEAR(owner);
	Py_XDECREF(joined);
	return owner;
}

/* Its oldest open owner, or None. */
PyObject *find_block(const struct dmp_block *block)
{
	struct object **object = tfind(&(struct object){ .block = *block }, &blocks, compare);
	PyObject *found = Py_None;
	struct owner *owner;

	if (!object)
		return none();
	/* An owner's weak references and attributes go, and run code, before it is closed. */
	LIST_FOREACH(owner, &(*object)->owners, twin)
		if (owner->open && Py_REFCNT((PyObject *)owner))
			found = (PyObject *)owner;
	return Py_NewRef(found);
}

static PyObject *owner_ref(struct owner *self, PyObject *Py_UNUSED(unused))
{
	struct owner *other = (struct owner *)PyType_GenericAlloc(Py_TYPE((PyObject *)self), 0);
	struct object *object = other ? open_object(self) : NULL;
	int err = object ? dmp_ref(&object->block) : 0;

	if (err)
		fail_library(-err);
	if (err || !object) {
		Py_XDECREF((PyObject *)other);
		return NULL;
	}
	object->extra_references++;
	other->label = Py_XNewRef(self->label);
	attach(other, object, self->parent);
	return (PyObject *)other;
}

static PyObject *owner_promote(struct owner *self, PyObject *argument)
{
	struct owner *client = to_owner(argument), *old, *owner;
	struct object *object = client && open_object(client) ? open_object(self) : NULL;
	size_t moved = 0;
	int err;

	if (!object)
		return NULL;
	if (object->has_accepted || (object->parent && object->parent->block.pool))
		return fail(EINVAL, "an attachment and its granted blocks stay on one stream");
	if (client->object->stream != dmp_client_stream(object->block.pool))
		return fail(EINVAL, "a block is promoted to the client stream of its own pool");
	err = dmp_promote(&object->block);
	if (err)
		return fail_library(-err);

	old = self->parent;
	client->object->users++;
	put_object(object->parent);
	object->parent = client->object;
	LIST_FOREACH(owner, &object->owners, twin) {
		set_parent(owner, client);
		moved++;
	}
	/* Only now, since the stream's end runs Python code. */
	while (moved--)
		Py_DECREF((PyObject *)old);
	return none();
}

static PyObject *owner_close(struct owner *self, PyObject *const *args, Py_ssize_t count)
{
	uint64_t point = ALL_POINTS;

	if (count && !to_unsigned("point", args[0], 64, &point))
		return NULL;
	close_owner(self, point);
	return none();
}

static PyObject *owner_enter(struct owner *self, PyObject *Py_UNUSED(unused))
{
	return open_object(self) ? Py_NewRef((PyObject *)self) : NULL;
}

static PyObject *owner_exit(struct owner *self, PyObject *const *args, Py_ssize_t Py_UNUSED(count))
{
	return owner_close(self, args, 0);
}

static PyObject *owner_reduce(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(unused))
{
	return PyErr_Format(PyExc_TypeError, "a pool, stream or block cannot be copied or pickled; %s",
			    "to share a block with another process, export() it");
}

static PyObject *owner_closed(struct owner *self, void *Py_UNUSED(unused))
{
	return PyBool_FromLong(!self->open);
}

static PyObject *owner_description(struct owner *self, void *Py_UNUSED(unused))
{
	if (!self->object)
		return fail_closed("it was never open");
	return to_dict(block_fields, &self->object->block);
}

static int owner_traverse(struct owner *self, visitproc visit, void *arg)
{
	Py_VISIT(Py_TYPE((PyObject *)self));
	Py_VISIT(self->parent);
	Py_VISIT(self->label);
	Py_VISIT(self->on_close);
	return 0;
}

/* The parent stays, since it lists this. Parents alone cannot form a cycle. */
static int owner_clear(struct owner *self)
{
	Py_CLEAR(self->on_close);
	Py_CLEAR(self->label);
	return 0;
}

static void owner_dealloc(struct owner *self)
{
	PyTypeObject *type = Py_TYPE((PyObject *)self);

	PyObject_GC_UnTrack(self);
	owner_clear(self);
	close_owner(self, ALL_POINTS);
	if (self->object) {
		LIST_REMOVE(self, twin);
		free_if_unknown(self->object);
	}
	Py_XDECREF((PyObject *)self->parent);
	PyObject_GC_Del(self);
	Py_DECREF((PyObject *)type);
}

PyType_Spec owner_spec = {
	.name = "devmempool._core.Owner",
	.basicsize = sizeof(struct owner),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
	.slots = (PyType_Slot[]) {
		{ Py_tp_traverse, owner_traverse },
		{ Py_tp_clear, owner_clear },
		{ Py_tp_dealloc, owner_dealloc },
		{ Py_tp_methods, (PyMethodDef[]) {
			{ "_ref", METHOD(owner_ref), METH_NOARGS, NULL },
			{ "_promote", METHOD(owner_promote), METH_O, NULL },
			{ "_close", METHOD(owner_close), METH_FASTCALL, NULL },
			{ "__enter__", METHOD(owner_enter), METH_NOARGS, NULL },
			{ "__exit__", METHOD(owner_exit), METH_FASTCALL, NULL },
			{ "__reduce__", owner_reduce, METH_NOARGS, NULL },
			{},
		} },
		{ Py_tp_getset, (PyGetSetDef[]) {
			{ .name = "closed", .get = (getter)owner_closed },
			{ .name = "_description", .get = (getter)owner_description },
			{},
		} },
		{ Py_tp_members, (PyMemberDef[]) {
			{ "_parent", T_OBJECT_EX, offsetof(struct owner, parent), READONLY, NULL },
			{ "_label", T_OBJECT, offsetof(struct owner, label), READONLY, NULL },
			{ "_on_close", T_OBJECT, offsetof(struct owner, on_close), 0, NULL },
			{},
		} },
		{},
	},
};
