# SPDX-License-Identifier: GPL-2.0
"""Child processes that show progress and never outlive the lab."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .report import LabError, duration, say

PROGRESS_SECONDS = 30


def tethered(command: Sequence[object], signal: str = "KILL") -> list[str]:
    """`command`, made to die with the thread that starts it."""
    return ["setpriv", "--pdeathsig", signal, *map(str, command)]


def output(command: Sequence[str]) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise LabError(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def step(title: str, command: Sequence[str], log: Path) -> str:
    """Run one step of a build, and return its output, which is also added to `log`."""
    say(title)
    start = time.monotonic()
    with log.open("ab") as sink:
        offset = sink.tell()

        def so_far() -> list[str]:
            return log.read_bytes()[offset:].decode(errors="replace").splitlines()

        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
        while child.returncode is None:
            try:
                child.wait(PROGRESS_SECONDS)
            except subprocess.TimeoutExpired:
                latest = " ".join("".join(so_far()[-1:]).split())[:60]
                say(f"  {title}: {duration(time.monotonic() - start)}  {latest}")
    if child.returncode:
        print(*so_far()[-400:], sep="\n", file=sys.stderr)
        raise LabError(f"{title} failed; the log is {log}")
    return "\n".join(so_far())
