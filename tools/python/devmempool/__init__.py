# SPDX-License-Identifier: MIT
"""Buffers with a CPU pointer and a device address, freed in the order of a device's work.

    with devmempool.Pool() as pool, pool.stream() as stream, stream.alloc(4096) as block:
        block.numpy("float32")[:] = 1
        block.sync_to_device()

Sizes are in bytes. Timeouts are in seconds: 0 does not wait, and None waits for ever.
"""

import os

from ._client import Arena, Block, Part, Pool, Stream
from ._errors import (
    AccessError,
    AllocationError,
    AlreadyCompleteError,
    BusyError,
    ClosedError,
    Error,
    FragmentedError,
    FullError,
    InvalidError,
    NoAddressError,
    NoDeviceError,
    NotFoundError,
    NotNowError,
    OverLimitError,
    Reason,
    UnsupportedError,
    VersionError,
    WaitTimeoutError,
)
from ._memory import Memory
from ._reports import (
    ArenaFigures,
    Backing,
    Capability,
    Extent,
    Figures,
    FixedRange,
    Info,
    Kind,
    Setting,
    State,
)

with open(os.path.join(os.path.dirname(__file__), "VERSION"), encoding="ascii") as _file:
    __version__ = _file.read().strip()

__all__ = [
    "AccessError", "AllocationError", "AlreadyCompleteError", "Arena", "ArenaFigures", "Backing",
    "Block", "BusyError", "Capability", "ClosedError", "Error", "Extent", "Figures", "FixedRange",
    "FragmentedError", "FullError", "Info", "InvalidError", "Kind", "Memory", "NoAddressError",
    "NoDeviceError", "NotFoundError", "NotNowError", "OverLimitError", "Part", "Pool", "Reason",
    "Setting", "State", "Stream", "UnsupportedError", "VersionError", "WaitTimeoutError",
]

# Tracebacks and pickles name the package, not its private files.
for _name in __all__:
    if issubclass(globals()[_name], Exception):
        globals()[_name].__module__ = __name__
