# SPDX-License-Identifier: GPL-2.0
"""The Debian root: home of the toolchain and of QEMU, and the guests' file system."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import host
from .cache import CACHE, CHECKOUT, LAB, STORE, Entry, digest, effective_lines
from .process import step, tethered

SUITE = "trixie"
ROOT = CACHE / f"root-{SUITE}"
_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_KEYRING = Path(f"/usr/share/keyrings/debian-archive-{SUITE}-automatic.gpg")


def command(
    argv: Sequence[object],
    *,
    env: Mapping[str, object] | None = None,
    binds: Mapping[str, Path] | None = None,
    writable: bool = False,
    network: bool = True,
) -> list[str]:
    """A command that runs `argv` in the root, in /src, which is the checkout."""
    mounts: list[object] = ["rw", STORE, "/lab", "rw" if writable else "ro", CHECKOUT, "/src"]
    for target, source in (binds or {}).items():
        mounts += ["rw", source, target]
    return enter(ROOT, argv, mounts, {"CARGO_HOME": "/lab/cargo", **(env or {})}, network)


def enter(
    root: Path,
    argv: Sequence[object],
    given: Sequence[object] = (),
    env: Mapping[str, object] | None = None,
    network: bool = True,
) -> list[str]:
    """A command that runs `argv` in any `root`, with the mounts `given` as enter.sh takes them.

    Its mounts and its processes are in namespaces of their own, and end with it.
    """
    mounts = list(given)
    for target, source in _network_files().items() if network else ():
        if source.is_file():
            mounts += ["ro", source, target]
    variables = {
        **host.environment(),
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "PATH": "/usr/sbin:/usr/bin",
        "PYTHONDONTWRITEBYTECODE": "1",
        **dict.fromkeys(["SSL_CERT_FILE", "CARGO_HTTP_CAINFO", "PIP_CERT"], "/etc/host-ca.crt"),
        **(env or {}),
    }
    unshare = ["unshare", "--mount", "--pid", "--kill-child", *([] if network else ["--net"])]
    settings = [f"{name}={value}" for name, value in variables.items()]
    return tethered([*unshare, "bash", LAB / "enter.sh", root, *mounts, "--", *settings, *argv])


def _network_files() -> dict[str, Path]:
    return {
        "/etc/resolv.conf": Path("/etc/resolv.conf"),
        "/etc/hosts": Path("/etc/hosts"),
        "/etc/pip.conf": Path("/etc/pip.conf"),
        "/etc/host-ca.crt": Path(os.environ.get("SSL_CERT_FILE", _CA_BUNDLE)),
        "/.cargo/config.toml": host.cargo_config(),
    }


def create(entry: Entry) -> None:
    """Fill `entry` with a root that has little more than apt."""
    if not (shutil.which("mmdebstrap") and _KEYRING.exists()):
        install = "apt-get update && apt-get install -y mmdebstrap debian-archive-keyring"
        step("installing mmdebstrap on this machine", ["sh", "-c", install], entry.log)
    shutil.rmtree(entry.path)
    options = [f"--aptopt={line}" for line in host.apt_settings().splitlines()]
    options += ["--variant=apt", "--include=ca-certificates,xz-utils"]
    options += ["--dpkgopt=force-unsafe-io"]
    private = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    run = tethered([*private, "mmdebstrap", *options, SUITE, entry.path, *_sources()])
    step(f"creating a Debian {SUITE} root in {entry.path}", run, entry.log)


def bootstrap() -> None:
    entry = Entry(ROOT)
    STORE.mkdir(parents=True, exist_ok=True)
    entry.ensure(lambda: create(entry))


def configure_apt(root: Path) -> None:
    """Give `root` the mirror and the settings that the machine has today."""
    (root / "etc/apt/sources.list").write_text("\n".join(_sources()) + "\n")
    (root / "etc/apt/apt.conf.d/99mmdebstrap").write_text(host.apt_settings())


def _sources() -> list[str]:
    mirror = host.mirror()
    return [f"deb {mirror} {suite} main" for suite in (SUITE, f"{SUITE}-backports")]


_updated = False


def update_apt() -> None:
    """Fetch the package lists, at most once in a run, as the machine would today."""
    global _updated
    entry = Entry(CACHE / "apt")
    with entry.locked():
        if _updated:
            return
        configure_apt(ROOT)
        step("reading Debian's package lists", command(["apt-get", "update"]), entry.log)
        _updated = True


def ensure() -> None:
    """Make the root, and install in it whatever is new in the list of packages."""
    bootstrap()
    packages = effective_lines(LAB / "config/packages")
    # The entry lives in the root so that it goes with it. Checkouts may differ in their lists.
    entry = Entry(ROOT / "var/lib/lab" / digest(*packages))

    def build() -> None:
        update_apt()
        with Entry(CACHE / "dpkg").locked():
            install = command(["bash", "scripts/lab/install-packages.sh", *packages])
            step("installing the toolchain and QEMU in the root", install, entry.log)

    entry.ensure(build)
