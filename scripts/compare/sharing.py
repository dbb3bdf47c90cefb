# SPDX-License-Identifier: GPL-2.0
"""The benchmark's cases in which sockets share a link, and their tables."""

from collections.abc import Mapping, Sequence
from statistics import mean

from .guests import NAMES

# The arguments of rds-bench, by the name of the case.
CASES = {
    "beside-messages": "tail 100 messages",
    "beside-writes": "tail 100 writes",
    "shares": "shares 128",
}
_STREAMS = {"beside-messages": "1 MiB messages", "beside-writes": "1 MiB RDMA writes"}
# The message sizes that the busy sockets of rds-bench take in turn.
_SIZES = ("1 KiB", "8 KiB", "64 KiB", "1 MiB")

# The targets: our p50 over the C modules', the rate that a stream keeps, and how far a socket's
# bytes are from an equal share.
_MOST_P50 = 0.4
_LEAST_RATE = 0.9
_MOST_DEVIATION = 0.2

Counts = Mapping[str, Sequence[int]]


def _tails(counts: Counts) -> list[list[str]]:
    rows = []
    for case, stream in _STREAMS.items():
        for module, name in NAMES.items():
            if f"{module}: {case}" not in counts:
                continue
            p50, p99, alone, beside = counts[f"{module}: {case}"]
            ours, ratios = module == "rust", ["", ""]
            if ours and (theirs := counts.get(f"c: {case}")):
                missed = " missed" * (p50 / theirs[0] > _MOST_P50)
                ratios = [f"{p50 / theirs[0]:.2f}{missed}", f"{p99 / theirs[1]:.2f}"]
            kept = f"{alone / beside:.1%}" + " missed" * (ours and alone / beside < _LEAST_RATE)
            rows.append([stream, name, f"{p50:,}", f"{p99:,}", *ratios, f"{alone:,}", kept])
    return rows


def _shares(counts: Counts) -> list[list[str]]:
    rows = []
    for module, name in NAMES.items():
        if not (sockets := counts.get(f"{module}: shares")):
            continue
        shares = [count / mean(sockets) for count in sockets]
        groups = [shares[index :: len(_SIZES)] for index in range(len(_SIZES))]
        worst = max(abs(share - 1) for share in shares)
        missed = " missed" * (module == "rust" and worst > _MOST_DEVIATION)
        cells = [f"{min(group):.2f}-{max(group):.2f}" for group in groups]
        rows.append([name, *cells, f"{worst:.0%}{missed}"])
    return rows


def _print(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print("\n|", " | ".join(heading), "|\n" + "|---" * len(heading) + "|")
        for row in rows:
            print("|", " | ".join(row), "|")


def print_tables(counts: Counts) -> None:
    """Print what `counts` has of these cases, under the labels "MODULE: CASE"."""
    heading = ["Instructions of a 64 B round trip beside", "Module", "p50", "p99"]
    heading += [f"p50 / C (target {_MOST_P50})", "p99 / C", "A MiB alone"]
    _print([*heading, f"Rate kept (target {_LEAST_RATE:.0%})"], _tails(counts))
    heading = ["Bytes of 16 busy sockets, over an equal share", *_SIZES]
    _print([*heading, f"Furthest off (target {_MOST_DEVIATION:.0%})"], _shares(counts))
