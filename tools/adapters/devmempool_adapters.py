# SPDX-License-Identifier: MIT
"""Put NumPy's arrays and PyTorch's CPU tensors in a devmempool region.

    with devmempool_adapters.numpy_allocator():
        array = numpy.ones(1024)
    print(hex(devmempool_adapters.device_address(array)))

`make adapters` copies this file to build/adapters, beside the libraries that it loads.
"""

import contextlib
import ctypes
import errno
import functools
import importlib
import os
import threading
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from ctypes import py_object as c_object
from typing import Any

__all__ = ["complete", "device_address", "numpy_allocator", "submit", "sync_from_device",
           "sync_to_device", "torch_allocator"]

_TO_DEVICE, _FROM_DEVICE = 1, 2
# PyDataMem_SetHandler()'s place in the table of NumPy's C API, which is part of its ABI.
_SET_HANDLER = 304


def _load(name: str, target: str) -> ctypes.CDLL:
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), f"libdevmempool-{name}.so")
    try:
        return ctypes.CDLL(path)
    except OSError as problem:
        raise ImportError(f"{problem}; run 'make {target}', and import this from "
                          "build/adapters") from None


_library = _load("adapter", "adapters")
_library.dmp_numpy_handler.restype = c_void_p
_library.dmp_adapter_stream.restype = c_void_p
_library.dmp_adapter_address.argtypes = c_void_p, POINTER(c_uint64)
_library.dmp_adapter_sync.argtypes = c_void_p, c_size_t, c_uint
_library.dmp_submit.argtypes, _library.dmp_submit.restype = (c_void_p,), c_int64
_library.dmp_complete.argtypes = c_void_p, c_uint64
_library.dmp_last_error.restype = c_char_p


def _forever(text: bytes) -> int:
    """The address of a C string that outlasts the interpreter, as arrays and tensors can."""
    return int(ctypes.CFUNCTYPE(c_void_p, c_char_p)(("strdup", _library))(text))


@functools.cache
def _c_label(label: str) -> c_char_p:
    if not isinstance(label, str):
        raise TypeError(f"label must be a str, not {type(label).__name__}")
    if not label or "\0" in label:
        raise ValueError("label must not be empty, or contain a NUL")
    return c_char_p(_forever(label.encode()))


@functools.cache
def _numpy_set_handler() -> Any:
    version = importlib.import_module("numpy").__version__
    major, minor = map(int, version.split(".")[:2])
    if (major, minor) < (1, 22):
        raise ImportError(f"NumPy {version} has no allocator handlers; they came in 1.22")
    core = importlib.import_module(f"numpy.{'_core' if major > 1 else 'core'}._multiarray_umath")
    unwrap = ctypes.PYFUNCTYPE(POINTER(c_void_p), c_object, c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.PYFUNCTYPE(c_object, c_object)(unwrap(core._ARRAY_API, None)[_SET_HANDLER])


@functools.cache
def _numpy_handler(label: str) -> object:
    if not (handler := _library.dmp_numpy_handler(_c_label(label))):
        raise MemoryError
    wrap = ctypes.PYFUNCTYPE(c_object, c_void_p, c_void_p, c_void_p)(
        ("PyCapsule_New", ctypes.pythonapi))
    return wrap(handler, _forever(b"mem_handler"), None)


@contextlib.contextmanager
def numpy_allocator(label: str = "numpy") -> Iterator[None]:
    """Arrays that this thread or task makes meanwhile are in the pool, and stay there."""
    set_handler = _numpy_set_handler()
    previous = set_handler(_numpy_handler(label))
    try:
        yield
    finally:
        set_handler(previous)


@functools.cache
def _torch_use() -> Any:
    importlib.import_module("torch")  # so that the adapter binds to this one's libc10
    use = _load("torch", "adapter-torch").dmp_torch_use
    use.restype = None
    return use


# The blocks of several threads may end in any order.
_torch_labels: list[c_char_p] = []
_torch_lock = threading.RLock()
os.register_at_fork(before=_torch_lock.acquire, after_in_parent=_torch_lock.release,
                    after_in_child=_torch_lock.release)


@contextlib.contextmanager
def torch_allocator(label: str = "torch") -> Iterator[None]:
    """CPU tensors that any thread makes meanwhile are in the pool, and stay there."""
    use, mine = _torch_use(), c_char_p.from_buffer_copy(_c_label(label))
    with _torch_lock:
        _torch_labels.append(mine)
        use(mine)
    try:
        yield
    finally:
        with _torch_lock:
            _torch_labels.remove(mine)
            use(_torch_labels[-1] if _torch_labels else None)


def _layout(tensor: Any) -> tuple[int, int, int]:
    """The address of its first element, and the start and length of the bytes that it spans."""
    if hasattr(tensor, "data_ptr"):
        first, item = tensor.data_ptr(), tensor.element_size()
        strides = [stride * item for stride in tensor.stride()]
    elif hasattr(tensor, "ctypes"):
        first, item, strides = tensor.ctypes.data, tensor.itemsize, tensor.strides
    else:
        raise TypeError(f"expected an array or a tensor, not {type(tensor).__name__}")
    if 0 in tensor.shape:
        return first, first, 0
    reaches = [(count - 1) * stride for count, stride in zip(tensor.shape, strides, strict=True)]
    return first, first + sum(min(reach, 0) for reach in reaches), item + sum(map(abs, reaches))


def _check(result: int) -> int:
    if result == -errno.ENOENT:
        raise ValueError("this memory is not in the pool: make it inside the adapter's with block")
    if result == -errno.ECHILD:
        raise ValueError("this memory is the copy that fork made: copy it to put it in the pool")
    if result < 0:
        raise OSError(-result, _library.dmp_last_error().decode(errors="backslashreplace"))
    return result


def device_address(tensor: Any) -> int:
    """That of the first element of an array or a tensor, or of any view of one."""
    dev = c_uint64()
    _check(_library.dmp_adapter_address(_layout(tensor)[0], dev))
    return dev.value


def _sync(tensor: Any, direction: int) -> None:
    _, start, length = _layout(tensor)
    if length:
        _check(_library.dmp_adapter_sync(start, length, direction))


def sync_to_device(tensor: Any) -> None:
    """The CPU is done with the bytes that it spans; the device will read or write them."""
    _sync(tensor, _TO_DEVICE)


def sync_from_device(tensor: Any) -> None:
    """The device has written the bytes that it spans; the CPU will read them."""
    _sync(tensor, _FROM_DEVICE)


def _stream() -> int:
    if not (stream := _library.dmp_adapter_stream()):
        raise OSError(_library.dmp_last_error().decode(errors="backslashreplace"))
    return int(stream)


def submit() -> int:
    """Take the next point. Memory that is freed from now on is not reused until it is complete."""
    return _check(_library.dmp_submit(_stream()))


def complete(point: int) -> None:
    """Say that the device has finished all work up to point."""
    if not 0 <= point < 1 << 64:
        raise OSError(errno.ERANGE, f"point {point} has not been submitted")
    _check(_library.dmp_complete(_stream(), point))
