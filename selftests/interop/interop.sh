#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Our module against the C modules in a second guest.
#
# guest: --peer c --cpus 1
# timeout: 900

source "${BASH_SOURCE%/*}/../lib/interop-lib.sh"

# Where an RDS module listens for RDMA connections.
readonly LISTENER=18634

# rdsctl_on SIDE COMMAND OPTION...: run rdsctl there, against the other side.
rdsctl_on() {
	on "$1" rdsctl "${@:2}" --source "${ADDRESS[$1]}" "${ADDRESS[${OTHER[$1]}]}"
}

pings_from() {
	expect_match "pings from $1" "$(rdsctl_on "$1" ping -c 3 -i 0 -W 60)" '3 sent, 3 answered'
}

# connects_first SIDE
connects_first() {
	local side job
	# Two rounds, each of which has every size once.
	local options=(--size '0,1,4095,4096,4097,1M' --count 12 --timeout 120 --json)

	reload_rds
	pings_from "$1"
	expect_match "our connection" "$(rdma resource show cm_id)" \
		"state CONNECT[^"$'\n'"]*-addr ${ADDRESS[${OTHER[$1]}]}:$LISTENER"
	pings_from "${OTHER[$1]}"

	rdsctl_on c stress "${options[@]}" >"$CASE_TMP/c" &
	job=$!
	rdsctl_on us stress "${options[@]}" >"$CASE_TMP/us" || fail "$(<"$CASE_TMP/us")"
	wait "$job" || fail "$(<"$CASE_TMP/c")"
	for side in us c; do
		expect_sound "$CASE_TMP/$side"
		expect_eq "bytes that reached $side" "$(json_field "$CASE_TMP/$side" received bytes)" \
			$((2 * (1 + 4095 + 4096 + 4097 + 1048576)))
	done
}

# congestion_at SIDE
congestion_at() {
	local here=${ADDRESS[$1]} there=${ADDRESS[${OTHER[$1]}]} reader

	on "$1" timeout 180 rds-selftest --slow-reader "$here" "$there" >"$CASE_TMP/reader" &
	reader=$!
	wait_for 60 "the reader" test -s "$CASE_TMP/reader"
	on "${OTHER[$1]}" timeout 180 rds-selftest --fast-writer "$there" "$here"
	wait "$reader"
}

# unplug_at SIDE
unplug_at() {
	local ours theirs

	defer on "$1" lab-restore --device
	rdsctl_on c stress "${STREAM[@]}" >"$CASE_TMP/c" &
	theirs=$!
	rdsctl stress "${STREAM[@]}" --source "${ADDRESS[us]}" "${ADDRESS[c]}" \
		--progress-file "$CASE_TMP/progress" >"$CASE_TMP/us" &
	ours=$!
	outrank_stream
	wait_for_flow "$CASE_TMP/progress"
	for _ in 1 2; do
		on "$1" rdma link delete rdma0
		on "$1" rdma link add rdma0 type rxe netdev eth0
		wait_for_flow "$CASE_TMP/progress"
	done
	finish_stream "$ours" "$CASE_TMP/us"
	wait "$theirs" || fail "$(<"$CASE_TMP/c")"
	expect_sound "$CASE_TMP/c"
}

add_case we_connect_first connects_first us
add_case c_connects_first connects_first c
add_case our_port_congests congestion_at us
add_case c_port_congests congestion_at c
add_case our_device_is_unplugged unplug_at us
add_case c_device_is_unplugged unplug_at c

run_cases
