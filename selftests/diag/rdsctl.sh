#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The behaviour of the rdsctl command: its output, its errors and its exit statuses.
#
# guest: --kernel stock
# timeout: 600
# lab-only: it needs a host without a default route

source "${BASH_SOURCE%/*}/../lib/traffic-lib.sh"

readonly A=192.0.2.1 B=192.0.2.3 ABSENT=192.0.2.99

# says STATUS REGEX ARGUMENT...: rdsctl exits with STATUS, and prints a match for REGEX.
says() {
	local output status=0

	output=$(timeout -k 5 120 rdsctl "${@:3}" 2>&1) || status=$?
	expect_eq "the status of 'rdsctl ${*:3}', which said '$output'" "$status" "$1"
	expect_match "rdsctl ${*:3}" "$output" "$2"
}

declare -A pids=()

# start NAME LOCAL PEER OPTION...: start an end in the background, as ${pids[NAME]}.
start() {
	rdsctl stress --source "$2" "$3" "${@:4}" --progress-file "$CASE_TMP/$1.progress" \
		>"$CASE_TMP/$1" &
	pids[$1]=$!
}

# crash NAME
crash() {
	kill -KILL "${pids[$1]}"
	wait "${pids[$1]}" 2>/dev/null || true
}

test_usage_errors() {
	says 0 'status.*stats.*doctor.*reset.*ping.*stress.*Examples' --help
	says 2 'at most 1 MiB' stress --size 2M $B
	says 2 'not a size' stress --size 8x $B
	says 2 'not a time' ping -i soon $B
	says 2 'above 65535' stress --port 65535 --sockets 2 -I $A $B
	says 2 'same ports' stress -I $A $A
	says 2 'end that sends' stress --direction receive --count 1 -I $A $B
	says 2 'raise --sndbuf' stress --sndbuf 8k --size 16k -I $A $B
	says 2 'not both IPv4' ping -I $A 2001:db8::1
}

test_errors_name_the_cause() {
	defer lab-restore
	says 2 "$ABSENT is not an address of this host" ping -I $ABSENT $B
	says 2 'no route to 2001:db8::1' ping 2001:db8::1
	rdma link delete rdma0
	says 2 "$A is not on an RDMA device" ping -I $A $B
	lab-restore --device
	unload_rds
	says 2 'no RDS module is loaded' ping $B
}

test_port_in_use() {
	start holder $A $B
	wait_for 60 "the first end" test -s "$CASE_TMP/holder.progress"
	says 2 "port 4000 of $A is in use" stress -I $A $B
}

test_ping() {
	says 0 "from $A.*answer from $B: seq=1 time=.*seq=3 .*3 sent, 3 answered, 0% loss.*rtt min" \
		ping -c 3 -i 10ms -W 60 -I $A $B
	says 0 "from $A"$'\n\n---.*20 sent, 20 answered' ping -q -c 20 -i 0 -W 60 $A
	says 0 '1 sent, 1 answered' ping -c 1 -Q 84 -W 60 -I $A $B
	says 0 '"tos":84' status --json $B
}

test_ping_takes_the_options_of_ping() {
	says 0 "from $A.*1 sent, 1 answered" ping -4 -c 1 -W 60 -I eth0 -s 8k -Q 0x54 $B
	says 0 '^\{"answered":2,.*"mean_ms":[0-9]' --json ping -c 2 -i 0 -W 60 -s 1 -I $A $B
	says 1 '"round_trip":null,.*"sent":1' ping --json -c 1k -i 100 -w 0.3 $ABSENT
	says 2 'has no IPv6 address' ping -6 $B
}

test_ping_unanswered() {
	says 1 "from $A.*no answer from $ABSENT: seq=2.*2 sent, 0 answered, 100% loss" \
		ping -c 2 -i 0.1 -W 0.3 $ABSENT
	says 1 ' 0 answered' ping -w 0.5 $ABSENT
	says 1 '1 sent' ping -c 2 -i 100 -w 1 -I $A $B
}

test_ping_sums_up_when_interrupted() {
	local ping

	rdsctl ping -i 0.1 -I $A $B >"$CASE_TMP/out" &
	ping=$!
	wait_for 60 "an answer" grep -q '^answer' "$CASE_TMP/out"
	kill -INT "$ping"
	wait "$ping"
	expect_match "the output" "$(<"$CASE_TMP/out")" 'statistics.*rtt min'
}

test_stress_counts() {
	local report=$CASE_TMP/report

	rdsctl stress --both-ends -I $A $B --sockets 3 --count 20 --size 0,1,8k,8KiB --json \
		>"$report" 2>"$CASE_TMP/errors"
	expect_sound "$report"
	expect_eq "sent" "$(json_field "$report" sent messages)" 60
	expect_eq "delivered" "$(json_field "$report" delivered)" 60
	expect_eq "bytes received" "$(json_field "$report" received bytes)" $((15 * 16385))
	expect_match "round trips" "$(json_field "$report" round_trip samples)" '^[1-9]'
	expect_eq "progress without a terminal" "$(<"$CASE_TMP/errors")" ""
	says 0 'sent +5 messages.*round trip.*0 lost.*PASS' stress --both-ends -I $A $A -d send -c 5
}

test_stress_shows_progress_on_a_terminal() {
	TERM=xterm script -qec "rdsctl stress --both-ends -I $A $B --rate 10 --duration 0.5" \
		"$CASE_TMP/screen" >/dev/null
	expect_match "the screen" "$(<"$CASE_TMP/screen")" ' s: [0-9]+ sent, .*PASS'
}

test_closed_pipes() {
	local closed

	exec {closed}> >(:)
	wait $!
	expect_status 2 rdsctl ping -c 1 -I $A $B 1>&"$closed" 2>"$CASE_TMP/errors"
	expect_eq "its errors" "$(<"$CASE_TMP/errors")" ""
	expect_status 2 rdsctl ping -I $ABSENT $B 2>&"$closed"
}

test_stress_rate_and_duration() {
	local report=$CASE_TMP/report seconds sent

	rdsctl stress --both-ends -I $A $B -d send -s 64 --rate 10 --duration 2 --json >"$report"
	seconds=$(json_field "$report" seconds)
	seconds=${seconds%.*}
	sent=$(json_field "$report" sent messages)
	((seconds >= 2 && sent >= 2 && sent <= 10 * (seconds + 1) + 1)) || fail "$(<"$report")"
}

# Both ends congest, and neither may wait for the other for ever.
test_stress_with_small_buffers() {
	says 0 PASS stress --both-ends -I $A $A --rcvbuf 8k --sndbuf 16k --size 4k --count 100
}

# one_way FIRST SECOND: the directions of the ends, in the order that they start.
one_way() {
	local -A options=([send]='--count 50 --size 0-100' [receive]='')

	# shellcheck disable=SC2086
	start "$1" $A $B --direction "$1" ${options[$1]} --json
	wait_for 60 "the first end" test -s "$CASE_TMP/$1.progress"
	# shellcheck disable=SC2086
	rdsctl stress -I $B $A --direction "$2" ${options[$2]} --json >"$CASE_TMP/$2"
	wait "${pids[$1]}"
	expect_eq "delivered" "$(json_field "$CASE_TMP/send" delivered)" 50
	expect_eq "received" "$(json_field "$CASE_TMP/receive" received messages)" 50
}

test_stress_signal_ends_both_with_the_tail_checked() {
	start a $A $B "${STREAM[@]}"
	start b $B $A "${STREAM[@]}"
	wait_for_flow "$CASE_TMP/b.progress"
	finish_stream "${pids[b]}" "$CASE_TMP/b"
	wait "${pids[a]}"
	expect_eq "from a to b" "$(json_field "$CASE_TMP/b" received messages)" \
		"$(json_field "$CASE_TMP/a" sent messages)"
	expect_eq "from b to a" "$(json_field "$CASE_TMP/a" received messages)" \
		"$(json_field "$CASE_TMP/b" sent messages)"
}

test_stress_fails_without_a_partner() {
	link_up $A $B
	says 1 "FAIL: no partner answered from $B:4000 .*: the link is up" stress -I $A $B --timeout 0.5
	start other $B $A --sockets 2
	says 1 'FAIL: --sockets is 1 here and 2' stress -I $A $B
}

test_stress_fails_when_traffic_stalls() {
	start a $A $B --window 16 --timeout 10
	start b $B $A --window 16
	wait_for_flow "$CASE_TMP/a.progress"
	crash b
	expect_status 1 wait "${pids[a]}"
	expect_match "the report" "$(<"$CASE_TMP/a")" 'longest stall +1[0-9]\..*FAIL: stalled'
}

test_stress_persists_through_partners() {
	start a $A $B "${STREAM[@]}" --persist
	start b $B $A "${STREAM[@]}"
	wait_for_flow "$CASE_TMP/b.progress"
	crash b
	says 0 '"ok":true' stress -I $B $A "${STREAM[@]}" --count 30
	says 0 '"ok":true' stress -I $B $A "${STREAM[@]}" --count 30
	kill "${pids[a]}"
	wait "${pids[a]}"
	expect_eq "completed runs" "$(json_field "$CASE_TMP/a" completed_runs)" 2
	expect_eq "abandoned runs" "$(json_field "$CASE_TMP/a" abandoned_runs)" 1
}

add_case stress_sender_starts_first one_way send receive
add_case stress_receiver_starts_first one_way receive send

run_cases
