#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The tracepoints, and the lines in the kernel's log.
#
# guest: --cpus 1

source "${BASH_SOURCE%/*}/../lib/events-lib.sh"

readonly HERE=192.0.2.1 THERE=192.0.2.3

# expect_in_order REGEX...
expect_in_order() {
	local IFS='|'
	local pattern="$*"

	wait_for 60 "these in the trace: $pattern" traced "${pattern//|/.*}" ||
		fail "$(<"$TRACING/trace")"
}

# expect_lines COUNT TEXT
expect_lines() {
	expect_eq "lines with '$2'" "$(dmesg | grep -cF "rds_ib_rs: link from $HERE to $THERE $2")" "$1"
}

test_an_unplug_is_traced_and_logged() {
	local ends="local=$HERE remote=$THERE"

	defer restore_host --device
	trace_events link cm_event teardown
	hold_link
	expect_in_order "$ends tos=0 state=dialing" "$ends status=0 event=address resolved" \
		'event=route resolved' 'event=connect request' state=accepting event=established state=up

	mark
	rdma link delete rdma0
	expect_in_order 'event=device removal' 'state=down reason=device_removed' \
		step={mute,flush,qp,rings,drain,witness,cq,tasklet,pd,device}' '
	expect_in_order "$ends tos=0 state=failed reason="{device_removed,device_removed,device_removed}
	mark
	restore_host --device
	expect_in_order "$ends tos=0 state=up"
	expect_lines 1 'is down: device removed'
	expect_lines 1 'is down'
	expect_lines 1 'is up again after '
}

test_a_flapping_link_does_not_flood_the_log() {
	local downs

	trace_events link
	hold_link
	for _ in {1..8}; do
		mark
		rdsctl reset --source "$HERE" "$THERE"
		expect_in_order "local=$HERE remote=$THERE tos=0 state="{'down reason=reset',up}
	done
	downs=$(dmesg | grep -cF "link from $HERE to $THERE is down: reset")
	((downs <= 6)) || fail "$downs lines for 8 resets"
	expect_lines "$downs" 'is up again'
}

test_drops_are_traced_with_their_reasons() {
	local reason

	trace_events drop
	rds-selftest unbound_port_drops close_with_unread recverr_reports_a_failure
	rds-selftest --staged drops_of_a_lost_link
	for reason in no_socket unread cancelled duplicate operation_failed; do
		expect_in_order "source=$HERE:[0-9]+ dest=192.0.2.[0-9]+:[0-9]+ len=[0-9]+ reason=$reason"
	done
}

run_cases
