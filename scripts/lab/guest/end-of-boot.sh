#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the selftests of one boot must leave behind: a module that unloads, and no leak.

source selftests/lib.sh

test_nothing_is_left() {
	local peer=

	if [[ $LAB_PEER == rust ]]; then
		on_peer bash -c 'source selftests/lib.sh
			{ [[ ! -d /sys/module/rds_ib_rs ]] || rmmod rds_ib_rs; } && no_leaks' &
		peer=$!
	fi
	[[ ! -d /sys/module/rds_ib_rs ]] || rmmod rds_ib_rs
	[[ $LAB_RDS == c ]] || expect_eq "pinned pages" "$(pinned_pages)" 0
	no_leaks
	[[ ! $peer ]] || wait "$peer"
}

run_cases
