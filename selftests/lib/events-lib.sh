# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# traffic-lib.sh, and reading the module's tracepoints.

source "${BASH_SOURCE%/*}/traffic-lib.sh"

# trace_events NAME...: record those of the module's tracepoints for the rest of the case.
trace_events() {
	local name

	defer _stop_tracing
	echo mono >"$TRACING/trace_clock"
	for name; do
		echo 1 >"$TRACING/events/rds_ib_rs/rds_ib_rs_$name/enable"
	done
	: >"$TRACING/trace"
}

_stop_tracing() {
	echo 0 >"$TRACING/events/enable"
}

# hold_link: keep an idle link from $HERE to $THERE wanted, by a socket that a message from the peer has reached.
# shellcheck disable=SC2154
hold_link() {
	rdsctl ping --interval 1h --timeout 60 --source "$HERE" "$THERE" >"$CASE_TMP/holder" &
	wait_for 60 "the link" grep -q 'seq=1 ' "$CASE_TMP/holder"
}

# mark: forget what was recorded, and start the clock of time_of.
mark() {
	: >"$TRACING/trace"
	echo mark >"$TRACING/trace_marker"
}

# traced REGEX: succeed if a recorded line matches.
traced() {
	[[ $(<"$TRACING/trace") =~ $1 ]]
}

# time_of REGEX: wait for such a line, and print the milliseconds from the mark until then.
time_of() {
	local stamp='([0-9]+)\.([0-9]{3})[0-9]*: ' rest=$'[^\n]*' start

	wait_for 60 "'$1' in the trace" traced "$1" || fail "$(<"$TRACING/trace")"
	traced "${stamp}tracing_mark_write"
	start=${BASH_REMATCH[1]}${BASH_REMATCH[2]}
	traced " $stamp$rest$1"
	echo $((${BASH_REMATCH[1]}${BASH_REMATCH[2]} - start))
}

# expect_within MILLISECONDS WHAT ACTUAL
expect_within() {
	echo "$2: $3 ms"
	(($3 <= $1)) || fail "that is more than $1 ms: $(<"$TRACING/trace")"
}
