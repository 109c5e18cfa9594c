# SPDX-License-Identifier: MIT
"""Copy between device addresses with QEMU's edu device, through its registers in sysfs."""

import mmap
import os
import time

SOURCE, TARGET, LENGTH, COMMAND = range(0x80 // 8, 0xA0 // 8)
RUN, TO_MEMORY = 1, 2
BUFFER = 0x40000
PCI_COMMAND, MEMORY_AND_MASTER = 4, 6


def copy(target, source, length):
    """length is below 4096."""
    device = f"/sys/bus/pci/devices/{os.environ['DEVMEMPOOL_EDU']}"
    with open(f"{device}/config", "r+b", 0) as config:
        command = os.pread(config.fileno(), 1, PCI_COMMAND)[0]
        os.pwrite(config.fileno(), bytes([command | MEMORY_AND_MASTER]), PCI_COMMAND)
    with open(f"{device}/resource0", "r+b", 0) as bar, mmap.mmap(bar.fileno(), 4096) as page, \
            memoryview(page).cast("Q") as registers:
        for transfer in ((source, BUFFER, length, RUN), (BUFFER, target, length, RUN | TO_MEMORY)):
            for register, value in zip((SOURCE, TARGET, LENGTH, COMMAND), transfer, strict=True):
                registers[register] = value
            while registers[COMMAND] & RUN:
                time.sleep(0.01)
