#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The module cross-builds for arm64 with 64 KiB pages, without a warning. Nothing runs it.
#
# guest: none
# timeout: 1800

source "${BASH_SOURCE%/*}/../lib/lib.sh"

test_arm64_with_64_kib_pages() {
	local tree header

	tree=$(env -C scripts python3 -B -m lab.cross)
	# Only a built kernel has Module.symvers, so modpost cannot resolve the module's imports.
	# shellcheck disable=SC2016
	header=$(scripts/in-root bash -ec '
		objects=$OUT/cross-$(basename "${1%/build}")
		mkdir -p "$objects"
		make -s modules KDIR="$1" ARCH=arm64 LLVM=1 MO="$objects" RDS_IB_RS_TEST_HOOKS=y \
			KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror KBUILD_MODPOST_WARN=1 >"$objects/said" 2>&1 ||
			{ cat "$objects/said" >&2; exit 1; }
		llvm-readelf --file-header "$objects/rds_ib_rs.ko"
	' - "$tree")
	expect_match "the module's ELF header" "$header" 'Machine: +AArch64'
}

run_cases
