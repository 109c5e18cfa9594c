# SPDX-License-Identifier: MIT
"""A client of one region."""

import errno
import os

from . import _abi
from ._block import Allocation
from ._errors import error
from ._library import c_string, call, fetch_extents, library, unsigned
from ._lifetime import LOCK, Owner, Resource
from ._reports import Extent, Figures, Info, report
from ._stream import Stream


class Pool(Owner):
    """A client of a region, given by its name or the path of its node.

    None means $DEVMEMPOOL_REGION or, without that, /dev/devmempool. With mapped=False blocks have
    no CPU pointers; with shared_page=False every free, submit and complete is a system call.
    map_blocks=True maps each block by itself and never the whole region, for a later mlockall().
    """

    def __init__(self, region: str | os.PathLike[str] | None = None, *, mapped: bool = True,
                 shared_page: bool = True, map_blocks: bool = False) -> None:
        if isinstance(region, os.PathLike):
            region = os.path.abspath(region)
        name = None if region is None else c_string("region", os.fsencode(region))
        flags = (_abi.OPEN_NO_MAP * (not mapped) | _abi.OPEN_NO_SHARED_PAGE * (not shared_page)
                 | _abi.OPEN_MAP_BLOCKS * bool(map_blocks))
        self._sessions: dict[int, set[Allocation]] = {}
        self._resource = Resource(call("dmp_open_with", name, flags), library().dmp_close, None,
                                  "the pool is closed")
        self._client = Resource(call("dmp_client_stream", self._resource.value), lambda _: None,
                                self._resource, "the pool is closed")
        self._name = self.info().name

    def close(self) -> None:
        """Close its streams and free their blocks. The client ends with the last view."""
        self._resource.close()

    def stream(self) -> Stream:
        """A new stream."""
        with self._resource as pool:
            return Stream(self, Resource(call("dmp_stream_create", pool),
                                         library().dmp_stream_destroy, self._resource,
                                         "the stream or its pool is closed"))

    @property
    def client(self) -> Stream:
        """The client as a stream: its settings are L1's, and its figures cover every stream."""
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
        return report(Info, info)

    def segments(self) -> list[Extent]:
        """The region's contiguous runs of device addresses."""
        with self._resource as pool:
            return fetch_extents("dmp_get_segments", pool)

    def region_figures(self) -> Figures:
        figures = _abi.Figures()
        with self._resource as pool:
            call("dmp_get_region_figures", pool, figures)
        return report(Figures, figures)

    def hold(self, hold: bool = True) -> None:
        """If the client ends with work in flight, keep its memory aside until release()."""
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
