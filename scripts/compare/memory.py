# SPDX-License-Identifier: GPL-2.0
"""scripts/link-memory: what a peer costs, with and without a link."""

import argparse
from collections.abc import Sequence

from lab.report import say

from . import guests


def main(argv: Sequence[str]) -> int:
    argparse.ArgumentParser(
        prog="scripts/link-memory",
        description="Measure the kernel memory of a peer that is down, and of one end of an idle "
        "link, with rds_ib_rs and with the C modules. See docs/limits.md.",
    ).parse_args(argv)
    rows = []
    for pairs in (10, 100):
        say(f"measuring {pairs} pairs")
        flags = ["--memory=3072", "--cpus=1", "--timeout=900"]
        ours, theirs = (guests.run(rds, flags, "memory.sh", pairs).split() for rds in guests.NAMES)
        for kind, mine, other in zip(("peer, down", "link, one end"), ours, theirs, strict=True):
            ratio = int(mine) / int(other)
            rows.append(f"{kind:14}{pairs:6}{int(mine):11}{int(other):11}{ratio:7.2f}")
    print(f"{'KiB':14}{'pairs':>6}{'rds_ib_rs':>11}{'C modules':>11}{'ratio':>7}", *rows, sep="\n")
    return 0
