# SPDX-License-Identifier: GPL-2.0
"""Which of Debian's kernels the lab uses: chosen once, then remembered."""

import json
import os
import re
import subprocess
from dataclasses import asdict, dataclass
from functools import reduce

from . import root
from .cache import STORE, Entry
from .process import output
from .report import LabError, say

DEFAULT_SERIES = "7.3"


@dataclass(frozen=True)
class Version:
    series: str  # 7.3
    package: str  # 7.3.8-1~bpo13+1
    release: str  # 7.3.8+deb13-amd64

    @property
    def source_package(self) -> str:
        return f"linux-source-{self.series}"

    @property
    def binary_packages(self) -> list[str]:
        return [
            f"linux-{part}-{self.release}" for part in ("binary-unsigned", "modules", "headers")
        ]


def _later(one: Version, other: Version) -> Version:
    comparison = ["dpkg", "--compare-versions", one.package, "ge", other.package]
    return other if subprocess.run(comparison).returncode else one


def newest(series: str, offered: set[tuple[str, str]]) -> Version:
    """The newest version with every package that we need among `offered` (name, version)."""
    image = re.compile(rf"linux-binary-unsigned-({re.escape(series)}(\.\d+)?\+deb\d+-amd64)")
    images = (Version(series, v, m[1]) for name, v in offered if (m := image.fullmatch(name)))
    whole = [
        version
        for version in images
        if all(
            (name, version.package) in offered
            for name in (version.source_package, *version.binary_packages)
        )
    ]
    if not whole:
        raise LabError(
            f"{root.SUITE}-backports has no Linux {series} whose source, image and headers match;"
            " name another series in RDS_LAB_SERIES"
        )
    return reduce(_later, whole)


def _offered(series: str) -> set[tuple[str, str]]:
    root.update_apt()
    known = output(root.command(["apt-cache", "pkgnames", "linux-"])).split()
    names = [name for name in known if f"-{series}" in name]
    table = output(root.command(["apt-cache", "madison", *names])) if names else ""
    rows = (line.split("|") for line in table.splitlines())
    return {(row[0].strip(), row[1].strip()) for row in rows}


def current() -> Version:
    series = os.environ.get("RDS_LAB_SERIES") or DEFAULT_SERIES
    entry = Entry(STORE / f"series-{series}")
    record = entry.path / "version.json"

    def choose() -> None:
        version = newest(series, _offered(series))
        say(f"using Debian's Linux {version.package}")
        record.write_text(json.dumps(asdict(version)))

    root.bootstrap()
    entry.ensure(choose)
    return Version(**json.loads(record.read_text()))
