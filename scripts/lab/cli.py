# SPDX-License-Identifier: GPL-2.0
"""What the lab's commands have in common: how they end."""

import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from .report import LabError, say


def _leave(number: int, _frame: object) -> NoReturn:
    sys.exit(128 + number)


def run(main: Callable[[Sequence[str]], int]) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _leave)
    try:
        sys.exit(main(sys.argv[1:]))
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except (LabError, OSError) as error:
        say(str(error))
        sys.exit(1)
