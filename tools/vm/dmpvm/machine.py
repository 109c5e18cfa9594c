# SPDX-License-Identifier: MIT
"""The command that starts a guest, under QEMU or as UML."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .host import CACHE, VM, call, ensure
from .kernels import Kernel

EDU_SLOT = "10.0"

# The console gets warnings and worse, and an oops ends the guest.
COMMON_ARGS = ["loglevel=5", "panic=-1", "oops=panic", "log_buf_len=4M", "printk.devkmsg=on"]
QEMU_ARGS = [
    "sysrq_always_enabled",
    # A busy host can take the CPU away for long.
    "no_timer_check", "watchdog_thresh=30", "rcupdate.rcu_cpu_stall_timeout=120",
    # These only save time.
    "nokaslr", "mitigations=off", "cryptomgr.notests", "audit=0", "lsm=capability",
    "noreplace-smp", "tsc=reliable",
    "initcall_blacklist=jent_mod_init,bpf_tcp_ca_kfunc_init,bpf_dummy_struct_ops_init",
]


@dataclass(frozen=True)
class Machine:
    kernel: Kernel
    memory_mib: int
    cpus: int
    icount: bool
    iommu: bool
    dma_bits: int
    dt_overlay: Path | None
    qemu_args: list[str]
    kernel_args: list[str]

    def command(self, initramfs: Path, shares: dict[str, Path], scratch: Path) -> list[str]:
        """The console is the command's standard output. The share named root is read-only."""
        if self.kernel.arch == "um":
            return ["env", f"LD_PRELOAD={xstate_library()}", str(self.kernel.image),
                    f"mem={self.memory_mib}M", f"initrd={initramfs}",
                    f"uml_dir={scratch}", "con=null", "con0=null,fd:1", "console=tty",
                    *COMMON_ARGS, *self.kernel_args]

        board, board_args = self._arm() if self.kernel.foreign else self._x86()
        if self.icount:
            board += ["-icount", "shift=0,sleep=off"]
        # The caller's devices come first, because an IOMMU must precede those behind it.
        command = [*board, "-m", f"{self.memory_mib}M", "-smp", f"sockets={self.cpus}",
                   *self.qemu_args, "-nodefaults", "-no-user-config", "-display", "none",
                   "-no-reboot", "-device",
                   f"edu,id=edu,addr={EDU_SLOT},dma_mask={(1 << self.dma_bits) - 1:#x}"]
        for slot, (tag, path) in enumerate(shares.items(), 0x18):
            options = "security_model=none,multidevs=remap" + ",readonly=on" * (tag == "root")
            command += ["-fsdev", f"local,id={tag},{options},path={str(path).replace(',', ',,')}",
                        "-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag},addr={slot:x}"]
        command += ["-kernel", str(self.kernel.image), "-initrd", str(initramfs), "-append",
                    " ".join([*COMMON_ARGS, *QEMU_ARGS, *board_args, *self.kernel_args])]
        if self.dt_overlay:
            command += ["-dtb", str(extend_device_tree(command, self.dt_overlay, scratch))]
        return [*command, "-chardev", "stdio,id=console,mux=on", "-serial", "chardev:console"]

    def _x86(self) -> tuple[list[str], list[str]]:
        board = ["qemu-system-x86_64", "-M", "q35,sata=off,smbus=off,i8042=off"]
        args = ["console=ttyS0"]
        if self.icount:
            board += ["-cpu", "qemu64"]
            args.append("tsc_early_khz=1000000")
        elif kvm_works(self.kernel):
            board += ["-accel", "kvm,kernel-irqchip=split", "-cpu", "host"]
        else:
            board += ["-cpu", "qemu64,+smep,+smap,+rdrand"]
        if self.iommu:
            board += ["-device", "intel-iommu,intremap=on"]
            args.append("intel_iommu=on")
        return board, args

    def _arm(self) -> tuple[list[str], list[str]]:
        if self.kernel.arch == "arm":
            # QEMU's highmem is what lies above 4 GiB, where this kernel could not reach PCI.
            board = ["qemu-system-arm", "-M", "virt,highmem=off", "-cpu", "cortex-a15"]
        else:
            # A Cortex-A57 has no pages of 16 KiB.
            board = ["qemu-system-aarch64", "-M", "virt" + ",iommu=smmuv3" * self.iommu,
                     "-cpu", "cortex-a76" if self.kernel.name == "arm64-16k" else "cortex-a57"]
        return board, ["console=ttyAMA0"]


def xstate_library() -> Path:
    """What UML needs preloaded; guest/xstate.c says why."""
    source, library = VM / "guest/xstate.c", CACHE / "xstate" / "xstate.so"

    def build() -> None:
        call("gcc", "-O2", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library, source)

    ensure(library.parent, source.read_text(), build)
    return library


def extend_device_tree(qemu: list[str], addition: Path, scratch: Path) -> Path:
    """Compile the tree that QEMU would make, followed by the source in addition."""
    tree, source = scratch / "board.dtb", scratch / "board.dts"
    call(*qemu, "-M", f"dumpdtb={tree}")
    source.write_text(call("dtc", "-q", "-O", "dts", tree) + addition.read_text())
    call("dtc", "-q", "-i", addition.parent, "-o", tree, source)
    return tree


def kvm_works(kernel: Kernel) -> bool:
    """/dev/kvm can exist and still hang a guest, so try it, once per boot of the host."""
    if os.environ.get("DEVMEMPOOL_NO_KVM") or not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    verdict = CACHE / "kvm" / "works"

    def probe() -> None:
        command = ["qemu-system-x86_64", "-M", "q35", "-accel", "kvm", "-cpu", "host", "-m", "512",
                   "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
                   "-kernel", str(kernel.image), "-append", "console=ttyS0 quiet panic=-1"]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True,
                                  timeout=5, check=False)
        except subprocess.TimeoutExpired:
            return
        if b"Unable to mount root" in done.stdout:
            verdict.touch()

    ensure(verdict.parent, Path("/proc/sys/kernel/random/boot_id").read_text(), probe)
    return verdict.exists()
