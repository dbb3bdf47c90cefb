# SPDX-License-Identifier: GPL-2.0
"""scripts/build-module and scripts/in-root: the lab's toolchain without a guest."""

import argparse
import subprocess
from collections.abc import Sequence

from . import host, kernels, module, root, tools
from .cache import checkout_dir, inside


def build_module(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description="Build the module, and print where it is.")
    parser.add_argument("--kernel", choices=kernels.NAMES, default="debug")
    parser.add_argument("--hooks", action="store_true", help="with the test hooks")
    parser.add_argument("--clippy", action="store_true", help="with clippy; warnings fail")
    given = parser.parse_args(argv)
    host.become_root()
    print(module.ensure(kernels.ensure(given.kernel), hooks=given.hooks, clippy=given.clippy))
    return 0


def in_root(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description="Run CMD, or a shell, in the lab's Debian root.")
    parser.add_argument("--kernel", choices=kernels.NAMES, help="build it first, and set KDIR")
    parser.add_argument("command", metavar="CMD", nargs=argparse.REMAINDER)
    given = parser.parse_args(argv)
    command = given.command[1:] if given.command[:1] == ["--"] else given.command
    host.become_root()
    root.ensure()
    checkout_dir().mkdir(parents=True, exist_ok=True)
    env = tools.environment() | {"KSRC": inside(kernels.source()), "OUT": inside(checkout_dir())}
    if given.kernel:
        env["KDIR"] = inside(kernels.ensure(given.kernel).build)
    for kernel in map(kernels.locate, kernels.NAMES):
        if kernel.built:
            env[f"KDIR_{kernel.name.upper()}"] = inside(kernel.build)
    return subprocess.call(root.command(command or ["bash"], env=env, writable=True))
