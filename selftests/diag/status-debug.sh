#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# One pass over the status interface under the debug kernel's checks, and on iWARP.
#
# guest: --rdma siw

source "${BASH_SOURCE%/*}/../lib/status-lib.sh"

test_status_and_reset() {
	connect up $A $B
	runs 0 rdsctl status --json $B
	has 'protocol="iwarp"' 'netdevs=\["eth0"\]' 'device="rdma0"' reconnects=0
	runs 0 rdsctl reset $B
	channel send up 1000
	comes_to_show '"unread_bytes":1000,'
	has 'reconnects=[1-9]'
	channel check up
}

run_cases
