# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What tests with two adapters in each of two guests have in common, and the cases that run on both
# rxe and siw. Adapter N is rdmaN on ethN, and has member N of each group.

source "${BASH_SOURCE%/*}/events-lib.sh"

readonly OURS=(192.0.2.1 192.0.2.129) THEIRS=(192.0.2.2 192.0.2.130)
readonly HERE=${OURS[0]} THERE=${THEIRS[0]}
# Short, so that a link returns soon. A check takes a while under KASAN.
CHECK_MS=300
[[ $LAB_KERNEL != debug ]] || CHECK_MS=1000

# on_both CODE: run shell code here and in the peer at once, with this library.
on_both() {
	local far

	on_peer bash -ec "source selftests/lib/paths-lib.sh; $1" &
	far=$!
	eval "$1"
	wait "$far"
}

# plug N, unplug N
plug() {
	rdma link add "rdma$1" type "$RDS_TEST_DRIVER" netdev "eth$1"
}

unplug() {
	rdma link delete "rdma$1"
}

peer_plug() {
	on_peer rdma link add "rdma$1" type "$RDS_TEST_DRIVER" netdev "eth$1"
}

peer_unplug() {
	on_peer rdma link delete "rdma$1"
}

add_own_group() {
	local members=("${OURS[@]}")

	[[ $LAB_ROLE != peer ]] || members=("${THEIRS[@]}")
	echo "$CHECK_MS" >/proc/sys/net/rds/path_check_ms
	rdsctl group add "${members[@]}"
}

# group_afresh: put both guests back as they booted, and give each its group.
group_afresh() {
	on_both 'lab-restore; add_own_group'
}

# prepare_cuts: give both wires a queueing discipline here, which stays for the case. A packet that
# met its change would end rxe's CM.
prepare_cuts() {
	printf 'link delete rdma%s\n' 0 1 | rdma -b -
	printf 'qdisc add dev eth%s root netem limit 10000\n' 0 1 | tc -batch -
	lab-restore --device
}

# impair N SETTING...: of what we send on wire N; none mends the wire.
impair() {
	tc qdisc change dev "eth$1" root netem limit 10000 delay 0ms loss 0% "${@:2}"
}

# path_is N STATE [true|false]: whether the path on wire N is in STATE, and perhaps active or not.
path_is() {
	local path="\\{\"local\":\"${OURS[$1]}\",\"remote\":\"${THEIRS[$1]}\",\"state\":\"$2\""

	[[ ! ${3-} ]] || path+=",\"state_seconds\":[^,]*,\"down_reason\":null,\"active\":$3"
	[[ $(rdsctl status --json) =~ $path ]]
}

# await_path N STATE [true|false]
await_path() {
	wait_for 90 "path $1 to be ${*:2}" path_is "$@" || fail "$(rdsctl status)"
}

# start_grouped_stream: a stream on the first wire, with the second known to work.
start_grouped_stream() {
	start_stream "$HERE" "$THERE"
	await_path 1 up false
}

# flows_on N: the link is on wire N, and the stream flows.
flows_on() {
	await_path "$1" up true
	wait_for_flow "$CASE_TMP/progress"
}

counter() {
	rds-selftest --counter "$1"
}

either_adapter_is_pulled() {
	group_afresh
	start_grouped_stream
	unplug 0
	flows_on 1
	expect_match "the log" "$(dmesg)" "link from $HERE to $THERE now runs from ${OURS[1]} to ${THEIRS[1]}"
	plug 0
	flows_on 0
	peer_unplug 0
	flows_on 1
	end_stream
}

all_paths_are_lost_for_a_while() {
	group_afresh
	start_grouped_stream
	# The wires do not meet, so no path is left, except by TCP's routing on siw.
	unplug 0 &
	peer_unplug 1
	wait $!
	await_path 1 down
	peer_plug 1
	flows_on 1
	# The other path goes too while the link is on its way there.
	plug 0
	await_path 0 up
	printf 'link delete rdma%s\n' 1 0 | rdma -b -
	plug 0
	flows_on 0
	end_stream
}

# start_transfers: checked RDMA operations on the peer's regions, for the rest of the case.
start_transfers() {
	on_peer rds-transfers own "$THERE:18001" 0 &>"$CASE_TMP/owner" &
	OWNER=$!
	wait_for 60 "the owner" grep -q ready "$CASE_TMP/owner"
	rds-transfers use "$HERE:18000" "$THERE:18001" 0 1000000 &>>"$CASE_TMP/rounds" &
	USER_OF_REGIONS=$!
	transfers_succeed
}

_good_rounds() {
	grep -c good "$CASE_TMP/rounds" || true
}

_has_good_rounds() {
	kill -0 "$OWNER" "$USER_OF_REGIONS" || fail "$(<"$CASE_TMP/owner") $(<"$CASE_TMP/rounds")"
	(($(_good_rounds) >= $1))
}

transfers_succeed() {
	: >>"$CASE_TMP/rounds"
	wait_for 90 "RDMA operations" _has_good_rounds $(($(_good_rounds) + 3))
}

a_drain_moves_links_and_regions() {
	group_afresh
	start_grouped_stream
	expect_eq "the answer" "$(rdsctl drain eth0)" "rdma0 is drained"
	path_is 1 up true || fail "$(rdsctl status)"
	# A drain revokes regions, and a cookie from before it would break the link when it is used.
	# regions_follow_a_failover checks the revocation.
	start_transfers
	transfers_succeed
	expect_eq "links that were lost" "$(counter conn_reset)" 0
	# The peer hears of the drain, and does not draw the link back.
	wait_for 60 "the peer to hear" on_peer sh -c 'rdsctl status | grep -q "192.0.2.1: drained"'
	# A drained adapter is better than none.
	unplug 1
	transfers_succeed
	end_stream
	expect_status 1 rdsctl drain rdma0
}
