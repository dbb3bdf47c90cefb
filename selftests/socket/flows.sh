#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Short cases for the debug kernel: queues that are held, overtaken or cancelled, and peers that are
# forgotten. They are in isolation.rs and shares.rs of tools/rds-selftest/src.
#
# guest: --cpus 1

source "${BASH_SOURCE%/*}/../lib/isolation-lib.sh"

test_held_messages_are_cancelled() {
	start_afresh
	set_sysctl ib/max_send_wr 4
	staged held_messages_are_cancelled
}

test_held_orphans_are_posted() {
	start_afresh
	set_sysctl ib/max_send_wr 4
	set_sysctl orphan_timeout_ms 1000
	staged held_orphans_are_posted
}

test_unused_link_is_closed() {
	start_afresh
	set_sysctl idle_timeout_ms 1000
	trace_events link
	staged unused_link_is_closed
	traced reason=unused || fail "no such reason in: $(<"$TRACING/trace")"
	[[ $(dmesg) != *'lack of use'* ]] || fail "it is in the log: $(dmesg)"
}

# has_minimum SYSCTL VALUE
has_minimum() {
	set_sysctl "$1" "$2"
	expect_status 1 _write_sysctl "$1" $(($2 - 1)) 2>"$CASE_TMP/error"
	expect_match "the error" "$(<"$CASE_TMP/error")" 'Invalid argument'
	expect_eq "$1" "$(<"/proc/sys/net/rds/$1")" "$2"
}

test_sysctls_refuse_what_would_stall() {
	expect_eq idle_timeout_ms "$(</proc/sys/net/rds/idle_timeout_ms)" 60000
	expect_eq path_probes "$(</proc/sys/net/rds/path_probes)" 1
	has_minimum ib/max_recv_allocation $(((16 << 20) / $(getconf PAGESIZE)))
	has_minimum ib/max_link_bytes $((16 << 20))
	has_minimum idle_timeout_ms 1000
}

for name in short_message_overtakes_messages refused_send_still_connects reply_to_loopback; do
	add_case "$name" afresh "$name"
done

run_cases
