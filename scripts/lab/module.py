# SPDX-License-Identifier: GPL-2.0
"""The module, built outside the checkout for one of the lab's kernels."""

import re
import shutil
import sys
from pathlib import Path

from . import host, reuse, root, sources
from .cache import CHECKOUT, Entry, checkout_dir, fingerprint, inside
from .kernels import Kernel
from .process import output, step
from .report import LabError

NAME = "rds_ib_rs"
# Where the module is in the tree that a guest sees as /lib/modules/RELEASE.
INSTALLED = f"updates/{NAME}.ko"


def _entry(kernel: Kernel, hooks: bool, clippy: bool = False) -> Entry:
    flavour = "-hooks" * hooks + "-clippy" * clippy
    return Entry(checkout_dir() / f"module-{kernel.path.name}{flavour}")


def exists() -> bool:
    return (CHECKOUT / "Kbuild").exists()


def ensure(kernel: Kernel, *, hooks: bool = False, clippy: bool = False) -> Path:
    """Build the module if its sources changed, and return the .ko.

    With `clippy`, a warning is a failure, and without `hooks` rustdoc runs too.
    """
    if not exists():
        raise LabError(f"{CHECKOUT} has no Kbuild")
    entry = _entry(kernel, hooks, clippy)
    objects = entry.path / "objects"

    def build() -> None:
        objects.mkdir(exist_ok=True)
        make = ["make", "-s", f"-j{host.cores()}", f"KDIR={inside(kernel.build)}"]
        make += [f"MO={inside(objects)}", *["RDS_IB_RS_TEST_HOOKS=y"] * hooks]
        make += ["CLIPPY=1", "KRUSTFLAGS=-Dwarnings", "KCFLAGS=-Werror"] * clippy
        make += ["RDS_IB_RS_DOCS=y"] * (clippy and not hooks)
        title = f"{'linting' if clippy else 'building'} the module for the {kernel.name} kernel"
        said = step(title + ", with test hooks" * hooks, root.command(make), entry.log)
        if re.search(r"(?i)\bwarning\b", said):
            print(said, file=sys.stderr)
        if not clippy:
            _install(kernel, objects / f"{NAME}.ko", entry)

    reuse.ensure(entry, build, sources.module)
    return objects / f"{NAME}.ko"


def _install(kernel: Kernel, ko: Path, entry: Entry) -> None:
    """Make a tree of the kernel's modules and ours, for modprobe."""
    tree = entry.path / "lib/modules" / kernel.modules.name
    shutil.rmtree(tree, ignore_errors=True)
    (tree / INSTALLED).parent.mkdir(parents=True)
    # A guest would read ten times as much for each load.
    output(root.command(["strip", "--strip-debug", "-o", inside(tree / INSTALLED), inside(ko)]))
    for name in ("kernel", "modules.order", "modules.builtin", "modules.builtin.modinfo"):
        (tree / name).symlink_to(inside(kernel.modules / name))
    output(root.command(["depmod", "-b", inside(entry.path), tree.name]))


def snapshot(kernel: Kernel, hooks: bool, target: Path) -> None:
    """Copy an up-to-date tree of modules to `target`, where no later build disturbs it."""
    entry = _entry(kernel, hooks)
    while True:
        ensure(kernel, hooks=hooks)
        with entry.locked():
            if entry.holds(fingerprint(sources.module())):
                tree = entry.path / "lib/modules" / kernel.modules.name
                shutil.copytree(tree, target, symlinks=True)
                return
