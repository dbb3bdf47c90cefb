# SPDX-License-Identifier: GPL-2.0
"""Messages for the person at the keyboard. They go to standard error."""

import sys


class LabError(Exception):
    """A failure whose text says all that a user needs."""


def say(text: str) -> None:
    sys.stderr.write(f"lab: {text}\n")
    sys.stderr.flush()


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
