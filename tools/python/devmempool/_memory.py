# SPDX-License-Identifier: MIT
"""Bytes of a block as a memoryview, a NumPy array or a DLPack tensor."""

from __future__ import annotations

import abc
import ctypes
import errno
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from . import _abi
from ._errors import error
from ._library import unsigned
from ._lifetime import Owner, Pin

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

DLPACK_CPU = 1


class Memory(abc.ABC):
    """A block or a part of one. Its views copy nothing, and keep the block alive."""

    _struct: Any

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The bytes that a view covers."""

    @property
    def read_only(self) -> bool:
        """Whether its views refuse writes, as those of a read-only import do."""
        return False

    @abc.abstractmethod
    def _steady(self) -> AbstractContextManager[Owner]:
        """Keep these bytes from being freed, shrunk or released; give their owner."""

    @abc.abstractmethod
    def _sync(self, offset: int, length: int, direction: int) -> None:
        """The range has been checked."""

    @property
    def dev(self) -> int:
        """The device address of the first byte."""
        with self._steady():
            return int(self._struct.dev)

    @property
    def cpu(self) -> int | None:
        """The CPU address of the first byte, if it has one. This keeps nothing alive."""
        with self._steady():
            return int(self._struct.cpu or 0) or None

    def sync_to_device(self, offset: int = 0, length: int | None = None) -> None:
        """The CPU is done with these bytes; the device will read or write them."""
        self._sync(*self._range(offset, length), _abi.TO_DEVICE)

    def sync_from_device(self, offset: int = 0, length: int | None = None) -> None:
        """The device has written these bytes; the CPU will read them."""
        self._sync(*self._range(offset, length), _abi.FROM_DEVICE)

    def _range(self, offset: int, length: int | None) -> tuple[int, int]:
        offset, size = unsigned("offset", offset), self.size
        length = max(size - offset, 0) if length is None else unsigned("length", length)
        if offset + length > size:
            raise error(errno.ERANGE, f"{length} bytes at offset {offset} do not fit in {size}")
        return offset, length

    def _buffer(self, offset: int, length: int | None) -> Any:
        with self._steady() as owner:
            if not self._struct.cpu:
                raise error(errno.EOPNOTSUPP, "this memory has no CPU pointer: it is imported "
                            "without mapped=True, the CPU cannot reach its region, or its pool "
                            "maps nothing")
            offset, length = self._range(offset, length)
            buffer: Any = (ctypes.c_ubyte * length).from_address(self._struct.cpu + offset)
            buffer.pin = Pin(owner._resource)
            # A write to a read-only mapping would end the interpreter.
            return memoryview(buffer).toreadonly() if self.read_only else buffer

    def view(self, offset: int = 0, length: int | None = None) -> memoryview:
        """These bytes, writable unless read_only. Needs no NumPy."""
        view = memoryview(self._buffer(offset, length))
        return view.cast("B") if view.nbytes else memoryview(bytearray())

    def numpy(self, dtype: DTypeLike = "uint8", shape: int | Sequence[int] = -1, *,
              offset: int = 0) -> NDArray[Any]:
        """A C-ordered array over these bytes. One dimension may be -1, for as many as fit."""
        try:
            import numpy
        except ModuleNotFoundError as problem:
            raise ModuleNotFoundError("arrays and DLPack need NumPy: install it, or use view()",
                                      name="numpy") from problem
        element = numpy.dtype(dtype)
        if element.hasobject or not element.itemsize:
            raise error(errno.EINVAL, f"dtype {element} is not plain data of a fixed size")
        axes = list(shape) if numpy.iterable(shape) else [shape]
        known = [unsigned("a dimension", axis) for axis in axes if axis != -1]
        length = element.itemsize * math.prod(known)
        if len(known) < len(axes):
            if len(axes) - len(known) > 1 or not length:
                raise error(errno.EINVAL, f"the -1 in shape {shape} is ambiguous")
            count = self._range(offset, None)[1] // length
            known.insert(axes.index(-1), count)
            length *= count
        return numpy.ndarray(known, element, self._buffer(offset, length))

    def __buffer__(self, flags: int) -> memoryview:
        return self.view()

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> NDArray[Any]:
        """The bytes as uint8. As ever in NumPy, another dtype converts; numpy() reinterprets."""
        array = self.numpy()
        converted = array if dtype is None else array.astype(dtype, copy=False)
        if converted is array:
            return array.copy() if copy else array
        if copy is False:
            raise ValueError("converting bytes needs a copy; numpy(dtype) reinterprets them")
        return converted

    def __dlpack__(self, **options: Any) -> Any:
        """The bytes as a tensor of uint8. For another type or shape, export numpy()'s array.

        Before NumPy 2.2.5, numpy.from_dlpack() makes it read-only. numpy() does not.
        """
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU, 0
