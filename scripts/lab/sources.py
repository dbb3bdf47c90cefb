# SPDX-License-Identifier: GPL-2.0
"""Which files of the checkout go into what."""

import os
from pathlib import Path

from .cache import CACHE, CHECKOUT


def under(top: Path, *skipped: str) -> list[Path]:
    """The files below `top`, without hidden directories, build products and `skipped`."""
    found: list[Path] = []
    left_out = {CACHE, *(top / name for name in skipped)}
    for directory, names, files in os.walk(top):
        here = Path(directory)
        names[:] = [
            name
            for name in names
            if not name.startswith(".") and name != "target" and here / name not in left_out
        ]
        found += (here / file for file in files if (here / file).is_file())
    return sorted(found)


def module() -> list[Path]:
    files = under(CHECKOUT, "tools", "selftests", "scripts", "docs")
    return [
        file
        for file in files
        if file.suffix in (".rs", ".c", ".h")
        or file.name in ("Kbuild", "Makefile", ".clippy.toml")
        or file.relative_to(CHECKOUT).parts[0] == "kapi"
    ]


def model() -> list[Path]:
    return under(CHECKOUT / "selftests/model")


def tools() -> list[Path]:
    """The workspace, which also compiles `proto` for the host."""
    return under(CHECKOUT / "tools") + under(CHECKOUT / "proto")
