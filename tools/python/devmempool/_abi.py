# SPDX-License-Identifier: MIT
"""What this package uses of <devmempool.h>. tests/test_host.py compares the two."""

from ctypes import POINTER, Structure, c_char, c_char_p, c_int, c_size_t, c_uint
from ctypes import c_bool as boolean
from ctypes import c_int32 as s32
from ctypes import c_int64 as s64
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from ctypes import c_void_p as pointer
from typing import Any

SONAME = "libdevmempool.so.0"

FOREVER = NO_LIMIT = 2**64 - 1
NO_GRACE = 2**32 - 1
OPEN_NO_SHARED_PAGE = 1 << 0
OPEN_NO_MAP = 1 << 1
OPEN_MAP_BLOCKS = 1 << 2
OPEN_NO_LEASE = 1 << 3
STREAM_UNORDERED = 1 << 0
ZERO = 1 << 0
DEVICE_ONLY = 1 << 1
SCATTER = 1 << 2
EXPORTABLE = 1 << 3
PREFAULT = 1 << 16
TO_DEVICE = 1
FROM_DEVICE = 2
READ_ONLY = 1 << 0
MAP = 1 << 16


def fields(*runs: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, ctype) for ctype, names in runs for name in names.split()]


class Failure(Structure):
    _fields_ = fields((c_char_p, "text"), (s32, "code"), (u32, "reason"), (u64, "largest"),
                      (u64 * 5, "reserved"))


class Info(Structure):
    _fields_ = fields(
        (u64, "size largest_segment capabilities client"),
        (u32, "abi_version backing segments page_size min_unit dma_bits"),
        (s32, "numa_node"),
        (u32, "grace_ms max_clients max_streams max_blocks max_extents max_sessions max_batch "
              "max_fences max_uses"),
        (u64, "max_reserve"),
        (c_char * 32, "name heap"), (c_char * 64, "device"), (u64, "least_size present_size"),
        (u64 * 17, "reserved"))


class Extent(Structure):
    _fields_ = fields((u64, "dev length offset reserved"))


class Block(Structure):
    _fields_ = fields((pointer, "cpu pool"), (u64, "handle offset dev length"),
                      (u32, "kind extents"), (u64, "size stride"), (u32, "slots"),
                      (u32 * 5, "reserved"))


class View(Structure):
    _fields_ = fields((pointer, "cpu pool"), (u64, "handle offset dev size"), (u64 * 2, "reserved"))


class Options(Structure):
    _fields_ = fields((u64, "alignment deadline session granule"), (c_char_p, "label"),
                      (u32, "max_extents"), (u32 * 7, "reserved"), (u64, "boundary highest"),
                      (u32 * 2, "reserved2"))


class ArenaFigures(Structure):
    _fields_ = fields((u64, "items requested occupied held backing_blocks peak_held releases"),
                      (u64 * 9, "reserved"))


class Figures(Structure):
    _fields_ = fields(
        (u64 * 16, "bytes"),
        (u64, "unit held requested blocks idle_spans idle_bytes occupied_spans occupied_bytes "
              "largest_idle allocations frees recycles failures peak_requested peak_occupied "
              "peak_held l2_misses faults zeroed leaked"),
        (u64 * 28, "reserved"))


_block, _options, _extents = POINTER(Block), POINTER(Options), POINTER(Extent)

# The result's type, then the arguments'.
CALLS: dict[str, tuple[Any, ...]] = {
    "dmp_last_failure": (POINTER(Failure),),
    "dmp_open_with": (pointer, c_char_p, c_uint),
    "dmp_close": (None, pointer),
    "dmp_fd": (c_int, pointer),
    "dmp_get_info": (c_int, pointer, POINTER(Info)),
    "dmp_get_segments": (c_int, pointer, _extents, c_size_t),
    "dmp_set_grace_ms": (c_int, pointer, s64),
    "dmp_hold": (c_int, pointer, boolean),
    "dmp_release": (s64, pointer, u64),
    "dmp_stream_create_with": (pointer, pointer, c_uint),
    "dmp_stream_destroy": (c_int, pointer),
    "dmp_client_stream": (pointer, pointer),
    "dmp_stream_id": (u64, pointer),
    "dmp_set_label": (c_int, pointer, c_char_p),
    "dmp_set_setting": (c_int, pointer, c_uint, u64),
    "dmp_get_setting": (c_int, pointer, c_uint, POINTER(u64)),
    "dmp_fix": (c_int, pointer, u64, u64),
    "dmp_get_fixed": (c_int, pointer, POINTER(View)),
    "dmp_set_address": (c_int, pointer, u64),
    "dmp_recycle": (s64, pointer, u64),
    "dmp_deadline": (u64, u64),
    "dmp_submit": (s64, pointer),
    "dmp_complete": (c_int, pointer, u64),
    "dmp_wait": (c_int, pointer, u64, u64),
    "dmp_watch": (c_int, pointer, u64),
    "dmp_attach_fence": (c_int, pointer, u64, c_int),
    "dmp_get_timeline": (c_int, pointer, POINTER(u64), POINTER(u64)),
    "dmp_alloc_with": (c_int, pointer, u64, c_uint, _options, _block),
    "dmp_alloc_batch": (c_int, pointer, POINTER(u64), c_size_t, c_uint, _options, _block),
    "dmp_alloc_windowed": (c_int, pointer, u64, u32, c_uint, _options, _block),
    "dmp_alloc_expandable": (c_int, pointer, u64, u64, c_uint, _options, _block),
    "dmp_alloc_arena": (c_int, pointer, u64, c_uint, _options, _block),
    "dmp_free": (c_int, pointer, _block),
    "dmp_free_at": (c_int, pointer, _block, u64),
    "dmp_ref": (c_int, _block),
    "dmp_use": (c_int, pointer, _block),
    "dmp_promote": (c_int, _block),
    "dmp_resize": (c_int, _block, u64, c_uint, u64),
    "dmp_get_extents": (c_int, _block, _extents, c_size_t),
    "dmp_slot": (c_int, _block, u64, POINTER(View)),
    "dmp_arena_take": (c_int, _block, u64, u64, POINTER(View)),
    "dmp_arena_release": (c_int, _block),
    "dmp_get_arena_figures": (c_int, _block, POINTER(ArenaFigures)),
    "dmp_sync": (c_int, _block, u64, u64, c_uint),
    "dmp_export": (c_int, _block, c_uint),
    "dmp_import": (c_int, pointer, c_int, c_uint, _options, _block),
    "dmp_lookup": (c_int, pointer, pointer, _block, POINTER(u64)),
    "dmp_malloc_with": (pointer, pointer, c_size_t, c_uint, _options),
    "dmp_free_pointer": (c_int, pointer, pointer),
    "dmp_get_figures": (c_int, pointer, POINTER(Figures)),
    "dmp_get_region_figures": (c_int, pointer, POINTER(Figures)),
}
