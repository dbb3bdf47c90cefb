# SPDX-License-Identifier: GPL-2.0
"""scripts/test: the lints, the host tests and the selftests."""

import argparse
import re
import subprocess
from collections.abc import Sequence

from . import host, kernels, lint, module, root, selftests, tools
from .ktap import Result, Verdict
from .process import together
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


def _build(groups: Sequence[selftests.Group], kernel: str) -> None:
    """Build all that `groups` need, so that progress shows and no test's time limit pays for it."""
    wanted = {(setup.kernel, setup.hooks) for group in groups for setup in group.setups}
    wanted.add((kernel, False))
    if any(not group.setups for group in groups):
        kernels.ensure("stock")
    for name, hooks in sorted(wanted, reverse=True):
        built = kernels.ensure(name)
        if module.exists():
            module.ensure(built, hooks=hooks)
    tools.ensure()


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description="Run every test, or one. See docs/lab.md.")
    parser.add_argument("--kernel", choices=kernels.NAMES, default="debug")
    parser.add_argument("test", metavar="NAME[:CASE]", nargs="?", default="")
    given = parser.parse_args(argv)
    name, _, case = given.test.partition(":")
    scripts = [] if name in ("lint", "cargo") else selftests.find(name or None)
    host.become_root()
    tally = Tally(verbose=bool(name))

    def check() -> None:
        if name in ("", "lint"):
            lint.run(given.kernel, tally)
        if name in ("", "cargo") and tools.exists():
            _cargo_tests(case, tally)

    try:
        if scripts:
            groups = selftests.plan(scripts, given.kernel, tally.add)
            kernels.ensure(given.kernel)
            # Each of the two keeps only about one core busy.
            together(check, lambda: _build(groups, given.kernel))
            say("running the selftests")
            selftests.run(groups, given.kernel, case, tally.add)
        else:
            check()
    except LabError as error:
        tally.add(Result("FAIL", "build", str(error)))
    return tally.close()
