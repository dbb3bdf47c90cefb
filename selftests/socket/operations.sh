#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# No RDMA operation is lost in silence. The staged cases are in failures.rs and isolation.rs of
# tools/rds-selftest/src.
#
# guest: --rdma rxe
# guest: --rdma siw

source "${BASH_SOURCE%/*}/../lib/lib.sh"

test_writes_under_resets_arrive_or_are_reported() {
	rds-selftest --staged writes_under_resets
}

test_refused_writes_are_not_abandoned() {
	reload_module
	set_sysctl ib/max_recv_allocation $(((16 << 20) / $(getconf PAGESIZE)))
	rds-selftest --staged refused_writes_are_kept
}

test_a_stale_cookie_costs_one_link() {
	defer restore_host --device
	reload_module
	rds-selftest --staged stale_cookie_costs_one_link
}

run_cases
