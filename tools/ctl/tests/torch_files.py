# SPDX-License-Identifier: MIT
"""Small files in the shapes that PyTorch writes."""

import json
import pickle


def profile(steps, start=None, device=(1, 0), extra=()):
    """A step is (address, bytes), negative for a free. The totals count from start, if given."""
    events = []
    for time, (address, size) in enumerate(steps):
        args = {"Device Type": device[0], "Device Id": device[1], "Bytes": size}
        if address is not None:
            args["Addr"] = address
        if start is not None:
            start += size
            args["Total Allocated"] = start
        events.append({"name": "[memory]", "ts": time, "args": args})
    return json.dumps({"traceEvents": [*events, *extra]})


def history(steps, skip=()):
    return [{"action": action, "addr": address, "size": abs(size), "stream": 7}
            for address, size in steps
            for action in (["alloc"] if size > 0 else ["free_requested", "free_completed"])
            if action not in skip]


def segment(address, *blocks, device=0):
    """A block is (bytes, state), and is rounded up to 512 bytes."""
    made = {"device": device, "address": address, "blocks": []}
    for size, state in blocks:
        rounded = -(-size // 512) * 512
        made["blocks"].append({"address": address, "size": rounded, "requested_size": size,
                               "state": state})
        address += rounded
    return made


def snapshot(entries, *segments, **more):
    return pickle.dumps({"segments": list(segments), "device_traces": [entries], **more})
