# SPDX-License-Identifier: GPL-2.0
"""Prints results as they come, and the closing line."""

import threading
from collections import Counter

from .ktap import Result, Verdict, summary


class Tally:
    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose
        self._counts: Counter[Verdict] = Counter()
        self._failed: list[str] = []
        self._lock = threading.Lock()

    def add(self, result: Result) -> None:
        lines = [f"{result.verdict:4} {result.name}" + f" ({result.remark})" * bool(result.remark)]
        if self._verbose or result.verdict == "FAIL":
            lines += (f"     {line}" for line in result.output)
        with self._lock:
            self._counts[result.verdict] += 1
            if result.verdict == "FAIL" and result.name not in self._failed:
                self._failed.append(result.name)
            print(*lines, sep="\n", flush=True)

    def close(self) -> int:
        """Print the closing line, and return the exit status."""
        for name in self._failed:
            print(f"failed: {name}")
        print(summary(self._counts), flush=True)
        return int(bool(self._failed))
