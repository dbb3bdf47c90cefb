# SPDX-License-Identifier: GPL-2.0
"""The programs in tools/: those of the cargo workspace, and one for each C file."""

import json
import shutil
from pathlib import Path

from . import reuse, root, sources
from .cache import CHECKOUT, STORE, Entry, checkout_dir, inside
from .process import step

MANIFEST = "tools/Cargo.toml"


def exists() -> bool:
    return (CHECKOUT / MANIFEST).exists()


def environment() -> dict[str, object]:
    return {"CARGO_TARGET_DIR": inside(checkout_dir() / "target")}


def cargo(verb: str, *arguments: str) -> list[str]:
    profile = checkout_dir() / "target" / ("release" if "--release" in arguments else "debug")
    reuse.crates(profile, [file for file in sources.tools() if file.name == "Cargo.lock"])
    argv = ["cargo", verb, "--locked", "--workspace", f"--manifest-path={MANIFEST}", *arguments]
    return root.command(argv, env=environment())


def _entry() -> Entry:
    return Entry(checkout_dir() / "bin")


def ensure() -> None:
    entry = _entry()

    def build() -> None:
        for stale in entry.path.iterdir():
            stale.unlink()
        if not exists():
            return
        run = cargo("build", "--release", "--message-format=json-render-diagnostics")
        for line in step("building the tools", run, entry.log).splitlines():
            if line.startswith('{"reason"') and (program := json.loads(line).get("executable")):
                shutil.copy(STORE / Path(program).relative_to(inside(STORE)), entry.path)
        for file in (file for file in sources.tools() if file.suffix == ".c"):
            gcc = ["gcc", "-O2", "-Wall", "-Werror", "-o", inside(entry.path / file.stem)]
            gcc += [str(file.relative_to(CHECKOUT)), "-Wl,--as-needed", "-lrdmacm", "-libverbs"]
            step(f"building {file.name}", root.command(gcc), entry.log)

    reuse.ensure(entry, build, sources.tools)


def snapshot(target: Path) -> None:
    """Copy the up-to-date programs to `target`, where no later build disturbs them."""
    ensure()
    with _entry().locked():
        shutil.copytree(_entry().path, target)
