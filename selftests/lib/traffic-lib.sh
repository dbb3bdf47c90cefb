# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# lib.sh, and what tests that drive `rdsctl stress` have in common.

source "${BASH_SOURCE%/*}/lib.sh"

# A two-way stream for unplugging under. Its windows are small, so that it ends
# quickly and so that a backlog cannot pass for traffic.
# shellcheck disable=SC2034
readonly STREAM=(--sockets 2 --window 4 --size '0,1,64,1k-12k' --timeout 120 --json)
readonly STREAM_BACKLOG=8

# json_field FILE KEY [INNER_KEY]: print a number, true, false or null of a report.
json_field() {
	local pattern="\"$2\":"

	(($# < 3)) || pattern+="\\{[^}]*\"$3\":"
	[[ $(<"$1") =~ $pattern([^,\}]*) ]] || fail "no ${*:2} in: $(<"$1")"
	echo "${BASH_REMATCH[1]}"
}

# expect_sound FILE: the report in FILE passes, and has no run without an end.
expect_sound() {
	local report

	report=$(<"$1")
	expect_match "the report" "$report" '"ok":true'
	expect_match "the report" "$report" '"abandoned_runs":0[,}]'
}

# finish_stream PID FILE: end a stream, whose report goes to FILE, and expect it sound.
finish_stream() {
	kill "$1" || true
	wait "$1" || fail "rdsctl stress ended with status $?: $(<"$2")"
	expect_sound "$2"
}

# _has_passed PROGRESS_FILE DELIVERED RECEIVED
_has_passed() {
	local delivered received

	read -r _ delivered received <"$1" && ((delivered > $2 && received > $3))
}

# wait_for_flow PROGRESS_FILE: wait until new messages of a STREAM arrive both ways.
wait_for_flow() {
	local delivered received step

	wait_for 60 "rdsctl stress to start" test -s "$1" || return
	# The file lags, so its first rise may be old news.
	for step in 0 "$STREAM_BACKLOG"; do
		read -r _ delivered received <"$1"
		wait_for 120 "traffic in both directions" \
			_has_passed "$1" $((delivered + step)) $((received + step)) || return
	done
}

# outrank_stream: give this shell, and what it starts from now on, about half of a busy CPU.
#
# Against a stream's threads and workers, a program takes thirty times as long to start.
outrank_stream() {
	"${QUICKLY[@]}" renice -n -12 -p "$BASHPID" >/dev/null
}

# start_stream FROM TO: start a STREAM, and wait until it flows. $STREAMER is its process.
#
# With a second guest, TO is there and the stream is slow. Otherwise both ends are here.
start_stream() {
	local ends=(--both-ends)

	_far_end=
	if [[ ${LAB_PEER-} ]]; then
		ends=(--rate 20)
		on_peer rdsctl stress "${STREAM[@]}" "${ends[@]}" "$1" >"$CASE_TMP/far-report" &
		_far_end=$!
	fi
	rdsctl stress "${STREAM[@]}" "${ends[@]}" --source "$1" "$2" \
		--progress-file "$CASE_TMP/progress" >"$CASE_TMP/report" &
	STREAMER=$!
	[[ $_far_end ]] || outrank_stream
	wait_for_flow "$CASE_TMP/progress"
}

# end_stream: expect that stream to flow still, and to have lost nothing.
end_stream() {
	wait_for_flow "$CASE_TMP/progress"
	finish_stream "$STREAMER" "$CASE_TMP/report"
	[[ ! $_far_end ]] || wait "$_far_end" || fail "$(<"$CASE_TMP/far-report")"
}

# link_up FROM TO: connect from one side, before QPs are counted. If both sides dial, siw can give
# a new QP the number of one that is just being destroyed, and `rdma resource` then omits it.
link_up() {
	rdsctl ping --quiet --count 1 --timeout 60 --source "$1" "$2" >/dev/null
}

# add_ipv6_addresses: give $NETDEV a global and a link-local address for each of its IPv4 ones.
add_ipv6_addresses() {
	local host batch='' hosts=(1 3)

	[[ ${LAB_ROLE-} != peer ]] || hosts=(2)
	for host in "${hosts[@]}"; do
		printf -v batch "%saddress replace %s/64 dev $NETDEV nodad\n" \
			"$batch" "2001:db8::$host" "" "fe80::$host"
	done
	ip -batch - <<<"$batch"
}

# unload_rds: unload this guest's RDS modules, and with them every connection.
unload_rds() {
	if [[ ${LAB_RDS-} == c ]]; then
		# They crash if they are unloaded with a connection up.
		rdma link delete rdma0
		rmmod rds_rdma rds
	else
		modprobe -r rds_ib_rs
	fi
}

# reload_rds: start both guests, or the only one, without any connection.
reload_rds() {
	unload_rds
	[[ ! ${LAB_PEER-} ]] || on_peer bash -ec 'source selftests/lib/traffic-lib.sh; unload_rds; restore_host'
	restore_host
}
