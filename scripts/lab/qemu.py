# SPDX-License-Identifier: GPL-2.0
"""The virtual machine: its hardware and its kernel's command line."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from . import clean_root, host, root
from .cache import CHECKOUT, STORE, inside
from .options import Setup

# Where QEMU finds the root of --root, and where its guest finds that root's kernel modules.
OTHER_ROOT = PurePosixPath("/mnt/root")
OTHER_MODULES = PurePosixPath("/mnt/modules")

_KERNEL_OPTIONS = [
    # The host judges by the console, so a guest must not be able to mute it.
    "ignore_loglevel",
    "printk.devkmsg=on",
    "log_buf_len=1M",
    # A kernel that has crashed or is stuck ends its QEMU.
    "panic=-1",
    "oops=panic",
    "hung_task_panic=1",
    "softlockup_panic=1",
    # An emulated timer is late whenever the host is busy.
    "no_timer_check",
    "tsc=reliable",
    # Quicker boots, and quicker removals of devices.
    "rcupdate.rcu_expedited=1",
    "cryptomgr.notests",
    "nokaslr",
]

_DEBUG_OPTIONS = [
    "kmemleak.verbose=1",
    # The allocator's per-CPU sheaves keep stale pointers to objects that they gave out, which
    # hides small leaks from kmemleak. A cache with any debugging flag has no sheaves.
    "slab_debug=Z,kmalloc-*,rds*",
]

# rxe and siw never use the DMA API, so its checker would only cost memory.
_NO_MODEL_OPTIONS = ["dma_debug=off"]
# The model's mappings go through 256 MiB of bounce buffers, in slots of 2 KiB.
_MODEL_OPTIONS = ["swiotlb=131072,force"]


def kernel_options(*, icount: bool) -> list[str]:
    """What the kernel of every guest is told."""
    # A guest that times the counter itself, while the host is busy, can be out tenfold.
    khz = 1_000_000 if icount else host.tsc_khz()
    return _KERNEL_OPTIONS + [f"tsc_early_khz={khz}"] * bool(khz)


def command(
    image: PurePosixPath,
    *,
    name: str,
    setup: Setup,
    settings: Path,
    ports: Mapping[str, int],
    wires: Sequence[int],
    share: Path | None,
) -> list[str]:
    """The command that boots a guest. Its kernel's console is the command's standard error.

    `ports` become virtio serial ports, and `wires` are the cables of the NICs; all are sockets.
    """
    binds: dict[str, Path] = {}
    virtme = ["python3", "-P", "/src/scripts/lab/virtme_run.py"]
    virtme += ["--kimg", str(image)]
    if setup.root:
        virtme += ["--root", str(OTHER_ROOT)]
        binds[str(OTHER_ROOT)] = setup.root
        binds[f"{OTHER_ROOT}/src"] = CHECKOUT
        binds[f"{OTHER_ROOT}/lab"] = STORE
        binds[f"{OTHER_ROOT}{OTHER_MODULES}"] = clean_root.image(setup.root).parent
    virtme += ["--mods", "none" if setup.kernel == "debug" else "use"]
    virtme += ["--name", name, "--cpus", str(setup.cpus), "--memory", f"{setup.memory}M"]
    virtme += ["--force-9p", "--disable-microvm", "--disable-monitor"]
    options = [*kernel_options(icount=setup.icount), f"lab_settings={inside(settings)}"]
    options += _DEBUG_OPTIONS * (setup.kernel == "debug")
    options += _MODEL_OPTIONS if setup.model else _NO_MODEL_OPTIONS * (setup.kernel == "debug")
    options += ["page_owner=on"] * setup.page_owner
    virtme += [f"--kopt={option}" for option in options]

    qemu = ["-no-reboot", "-global", f"virtio-serial-device.max_ports={len(ports) + 1}"]
    qemu += ["-serial", "file:/proc/self/fd/2"]
    if setup.icount:
        virtme += ["--disable-kvm"]
        qemu += ["-cpu", "max", "-icount", "shift=0,sleep=off"]
    elif host.has_kvm():
        binds["/dev/kvm"] = Path("/dev/kvm")
    else:
        virtme += ["--disable-kvm"]
        qemu += ["-cpu", "qemu64,+smap,+smep,+rdrand"]
    if user := os.environ.get("RDS_LAB_USER"):
        qemu += ["-run-with", f"user={user}"]
    for port, fd in ports.items():
        qemu += ["-chardev", f"socket,id=lab-{port},fd={fd}"]
        qemu += ["-device", f"virtserialport,chardev=lab-{port},name=lab.{port}"]
    for index in range(setup.adapters):
        mac = f"52:54:00:00:0{index}:0{2 if name == 'peer' else 1}"
        # rxe frees the packets of a failed QP with interrupts off, which a page pool does not
        # allow. Without mergeable buffers, virtio-net has none.
        nic = f"virtio-net-pci,romfile=,host_mtu=4200,mac={mac},mrg_rxbuf=off"
        if wires:
            qemu += ["-netdev", f"dgram,id=wire{index},local.type=fd,local.str={wires[index]}"]
            nic += f",netdev=wire{index}"
        qemu += ["-device", nic]
    if share:
        binds["/mnt/share"] = share
        qemu += ["-fsdev", "local,id=share,path=/mnt/share,security_model=none,multidevs=remap"]
        qemu += ["-device", "virtio-9p-pci,fsdev=share,mount_tag=share"]
    return root.command([*virtme, "--qemu-opts", *qemu], binds=binds, network=False)
