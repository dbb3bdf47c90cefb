# SPDX-License-Identifier: GPL-2.0
"""scripts/soak: run the shards that have no result yet."""

import argparse
import fcntl
import fnmatch
import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from lab import host, kernels, module, tools
from lab.process import tethered
from lab.report import LabError, duration, say

from . import results, shards
from .shards import Shard

_PROGRESS_SECONDS = 60
# The stress scripts' status when they could not be run, which says nothing of the module.
_NOT_RUN = 2


@dataclass
class Job:
    shard: Shard
    log: TextIO
    process: subprocess.Popen[bytes]
    began: float

    @property
    def lines(self) -> list[str]:
        return Path(self.log.name).read_text(errors="replace").splitlines()


def _start(home: Path, shard: Shard) -> Job | None:
    """Start `shard`, unless it has a result or another soak is running it."""
    log = (home / f"{shard.name}.log").open("a")
    try:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        log.close()
        return None
    if shard.name in results.load(home):
        log.close()
        return None
    log.truncate(0)
    print(shard.name if shard.is_simulation else shlex.join(shard.command), file=log, flush=True)
    # In a session of its own, an interrupt reaches it only through us, and is not its failure.
    process = subprocess.Popen(
        tethered(shard.command),
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    return Job(shard, log, process, time.monotonic())


def _judge(job: Job, status: int) -> dict[str, Any]:
    shard, lines = job.shard, job.lines
    failure = {"ok": False, "error": f"status {status}: {lines[-1]}"}
    if shard.is_simulation:
        passed = status == 0 and lines[-1].startswith(f"PASS: {shard.size} seeds")
        return {"ok": True, "seeds": shard.size} if passed else failure
    reports = [line for line in lines if line.startswith('{"ok":')]
    if not reports:
        return failure
    report: dict[str, Any] = json.loads(reports[-1])
    if report["ok"] and status:
        return report | failure
    if report["ok"] and report["cycles"] < shard.size:
        return report | {"ok": False, "error": f"time ran out after {report['cycles']} cycles"}
    return report


def _check_sources(home: Path) -> None:
    if results.fingerprint() != home.name:
        raise LabError("the module's sources have changed; run the soak again, to start anew")


def _collect(home: Path, job: Job) -> bool:
    """Save the job's result, if it has ended."""
    status = job.process.poll()
    if status is None:
        return False
    with job.log:
        _check_sources(home)
        if status == _NOT_RUN:
            raise LabError(f"{job.shard.name} could not be run; see {job.log.name}")
        seconds = time.monotonic() - job.began
        result = _judge(job, status) | {"wall_seconds": round(seconds)}
        result |= {"extra": job.shard.is_extra, "stock": job.shard.is_stock}
        results.save(home, job.shard, result)
    verdict = "passed" if result["ok"] else f"FAILED ({result['error']})"
    say(f"{job.shard.name} {verdict} in {duration(seconds)}")
    return True


def _run(home: Path, waiting: list[Shard], capacity: int) -> None:
    running: list[Job] = []
    next_report = time.monotonic() + _PROGRESS_SECONDS
    try:
        while waiting or running:
            while waiting and len(running) < capacity:
                _check_sources(home)
                if job := _start(home, waiting.pop(0)):
                    say(f"{job.shard.name} starts; {len(waiting)} shards wait")
                    running.append(job)
            time.sleep(1)
            running = [job for job in running if not _collect(home, job)]
            if time.monotonic() > next_report:
                next_report += _PROGRESS_SECONDS
                for job in running:
                    say(f"  {job.shard.name}: {job.lines[-1][:100]}")
    finally:
        for job in running:
            if job.process.poll() is None:
                os.killpg(job.process.pid, signal.SIGKILL)


def _prepare(home: Path) -> None:
    # A failed build is not a failed shard.
    for kernel in kernels.NAMES:
        module.ensure(kernels.ensure(kernel))
    tools.ensure()
    home.mkdir(parents=True, exist_ok=True)


def _waiting(home: Path, plan: Sequence[Shard], only: str) -> list[Shard]:
    done = results.load(home)
    return [shard for shard in plan if fnmatch.fnmatch(shard.name, only) and shard.name not in done]


def _short_plan(home: Path) -> list[Shard]:
    debug = [result for result in results.load(home).values() if not result["stock"]]
    return shards.short_plan(sum(result["removals"] for result in debug if result["ok"]))


def _short(only: str, jobs: int, runs: bool) -> int:
    home = results.directory("short")
    if runs:
        _prepare(home)
        # The last shard's size depends on the results of the others.
        for part in (slice(-1), slice(-1, None)):
            _run(home, _waiting(home, _short_plan(home)[part], only), jobs)
    return results.summarise(home, _short_plan(home), shards.SHORT_GOALS)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/soak",
        description="Run the shards of the soak that have no result yet. See docs/stress.md.",
        epilog="Exit status: 0 the whole soak has passed, 1 a shard has failed, 3 incomplete.",
    )
    add = parser.add_argument
    add("-j", "--jobs", type=int, metavar="N", help="shards at once; default: one for two cores")
    add("--short", action="store_true", help="run 250 removals, partly on the stock kernel")
    add("--status", action="store_true", help="print the totals so far, and run nothing")
    add("--only", default="*", metavar="GLOB", help="run only such shards, as in 'unload-*'")
    given = parser.parse_args(argv)
    if given.jobs is not None and given.jobs < 1:
        parser.error("--jobs needs a positive number")
    host.become_root()
    plan = shards.short_plan(0) if given.short else shards.plan()
    if not any(fnmatch.fnmatch(shard.name, given.only) for shard in plan):
        parser.error(f"no such shard; there are: {' '.join(shard.name for shard in plan)}")
    jobs = given.jobs or max(1, host.cores() // shards.CPUS)
    if given.short:
        return _short(given.only, jobs, runs=not given.status)
    home = results.directory("whole")
    if not given.status:
        _prepare(home)
        _run(home, _waiting(home, plan, given.only), jobs)
    return results.summarise(home, plan, shards.GOALS)
