# SPDX-License-Identifier: GPL-2.0
"""The command line of scripts/vm."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import kernels, model


@dataclass(frozen=True)
class Setup:
    """What one guest runs."""

    kernel: str
    rds: str
    rdma: str
    hooks: bool
    cpus: int
    memory: int
    page_owner: bool
    icount: bool
    root: Path | None
    model: str | None
    adapters: int


@dataclass(frozen=True)
class Options:
    guest: Setup
    peer: Setup | None
    command: tuple[str, ...]
    peer_command: str | None
    share: Path | None
    timeout: float | None
    kernel_overruled: bool

    @property
    def setups(self) -> list[Setup]:
        return [self.guest, self.peer] if self.peer else [self.guest]

    @property
    def conflict(self) -> str | None:
        """Why these guests cannot be had, if they cannot."""
        if any(setup.rdma == "siw" and setup.kernel == "stock" for setup in self.setups):
            return "the stock kernel, which the C modules always run on, has no siw"
        return None


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number of seconds")
    return seconds


def _mebibytes(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) >= 128):
        raise argparse.ArgumentTypeError(f"{text} is not a number of MiB from 128 up")
    return int(text)


def _directory(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a directory")
    return Path(text).resolve()


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="scripts/vm",
        usage="%(prog)s [OPTION...] [-- CMD...]",
        description="Run CMD, or a shell, in a guest with an RDMA device. See docs/lab.md.",
        allow_abbrev=False,
    )
    add = result.add_argument
    add("--kernel", choices=kernels.NAMES, help="default: debug; the C modules always get stock")
    add("--rds", choices=("rust", "c", "none"), default="rust", help="default: rust")
    add("--rdma", choices=("rxe", "siw"), default="rxe", help="default: rxe")
    add("--model", choices=model.PROFILES, help="put the rules of real adapters on rxe")
    add("--adapters", type=int, choices=(1, 2), default=1, help="NICs of each guest; default: 1")
    add("--hooks", action="store_true", help="use the module's build with test hooks")
    add("--cpus", type=int, choices=range(1, 9), default=2, metavar="N", help="1 to 8; default: 2")
    add("--memory", type=_mebibytes, default=1536, metavar="MIB", help="default: 1536")
    add("--page-owner", action="store_true", help="have a debug kernel note who has each page")
    add("--icount", action="store_true", help="one CPU, on which a nanosecond is an instruction")
    add("--share", metavar="DIR", type=_directory, help="make DIR writable at /mnt/share")
    add("--root", metavar="DIR", type=_directory, help="boot DIR, with its kernel and modules")
    add("--peer", choices=("rust", "c"), help="boot a second guest, 192.0.2.2")
    add("--peer-run", metavar="'CMD'", help="a shell command for the second guest")
    add("--timeout", metavar="S", type=_seconds, help="fail if the commands take longer")
    return result


def parse(argv: Sequence[str]) -> Options:
    split = argv.index("--") if "--" in argv else len(argv)
    given = parser().parse_args(argv[:split])
    if given.peer_run is not None and not given.peer:
        parser().error("--peer-run needs --peer")
    if given.icount and given.peer:
        parser().error("--icount is for one guest: two would not share a clock")
    if given.root and (given.kernel == "debug" or given.hooks):
        parser().error("--root has its own kernel and module: no --kernel debug, and no --hooks")
    if given.model and (given.rdma != "rxe" or given.root):
        parser().error("--model is built on rxe, for the lab's kernels: no siw, and no --root")

    def setup(rds: str) -> Setup:
        kernel = "stock" if rds == "c" or given.root else given.kernel or "debug"
        cpus = 1 if given.icount else given.cpus
        return Setup(
            kernel,
            rds,
            given.rdma,
            given.hooks,
            cpus,
            given.memory,
            given.page_owner,
            given.icount,
            given.root,
            given.model,
            given.adapters,
        )

    return Options(
        guest=setup(given.rds),
        peer=setup(given.peer) if given.peer else None,
        command=tuple(argv[split + 1 :]),
        peer_command=given.peer_run,
        share=given.share,
        timeout=given.timeout,
        kernel_overruled=given.kernel == "debug" and given.rds == "c",
    )
