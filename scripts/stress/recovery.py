# SPDX-License-Identifier: GPL-2.0
"""scripts/recovery-time: run recovery.sh on our module and on the C modules."""

import argparse
import json
import statistics
import subprocess
from collections.abc import Sequence

from lab.cache import CHECKOUT
from lab.process import tethered
from lab.report import LabError, say

_NAMES = {"rust": "rds_ib_rs", "c": "C modules"}


def _measure(rds: str, cycles: int, seed: int) -> list[float]:
    say(f"timing {cycles} cycles of {_NAMES[rds]}")
    vm = [CHECKOUT / "scripts/vm", "--kernel=stock", f"--rds={rds}", f"--peer={rds}"]
    guest = ["bash", "scripts/stress/recovery.sh", cycles, seed]
    done = subprocess.run(
        tethered([*vm, f"--timeout={120 + 70 * cycles}", "--", *guest], "TERM"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    microseconds = done.stdout.split()
    if done.returncode or len(microseconds) != cycles:
        raise LabError(f"{_NAMES[rds]}: status {done.returncode} after {len(microseconds)} cycles")
    return [int(time) / 1e6 for time in microseconds]


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/recovery-time",
        description="Time how soon traffic resumes after a device returns, in two guests with "
        "rds_ib_rs and then in two with the C modules. See docs/stress.md.",
    )
    add = parser.add_argument
    add("--cycles", type=int, default=15, metavar="N", help="for each; default: 15")
    add("--seed", type=int, default=1, metavar="N", help="of the times away; default: 1")
    add("--json", action="store_true", help="print every time, as one line of JSON")
    given = parser.parse_args(argv)
    if given.cycles < 1:
        parser.error("--cycles needs a positive number")

    times = {rds: _measure(rds, given.cycles, given.seed) for rds in _NAMES}
    medians = {rds: statistics.median(seconds) for rds, seconds in times.items()}
    ratio = medians["rust"] / medians["c"]
    if given.json:
        print(json.dumps({"seconds": times, "median_seconds": medians, "ratio": ratio}))
        return 0
    for rds, name in _NAMES.items():
        spread = f"{min(times[rds]):.2f} to {max(times[rds]):.2f} s"
        print(f"{name}  median {medians[rds]:.2f} s of {given.cycles} cycles ({spread})")
    print(f"ratio      {ratio:.2f} (the aim is at most 0.33)")
    return 0
