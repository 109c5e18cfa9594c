# SPDX-License-Identifier: MIT
"""Blocks and arenas."""

from __future__ import annotations

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from . import _abi
from ._errors import error
from ._library import alloc_flags, call, deadline, fetch_extents, library, unsigned
from ._lifetime import Owner, Resource
from ._memory import Memory, Part
from ._reports import ArenaFigures, Extent, Kind, report

if TYPE_CHECKING:
    from ._stream import Stream


class Allocation(Owner):
    """What blocks and arenas have in common."""

    def __init__(self, stream: Stream, struct: _abi.Block, options: _abi.Options) -> None:
        free = library().dmp_free
        self._stream = stream
        self._struct = struct
        self._label = (options.label or b"").decode()
        self._releases = 0
        self._shape_lock = threading.RLock()
        self._resource = Resource(struct, lambda block: free(None, block), stream._resource,
                                  "the block is freed, or its stream or pool closed")
        if options.session:
            stream.pool._join_session(options.session, self)

    @property
    def stream(self) -> Stream:
        return self._stream

    @property
    def label(self) -> str:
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
            if point > self._stream.submitted:
                raise error(errno.ERANGE, f"point {point} has not been submitted")
            self._resource.end = lambda block: free_at(None, block, point)
        self._resource.close()

    def use(self, stream: Stream) -> None:
        """Say that another stream uses it, so that its free waits for that stream too."""
        with self._resource as block, stream._resource as other:
            call("dmp_use", other, block)

    def promote(self) -> None:
        """Move it to the pool's client stream, uncopied, so that it outlives its stream."""
        client = self._stream.pool.client
        with self._resource as block, client._resource:
            call("dmp_promote", block)
            self._resource.move_to(client._resource)
            self._stream = client

    def extents(self) -> list[Extent]:
        """Its runs of device addresses, in order."""
        with self._resource as block:
            return fetch_extents("dmp_get_extents", block)

    @contextmanager
    def _steady(self) -> Iterator[Allocation]:
        with self._resource, self._shape_lock:
            yield self

    def _refuse_views(self, action: str) -> None:
        if self._resource.views:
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
            self._releases += 1

    def figures(self) -> ArenaFigures:
        figures = _abi.ArenaFigures()
        with self._resource as arena:
            call("dmp_get_arena_figures", arena, figures)
        return report(ArenaFigures, figures)

    def __repr__(self) -> str:
        label = f" {self._label!r}" if self._label else ""
        return f"<devmempool.Arena{label}{', freed' * self.closed}>"
