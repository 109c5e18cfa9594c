# SPDX-License-Identifier: MIT
"""Streams: their timelines, and the calls that allocate."""

from __future__ import annotations

import errno
from collections.abc import Iterable
from ctypes import c_uint64
from typing import TYPE_CHECKING, Any, TypeVar

from . import _abi
from ._block import Arena, Block
from ._errors import error
from ._library import HasFileno, alloc_flags, c_string, call, deadline, descriptor, unsigned
from ._lifetime import Owner, Resource
from ._reports import Figures, Setting, report

if TYPE_CHECKING:
    from ._pool import Pool

_Made = TypeVar("_Made", Block, Arena)


def _options(label: str, session: int, timeout: float | None = 0, alignment: int = 0,
             max_extents: int = 0, granule: int = 0) -> _abi.Options:
    if not isinstance(label, str):
        raise TypeError(f"label must be a str, not {type(label).__name__}")
    return _abi.Options(
        label=c_string("label", label.encode()) or None, session=unsigned("session", session),
        deadline=deadline(timeout), alignment=unsigned("alignment", alignment),
        max_extents=unsigned("max_extents", max_extents, 32), granule=unsigned("granule", granule))


class Stream(Owner):
    """One in-order queue of device work, with its cache of memory. A Pool makes it."""

    def __init__(self, pool: Pool, resource: Resource) -> None:
        self._pool = pool
        self._id = call("dmp_stream_id", resource.value)
        self._resource = resource

    @property
    def pool(self) -> Pool:
        return self._pool

    @property
    def id(self) -> int:
        """As devmempoolctl shows it; 0 for the client stream."""
        return self._id

    def close(self) -> None:
        """Free its blocks and end it. Every point must be complete."""
        if self.closed:
            return
        if not self._id:
            raise error(errno.EINVAL, "the client stream ends only with its pool")
        submitted, completed = self._timeline()
        if completed < submitted:
            raise error(errno.EBUSY, f"stream {self._id} has completed only {completed} of "
                        f"{submitted} points; wait() for the rest, or close the pool")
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

    def _make(self, kind: type[_Made], name: str, options: _abi.Options, *arguments: int) -> _Made:
        block = _abi.Block()
        with self._resource as stream:
            call(name, stream, *arguments, options, block)
            return kind(self, block, options)

    def alloc(self, size: int, *, zero: bool = False, device_only: bool = False,
              exportable: bool = False, prefault: bool = False, scatter: bool = False,
              max_extents: int = 0, alignment: int = 0, timeout: float | None = 0, label: str = "",
              session: int = 0) -> Block:
        """A block that no queued work can still be using, unless device_only allows that."""
        return self._make(Block, "dmp_alloc_with",
                          _options(label, session, timeout, alignment, max_extents),
                          unsigned("size", size),
                          alloc_flags(zero, device_only, prefault, exportable, scatter))

    def alloc_batch(self, sizes: Iterable[int], *, zero: bool = False, device_only: bool = False,
                    exportable: bool = False, prefault: bool = False, scatter: bool = False,
                    max_extents: int = 0, alignment: int = 0, timeout: float | None = 0,
                    label: str = "", session: int = 0) -> list[Block]:
        """Many blocks in one system call: all of them or none."""
        checked = [unsigned("a size", size) for size in sizes]
        flags = alloc_flags(zero, device_only, prefault, exportable, scatter)
        options = _options(label, session, timeout, alignment, max_extents)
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
                       session: int = 0) -> Block:
        """Equal slots in one block, for double or N-fold buffering: see Block.slot()."""
        return self._make(Block, "dmp_alloc_windowed", _options(label, session, timeout, alignment),
                          unsigned("slot_size", slot_size), unsigned("slots", slots, 32),
                          alloc_flags(zero, device_only, prefault, exportable))

    def alloc_expandable(self, size: int, reserve: int, *, zero: bool = False,
                         device_only: bool = False, exportable: bool = False,
                         prefault: bool = False, granule: int = 0, max_extents: int = 0,
                         alignment: int = 0, timeout: float | None = 0, label: str = "",
                         session: int = 0) -> Block:
        """A block that Block.resize() can grow to reserve bytes without moving it."""
        return self._make(Block, "dmp_alloc_expandable",
                          _options(label, session, timeout, alignment, max_extents, granule),
                          unsigned("size", size), unsigned("reserve", reserve),
                          alloc_flags(zero, device_only, prefault, exportable))

    def alloc_arena(self, backing_size: int, *, prefault: bool = False, max_extents: int = 0,
                    label: str = "", session: int = 0) -> Arena:
        """An empty arena, which takes backing_size bytes at a time."""
        return self._make(Arena, "dmp_alloc_arena",
                          _options(label, session, max_extents=max_extents),
                          unsigned("backing_size", backing_size), alloc_flags(prefault=prefault))

    def import_dmabuf(self, dmabuf: int | HasFileno, *, read_only: bool = False, label: str = "",
                      session: int = 0) -> Block:
        """Map any dma-buf for the region's device. The block has extents, but no CPU pointer."""
        return self._make(Block, "dmp_import", _options(label, session), descriptor(dmabuf),
                          _abi.READ_ONLY * bool(read_only))

    def submit(self) -> int:
        """Take the next point, before giving the device the work that it stands for."""
        return self._call("dmp_submit")

    def complete(self, point: int) -> None:
        """Say that the device has finished all work up to point."""
        self._call("dmp_complete", unsigned("point", point))

    def wait(self, point: int | None = None, timeout: float | None = None) -> None:
        """Sleep until point, or else all that has been submitted, is complete."""
        point = self.submitted if point is None else unsigned("point", point)
        self._call("dmp_wait", point, deadline(timeout))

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
