# SPDX-License-Identifier: GPL-2.0
"""The failures that recovery.sh and failover.sh stage, and the times that come of them."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

from lab.report import LabError, say

from . import guests


class Event(NamedTuple):
    name: str
    # Of each time that it gives.
    titles: tuple[str, ...]
    # In seconds.
    limit: int = 10


REPLUG = Event("replug", ("Device replugged",))
ALL = (
    REPLUG,
    Event("short_cut", ("Path back after 1 s",)),
    Event("long_cut", ("Path back after 6 s",)),
    Event("restart", ("Host restarted",)),
    Event("move", ("Address moved",)),
    Event("silence", ("Silence noticed, busy link", "Silence noticed, idle link"), 6),
    Event("crowd", ("100 peers redial",), 15),
)

# With a second adapter, which the C modules cannot use.
FAILOVERS = (
    Event("unplug", ("Device removed",)),
    Event("far_unplug", ("Device removed on the other host",)),
    Event("port", ("Port down",)),
    Event("far_port", ("Port down on the other host",)),
    Event("cut", ("Silent cut, beyond noticing it",)),
    Event("one_way_cut", ("Silent cut one way, beyond noticing it",)),
    Event("crowd", ("Device removed, until 100 peers have switched",), 30),
)

# Seconds, or None for more than the limit.
Time = float | None


def measure(rds: str, events: Sequence[Event], samples: int, seed: int) -> dict[str, list[Time]]:
    """The times of each title, in two guests with those modules."""
    say(f"timing the recovery of {guests.NAMES[rds]}")
    seconds = 120 + samples * sum(event.limit + 120 for event in events)
    flags = [f"--peer={rds}", "--cpus=1", "--memory=2048", f"--timeout={seconds}"]
    is_failover = events[0] in FAILOVERS
    flags += ["--adapters=2"] * is_failover
    script = "failover.sh" if is_failover else "recovery.sh"
    steps = [f"{event.name}:{event.limit}" for event in events]
    said = guests.run(rds, flags, script, samples, seed, *steps)
    lines = [line.split() for line in said.splitlines()]
    expected = [event for event in events for _ in range(samples)]
    if [words[:1] for words in lines] != [[event.name] for event in expected]:
        raise LabError(f"expected {len(expected)} results, and got:\n{said}")
    times: dict[str, list[Time]] = {}
    for event, words in zip(expected, lines, strict=True):
        for title, word in zip(event.titles, words[1:], strict=True):
            times.setdefault(title, []).append(None if word == "never" else int(word) / 1e6)
    return times


def _median(times: Sequence[Time]) -> Time:
    middle = median(math.inf if time is None else time for time in times)
    return None if middle == math.inf else middle


def compare(samples: int, seed: int, events: Sequence[Event] = ALL) -> list[dict[str, Any]]:
    """A row for each title."""
    modules = ["rust"] if events is FAILOVERS else guests.NAMES
    times = {rds: measure(rds, events, samples, seed) for rds in modules}
    return [
        {
            "case": title,
            "limit_seconds": event.limit,
            "seconds": {rds: times[rds][title] for rds in times},
            "median_seconds": {rds: _median(times[rds][title]) for rds in times},
        }
        for event in events
        for title in event.titles
    ]


def shown(time: Time, limit: int) -> str:
    return f"more than {limit} s" if time is None else f"{time:.2f} s"


def table(rows: Sequence[dict[str, Any]]) -> str:
    def cell(row: dict[str, Any], rds: str) -> str:
        times = sorted(row["seconds"][rds], key=lambda time: math.inf if time is None else time)
        middle, least, most = (
            shown(time, row["limit_seconds"])
            for time in (row["median_seconds"][rds], times[0], times[-1])
        )
        return middle if least == most else f"{middle} ({least} to {most})"

    modules = [rds for rds in ("c", "rust") if rds in rows[0]["seconds"]]
    heading = ["Recovery", "C modules", "Ours"] if "c" in modules else ["Failover", "Pause"]
    heading[0] += ", median and range"
    lines = [f"| {' | '.join(heading)} |", "|---" * len(heading) + "|"]
    lines += (f"| {row['case']} | {' | '.join(cell(row, it) for it in modules)} |" for row in rows)
    return "\n".join(lines)
