# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# traffic-lib.sh, and a client here with a server in the second guest. Neither sets any option.

source selftests/traffic-lib.sh

readonly HERE=192.0.2.1 THERE=192.0.2.2 PORT=4000

# has_line NAME TEXT: succeed if a socket has printed that line.
has_line() {
	[[ $'\n'$(<"$CASE_TMP/$1")$'\n' == *$'\n'"$2"$'\n'* ]]
}

await_line() {
	wait_for 60 "'$2' at $1" has_line "$@"
}

# serve NAME: print the messages for the peer's port to a file, with its process in $SERVER.
serve() {
	: >"$CASE_TMP/$1"
	on_peer rds-cat "$THERE:$PORT" >>"$CASE_TMP/$1" &
	SERVER=$!
	await_line "$1" ready
}

stop_serving() {
	kill "$SERVER"
	wait "$SERVER" || true
}

# open_client: a socket here that sends each line which is written to $CLIENT.
open_client() {
	: >"$CASE_TMP/client"
	exec {CLIENT}> >(exec rds-cat "$HERE:$PORT" "$THERE:$PORT" >>"$CASE_TMP/client")
	await_line client ready
}
