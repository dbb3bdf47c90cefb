# SPDX-License-Identifier: GPL-2.0
"""scripts/test: the lints, the host tests and the selftests."""

import argparse
import re
import subprocess
from collections.abc import Sequence
from functools import partial

from . import host, kernels, lint, model, module, root, schedule, selftests, tools
from .ktap import Result, Verdict
from .report import LabError, say
from .tally import Tally

_CARGO_VERDICTS: dict[str, Verdict] = {"ok": "ok", "FAILED": "FAIL", "ignored": "skip"}
_CARGO_SECONDS = 1200


def _cargo_tests(pattern: str, tally: Tally) -> None:
    root.ensure()
    say("running the host tests")
    command = tools.cargo("test", "--no-fail-fast", *filter(None, [pattern]))
    said: list[str] = []
    tests = 0
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_CARGO_SECONDS,
        )
        output, trouble = done.stdout, f"status {done.returncode}" if done.returncode else ""
    except subprocess.TimeoutExpired as late:
        output, trouble = late.stdout or b"", "out of time"
    for line in output.decode(errors="replace").splitlines():
        if match := re.fullmatch(r"test (.+) \.\.\. (ok|FAILED|ignored)(?:, (.*))?", line):
            tally.add(Result(_CARGO_VERDICTS[match[2]], f"cargo:{match[1]}", match[3] or ""))
            tests += 1
        else:
            said.append(line)
    if trouble or (pattern and not tests):
        tally.add(Result("FAIL", "cargo", trouble or f"no test matches {pattern}", said))


def _build_cargo_tests() -> None:
    """Whatever goes wrong here, `_cargo_tests` meets again and reports."""
    subprocess.run(tools.cargo("test", "--no-run"), stdin=subprocess.DEVNULL, capture_output=True)


def _build(groups: Sequence[selftests.Group], kernel: str) -> None:
    """Build all that `groups` need, so that progress shows and no test's time limit pays for it."""
    wanted = {(setup.kernel, setup.hooks) for group in groups for setup in group.setups}
    wanted.add((kernel, False))
    if any(not group.setups for group in groups):
        kernels.ensure("stock")
    built = {name: kernels.ensure(name) for name, _ in wanted}
    # Each of these keeps only about one core busy.
    jobs: list[schedule.Job] = [tools.ensure]
    for name, hooks in sorted(wanted) if module.exists() else ():
        jobs.append(partial(module.ensure, built[name], hooks=hooks))
    for name in {setup.kernel for group in groups for setup in group.setups if setup.model}:
        jobs.append(partial(model.ensure, built[name]))
    schedule.run(jobs, schedule.capacity())


def _run(
    scripts: Sequence[selftests.Script], kernel: str, case: str, tally: Tally, *, whole: bool
) -> None:
    """Run `scripts`; for the `whole` suite, the lints and the host tests too."""
    groups = selftests.plan(scripts, kernel, schedule.capacity(), tally.add)
    shared: list[schedule.Job] = []
    alone: list[schedule.Job] = []
    for group in groups:
        job = partial(selftests.run, group, kernel, case, tally.add)
        (alone if group.alone else shared).append(job)
    spare: list[schedule.Job] = []
    if whole:
        spare.append(partial(lint.run, kernel, tally))
    if whole and tools.exists():
        spare.append(_build_cargo_tests)
        # Not last, where it would keep one core busy after the others have finished.
        shared.insert(len(shared) * 2 // 3, partial(_cargo_tests, "", tally))

    def build_and_run() -> None:
        _build(groups, kernel)
        say("running the selftests")
        schedule.run(shared, schedule.capacity())

    kernels.ensure(kernel)
    schedule.run([build_and_run, *map(schedule.in_spare_time, spare)])
    schedule.run(alone, 1)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description="Run every test, or one. See docs/lab.md.")
    parser.add_argument("--kernel", choices=kernels.NAMES, default="debug")
    parser.add_argument("test", metavar="NAME[:CASE]", nargs="?", default="")
    given = parser.parse_args(argv)
    name, _, case = given.test.partition(":")
    scripts = [] if name in ("lint", "cargo") else selftests.find(name or None)
    host.become_root()
    tally = Tally(verbose=bool(name))
    try:
        if name == "lint":
            lint.run(given.kernel, tally)
        elif name == "cargo":
            _cargo_tests(case, tally)
        else:
            _run(scripts, given.kernel, case, tally, whole=not name)
    except LabError as error:
        tally.add(Result("FAIL", "build", str(error)))
    return tally.close()
