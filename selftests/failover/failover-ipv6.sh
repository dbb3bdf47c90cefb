#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A cut path between two IPv6 addresses, whose return only ICMPv6 echoes can show in time.
#
# guest: --peer rust --kernel stock --cpus 1
# alone: yes

HERE=2001:db8::1 THERE=2001:db8::2
source "${BASH_SOURCE%/*}/../lib/failover-lib.sh"

test_traffic_resumes_within_a_second() {
	add_ipv6_addresses
	on_peer bash -ec 'source selftests/lib/traffic-lib.sh; add_ipv6_addresses'
	prepare_cuts
	trace_events link
	defer mend_path
	start_stream "$HERE" "$THERE"
	expect_within 1000 "after a cut into a handshake" "$(time_to_resume until_mid_handshake 0.5)"
	end_stream
}

run_cases
