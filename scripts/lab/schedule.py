# SPDX-License-Identifier: GPL-2.0
"""Shares the machine's cores among jobs."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence

from . import host
from .process import together

Job = Callable[[], object]


def capacity() -> int:
    return max(1, int(os.environ.get("RDS_LAB_JOBS") or host.cores()))


def in_turn(jobs: Sequence[Job], at_once: int) -> None:
    """Start `jobs` in their order, each as soon as fewer than `at_once` are running."""
    waiting = deque(jobs)

    def take() -> Job | None:
        with contextlib.suppress(IndexError):
            return waiting.popleft()
        return None

    def work() -> None:
        while job := take():
            job()

    together(*[work] * at_once)


def in_spare_time(job: Job) -> Job:
    """`job`, made to yield the CPU to all else. It needs a thread of its own, and no time limit."""

    def humble() -> None:
        # On Linux a priority belongs to a thread, and passes to the processes that it starts.
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        job()

    return humble
