# SPDX-License-Identifier: GPL-2.0
"""Bytes on their way out of a guest."""

import os
import select
from collections.abc import Callable

# Takes the next bytes of a stream; empty ones mean its end.
Sink = Callable[[bytes], None]


def to_fd(fd: int) -> Sink:
    def write(data: bytes) -> None:
        while data:
            select.select([], [fd], [])
            data = data[os.write(fd, data) :]

    return write


def by_line(take: Callable[[bytes], None]) -> Sink:
    """Hand whole lines to `take`, without their newline."""
    pending = b""

    def feed(data: bytes) -> None:
        nonlocal pending
        *lines, pending = (pending + (data or b"\n" * bool(pending))).split(b"\n")
        for line in lines:
            take(line)

    return feed


def prefixed(prefix: bytes, sink: Sink) -> Sink:
    return by_line(lambda line: sink(prefix + line + b"\n"))
