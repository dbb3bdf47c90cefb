# SPDX-License-Identifier: GPL-2.0
"""The model of an adapter, selftests/model, built for one of the lab's kernels."""

import re
from pathlib import Path

from . import host, reuse, root, sources
from .cache import Entry, checkout_dir, inside
from .kernels import Kernel
from .process import output, step

PROFILES = ("strict",)


def _entry(kernel: Kernel) -> Entry:
    return Entry(checkout_dir() / f"model-{kernel.path.name}")


def _toolchain(kernel: Kernel) -> str:
    """The argument of make that chooses the compiler that built `kernel`."""
    config = (kernel.build / ".config").read_text()
    gcc = re.search(r'(?m)^CONFIG_CC_VERSION_TEXT="(\S*gcc\S*)', config)
    return f"CC={gcc[1]}" if gcc else "LLVM=1"


def ensure(kernel: Kernel) -> Path:
    """Build the model if its sources changed, and return the .ko. A warning is a failure."""
    entry = _entry(kernel)

    def build() -> None:
        make = ["make", "-s", f"-j{host.cores()}", "-C", str(inside(kernel.build))]
        make += ["M=/src/selftests/model", f"MO={inside(entry.path)}", _toolchain(kernel)]
        make += ["KCFLAGS=-Werror", "modules"]
        step(f"building the model for the {kernel.name} kernel", root.command(make), entry.log)

    reuse.ensure(entry, build, sources.model)
    return entry.path / "adapter_model.ko"


def snapshot(kernel: Kernel, target: Path) -> None:
    """Copy the up-to-date model to `target`, where no later build disturbs it."""
    ko = ensure(kernel)
    target.parent.mkdir(parents=True, exist_ok=True)
    with _entry(kernel).locked():
        output(root.command(["strip", "--strip-debug", "-o", inside(target), inside(ko)]))
