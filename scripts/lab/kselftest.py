# SPDX-License-Identifier: GPL-2.0
"""scripts/kselftest: install the selftests, and run that tree under an unmodified virtme-ng."""

import argparse
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import host, kernels, module, qemu, root, runs, selftests, tools
from .cache import LAB, STORE, Entry, checkout_dir, inside
from .console import Console
from .process import step, tethered
from .report import LabError, say

_COLLECTION = "rds_ib_rs"
_BOOT_SECONDS = 400


def _install(tree: Path) -> None:
    tools.ensure()
    entry = Entry(checkout_dir() / "kselftest")
    make = ["make", "-C", "selftests", "install_tree", f"KSRC={inside(kernels.source())}"]
    make += [f"OUTPUT={inside(entry.path)}", f"TREE={inside(tree)}"]
    with entry.locked():
        step("installing the kselftests", root.command(make, env=tools.environment()), entry.log)


def _vng(image: Path, cpus: int, script: Sequence[object]) -> list[str]:
    """The command that runs `script` in a guest. Its console is the command's standard error."""
    vng: list[object] = ["vng", "--run", inside(image), "--cpus", cpus, "--memory", "1536M"]
    vng += ["--user", "root", "--verbose", "--force-9p", "--disable-microvm"]
    vng += ["--append", " ".join(qemu.kernel_options(icount=False))]
    vng += ["--exec", shlex.join(map(str, script))]
    # The checkout is not mounted, so the tests cannot depend on it.
    mounts: list[object] = ["rw", STORE, inside(STORE)]
    if host.has_kvm():
        mounts += ["rw", "/dev/kvm", "/dev/kvm"]
    else:
        vng += ["--disable-kvm"]
    return root.enter(root.ROOT, vng, mounts, network=False)


def _boot(command: Sequence[str], console: Console) -> int:
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as vng,
        # QEMU opens its output anew, which would truncate a file, so it gets a pipe.
        subprocess.Popen(["cat"], stdin=vng.stdout),
    ):
        for line in vng.stderr or ():
            console.add(line)
    return vng.returncode


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description="Run the installed kselftests under virtme-ng.")
    parser.add_argument("--cpus", type=int, choices=range(1, 9), default=2, metavar="N")
    parser.add_argument("names", metavar="NAME", nargs="*", help="all tests by default")
    given = parser.parse_args(argv)
    scripts = [script for name in given.names or [None] for script in selftests.find(name)]
    host.become_root()
    kernel = kernels.ensure("stock")
    with runs.new() as run:
        payload = run / "payload"
        _install(payload / "tree")
        # virtme-ng looks for lib/modules beside the image.
        module.snapshot(kernel, False, payload / "lib/modules" / kernel.modules.name)
        image = Path(shutil.copy(kernel.path / "vmlinuz", payload))
        driver = Path(shutil.copy(LAB / "guest/run-kselftests", payload))
        script: list[object] = [inside(driver), inside(payload / "tree")]
        for name in given.names:
            script += ["--test", f"{_COLLECTION}:{name}.sh"]
        seconds = _BOOT_SECONDS + sum(one.seconds for one in scripts)
        limited = ["timeout", "--foreground", "--signal=KILL", str(seconds)]
        console = Console(run / "guest.log")
        say("booting the stock kernel with vng")
        status = _boot(tethered([*limited, *_vng(image, given.cpus, script)]), console)
    if report := console.report():
        print(report, file=sys.stderr)
        raise LabError(f"the kernel logged a warning; its console is {console.path}")
    if status:
        raise LabError(f"vng ended with status {status}; the console is {console.path}")
    return 0
