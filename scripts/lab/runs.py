# SPDX-License-Identifier: GPL-2.0
"""A directory for each run of scripts/vm: its console logs stay, its payload goes."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .cache import STORE, Entry

_KEPT = 100


@contextmanager
def new() -> Iterator[Path]:
    runs = Entry(STORE / "runs")
    with runs.locked():
        runs.path.mkdir(exist_ok=True)
        _prune(runs.path)
        run = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=runs.path))
        in_use = os.open(run, os.O_RDONLY)
        fcntl.flock(in_use, fcntl.LOCK_EX)
    try:
        run.chmod(0o755)
        (run / "payload").mkdir()
        yield run
    finally:
        shutil.rmtree(run / "payload", ignore_errors=True)
        os.close(in_use)


def _prune(runs: Path) -> None:
    for old in sorted(runs.iterdir())[:-_KEPT]:
        fd = os.open(old, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(old)
        except BlockingIOError:
            pass
        finally:
            os.close(fd)
