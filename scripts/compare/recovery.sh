# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# recovery.sh CYCLES SEED: in the first of two guests, print for each cycle the microseconds
# from the return of `rdma link add` until a message has arrived in each direction.

source selftests/lib.sh
set -eu

readonly PROGRESS=/tmp/progress STREAM=(--window 4 --rate 50 --timeout 120)
RANDOM=$2

# Our message has arrived if it is confirmed.
has_passed() {
	local delivered received

	read -r _ delivered received _ <"$PROGRESS" && ((delivered > $1 && received > $2))
}

on_peer rdsctl stress "${STREAM[@]}" 192.0.2.1 >/dev/null &
far=$!
: >"$PROGRESS"
rdsctl stress "${STREAM[@]}" --progress-file "$PROGRESS" --source 192.0.2.1 192.0.2.2 >/tmp/report &
near=$!
delivered=0 received=0

for ((cycle = 0; cycle < $1; cycle++)); do
	wait_for 60 "steady traffic" has_passed $((delivered + 25)) $((received + 25))
	rdma link delete rdma0
	# The time away varies, so that the return keeps no step with a timer.
	pause "$((2 + RANDOM % 2)).$((RANDOM % 10))$((RANDOM % 10))"
	read -r _ delivered received _ <"$PROGRESS"
	rdma link add rdma0 type "$LAB_RDMA" netdev eth0
	returned=${EPOCHREALTIME/./}
	deadline=$((SECONDS + 60))
	until has_passed "$delivered" "$received"; do
		((SECONDS < deadline)) || fail "traffic did not resume within 60 s"
		pause 0.02
	done
	echo $((${EPOCHREALTIME/./} - returned))
done

kill "$near"
wait "$near" || fail "the stream failed: $(</tmp/report)"
wait "$far"
