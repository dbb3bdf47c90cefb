# SPDX-License-Identifier: GPL-2.0
"""What the lab needs of the machine: privilege, its Debian mirror and its network settings."""

import os
import platform
import re
import select
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from .cache import CACHE
from .process import output
from .report import LabError, say

_PASSED_ON = re.compile(
    r"(?i:(https?|all|no)_proxy)|RDS_LAB_\w+|TERM|CI|RUST_BACKTRACE|SSL_CERT_FILE"
    r"|PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST|DEFAULT_TIMEOUT)|CARGO_(NET|REGISTRIES)_\w+"
)


def environment() -> dict[str, str]:
    """The variables that follow a command through sudo and into the root."""
    return {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}


def become_root() -> None:
    """Return as root, running this program again under sudo if that is what it takes."""
    if platform.machine() != "x86_64":
        raise LabError("the lab runs on x86-64 only")
    if os.geteuid() == 0:
        os.umask(0o022)
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        if caller := os.environ.pop("RDS_LAB_CALLER", None):
            threading.Thread(target=_die_with, args=(int(caller),), daemon=True).start()
        return
    if not shutil.which("sudo"):
        raise LabError("the lab needs root for apt, chroot and mount, and there is no sudo")
    say(f"using sudo, to install packages and to enter the Debian root in {CACHE}")
    CACHE.mkdir(parents=True, exist_ok=True)
    passed = environment() | {
        "RDS_LAB_CACHE": str(CACHE),
        "RDS_LAB_CALLER": str(os.getpid()),
        "RDS_LAB_USER": f"{os.getuid()}:{os.getgid()}",
        "RDS_LAB_CARGO_CONFIG": str(cargo_config()),
    }
    settings = [f"{name}={value}" for name, value in passed.items()]
    sys.exit(subprocess.call(["sudo", "env", *settings, sys.executable, "-B", *sys.argv]))


def _die_with(pid: int) -> None:
    # No signal crosses sudo when the caller is killed, so watch the caller itself.
    try:
        select.select([os.pidfd_open(pid)], [], [])
    finally:
        os._exit(1)


def cargo_config() -> Path:
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    return Path(os.environ.get("RDS_LAB_CARGO_CONFIG") or home / "config.toml")


def mirror() -> str:
    """The Debian mirror that the machine's apt uses."""
    if chosen := os.environ.get("RDS_LAB_MIRROR"):
        return chosen
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    uris = output(query).split()
    if not uris:
        output(["apt-get", "update"])
        uris = output(query).split()
    if not uris:
        raise LabError("apt knows no Debian mirror here: name one in RDS_LAB_MIRROR")
    if uris[0].startswith("mirror+file:"):
        listed = Path(uris[0].removeprefix("mirror+file:")).read_text().split()
        return next(word for word in listed if "://" in word)
    return uris[0]


def apt_settings() -> str:
    """The machine's `Acquire::` settings, but for those on which indexes to keep, and how."""
    local = re.compile(r"Acquire::(IndexTargets|CompressionTypes|GzipIndexes|Changelogs|cdrom)")
    lines = output(["apt-config", "dump", "--no-empty", "Acquire"]).splitlines()
    return "".join(f"{line}\n" for line in lines if not local.match(line))


def tsc_khz() -> int | None:
    """The rate of the CPU's time stamp counter, from which Linux derives its BogoMIPS."""
    match = re.search(r"^bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return round(float(match[1]) * 500) if match else None


def has_kvm() -> bool:
    """Some virtual machines offer a /dev/kvm that hangs, so the CPU must vouch for it."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return ("vmx" in flags or "svm" in flags) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def cores() -> int:
    return len(os.sched_getaffinity(0))
