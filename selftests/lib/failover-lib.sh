# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What tests of a failing path to a second guest have in common.

source "${BASH_SOURCE%/*}/events-lib.sh"

readonly HERE=${HERE-192.0.2.1} THERE=${THERE-192.0.2.2}

# prepare_cuts: the discipline stays, as a packet that meets its change would end rxe's CM.
prepare_cuts() {
	[[ $(tc qdisc show dev eth0 root) != *netem* ]] || return 0
	rdma link delete rdma0
	tc qdisc add dev eth0 root netem loss 0%
	lab-restore --device
	# ARP asks only once a second, which would be timed too whenever an entry expired in a cut.
	ip neighbour replace "$THERE" lladdr 52:54:00:00:00:02 dev eth0 nud permanent
	on_peer ip neighbour replace "$HERE" lladdr 52:54:00:00:00:01 dev eth0 nud permanent
}

# time_to_resume CMD...: cut the path until CMD returns, with a ping waiting. Print the milliseconds
# from the path's return to the answer.
time_to_resume() {
	local line

	tc qdisc change dev eth0 root netem loss 100%
	rdsctl ping --count 1 --timeout 120 --source "$HERE" "$THERE" | {
		"$@" >&2
		mend_path
		mark
		while read -r line; do
			[[ $line != *'seq=1 '* ]] || echo answered >"$TRACING/trace_marker"
		done
	}
	time_of answered
}

# Until our request has been lost, or our reply to theirs.
until_mid_handshake() {
	mark
	wait_for 60 "a handshake" traced 'state=(dialing|accepting)'
	pause "$1"
}

_has_beaten() {
	[[ $(rdsctl status --json "$THERE") =~ \"round_trip_seconds\":[0-9] ]]
}

# stop_beats [on_peer]: for the rest of the case.
stop_beats() {
	defer "$@" sh -c "echo $("$@" cat "$PEER_TIMEOUT") >$PEER_TIMEOUT"
	"$@" sh -c "echo 0 >$PEER_TIMEOUT"
}

# hold_beating_link: a link on which only we watch for silence, or the peer could notice a cut first
# and tell us. Until the first beat is answered, a slow handshake stretches the timeout.
hold_beating_link() {
	[[ $LAB_PEER != rust ]] || stop_beats on_peer
	hold_link
	wait_for 60 "a beat" _has_beaten
}

# silence_is_noticed MILLISECONDS
silence_is_noticed() {
	prepare_cuts
	trace_events link
	hold_beating_link
	cut_path
	mark
	expect_within "$1" "noticed after" "$(time_of 'state=down reason=silent')"
	expect_match "the status" "$(rdsctl status --json "$THERE")" '"silent"'
	mend_path
	wait_for 60 "the link to return" traced 'state=up'
}
