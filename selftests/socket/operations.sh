#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# No RDMA operation is lost in silence. The staged cases are in tools/rds-selftest/src/failures.rs.
#
# guest: --rdma rxe
# guest: --rdma siw

source "${BASH_SOURCE%/*}/../lib/lib.sh"

test_writes_under_resets_arrive_or_are_reported() {
	rds-selftest --staged writes_under_resets
}

test_refused_writes_are_not_abandoned() {
	reload_module
	set_sysctl ib/max_recv_allocation 64
	rds-selftest --staged refused_writes_are_kept
}

run_cases
