# SPDX-License-Identifier: GPL-2.0
"""Takes from other checkouts in the cache what they have built already.

The root shows every checkout as /src, so equal sources give equal products.
"""

import contextlib
import fcntl
import re
import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path

from .cache import Entry, fingerprint


def _likes(path: Path, depth: int = 1) -> list[Path]:
    """The same place in other checkouts, the newest first. It is `depth` below the checkout's."""
    found = path.parents[depth].glob(str(Path("*", *path.parts[-depth:])))
    return sorted(set(found) - {path}, key=lambda other: other.stat().st_mtime, reverse=True)


def _adopt(entry: Entry, key: str) -> bool:
    for other in map(Entry, _likes(entry.path)):
        # Without its lock, for which two checkouts could wait in a circle.
        with contextlib.suppress(OSError):
            if other.holds(key):
                shutil.rmtree(entry.path)
                shutil.copytree(other.path, entry.path, symlinks=True)
                if other.holds(key):
                    return True
                shutil.rmtree(entry.path)
    entry.path.mkdir(exist_ok=True)
    return False


def ensure(entry: Entry, build: Callable[[], None], sources: Callable[[], list[Path]]) -> None:
    """Call `build`, unless this checkout or another has built `entry` from such `sources`."""

    def obtain() -> None:
        if not _adopt(entry, key):
            build()

    key = fingerprint(sources())
    while not entry.holds(key):
        entry.ensure(obtain, key)
        # What was built while its sources were being edited must not pass for either version.
        built, key = key, fingerprint(sources())
        if built != key:
            entry.ensure(lambda: None, "edited")


def _copy_crates(source: Path, target: Path, names: set[str]) -> None:
    units = (unit.name.rpartition("-") for unit in source.glob(".fingerprint/*"))
    hashes = {suffix for name, _, suffix in units if name in names}
    # Cargo trusts a unit that has a fingerprint, so those come last.
    for part in ("deps", "build", ".fingerprint"):
        (target / part).mkdir(parents=True)
        for path in source.glob(f"{part}/*"):
            if hashes.intersection(re.split(r"[-.]", path.name)):
                (shutil.copytree if path.is_dir() else shutil.copy2)(
                    path, target / part / path.name
                )


def crates(profile: Path, lock_files: list[Path]) -> None:
    """Give a new `profile` of a cargo target directory the registry's crates, compiled."""
    if profile.exists():
        return
    packages = (it for file in lock_files for it in tomllib.loads(file.read_text())["package"])
    names = {package["name"] for package in packages if "source" in package}
    with Entry(profile.parent).locked():
        for other in () if profile.exists() else _likes(profile, depth=2):
            partial = profile.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            with contextlib.suppress(OSError), (other / ".cargo-lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                _copy_crates(other, partial, names)
                partial.rename(profile)
                return
