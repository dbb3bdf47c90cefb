# SPDX-License-Identifier: GPL-2.0
"""Results, and how they are read from the output of guest/run-selftests."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

Verdict = Literal["ok", "FAIL", "skip"]

_RESULT = re.compile(r"(ok|not ok) \d+ (.*?)(?: # SKIP (.*))?")
_TIMED_OUT = (124, 137)


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    name: str
    remark: str = ""
    output: Sequence[str] = ()


def summary(counts: Counter[Verdict]) -> str:
    skipped = f", {counts['skip']} skipped" if counts["skip"] else ""
    return f"{counts['ok']} passed, {counts['FAIL']} failed{skipped}"


def labelled(name: str, guest: str) -> str:
    return f"{name} [{guest}]" if guest else name


class Reader:
    """Turns lines into results. Whatever was promised and never came is a failure."""

    def __init__(self, runs: Sequence[tuple[str, str]], report: Callable[[Result], None]) -> None:
        """`runs` has the name of each script to come, in order, and the guest to label it with."""
        self._unseen = list(runs)
        self._guest = runs[0][1]
        self._report = report
        self._script: str | None = None
        self._owed: int | None = None
        self._output: list[str] = []
        self._failures = 0
        self._since = time.monotonic()

    def feed(self, line: str) -> None:
        if match := re.fullmatch(r"script-begin: (.*)", line):
            self._script, self._owed, self._failures = PurePath(match[1]).stem, None, 0
            if self._unseen and self._unseen[0][0] == self._script:
                _, self._guest = self._unseen.pop(0)
        elif self._script is None:
            self._output.append(line)
        elif match := re.fullmatch(r"script-end: (\d+)", line):
            status = int(match[1])
            why = "out of time" if status in _TIMED_OUT else f"the script ended with {status}"
            self._close(why, clean=status in (0, 4))
        elif self._owed is None and (match := re.fullmatch(r"1\.\.(\d+)", line)):
            self._owed, self._since = int(match[1]), time.monotonic()
        elif self._owed and (match := _RESULT.fullmatch(line)):
            self._owed -= 1
            verdict: Verdict = "FAIL" if match[1] != "ok" else "skip" if match[3] else "ok"
            remark = match[3] or f"{time.monotonic() - self._since:.1f} s"
            gaps = (said[2:] for said in self._output if said.startswith("# not checked: "))
            remark = "; ".join([remark, *dict.fromkeys(gaps)])
            self._emit(verdict, f"{self._script}:{match[2]}", remark)
        elif line != "KTAP version 1":
            self._output.append(line)

    def finish(self, status: int) -> None:
        """The stream has ended, and its source with `status`."""
        if self._script is not None:
            self._close("the run ended early", clean=False)
        for name, guest in self._unseen:
            self._guest = guest
            self._emit("FAIL", name, "never ran")
        if status:
            self._emit("FAIL", "scripts/vm", f"status {status}")

    def _close(self, why: str, *, clean: bool) -> None:
        assert self._script is not None
        for _ in range(self._owed or 0):
            self._emit("FAIL", self._script, f"a result is missing: {why}")
        if self._owed is None or not (clean or self._failures):
            self._emit("FAIL", self._script, why)
        self._script = None

    def _emit(self, verdict: Verdict, name: str, remark: str) -> None:
        self._report(Result(verdict, labelled(name, self._guest), remark, self._output))
        self._failures += verdict == "FAIL"
        self._output, self._since = [], time.monotonic()
