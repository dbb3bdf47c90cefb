# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# recovery.sh SAMPLES SEED EVENT:LIMIT...: in the first of two guests, stage each event so many
# times. Each time, print its name and the microseconds that it took, or `never` after LIMIT
# seconds. `silence` prints two times: of a busy link, and of an idle one.

source scripts/compare/recovery-lib.sh
set -eu -o pipefail

readonly HERE=192.0.2.1 SAMPLES=$1
RANDOM=$2

# vary MILLISECONDS SPREAD: pause for so long, and up to SPREAD more, so that what follows keeps no
# step with a timer. The samples divide the spread among them.
vary() {
	local time=$(($1 + ($2 * sample + RANDOM % $2) / SAMPLES))

	printf -v time '%d.%03d' $((time / 1000)) $((time % 1000))
	pause "$time"
}

# Time, from now, the echo of a new message. All that were sent before must have come too.
time_echo() {
	local start=${EPOCHREALTIME/./}

	ask mark
	ask wait "$start" "$limit"
	record
}

record() {
	echo "$event $ANSWER"
	[[ $ANSWER != *never* ]] || staged=
	ask lost
	((ANSWER == 0)) || fail "$event: $ANSWER messages were lost"
}

# stage LOCAL...: have a link up from each of these addresses, afresh unless all is well with them.
stage() {
	if [[ $staged != "$*" ]]; then
		clear_stage
		set_stage "$@"
		staged=$*
	fi
	settle
}

steady_traffic() {
	stage "$@"
	ask pace
	vary 300 200
}

event_replug() {
	steady_traffic "$HERE"
	unplug
	vary 2000 2000
	plug
	time_echo
}

event_silence() {
	steady_traffic "$HERE" 192.0.2.3
	ask links
	expect_eq "the links that are up" "$ANSWER" 2
	cut_path both
	ask watch "${EPOCHREALTIME/./}" "$limit"
	record
	mend_path
	staged=
}

# outage MILLISECONDS SPREAD
outage() {
	steady_traffic "$HERE"
	cut_path both
	vary "$@"
	mend_path
	time_echo
}

event_short_cut() {
	outage 950 100
}

event_long_cut() {
	outage 5500 1500
}

# The other host hears nothing of the restart, and still has the old link.
event_restart() {
	stage "$HERE"
	cut_path both
	stop_stopwatch
	unload
	load
	start_stopwatch "$HERE"
	ask links
	mend_path
	time_echo
}

# As a cluster manager does, it announces the address from its new adapter.
event_move() {
	clear_stage
	add_adapters
	set_stage "$HERE"
	staged=$HERE
	rdma link add rdma1 type rxe netdev right
	steady_traffic "$HERE"
	ip -batch - <<<"address delete $HERE/24 dev left"$'\n'"address add $HERE/24 dev right"
	busybox arping -q -U -c 1 -I right "$HERE" &
	time_echo
	staged=
}

# Each address is a peer of the other host. All have a message waiting as their device returns.
event_crowd() {
	stage 192.0.2.{100..199}
	unplug
	ask mark
	vary 500 1000
	plug
	ask wait "${EPOCHREALTIME/./}" "$limit"
	record
}

prepare_wire
staged=
for step in "${@:3}"; do
	event=${step%:*} limit=${step#*:}
	for ((sample = 0; sample < SAMPLES; sample++)); do
		"event_$event"
	done
done
