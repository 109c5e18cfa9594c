# SPDX-License-Identifier: MIT
"""A client's objects: its pool, the pool's streams, and the streams' blocks and arenas.

They share a module because each makes the next, and the next names its maker.
"""

from __future__ import annotations

import errno
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ctypes import c_uint64
from dataclasses import replace
from typing import Any, TypeVar

from . import _abi
from ._errors import ClosedError, Error, error
from ._library import (
    HasFileno,
    alloc_flags,
    c_string,
    call,
    deadline,
    descriptor,
    fetch_extents,
    library,
    native,
    unsigned,
)
from ._lifetime import LOCK, Owner, Resource
from ._memory import Memory
from ._reports import ArenaFigures, Extent, Figures, FixedRange, Info, Kind, Setting, report

_Made = TypeVar("_Made", "Block", "Arena")


class Pool(Owner):
    """A client of a region, given by its name or the path of its node.

    None means $DEVMEMPOOL_REGION or, without that, /dev/devmempool. With mapped=False blocks have
    no CPU pointers; with shared_page=False every free, submit and complete is a system call.
    map_blocks=True maps each block by itself and never the whole region, for a later mlockall().
    With lease=False the module places every block, with a system call for each.
    """

    def __init__(self, region: str | os.PathLike[str] | None = None, *, mapped: bool = True,
                 shared_page: bool = True, map_blocks: bool = False, lease: bool = True) -> None:
        if isinstance(region, os.PathLike):
            region = os.path.abspath(region)
        name = None if region is None else c_string("region", os.fsencode(region))
        flags = (_abi.OPEN_NO_MAP * (not mapped) | _abi.OPEN_NO_SHARED_PAGE * (not shared_page)
                 | _abi.OPEN_MAP_BLOCKS * bool(map_blocks) | _abi.OPEN_NO_LEASE * (not lease))
        self._sessions: dict[int, set[Allocation]] = {}
        self._references: weakref.WeakValueDictionary[int, _References]
        self._references = weakref.WeakValueDictionary()
        # What Stream.malloc() has given, and from which stream.
        self._pointers: dict[int, Resource] = {}
        self._resource = Resource(call("dmp_open_with", name, flags), library().dmp_close, None,
                                  "the pool is closed")
        self._client = Resource(call("dmp_client_stream", self._resource.value), lambda _: None,
                                self._resource, "the pool is closed")
        self._name = self.info().name

    def close(self) -> None:
        """Close its streams and free their blocks. The client ends with the last view."""
        self._resource.close()

    def stream(self, *, unordered: bool = False) -> Stream:
        """A new stream. The points of an unordered one complete singly, in any order."""
        flags = _abi.STREAM_UNORDERED * bool(unordered)
        with self._resource as pool:
            return Stream(self, Resource(call("dmp_stream_create_with", pool, flags),
                                         library().dmp_stream_destroy, self._resource,
                                         "the stream or its pool is closed"), bool(unordered))

    @property
    def client(self) -> Stream:
        """The client as a stream: it has the client's settings, and every stream's figures."""
        with self._client:
            return Stream(self, self._client)

    def fileno(self) -> int:
        """For select and asyncio: see Stream.watch()."""
        with self._resource as pool:
            return call("dmp_fd", pool)

    def info(self) -> Info:
        info = _abi.Info()
        with self._resource as pool:
            call("dmp_get_info", pool, info)
        result = report(Info, info)
        return replace(result, grace_ms=None) if info.grace_ms == _abi.NO_GRACE else result

    def segments(self) -> list[Extent]:
        """The region's contiguous runs of device addresses."""
        with self._resource as pool:
            return fetch_extents("dmp_get_segments", pool)

    def region_figures(self) -> Figures:
        figures = _abi.Figures()
        with self._resource as pool:
            call("dmp_get_region_figures", pool, figures)
        return report(Figures, figures)

    def lookup(self, pointer: int) -> tuple[Block | Arena | None, int]:
        """The block or arena that a CPU address lies in, and the device address of that byte.

        There is no block for Stream.malloc()'s memory, or for one that only a view keeps alive.
        """
        struct, dev = _abi.Block(), c_uint64()
        with self._resource as pool:
            call("dmp_lookup", pool, native("pointer", pointer), struct, dev)
        references = self._references.get(struct.handle)
        return references.first_open() if references else None, dev.value

    def set_grace_ms(self, grace_ms: int | None) -> None:
        """State this client's longest job, after which its blocks are reused if it dies.

        With None, the default, they are held unless the administrator has stated a time.
        """
        with self._resource as pool:
            call("dmp_set_grace_ms", pool,
                 _abi.NO_GRACE if grace_ms is None else unsigned("grace_ms", grace_ms, 31))

    def hold(self, hold: bool = True) -> None:
        """If the client ends with work in flight, let no fence or time stand in for release()."""
        with self._resource as pool:
            call("dmp_hold", pool, bool(hold))

    def release(self, client: int | None = None) -> int:
        """Say that the device has been reset; return the bytes that ended clients gave back."""
        with self._resource as pool:
            return call("dmp_release", pool, 0 if client is None else unsigned("client", client))

    def free_session(self, session: int) -> int:
        """Free every block and arena that carries session, and return how many there were."""
        # One by one, since dmp_session_free() would not wait for their views.
        with self._resource:
            members = self._sessions.get(unsigned("session", session), set()).copy()
            if not members:
                raise error(errno.ENOENT, f"no live block carries session {session}")
            for member in members:
                member.free()
            return len(members)

    def _join_session(self, session: int, member: Allocation) -> None:
        """The session keeps its members from being collected."""
        def leave() -> None:
            with LOCK:
                self._sessions[session].remove(member)
                if not self._sessions[session]:
                    del self._sessions[session]

        with LOCK:
            if not member.closed:
                self._sessions.setdefault(session, set()).add(member)
                member._resource.on_close = leave

    def __repr__(self) -> str:
        return f"<devmempool.Pool of region {self._name!r}{', closed' * self.closed}>"


def _label(label: str) -> bytes:
    if not isinstance(label, str):
        raise TypeError(f"label must be a str, not {type(label).__name__}")
    return c_string("label", label.encode())


def _options(label: str, session: int, timeout: float | None = 0, alignment: int = 0,
             max_extents: int = 0, granule: int = 0, *, boundary: int = 0,
             highest: int = 0) -> _abi.Options:
    return _abi.Options(
        label=_label(label) or None, session=unsigned("session", session),
        deadline=deadline(timeout), alignment=unsigned("alignment", alignment),
        max_extents=unsigned("max_extents", max_extents, 32), granule=unsigned("granule", granule),
        boundary=unsigned("boundary", boundary), highest=unsigned("highest", highest))


class Stream(Owner):
    """One queue of device work, with its cache of memory. A Pool makes it."""

    def __init__(self, pool: Pool, resource: Resource, unordered: bool = False) -> None:
        self._pool = pool
        self._unordered = unordered
        self._id = call("dmp_stream_id", resource.value)
        self._resource = resource

    @property
    def pool(self) -> Pool:
        return self._pool

    @property
    def id(self) -> int:
        """As devmempoolctl shows it; 0 for the client stream."""
        return self._id

    @property
    def unordered(self) -> bool:
        """Whether a point stands for itself alone, and not also for those before it."""
        return self._unordered

    def close(self) -> None:
        """Free its blocks and end it. Every point must be complete."""
        if self.closed:
            return
        if not self._id:
            raise error(errno.EINVAL, "the client stream ends only with its pool")
        submitted, completed = self._timeline()
        if completed < submitted:
            raise error(errno.EBUSY, f"stream {self._id} has completed only the first {completed} "
                        f"of {submitted} points; wait() for the rest, or close the pool")
        self._resource.close()

    def __exit__(self, *exception: object) -> None:
        if not self._id:
            return
        if exception[0] is None:
            self.close()
        else:
            # Do not hide the exception. Work in flight keeps the memory until the pool closes.
            self._resource.close()

    def __del__(self) -> None:
        if getattr(self, "_id", 0):
            super().__del__()

    def _call(self, name: str, *arguments: Any) -> int:
        with self._resource as stream:
            return call(name, stream, *arguments)

    def _make(self, kind: type[_Made], name: str, options: _abi.Options, *arguments: int,
              read_only: bool = False) -> _Made:
        block = _abi.Block()
        with self._resource as stream:
            call(name, stream, *arguments, options, block)
            return kind(self, block, options, read_only)

    def alloc(self, size: int, *, zero: bool = False, device_only: bool = False,
              exportable: bool = False, prefault: bool = False, scatter: bool = False,
              max_extents: int = 0, alignment: int = 0, timeout: float | None = 0, label: str = "",
              session: int = 0, boundary: int = 0, highest: int = 0) -> Block:
        """A block that no queued work can still be using, unless device_only allows that."""
        return self._make(Block, "dmp_alloc_with",
                          _options(label, session, timeout, alignment, max_extents,
                                   boundary=boundary, highest=highest),
                          unsigned("size", size),
                          alloc_flags(zero, device_only, prefault, exportable, scatter))

    def alloc_batch(self, sizes: Iterable[int], *, zero: bool = False, device_only: bool = False,
                    exportable: bool = False, prefault: bool = False, scatter: bool = False,
                    max_extents: int = 0, alignment: int = 0, timeout: float | None = 0,
                    label: str = "", session: int = 0, boundary: int = 0,
                    highest: int = 0) -> list[Block]:
        """Many blocks at once: all of them or none."""
        checked = [unsigned("a size", size) for size in sizes]
        flags = alloc_flags(zero, device_only, prefault, exportable, scatter)
        options = _options(label, session, timeout, alignment, max_extents, boundary=boundary,
                           highest=highest)
        count = len(checked)
        blocks = (_abi.Block * count)()
        with self._resource as stream:
            if count:
                call("dmp_alloc_batch", stream, (c_uint64 * count)(*checked), count, flags, options,
                     blocks)
            return [Block(self, block, options) for block in blocks]

    def alloc_windowed(self, slot_size: int, slots: int, *, zero: bool = False,
                       device_only: bool = False, exportable: bool = False, prefault: bool = False,
                       alignment: int = 0, timeout: float | None = 0, label: str = "",
                       session: int = 0, boundary: int = 0, highest: int = 0) -> Block:
        """Equal slots in one block, for double or N-fold buffering: see Block.slot()."""
        return self._make(Block, "dmp_alloc_windowed",
                          _options(label, session, timeout, alignment, boundary=boundary,
                                   highest=highest),
                          unsigned("slot_size", slot_size), unsigned("slots", slots, 32),
                          alloc_flags(zero, device_only, prefault, exportable))

    def alloc_expandable(self, size: int, reserve: int, *, zero: bool = False,
                         device_only: bool = False, exportable: bool = False,
                         prefault: bool = False, granule: int = 0, max_extents: int = 0,
                         alignment: int = 0, timeout: float | None = 0, label: str = "",
                         session: int = 0, highest: int = 0) -> Block:
        """A block that Block.resize() can grow to reserve bytes without moving it."""
        return self._make(Block, "dmp_alloc_expandable",
                          _options(label, session, timeout, alignment, max_extents, granule,
                                   highest=highest),
                          unsigned("size", size), unsigned("reserve", reserve),
                          alloc_flags(zero, device_only, prefault, exportable))

    def alloc_arena(self, backing_size: int, *, prefault: bool = False, max_extents: int = 0,
                    label: str = "", session: int = 0, highest: int = 0) -> Arena:
        """An empty arena, which takes backing_size bytes at a time."""
        return self._make(Arena, "dmp_alloc_arena",
                          _options(label, session, max_extents=max_extents, highest=highest),
                          unsigned("backing_size", backing_size), alloc_flags(prefault=prefault))

    def import_dmabuf(self, dmabuf: int | HasFileno, *, read_only: bool = False,
                      mapped: bool = False, label: str = "", session: int = 0) -> Block:
        """Map any dma-buf for the region's device and, if mapped, for the CPU too."""
        return self._make(Block, "dmp_import", _options(label, session), descriptor(dmabuf),
                          _abi.READ_ONLY * bool(read_only) | _abi.MAP * bool(mapped),
                          read_only=bool(read_only))

    def malloc(self, size: int, *, zero: bool = False, device_only: bool = False,
               exportable: bool = False, prefault: bool = False, alignment: int = 0,
               timeout: float | None = 0, label: str = "", boundary: int = 0,
               highest: int = 0) -> int:
        """Only the CPU address of a block, which lasts until free_pointer() or the stream's end."""
        with self._resource as stream:
            pointer = call("dmp_malloc_with", stream, native("size", size),
                           alloc_flags(zero, device_only, prefault, exportable),
                           _options(label, 0, timeout, alignment, boundary=boundary,
                                    highest=highest))
            self._pool._pointers[pointer] = self._resource
            return pointer

    def free_pointer(self, pointer: int) -> None:
        """Free, in stream order, what malloc() gave on any stream of the pool."""
        with self._resource as stream:
            # The library would also free a Block, from under its views.
            if not (maker := self._pool._pointers.pop(native("pointer", pointer), None)):
                raise error(errno.ENOENT, f"{pointer:#x} is not from malloc(), or is freed already")
            with maker:
                try:
                    call("dmp_free_pointer", stream, pointer)
                except Error:
                    self._pool._pointers[pointer] = maker
                    raise

    def set_label(self, label: str) -> None:
        """Set the label that reports show for its blocks that have none of their own."""
        self._call("dmp_set_label", _label(label))

    def submit(self) -> int:
        """Take the next point, before giving the device the work that it stands for."""
        return self._call("dmp_submit")

    def complete(self, point: int) -> None:
        """Say that the device has finished all work up to point; if unordered, point alone."""
        self._call("dmp_complete", unsigned("point", point))

    def wait(self, point: int | None = None, timeout: float | None = None) -> None:
        """Sleep until point, or else all that has been submitted, is complete."""
        until = deadline(timeout)
        if point is not None:
            self._call("dmp_wait", unsigned("point", point), until)
            return
        last, completed = self._timeline()
        # Where the last point says nothing of the others, wait for each gap in turn.
        while completed < last:
            self._call("dmp_wait", completed + 1 if self._unordered else last, until)
            completed = self.completed

    def watch(self, point: int) -> None:
        """Make the pool's fileno() readable once point is complete; 0 stops watching."""
        self._call("dmp_watch", unsigned("point", point))

    def attach_fence(self, point: int, sync_file: int | HasFileno) -> None:
        """Let a sync_file complete point."""
        self._call("dmp_attach_fence", unsigned("point", point), descriptor(sync_file))

    def _timeline(self) -> tuple[int, int]:
        submitted, completed = c_uint64(), c_uint64()
        self._call("dmp_get_timeline", submitted, completed)
        return submitted.value, completed.value

    @property
    def submitted(self) -> int:
        return self._timeline()[0]

    @property
    def completed(self) -> int:
        """The last point before the first that is incomplete."""
        return self._timeline()[1]

    def get_setting(self, setting: Setting) -> int | None:
        """None means no limit."""
        value = c_uint64()
        self._call("dmp_get_setting", Setting(setting), value)
        return None if value.value == _abi.NO_LIMIT else value.value

    def set_setting(self, setting: Setting, value: int | None) -> None:
        """None means no limit."""
        self._call("dmp_set_setting", Setting(setting),
                   _abi.NO_LIMIT if value is None else unsigned("value", value))

    def fix(self, size: int, *, timeout: float | None = 0) -> None:
        """Take size bytes now, and from then on never grow, shrink or lose them."""
        self._call("dmp_fix", unsigned("size", size), deadline(timeout))

    def fixed_range(self) -> FixedRange:
        """The one range that fix() took, as to map it for VFIO. This keeps nothing alive."""
        view = _abi.View()
        self._call("dmp_get_fixed", view)
        return report(FixedRange, view)

    def set_address(self, dev: int) -> None:
        """Name a fixed pool's address in the caller's own IOMMU; 0 for the region's own again."""
        self._call("dmp_set_address", unsigned("dev", dev))

    def recycle(self, keep: int = 0) -> int:
        """Give back idle memory beyond keep bytes, and return how much that was."""
        return self._call("dmp_recycle", unsigned("keep", keep))

    def figures(self) -> Figures:
        """Those of the client stream cover every stream."""
        figures = _abi.Figures()
        self._call("dmp_get_figures", figures)
        return report(Figures, figures)

    def __repr__(self) -> str:
        return f"<devmempool.Stream {self._id}{', closed' * self.closed}>"


class _References:
    """What the objects that refer to one block share. A view may outlive its object."""

    def __init__(self, stream: Stream, read_only: bool) -> None:
        self.stream = stream
        self.read_only = read_only
        self.releases = 0
        self.shape_lock = threading.RLock()
        self.objects: dict[Resource, weakref.ref[Any]] = {}

    def add(self, allocation: Allocation) -> None:
        with LOCK:
            self.objects = {resource: holder for resource, holder in self.objects.items()
                            if resource.views or not resource.closed}
            self.objects[allocation._resource] = weakref.ref(allocation)

    def first_open(self) -> Block | Arena | None:
        with LOCK:
            return next((holder() for resource, holder in self.objects.items()
                         if not resource.closed), None)

    def has_views(self) -> bool:
        with LOCK:
            return any(resource.views for resource in self.objects)


_Same = TypeVar("_Same", bound="Allocation")


class Allocation(Owner):
    """What blocks and arenas have in common."""

    def __init__(self, stream: Stream, struct: _abi.Block, options: _abi.Options,
                 read_only: bool = False) -> None:
        references = stream.pool._references[struct.handle] = _References(stream, read_only)
        self._refer(references, struct, (options.label or b"").decode())
        if options.session:
            stream.pool._join_session(options.session, self)

    def _refer(self, references: _References, struct: _abi.Block, label: str) -> None:
        """Take over one of the library's references."""
        free = library().dmp_free
        self._references = references
        self._struct = struct
        self._label = label
        self._resource = Resource(struct, lambda block: free(None, block), self.stream._resource,
                                  "the block is freed, or its stream or pool closed")
        references.add(self)

    def ref(self: _Same) -> _Same:
        """Another object for the same memory, which is freed only when all of them are."""
        other = object.__new__(type(self))
        with self._resource as block, LOCK:
            call("dmp_ref", block)
            other._refer(self._references, block, self._label)
        return other

    @property
    def stream(self) -> Stream:
        return self._references.stream

    @property
    def _releases(self) -> int:
        return self._references.releases

    @property
    def label(self) -> str:
        """As it was given. Reports show only the end of one that has more than 31 bytes."""
        return self._label

    @property
    def kind(self) -> Kind:
        return Kind(self._struct.kind)

    def free(self, point: int | None = None) -> None:
        """Free it in stream order, once its last view has gone. A second free does nothing.

        The device keeps the memory until point, or else all submitted work, is complete.
        """
        if point is not None and not self.closed:
            point, free_at = unsigned("point", point), library().dmp_free_at
            if point > self.stream.submitted:
                raise error(errno.ERANGE, f"point {point} has not been submitted")
            self._resource.end = lambda block: free_at(None, block, point)
        self._resource.close()

    def free_at(self, point: int) -> None:
        """Free it, given the last point of its stream to use it; 0 if none did."""
        self.free(unsigned("point", point))

    def use(self, stream: Stream) -> None:
        """Say that another stream uses it, so that its free waits for that stream too."""
        with self._resource as block, stream._resource as other:
            call("dmp_use", other, block)

    def promote(self) -> None:
        """Move it to the pool's client stream, uncopied, so that it outlives its stream."""
        client = self.stream.pool.client
        with self._resource as block, client._resource:
            call("dmp_promote", block)
            with LOCK:
                self._references.stream = client
                for resource in self._references.objects:
                    if resource is self._resource or resource.views or not resource.closed:
                        resource.move_to(client._resource)

    def extents(self) -> list[Extent]:
        """Its runs of device addresses, in order."""
        with self._resource as block:
            return fetch_extents("dmp_get_extents", block)

    @contextmanager
    def _steady(self) -> Iterator[Allocation]:
        with self._resource, self._references.shape_lock:
            yield self

    def _refuse_views(self, action: str) -> None:
        if self._references.has_views():
            raise error(errno.EBUSY, f"cannot {action} while an array, tensor or memoryview of it "
                        "exists; delete those first")


class Block(Allocation, Memory):
    """Memory with a device address and, usually, a CPU pointer. A Stream makes it."""

    @property
    def size(self) -> int:
        """The bytes asked for. A windowed block counts all its slots, with their padding."""
        return int(self._struct.length if self._struct.slots else self._struct.size)

    @property
    def length(self) -> int:
        """The bytes that back it: size, rounded up."""
        return int(self._struct.length)

    @property
    def read_only(self) -> bool:
        """Whether it was imported read-only, so that its views refuse writes."""
        return self._references.read_only

    @property
    def slots(self) -> int:
        """How many slots a windowed block has; else 0."""
        return int(self._struct.slots)

    def slot(self, index: int) -> Part:
        """A slot of a windowed block. index is taken modulo the number of slots."""
        view = _abi.View()
        with self._resource as block:
            call("dmp_slot", block, unsigned("index", index), view)
        return Part(self, view, self._releases)

    def resize(self, size: int, *, zero: bool = False, device_only: bool = False,
               prefault: bool = False, timeout: float | None = 0) -> None:
        """Grow or shrink a plain or expandable block in place. Shrinking needs it to have no view.

        Views stay valid when it grows, and keep their size.
        """
        size = unsigned("size", size)
        flags = alloc_flags(zero, device_only, prefault)
        with self._steady():
            if size < self.size:
                self._refuse_views("shrink a block")
            call("dmp_resize", self._struct, size, flags, deadline(timeout))

    def export(self, *, read_only: bool = False) -> int:
        """A dma-buf of an exportable block, as a descriptor for the caller to close."""
        with self._resource as block:
            return call("dmp_export", block, _abi.READ_ONLY * bool(read_only))

    def _sync(self, offset: int, length: int, direction: int) -> None:
        with self._resource as block:
            call("dmp_sync", block, offset, length, direction)

    def __repr__(self) -> str:
        label = f" {self._label!r}" if self._label else ""
        place = "freed" if self.closed else f"at {self._struct.dev:#x}"
        return f"<devmempool.Block{label}, {self.kind.name.lower()}, {self.size} bytes, {place}>"


class Arena(Allocation):
    """A source of small, zeroed items that are released together. A Stream makes it."""

    def take(self, size: int, *, timeout: float | None = 0) -> Part:
        """An item, aligned to 512 bytes."""
        view = _abi.View()
        with self._steady():
            call("dmp_arena_take", self._struct, unsigned("size", size), deadline(timeout), view)
            return Part(self, view, self._releases)

    def release(self) -> None:
        """Free every item, in stream order, and keep the arena. No item may have a view."""
        with self._steady():
            self._refuse_views("release an arena")
            call("dmp_arena_release", self._struct)
            self._references.releases += 1

    def figures(self) -> ArenaFigures:
        figures = _abi.ArenaFigures()
        with self._resource as arena:
            call("dmp_get_arena_figures", arena, figures)
        return report(ArenaFigures, figures)

    def __repr__(self) -> str:
        label = f" {self._label!r}" if self._label else ""
        return f"<devmempool.Arena{label}{', freed' * self.closed}>"


class Part(Memory):
    """A slot of a windowed block, or an item of an arena."""

    def __init__(self, owner: Allocation, struct: _abi.View, releases: int) -> None:
        self._owner = owner
        self._struct = struct
        self._releases = releases

    @property
    def size(self) -> int:
        return int(self._struct.size)

    @contextmanager
    def _steady(self) -> Iterator[Allocation]:
        with self._owner._steady() as owner:
            if owner._releases != self._releases:
                raise ClosedError(errno.EBADF, "the item's arena has been released")
            yield owner

    def _sync(self, offset: int, length: int, direction: int) -> None:
        with self._steady() as owner:
            call("dmp_sync", owner._struct, self._struct.offset + offset, length, direction)

    def __repr__(self) -> str:
        return f"<devmempool.Part of {self.size} bytes at {self._struct.dev:#x}>"
