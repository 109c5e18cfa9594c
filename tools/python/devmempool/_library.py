# SPDX-License-Identifier: MIT
"""Load libdevmempool, and call it with checked arguments and results."""

import ctypes
import errno
import functools
import operator
import os
from typing import Any, Protocol

from . import _abi
from ._errors import Error, VersionError, error
from ._reports import Extent, report


class HasFileno(Protocol):
    def fileno(self) -> int: ...


def _open_library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_abi.SONAME)
    except OSError as problem:
        # The loader may not know PREFIX/lib, where this is in pythonX.Y/site-packages.
        folder = os.path.abspath(f"{__file__}/../../../..")
        if os.path.basename(folder) == "lib" and os.path.exists(f"{folder}/{_abi.SONAME}"):
            return ctypes.CDLL(f"{folder}/{_abi.SONAME}")
        raise VersionError(errno.ELIBACC, f"{problem}; install the library (libdevmempool0, or "
                           "'make install'), or name its folder in LD_LIBRARY_PATH") from None


@functools.cache
def library() -> ctypes.CDLL:
    """Loaded at first use, so that the package can be imported anywhere."""
    loaded = _open_library()
    for name, (result, *arguments) in _abi.CALLS.items():
        if not hasattr(loaded, name):
            raise VersionError(errno.EPROTO, f"{_abi.SONAME} has no {name}(), so it is older than "
                               "this package; upgrade the library")
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def call(name: str, *arguments: Any) -> int:
    """Return what a function does, unless that is NULL or negative."""
    function = getattr(library(), name)
    # Signal handlers run between the tries, and may raise. Deadlines are absolute.
    while (result := function(*arguments)) == -errno.EINTR or (
            result is None and library().dmp_last_failure().contents.code == errno.EINTR):
        pass
    if result is None or result < 0:
        raise _last_failure(result)
    return int(result)


def _last_failure(result: int | None) -> Error:
    failure = library().dmp_last_failure().contents
    if result is not None and failure.code != -result:
        # A finalizer or a signal handler has failed since, on this thread.
        return error(-result, os.strerror(-result))
    return error(failure.code, failure.text.decode(errors="backslashreplace"), failure.largest)


def fetch_extents(name: str, owner: Any) -> list[Extent]:
    """Count them, then list them; again if another thread adds one in between."""
    while True:
        extents = (_abi.Extent * call(name, owner, None, 0))()
        try:
            count = call(name, owner, extents, len(extents))
            return [report(Extent, extent) for extent in extents[:count]]
        except Error as problem:
            if problem.errno != errno.EMSGSIZE:
                raise


def unsigned(name: str, value: int, bits: int = 64) -> int:
    """ctypes would silently wrap a number that does not fit."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not 0 <= number < 1 << bits:
        raise error(errno.ERANGE, f"{name} must be from 0 to 2**{bits} - 1, not {number}")
    return number


def native(name: str, value: int) -> int:
    """For a pointer or a size_t."""
    return unsigned(name, value, 8 * ctypes.sizeof(ctypes.c_void_p))


def c_string(name: str, encoded: bytes) -> bytes:
    if b"\0" in encoded:
        raise error(errno.EINVAL, f"{name} must not contain a NUL")
    return encoded


def descriptor(file: int | HasFileno) -> int:
    return unsigned("a descriptor", file.fileno() if hasattr(file, "fileno") else file, 31)


def alloc_flags(zero: bool = False, device_only: bool = False, prefault: bool = False,
                exportable: bool = False, scatter: bool = False) -> int:
    return (_abi.ZERO * bool(zero) | _abi.DEVICE_ONLY * bool(device_only)
            | _abi.PREFAULT * bool(prefault) | _abi.EXPORTABLE * bool(exportable)
            | _abi.SCATTER * bool(scatter))


def deadline(timeout: float | None) -> int:
    if timeout is None:
        return _abi.FOREVER
    if not timeout >= 0:
        raise error(errno.EINVAL, f"timeout must be 0 or more seconds, or None, not {timeout}")
    return call("dmp_deadline", int(min(timeout * 10**9, _abi.FOREVER))) if timeout else 0
