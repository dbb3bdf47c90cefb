#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A dead path on iWARP, under KASAN, where only the order of things can be checked and not their speed.
#
# guest: --peer rust --rdma siw --cpus 1

source "${BASH_SOURCE%/*}/../lib/failover-lib.sh"

# TCP alone would take a quarter of an hour.
test_a_silent_peer_is_noticed_and_shown() {
	silence_is_noticed 30000
}

test_a_stream_survives_a_cut_into_a_handshake() {
	prepare_cuts
	trace_events link
	start_stream "$HERE" "$THERE"
	cut_path
	mark
	wait_for 60 "an attempt" traced 'state=down.*state=dialing'
	pause 1
	mend_path
	end_stream
}

run_cases
