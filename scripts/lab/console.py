# SPDX-License-Identifier: GPL-2.0
"""A kernel's console: saved to a file, and searched for reports."""

import re
from pathlib import Path

from .cache import CHECKOUT, effective_lines

_PREFIX = r"\[ *\d+\.\d+\](\[ *[TC]\d+\])? +"
_PATTERNS = effective_lines(CHECKOUT / "selftests/lib/kernel-reports")
_REPORT = re.compile(f"{_PREFIX}({'|'.join(_PATTERNS)})")
_LAST_WORDS = re.compile(f"{_PREFIX}lab: halted")
_REPORT_LINES = 250


class Console:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.complete = False
        self._lines: list[str] = []
        self._first_report: int | None = None

    def add(self, line: bytes) -> None:
        text = line.decode(errors="replace").rstrip()
        with self.path.open("a", encoding="utf-8") as log:
            print(text, file=log)
        if self._first_report is None and _REPORT.search(text):
            self._first_report = len(self._lines)
        self.complete |= bool(_LAST_WORDS.search(text))
        self._lines.append(text)

    def report(self) -> str | None:
        """The first report, with the little that came before and what came after."""
        if self._first_report is None:
            return None
        start = max(0, self._first_report - 3)
        return "\n".join(self._lines[start : start + _REPORT_LINES])

    def tail(self) -> str:
        return "\n".join(self._lines[-30:])
