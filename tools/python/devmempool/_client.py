# SPDX-License-Identifier: MIT
"""A client's objects: its pool, the pool's streams, and the streams' blocks and arenas.

They share a module because each makes the next, and the next names its maker.
"""

from __future__ import annotations

import errno
import os
import sys
import threading
import time
from array import array
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

# What call() returns depends on the name that it is given.
# mypy: no-warn-return-any
from . import _core
from ._core import call, unsigned
from ._errors import ClosedError, Error, error
from ._memory import Memory
from ._reports import (
    NO_GRACE,
    NO_LIMIT,
    ArenaFigures,
    Extent,
    Figures,
    FixedRange,
    Info,
    Kind,
    Setting,
    report,
)

_POINTER_BITS = sys.maxsize.bit_length() + 1

# Guards sessions and pointers. Reentrant, because the garbage collector can close a block anywhere.
_LOCK = threading.RLock()
os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release,
                    after_in_child=_LOCK.release)


class HasFileno(Protocol):
    def fileno(self) -> int: ...


def _descriptor(file: int | HasFileno) -> int:
    return unsigned("a descriptor", file.fileno() if hasattr(file, "fileno") else file, 31)


def _extents(name: str, owner: _core.Owner) -> list[Extent]:
    """Count them, then list them; again if another thread adds one in between."""
    while True:
        try:
            return [report(Extent, extent) for extent in call(name, owner, call(name, owner) + 1)]
        except Error as problem:
            if problem.errno != errno.EMSGSIZE:
                raise


class Pool(_core.Owner):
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
        names = [] if region is None else [os.fsencode(region)]
        if any(b"\0" in name for name in names):
            raise error(errno.EINVAL, "region must not contain a NUL")
        call("open", self, *names, no_map=not mapped, no_shared_page=not shared_page,
             map_blocks=map_blocks, no_lease=not lease)
        # These two keep their blocks from being collected.
        self._sessions: dict[int, set[Allocation]] = {}
        self._pointers: dict[int, Block] = {}
        self._name = self.info().name

    def close(self) -> None:
        """Close its streams and free their blocks. The client ends with the last view."""
        self._close()

    def stream(self, *, unordered: bool = False) -> Stream:
        """A new stream. The points of an unordered one complete singly, in any order."""
        stream: Stream = call("stream_create", self, unordered=unordered)
        stream._id, stream._unordered = call("stream_id", stream), bool(unordered)
        return stream

    @property
    def client(self) -> Stream:
        """The client as a stream: it has the client's settings, and every stream's figures."""
        return call("client_stream", self)

    def fileno(self) -> int:
        """For select and asyncio: see Stream.watch() and pressure()."""
        return call("fd", self)

    def pressure(self) -> int:
        """The bytes that others wait for. While there are any, fileno() polls as POLLPRI."""
        return call("pressure", self)

    def revoke(self, attachment: int) -> None:
        """Take back all the grants of an importer that only reads."""
        call("revoke", self, unsigned("attachment", attachment))

    def export_file(self, file: int | HasFileno, offset: int = 0, size: int = 0, *,
                    timeout: float | None = 0) -> int:
        """As Stream.load(), but a read-only dma-buf, as a descriptor for the caller to close."""
        return call("export_file", self, _descriptor(file), unsigned("offset", offset),
                    unsigned("size", size), timeout=timeout)

    def info(self) -> Info:
        return report(Info, call("get_info", self))

    def segments(self) -> list[Extent]:
        """The region's contiguous runs of device addresses."""
        return _extents("get_segments", self)

    def region_figures(self) -> Figures:
        return report(Figures, call("get_region_figures", self))

    def lookup(self, pointer: int) -> tuple[Block | Arena | None, int]:
        """The block or arena that a CPU address lies in, and the device address of that byte.

        There is no block for Stream.malloc()'s memory, or for one that only a view keeps alive.
        """
        block, dev = call("lookup", self, unsigned("pointer", pointer, _POINTER_BITS))
        return None if block is None or block._hidden else block, dev

    def set_grace_ms(self, grace_ms: int | None) -> None:
        """State this client's longest job, after which its blocks are reused if it dies.

        With None, the default, they are held unless the administrator has stated a time.
        """
        call("set_grace_ms", self,
             NO_GRACE if grace_ms is None else unsigned("grace_ms", grace_ms, 31))

    def hold(self, hold: bool = True) -> None:
        """If the client ends with work in flight, let no fence or time stand in for release()."""
        call("hold", self, bool(hold))

    def release(self, client: int | None = None) -> int:
        """Say that the device has been reset; return the bytes that ended clients gave back."""
        return call("release", self, 0 if client is None else unsigned("client", client))

    def free_session(self, session: int) -> int:
        """Free every block and arena that carries session, and return how many there were."""
        if self.closed:
            raise ClosedError(errno.EBADF, "the pool is closed")
        # One by one, since dmp_session_free() would not wait for their views.
        members = self._sessions.get(unsigned("session", session), set()).copy()
        if not members:
            raise error(errno.ENOENT, f"no live block carries session {session}")
        for member in members:
            member.free()
        return len(members)

    def __repr__(self) -> str:
        return f"<devmempool.Pool of region {self._name!r}{', closed' * self.closed}>"


class Stream(_core.Stream):
    """One queue of device work, with its cache of memory. A Pool makes it."""

    _id = 0
    _unordered = False

    @property
    def pool(self) -> Pool:
        return self._parent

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
        submitted, completed = self.submitted, self.completed
        if completed < submitted:
            raise error(errno.EBUSY, f"stream {self._id} has completed only the first {completed} "
                        f"of {submitted} points; wait() for the rest, or close the pool")
        self._close()

    def __exit__(self, *exception: object) -> None:
        if not self._id:
            return
        if exception[0] is None:
            self.close()
        else:
            # Do not hide the exception. Work in flight keeps the memory until the pool closes.
            self._close()

    def _join_session(self, session: int, member: Allocation) -> None:
        """_core calls this for each new block that carries a session."""
        sessions = self.pool._sessions

        def leave() -> None:
            members.discard(member)
            if not members and sessions.get(session) is members:
                del sessions[session]

        with _LOCK:
            members = sessions.setdefault(session, {member})
            members.add(member)
            member._when_closed(leave)

    def alloc_batch(self, sizes: Iterable[int], *, zero: bool = False, device_only: bool = False,
                    exportable: bool = False, prefault: bool = False, scatter: bool = False,
                    max_extents: int = 0, alignment: int = 0, timeout: float | None = 0,
                    label: str = "", session: int = 0, boundary: int = 0,
                    highest: int = 0) -> list[Block]:
        """Many blocks at once: all of them or none."""
        checked = array("Q", [unsigned("a size", size) for size in sizes])
        return call("alloc_batch", self, checked.tobytes(), zero=zero, device_only=device_only,
                    exportable=exportable, prefault=prefault, scatter=scatter,
                    max_extents=max_extents, alignment=alignment, timeout=timeout, label=label,
                    session=session, boundary=boundary, highest=highest)

    def alloc_windowed(self, slot_size: int, slots: int, *, zero: bool = False,
                       device_only: bool = False, exportable: bool = False, prefault: bool = False,
                       alignment: int = 0, timeout: float | None = 0, label: str = "",
                       session: int = 0, boundary: int = 0, highest: int = 0) -> Block:
        """Equal slots in one block, for double or N-fold buffering: see Block.slot()."""
        return call("alloc_windowed", self, unsigned("slot_size", slot_size),
                    unsigned("slots", slots, 32), zero=zero, device_only=device_only,
                    exportable=exportable, prefault=prefault, alignment=alignment, timeout=timeout,
                    label=label, session=session, boundary=boundary, highest=highest)

    def alloc_expandable(self, size: int, reserve: int, *, zero: bool = False,
                         device_only: bool = False, exportable: bool = False,
                         prefault: bool = False, granule: int = 0, max_extents: int = 0,
                         alignment: int = 0, timeout: float | None = 0, label: str = "",
                         session: int = 0, highest: int = 0) -> Block:
        """A block that Block.resize() can grow to reserve bytes without moving it."""
        return call("alloc_expandable", self, unsigned("size", size), unsigned("reserve", reserve),
                    zero=zero, device_only=device_only, exportable=exportable, prefault=prefault,
                    granule=granule, max_extents=max_extents, alignment=alignment, timeout=timeout,
                    label=label, session=session, highest=highest)

    def alloc_arena(self, backing_size: int, *, prefault: bool = False, max_extents: int = 0,
                    label: str = "", session: int = 0, highest: int = 0) -> Arena:
        """An empty arena, which takes backing_size bytes at a time."""
        return call("alloc_arena", self, unsigned("backing_size", backing_size), prefault=prefault,
                    max_extents=max_extents, label=label, session=session, highest=highest)

    def import_dmabuf(self, dmabuf: int | HasFileno, *, read_only: bool = False,
                      mapped: bool = False, label: str = "", session: int = 0) -> Block:
        """Map any dma-buf for the region's device and, if mapped, for the CPU too."""
        return call("import", self, _descriptor(dmabuf), read_only=read_only, mapped=mapped,
                    label=label, session=session)

    def load(self, file: int | HasFileno, offset: int = 0, size: int = 0, *,
             timeout: float | None = 0, label: str = "", session: int = 0) -> Block:
        """A read-only block with size bytes of a file, or all the rest, shared by all who ask."""
        return call("load", self, _descriptor(file), unsigned("offset", offset),
                    unsigned("size", size), timeout=timeout, label=label, session=session)

    def malloc(self, size: int, *, zero: bool = False, device_only: bool = False,
               exportable: bool = False, prefault: bool = False, alignment: int = 0,
               timeout: float | None = 0, label: str = "", boundary: int = 0,
               highest: int = 0) -> int:
        """Only the CPU address of a block, which lasts until free_pointer() or the stream's end."""
        block = self.alloc(unsigned("size", size) or 1, zero=zero, device_only=device_only,
                           exportable=exportable, prefault=prefault, alignment=alignment,
                           timeout=timeout, label=label, boundary=boundary, highest=highest)
        block._hidden = True
        if not (pointer := block.cpu or 0):
            block.free()
            raise error(errno.EOPNOTSUPP, "this pool's blocks have no CPU pointers; use alloc()")
        pointers = self.pool._pointers
        with _LOCK:
            pointers[pointer] = block
            # By then another thread may have been given the address.
            block._when_closed(lambda: pointers.get(pointer) is block and pointers.pop(pointer))
        return pointer

    def free_pointer(self, pointer: int) -> None:
        """Free, in stream order, what malloc() gave on any stream of the pool."""
        with _LOCK:
            if not (block := self.pool._pointers.get(unsigned("pointer", pointer))):
                raise error(errno.ENOENT, f"{pointer:#x} is not from malloc(), or is freed already")
            block.use(self)
            block.free()

    def set_label(self, label: str) -> None:
        """Set the label that reports show for its blocks that have none of their own."""
        call("set_label", self, label=label)

    def submit(self) -> int:
        """Take the next point, before giving the device the work that it stands for."""
        return call("submit", self)

    def complete(self, point: int) -> None:
        """Say that the device has finished all work up to point; if unordered, point alone."""
        call("complete", self, unsigned("point", point))

    def wait(self, point: int | None = None, timeout: float | None = None) -> None:
        """Sleep until point, or else all that has been submitted, is complete."""
        start = time.monotonic()
        last = self.submitted if point is None else unsigned("point", point)
        call("wait", self, last, timeout=timeout)
        # Where the last point says nothing of the others, wait for each gap in turn.
        while point is None and (completed := self.completed) < last:
            left = None if timeout is None else max(start + float(timeout) - time.monotonic(), 0)
            call("wait", self, completed + 1, timeout=left)

    def watch(self, point: int) -> None:
        """Make the pool's fileno() readable once point is complete; 0 stops watching."""
        call("watch", self, unsigned("point", point))

    def attach_fence(self, point: int, sync_file: int | HasFileno) -> None:
        """Let a sync_file complete point."""
        call("attach_fence", self, unsigned("point", point), _descriptor(sync_file))

    @property
    def submitted(self) -> int:
        return call("submitted", self)

    @property
    def completed(self) -> int:
        """The last point before the first that is incomplete."""
        return call("completed", self)

    def get_setting(self, setting: Setting) -> int | None:
        """None means no limit."""
        value = call("get_setting", self, Setting(setting))
        return None if value == NO_LIMIT else value

    def set_setting(self, setting: Setting, value: int | None) -> None:
        """None means no limit."""
        call("set_setting", self, Setting(setting),
             NO_LIMIT if value is None else unsigned("value", value))

    def fix(self, size: int, *, timeout: float | None = 0) -> None:
        """Take size bytes now, and from then on never grow, shrink or lose them."""
        call("fix", self, unsigned("size", size), timeout=timeout)

    def fixed_range(self) -> FixedRange:
        """The one range that fix() took, as to map it for VFIO. This keeps nothing alive."""
        return report(FixedRange, call("get_fixed", self))

    def export_fixed(self, *, read_only: bool = False) -> int:
        """One dma-buf of all that fix() took, as a descriptor for the caller to close."""
        return call("export_fixed", self, read_only=read_only)

    def set_address(self, dev: int) -> None:
        """Name a fixed pool's address in the caller's own IOMMU; 0 for the region's own again."""
        call("set_address", self, unsigned("dev", dev))

    def recycle(self, keep: int = 0) -> int:
        """Give back idle memory beyond keep bytes, and return how much that was."""
        return call("recycle", self, unsigned("keep", keep))

    def figures(self) -> Figures:
        """Those of the client stream cover every stream."""
        return report(Figures, call("get_figures", self))

    def reset_peaks(self) -> None:
        """Start the peaks of figures() again from the figures as they are now."""
        call("reset_peaks", self)

    def __repr__(self) -> str:
        return f"<devmempool.Stream {self._id}{', closed' * self.closed}>"


_Same = TypeVar("_Same", bound="Allocation")


class Allocation(_core.Owner):
    """What blocks and arenas have in common."""

    _hidden = False  # it stands behind a pointer from Stream.malloc()

    @property
    def _shape_lock(self) -> threading.RLock:
        """Makes threads take turns at changes that _core would refuse to run together."""
        return vars(self).setdefault("_lock", threading.RLock())

    def _when_closed(self, action: Callable[[], object]) -> None:
        """Call action under the lock; at once if it is closed already, and then perhaps twice."""
        def locked() -> None:
            with _LOCK:
                action()

        self._on_close = locked
        if self.closed:
            locked()

    def ref(self: _Same) -> _Same:
        """Another object for the same memory, which is freed only when all of them are."""
        other = self._ref()
        vars(other)["_lock"] = self._shape_lock
        return other

    @property
    def stream(self) -> Stream:
        # A granted block's parent is its attachment.
        return self._parent.stream if isinstance(self._parent, Block) else self._parent

    @property
    def label(self) -> str:
        """As it was given. Reports show only the end of one that has more than 31 bytes."""
        return self._label or ""

    @property
    def kind(self) -> Kind:
        return Kind(self._description["kind"])

    def free(self, point: int | None = None) -> None:
        """Free it in stream order, once its last view has gone. A second free does nothing.

        The device keeps the memory until point, or else all submitted work, is complete.
        """
        if point is None or self.closed:
            self._close()
        elif (point := unsigned("point", point)) > self.stream.submitted:
            raise error(errno.ERANGE, f"point {point} has not been submitted")
        else:
            self._close(point)

    def free_at(self, point: int) -> None:
        """Free it, given the last point of its stream to use it; 0 if none did."""
        self.free(unsigned("point", point))

    def use(self, stream: Stream) -> None:
        """Say that another stream uses it, so that its free waits for that stream too."""
        if not isinstance(stream, Stream):
            raise TypeError(f"stream must be a Stream, not {type(stream).__name__}")
        call("use", self, stream)

    def promote(self) -> None:
        """Move it to the pool's client stream, uncopied, so that it outlives its stream."""
        self._promote(self.stream.pool.client)

    def extents(self) -> list[Extent]:
        """Its runs of device addresses, in order."""
        return _extents("get_extents", self)


class Block(Allocation, _core.Block, Memory):
    """Memory with a device address and, usually, a CPU pointer. A Stream makes it."""

    @property
    def length(self) -> int:
        """The bytes that back it: size, rounded up."""
        return self._description["length"]

    @property
    def slots(self) -> int:
        """How many slots a windowed block has; else 0."""
        return self._description["slots"]

    def slot(self, index: int) -> Part:
        """A slot of a windowed block. index is taken modulo the number of slots."""
        return call("slot", self, unsigned("index", index))

    def resize(self, size: int, *, zero: bool = False, device_only: bool = False,
               prefault: bool = False, timeout: float | None = 0) -> None:
        """Grow or shrink a plain or expandable block in place. Shrinking needs it to have no view.

        Views stay valid when it grows, and keep their size.
        """
        with self._shape_lock:
            call("resize", self, unsigned("size", size), zero=zero, device_only=device_only,
                 prefault=prefault, timeout=timeout)

    def export(self, *, read_only: bool = False) -> int:
        """A dma-buf of an exportable block, as a descriptor for the caller to close."""
        return call("export", self, read_only=read_only)

    @property
    def handle(self) -> int:
        """Its number. That of an imported pool is the attachment which its owner grants to."""
        return self._description["handle"]

    def grant(self, attachment: int) -> int:
        """Keep a block of an exported pool for an importer, and return the number to send it."""
        return call("grant", self, unsigned("attachment", attachment))

    def accept(self, grant: int) -> Block:
        """The block that has been granted to this imported pool. It ends with this one."""
        return call("accept", self, unsigned("grant", grant))

    def __repr__(self) -> str:
        label = f" {self._label!r}" if self._label else ""
        place = "freed" if self.closed else f"at {self._description['dev']:#x}"
        return f"<devmempool.Block{label}, {self.kind.name.lower()}, {self.size} bytes, {place}>"


class Arena(Allocation):
    """A source of small, zeroed items that are released together. A Stream makes it."""

    def take(self, size: int, *, timeout: float | None = 0) -> Part:
        """An item, aligned to 512 bytes."""
        with self._shape_lock:
            return call("arena_take", self, unsigned("size", size), timeout=timeout)

    def release(self) -> None:
        """Free every item, in stream order, and keep the arena. No item may have a view."""
        with self._shape_lock:
            call("arena_release", self)

    def figures(self) -> ArenaFigures:
        return report(ArenaFigures, call("get_arena_figures", self))

    def __repr__(self) -> str:
        label = f" {self._label!r}" if self._label else ""
        return f"<devmempool.Arena{label}{', freed' * self.closed}>"


class Part(_core.Part, Memory):
    """A slot of a windowed block, or an item of an arena."""


_core.set_up(error, ClosedError, Stream, Block, Arena, Part)
