/* SPDX-License-Identifier: MIT */
/*
 * devmempool._core: the library's calls, and when its objects end.
 *
 * An owner is the Python object of a pool, a stream, a block or an arena. Closing one closes its
 * children and refuses new uses at once. The library's object ends only with its last user: an
 * open owner, a call in progress, a child or a pin. So no order of closing leaves a pointer
 * dangling.
 *
 * The GIL guards all of this. Converting an argument or making a Python object can run any Python
 * code, in any thread: convert first, and then check that the owner is open.
 */
#ifndef DMP_PYTHON_CORE_H
#define DMP_PYTHON_CORE_H

#include <patchlevel.h>
#if PY_VERSION_HEX < 0x030a0000
#error "devmempool needs Python 3.10 or later"
#elif PY_VERSION_HEX >= 0x030b0000
/* The first limited API to have the buffer protocol. A build for 3.10 serves only 3.10. */
#define Py_LIMITED_API 0x030b0000
#endif
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/queue.h>

#include <devmempool.h>

#pragma GCC visibility push(hidden)

#define ARRAY_SIZE(array)	(sizeof(array) / sizeof((array)[0]))
/* For a PyMethodDef whose function has the signature that its flags give it. */
#define METHOD(function)	((PyCFunction)(void (*)(void))(function))

/* Work on this many bytes can take long enough to be worth releasing the GIL. */
#define MANY_BYTES	(1 << 20)
/* In place of a block's last point: its free waits for all that has been submitted. */
#define ALL_POINTS	UINT64_MAX

/* One of a pool, a stream and a block. The other two are zero, which the library refuses. */
struct object {
	struct dmp_pool *pool;
	struct dmp_stream *stream;
	struct dmp_block block;

	size_t users;
	struct object *parent;
	/* Closed ones too: they keep this struct, to describe what they were. */
	LIST_HEAD(, owner) owners;

	size_t extra_references;	/* from ref(): one for each open owner but the last */
	size_t pins;
	size_t changes;			/* resizes, takes and releases in progress */
	uint64_t releases;		/* of an arena, each of which ends its items */
	uint64_t last_point;		/* for the last reference's free */
	bool read_only;
	bool has_accepted;		/* granted blocks reach their stream through it */
};

struct owner {
	PyObject_HEAD
	struct object *object;		/* NULL if it was never open */
	struct owner *parent;
	bool open;
	PyObject *label, *on_close;

	LIST_HEAD(, owner) children;	/* the open ones */

	LIST_ENTRY(owner) sibling, twin;	/* among the children, and the object's owners */
};

/* The arguments and results of one call of the library. */
struct call {
	struct owner *owner;
	struct dmp_pool *pool;
	struct dmp_stream *stream;	/* the owner's, or an argument's */
	struct dmp_block block;
	uint64_t arg[4];
	const void *data;		/* an argument of bytes */
	size_t data_size;
	unsigned int flags;
	struct dmp_options options;
	PyObject *label;
	bool quick;			/* keep the GIL, unless there is a deadline */
	bool takes_memory;
	void *out;
};

/* What the package's Python half gives to _core.set_up(). */
extern struct package {
	PyObject *error, *closed_error;
	PyTypeObject *stream, *block, *arena, *part;
} package;

/* The extension's own, which those extend. */
extern struct types {
	PyTypeObject *owner, *stream, *block, *part, *pin;
} types;

static inline PyObject *none(void)
{
	/* Py_RETURN_NONE of 3.12's headers omits the reference that 3.11 needs. */
	return Py_NewRef(Py_None);
}

/* arguments.c. Each of these raises when it returns NULL or false. */
void *fail(int code, const char *format, ...);
void *fail_library(int code);
void *fail_closed(const char *text);
bool to_unsigned(const char *name, PyObject *value, unsigned int bits, uint64_t *number);
bool index_keywords(void);
bool parse_keywords(struct call *call, PyObject *names, PyObject *const *values, bool plain);

/* owner.c */
extern PyType_Spec owner_spec;
struct owner *to_owner(PyObject *value);
struct object *open_object(struct owner *owner);
struct object *use_object(struct owner *owner);
void put_object(struct object *object);
PyObject *adopt(PyTypeObject *type, struct owner *parent, const struct object *made);
PyObject *adopt_pool(struct owner *owner, struct dmp_pool *pool);
PyObject *adopt_block(const struct call *call, const struct dmp_block *block);
PyObject *find_block(const struct dmp_block *block);

/* memory.c */
extern PyType_Spec block_spec, part_spec, pin_spec;
PyObject *make_part(struct owner *owner, const struct dmp_view *view);

/* run.c */
int64_t run(struct call *call, int64_t (*attempt)(struct call *call));

/* calls.c */
extern PyType_Spec stream_spec;
PyObject *call_by_name(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names);

/* reports.c */
struct field {
	const char *name;
	size_t offset, size;
	enum { U64, U32, S32, POINTER, TEXT, U64_ARRAY } type;
};

extern const struct field info_fields[], extent_fields[], view_fields[], figures_fields[],
	arena_figures_fields[], block_fields[];
PyObject *to_dict(const struct field *fields, const void *report);

#pragma GCC visibility pop

#endif /* DMP_PYTHON_CORE_H */
