#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the selftests of one boot must leave behind: a module that unloads, and no leak.
#
# A case that forces the module to leak writes the number of pages that stay pinned to
# /run/forced-leak. kmemleak cannot tell that leak from others, so the case's script
# looks for those beforehand.

source selftests/lib/lib.sh

test_nothing_is_left() {
	local peer=

	if [[ $LAB_PEER == rust ]]; then
		on_peer bash -c 'source selftests/lib/lib.sh
			{ [[ ! -d /sys/module/rds_ib_rs ]] || rmmod rds_ib_rs; } && no_leaks' &
		peer=$!
	fi
	[[ ! -d /sys/module/rds_ib_rs ]] || rmmod rds_ib_rs
	if [[ -e /run/forced-leak ]]; then
		expect_eq "pinned pages" "$(pinned_pages)" "$(</run/forced-leak)"
	else
		[[ $LAB_RDS == c ]] || expect_eq "pinned pages" "$(pinned_pages)" 0
		no_leaks
	fi
	[[ ! $peer ]] || wait "$peer"
}

run_cases
