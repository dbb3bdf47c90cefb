# SPDX-License-Identifier: GPL-2.0
"""scripts/recovery-time: run recovery.sh on our module and on the C modules."""

import argparse
import json
import statistics
from collections.abc import Sequence

from lab.report import LabError

from . import events
from .guests import NAMES

_REPLUG = events.REPLUG._replace(limit=60)


def _measure(rds: str, cycles: int, seed: int) -> list[float]:
    (times,) = events.measure(rds, [_REPLUG], cycles, seed).values()
    if None in times:
        raise LabError(f"{NAMES[rds]}: traffic did not resume within {_REPLUG.limit} s")
    return [time for time in times if time is not None]


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/recovery-time",
        description="Time how soon traffic resumes after a device returns, in two guests with "
        "rds_ib_rs and then in two with the C modules. See docs/performance.md.",
    )
    add = parser.add_argument
    add("--cycles", type=int, default=15, metavar="N", help="for each; default: 15")
    add("--seed", type=int, default=1, metavar="N", help="of the times away; default: 1")
    add("--json", action="store_true", help="print every time, as one line of JSON")
    add("--all", action="store_true", help="time every failure that `make bench` does")
    add("--failover", action="store_true", help="time the failovers that `make bench` does")
    given = parser.parse_args(argv)
    if given.cycles < 1:
        parser.error("--cycles needs a positive number")

    if given.all or given.failover:
        chosen = events.FAILOVERS if given.failover else events.ALL
        rows = events.compare(given.cycles, given.seed, chosen)
        print(json.dumps({"recovery": rows}) if given.json else events.table(rows))
        return 0

    times = {rds: _measure(rds, given.cycles, given.seed) for rds in NAMES}
    medians = {rds: statistics.median(seconds) for rds, seconds in times.items()}
    ratio = medians["rust"] / medians["c"]
    if given.json:
        print(json.dumps({"seconds": times, "median_seconds": medians, "ratio": ratio}))
        return 0
    for rds, name in NAMES.items():
        spread = f"{min(times[rds]):.2f} to {max(times[rds]):.2f} s"
        print(f"{name}  median {medians[rds]:.2f} s of {given.cycles} cycles ({spread})")
    print(f"ratio      {ratio:.2f} (the aim is at most 0.33)")
    return 0
