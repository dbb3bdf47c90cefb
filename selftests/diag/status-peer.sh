#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What rdsctl says of a host that has no RDS module, and then gets one.
#
# guest: --peer rust --kernel stock --cpus 1

source "${BASH_SOURCE%/*}/../lib/status-lib.sh"

readonly PEER=192.0.2.2

test_nothing_listening() {
	on_peer rmmod rds_ib_rs
	defer on_peer modprobe rds_ib_rs
	want $A $PEER
	fails_with $PEER not_listening 'nothing listening'
	runs 1 rdsctl ping -w 0.2 -I $A $PEER
	said "rdsctl: $PEER: nothing listening"
	runs 1 rdsctl doctor
	said "PROBLEM +$PEER from $A has been down.*fix: load an RDS module on that host"

	on_peer modprobe rds_ib_rs
	comes_to_show '"state":"up"' $PEER
	has failed_attempts=0 reconnects=0 'reason="not_listening"'
	runs 0 rdsctl doctor
}

run_cases
