# SPDX-License-Identifier: GPL-2.0
"""`python3 -m lab.cross`, as root in scripts/: the arm64 tree of selftests/build/cross-build.sh."""

import argparse
from collections.abc import Sequence

from . import cli, kernels
from .cache import inside


def main(argv: Sequence[str]) -> int:
    description = "Prepare the arm64 tree, and print where scripts/in-root sees it."
    argparse.ArgumentParser(description=description).parse_args(argv)
    print(inside(kernels.ensure_arm64()))
    return 0


if __name__ == "__main__":
    cli.run(main)
