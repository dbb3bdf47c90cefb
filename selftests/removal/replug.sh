#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The RDMA device is deleted and added again, many times, under a two-way stream.
#
# guest: --cpus 1
# timeout: 900

source "${BASH_SOURCE%/*}/../lib/traffic-lib.sh"

readonly CYCLES=20

test_stream_survives_and_nothing_is_left() {
	local cycle

	defer restore_host
	start_stream 192.0.2.1 192.0.2.3
	for ((cycle = 1; cycle <= CYCLES; cycle++)); do
		rdma link delete rdma0
		[[ ! -e /sys/class/infiniband/rdma0 ]] || fail "cycle $cycle: the device is still there"
		rdma link add rdma0 type "$RDS_TEST_DRIVER" netdev "$NETDEV"
		wait_for_flow "$CASE_TMP/progress" ||
			fail "cycle $cycle: traffic did not resume. $(<"$CASE_TMP/report")"
	done
	# The same check must see the link while it is up, or its silence below means nothing.
	expect_match "the resources in use" "$(no_rdma_resources || true)" 'still there: .* type RC '
	finish_stream "$STREAMER" "$CASE_TMP/report"
	echo "$CYCLES cycles: $(<"$CASE_TMP/report")"

	unload_rds
	# The search for leaks follows at the end of the boot, or of the script outside the lab.
	no_rdma_resources
}

run_cases
