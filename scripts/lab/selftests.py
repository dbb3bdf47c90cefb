# SPDX-License-Identifier: GPL-2.0
"""Finds the selftests, groups them by guest, and runs a group."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import options
from .cache import CHECKOUT
from .ktap import Reader, Result, labelled
from .process import tethered
from .report import LabError

_DEFAULT_SECONDS = 300
# The libraries, and the check that takes a device as its argument.
_NO_TESTS = ("lib", "hardware")
# With more cores, a boot that rxe and siw share would outlast all else.
_FEW_CORES = 4
_DRIVER = "scripts/lab/guest/run-selftests"


@dataclass(frozen=True)
class Script:
    path: Path
    guests: tuple[str, ...]
    seconds: int
    alone: bool = False

    @staticmethod
    def read(path: Path) -> "Script":
        text = path.read_text()
        guests = tuple(line.strip() for line in re.findall(r"(?m)^# guest:(.*)", text))
        limit = re.search(r"(?m)^# timeout: *(\d+)", text)
        alone = re.search(r"(?m)^# alone: *(.*)", text)
        if alone and alone[1] != "yes":
            raise LabError(f"{path} has a bad '# alone:' line")
        seconds = int(limit[1]) if limit else _DEFAULT_SECONDS
        return Script(path, guests or ("",), seconds, bool(alone))


@dataclass(frozen=True)
class Run:
    """A script, with one of its `# guest:` lines."""

    script: Script
    guest: str = ""
    flags: tuple[str, ...] = ()
    rdma: str = ""


@dataclass(frozen=True)
class Group:
    """Scripts that share a boot; or, with no `setups`, one that runs on the host."""

    setups: tuple[options.Setup, ...]
    runs: tuple[Run, ...] = ()

    @property
    def alone(self) -> bool:
        return any(one.script.alone for one in self.runs)

    @property
    def seconds(self) -> int:
        return sum(one.script.seconds for one in self.runs)

    @property
    def urgency(self) -> tuple[bool, int]:
        """Whatever its time limits say, a boot of the debug kernel is among the longest jobs."""
        return any(setup.kernel == "debug" for setup in self.setups), self.seconds


def find(name: str | None) -> list[Script]:
    paths = [p for p in CHECKOUT.glob("selftests/*/*.sh") if p.parent.name not in _NO_TESTS]
    paths.sort(key=lambda path: path.name)
    chosen = [path for path in paths if name in (None, path.stem)]
    if name and not chosen:
        raise LabError(f"no test {name}; there are: lint cargo {' '.join(p.stem for p in paths)}")
    return [Script.read(path) for path in chosen]


def plan(
    scripts: Sequence[Script], kernel: str, at_once: int, report: Callable[[Result], None]
) -> list[Group]:
    """Group `scripts`, longest first, and report as skipped those whose guest `kernel` rules out.

    `at_once` is how many groups will run at a time.
    """
    groups: list[Group] = []
    boots: dict[tuple[tuple[options.Setup, ...], bool], Group] = {}
    for script, guest in ((one, guest) for one in scripts for guest in one.guests):
        if guest == "none":
            groups.append(Group((), (Run(script),)))
            continue
        flags = (*["--kernel=stock"] * (kernel == "stock"), *shlex.split(guest))
        try:
            chosen = options.parse(flags)
        except SystemExit:
            raise LabError(f"{script.path} has a bad '# guest:' line") from None
        setups = tuple(chosen.setups)
        name = labelled(script.path.stem, guest)
        if chosen.conflict:
            report(Result("skip" if kernel == "stock" else "FAIL", name, chosen.conflict))
        elif kernel == "stock" and any(setup.kernel == "debug" for setup in setups):
            report(Result("skip", name, "needs the debug kernel"))
        else:
            # A boot and its search for leaks take a minute, and a change of driver seconds.
            if at_once <= _FEW_CORES:
                setups = tuple(replace(setup, rdma="rxe") for setup in setups)
            group = boots.get((setups, script.alone), Group(setups))
            added = Run(script, guest, flags, chosen.guest.rdma)
            boots[setups, script.alone] = replace(group, runs=(*group.runs, added))
    # A second boot pays only if a core would otherwise have nothing to do.
    per_boot = max(6, 24 // at_once)
    for group in boots.values():
        runs = tuple(sorted(group.runs, key=lambda one: one.rdma))
        count = 1 if group.alone else math.ceil(len(runs) / per_boot)
        groups += (replace(group, runs=runs[i::count]) for i in range(count))
    return sorted(groups, key=lambda group: group.urgency, reverse=True)


def run(group: Group, kernel: str, case: str, report: Callable[[Result], None]) -> None:
    argv = [_DRIVER, case]
    for one in group.runs:
        argv += [str(one.script.seconds), one.rdma, str(one.script.path.relative_to(CHECKOUT))]
    if group.setups:
        # The limits in the guest come first; this one is for a guest that ignores them.
        flags = [*group.runs[0].flags, f"--timeout={group.seconds + 600}"]
        argv = ["scripts/vm", *flags, "--", *argv]
    else:
        argv = ["unshare", "--pid", "--mount-proc", "--kill-child", *argv]
    reader = Reader([(one.script.path.stem, one.guest) for one in group.runs], report)
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    with subprocess.Popen(
        tethered(argv),
        cwd=CHECKOUT,
        env=inherited | {"LAB_KERNEL": kernel},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as child:
        for line in child.stdout or ():
            reader.feed(line.rstrip("\n"))
    reader.finish(child.returncode)
