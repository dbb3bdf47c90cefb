#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A short `make kselftest`: the installed tree runs under an unmodified virtme-ng.
#
# guest: none
# timeout: 900

source "${BASH_SOURCE%/*}/../lib/lib.sh"

test_installed_tree_runs_under_vng() {
	local said line

	said=$(scripts/kselftest --cpus 1 compat regions failover 2>&1) || fail "$said"
	for line in \
		'# ok 1 ioctls_and_control_messages' \
		'# ok 1 removal_revokes_a_held_region' \
		'# # not checked: leaks, as the kernel has no kmemleak' \
		'# ok 2 nothing_is_left' \
		'# 1..0 # SKIP it needs a second host' \
		'# Totals: pass:2 fail:0 xfail:0 xpass:0 skip:1 error:0'; do
		expect_match "the output" "$said" $'\n'"$line"$'(\n|$)'
	done
}

run_cases
