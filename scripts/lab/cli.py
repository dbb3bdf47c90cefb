# SPDX-License-Identifier: GPL-2.0
"""What the lab's commands have in common: how they end."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from .report import LabError, say


class _Signalled(SystemExit):
    def __init__(self, number: int) -> None:
        self.status = 128 + number
        super().__init__(self.status)


def _leave(number: int, _frame: object) -> NoReturn:
    raise _Signalled(number)


def run(main: Callable[[Sequence[str]], int]) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _leave)
    try:
        sys.exit(main(sys.argv[1:]))
    except _Signalled as signalled:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        # An ordinary exit would wait for the threads of running jobs. Their children are tethered.
        os._exit(signalled.status)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except (LabError, OSError) as error:
        say(str(error))
        sys.exit(1)
