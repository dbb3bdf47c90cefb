# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# traffic-lib.sh, and a client here with a server in the second guest. Neither sets any option.

source "${BASH_SOURCE%/*}/traffic-lib.sh"

readonly HERE=192.0.2.1 THERE=192.0.2.2 PORT=4000

# await_line NAME TEXT: wait until a server has printed that line.
await_line() {
	wait_for 60 "'$2' at $1" on_peer grep -qsxF "$2" "/tmp/$1"
}

# serve NAME: print the messages for the peer's port to /tmp/NAME there, with its process in $SERVER.
serve() {
	on_peer rm -f "/tmp/$1"
	on_peer sh -c "exec rds-cat $THERE:$PORT >/tmp/$1" &
	SERVER=$!
	await_line "$1" ready
}

# expect_count COUNT NAME...: together those servers have had the numbers up to COUNT, once each.
expect_count() {
	on_peer bash -ec "cd /tmp; grep -hv ready ${*:2} | cmp - <(seq $1)"
}

stop_serving() {
	kill "$SERVER"
	wait "$SERVER" || true
}

# open_client: a socket here that sends each line which is written to $CLIENT.
open_client() {
	# shellcheck disable=SC2034 # The cases write to it.
	exec {CLIENT}> >(exec rds-cat "$HERE:$PORT" "$THERE:$PORT" >"$CASE_TMP/client")
	defer _close_client $!
	wait_for 60 "the client" test -s "$CASE_TMP/client"
}

_close_client() {
	kill "$1"
	wait "$1" || true
}
