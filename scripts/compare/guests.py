# SPDX-License-Identifier: GPL-2.0
"""Runs one of this directory's scripts on the stock kernel."""

import subprocess
from collections.abc import Sequence

from lab.cache import CHECKOUT
from lab.process import tethered
from lab.report import LabError

# By the value of `scripts/vm --rds`.
NAMES = {"rust": "rds_ib_rs", "c": "C modules"}


def run(rds: str, flags: Sequence[str], script: str, *arguments: object) -> str:
    """Return what `script` prints in a guest with those modules."""
    vm = [CHECKOUT / "scripts/vm", "--kernel=stock", f"--rds={rds}", *flags]
    done = subprocess.run(
        tethered([*vm, "--", "bash", f"scripts/compare/{script}", *arguments], "TERM"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        raise LabError(f"{NAMES[rds]}: status {done.returncode} after:\n{done.stdout}")
    return done.stdout
