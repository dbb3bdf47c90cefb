#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A group changes nothing towards the C modules.
#
# guest: --peer c --adapters 2 --kernel stock --cpus 1
# lab-only: it needs two guests with two adapters

source "${BASH_SOURCE%/*}/../lib/paths-lib.sh"

# stays_on_its_wire [PEER_MEMBER...]: what we are told of the peer's group, if anything.
stays_on_its_wire() {
	reload_module
	add_own_group
	(($# == 0)) || rdsctl group add --peer "$@"
	start_stream "$HERE" "$THERE"
	unplug 0
	plug 0
	end_stream
	expect_eq "changes of path" "$(counter conn_path_changes)" 0
	(($#)) || expect_eq "checks" "$(counter conn_path_checks)" 0
}

add_case with_our_group stays_on_its_wire
add_case with_a_group_that_it_does_not_have stays_on_its_wire "${THEIRS[@]}"

run_cases
