#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Two network namespaces on rxe, one of which has the same address as the first namespace.
#
#   one, 192.0.2.1  <-- veth -->  two, 192.0.2.2
#
# guest: --cpus 1
# creates: one two canary-one canary-two rdma-one rdma-two

source "${BASH_SOURCE%/*}/../lib/lib.sh"

# make_namespace NAME HOST: each has a second veth, whose end here goes when the namespace is freed.
make_namespace() {
	ip -batch - <<-END
		netns add $1
		link add canary-$1 type veth peer name canary netns $1
		link set $1 netns $1
	END
	ip -n "$1" -batch - <<-END
		address add 192.0.2.$2/24 dev $1
		link set lo up
		link set $1 mtu 4200 up
	END
	ip netns exec "$1" rdma link add "rdma-$1" type rxe netdev "$1"
}

# own NAME COMMAND_PREFIX...: serve regions at 192.0.2.1:7000.
own() {
	"${@:2}" rds-transfers own 192.0.2.1:7000 0 >"$CASE_TMP/$1" &
	wait_for 60 "the owner in $1" test -s "$CASE_TMP/$1"
}

has_dropped() {
	(($(rds-selftest --counter recv_drop_no_sock) == $1))
}

are_freed() {
	[[ ! -e /sys/class/net/canary-one && ! -e /sys/class/net/canary-two ]]
}

test_isolated_and_freed() {
	local use=(rds-transfers use 192.0.2.2:0 192.0.2.1:7000 0 2) owner count rest

	ip link add one type veth peer name two
	make_namespace one 1
	make_namespace two 2
	own first
	own one ip netns exec one
	owner=$!
	expect_eq "the rounds" "$(timeout 120 ip netns exec two "${use[@]}")" $'good\ngood'

	# With nobody on that port in its own namespace, neither sender reaches the first one's socket.
	ip netns exec one rds-transfers own 192.0.2.1:7001 0 >"$CASE_TMP/keeper" &
	wait_for 60 "a socket that keeps the namespace open" test -s "$CASE_TMP/keeper"
	rest=("$!")
	kill "$owner"
	wait "$owner" || true
	count=$(rds-selftest --counter recv_drop_no_sock)
	ip netns exec two "${use[@]}" &
	rest+=("$!")
	ip netns exec one rds-transfers use 127.0.0.1:0 192.0.2.1:7000 0 2 &
	rest+=("$!")
	wait_for 60 "both messages to be dropped" has_dropped $((count + 2))

	ip -batch - <<<$'netns delete one\nnetns delete two'
	expect_status 1 are_freed
	kill "${rest[@]}"
	wait_for 60 "the namespaces to be freed" are_freed
}

# The sender's namespace is deleted as well, while the path is still cut.
test_a_container_delivers_after_its_exit() {
	local receiver

	ip link add one type veth peer name two
	make_namespace one 1
	make_namespace two 2
	ip netns exec two rds-cat 192.0.2.2:4000 >"$CASE_TMP/received" &
	receiver=$!
	wait_for 60 "the receiver" test -s "$CASE_TMP/received"
	ip -n two neighbour add 192.0.2.1 lladdr 02:00:00:00:00:99 dev two nud permanent
	ip netns exec one rds-cat 192.0.2.1:0 192.0.2.2:4000 <<<'last words' >/dev/null
	ip netns delete one
	ip -n two neighbour delete 192.0.2.1 dev two
	wait_for 60 "the message" grep -q 'last words' "$CASE_TMP/received"

	wait_for 60 "the sender's namespace to be freed" test ! -e /sys/class/net/canary-one
	kill "$receiver"
	ip netns delete two
	wait_for 60 "the namespaces to be freed" are_freed
}

run_cases
