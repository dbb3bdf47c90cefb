#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A peer with the C modules goes silent, or only stays idle.
#
# guest: --peer c --kernel stock --cpus 1
# alone: yes

source "${BASH_SOURCE%/*}/../lib/failover-lib.sh"

test_a_silent_peer_is_noticed_and_shown() {
	silence_is_noticed 3000
}

test_an_idle_link_stays_up() {
	hold_link
	trace_events link
	pause 3.5
	expect_status 1 traced state=
}

run_cases
