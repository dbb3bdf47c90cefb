#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A region whose process is stopped delays no removal, and gives errors afterwards.
#
# guest: --cpus 1

source "${BASH_SOURCE%/*}/../lib/lib.sh"

test_removal_revokes_a_held_region() {
	local holder

	defer restore_host --device
	rds-selftest --staged revoked_region >"$CASE_TMP/said" &
	holder=$!
	wait_for 60 "the region" test -s "$CASE_TMP/said"
	kill -STOP "$holder"
	timeout 60 rdma link delete rdma0
	wait_for 30 "the pages to be unpinned" nothing_is_pinned
	rdma link add rdma0 type "$RDS_TEST_DRIVER" netdev "$NETDEV"
	kill -CONT "$holder"
	wait "$holder" || fail "$(<"$CASE_TMP/said")"
}

run_cases
