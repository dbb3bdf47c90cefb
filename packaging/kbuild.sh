#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# kbuild.sh KDIR ARG...: run the kernel's make with ARG, in a tree that has the Rust metadata and
# with the rustc that built the kernel.
set -euo pipefail

kdir=$1
# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

tree=$("$PACKAGING/kernel-tree.sh" "$kdir")
exec "${MAKE:-make}" -C "$tree" RUSTC="$(kernel_rustc)" BINDGEN="${BINDGEN:-bindgen}" "${@:2}"
