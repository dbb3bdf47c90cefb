# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A trace of what the driver and the CM see, and assertions on its order.
#
# An event is a line "PID NAME DETAILS". The probes stand outside the module, so they do not
# depend on its own idea of what it did.

# start_trace [PROBE...]: trace the objects of the driver and of the CM, and these kprobes.
# shellcheck disable=SC2016,SC2120
start_trace() {
	local d=$LAB_RDMA probe event

	defer stop_trace
	for probe in \
		"p:rds/create_qp ${d}_create_qp object=\$arg1" \
		"p:rds/destroy_qp ${d}_destroy_qp object=\$arg1" \
		"p:rds/create_cq ${d}_create_cq object=\$arg1" \
		"p:rds/destroy_cq ${d}_destroy_cq object=\$arg1" \
		"p:rds/create_pd ${d}_alloc_pd object=\$arg1" \
		"p:rds/destroy_pd ${d}_dealloc_pd object=\$arg1" \
		"r:rds/create_mr ${d}_get_dma_mr object=\$retval" \
		"p:rds/destroy_mr ${d}_dereg_mr object=\$arg1" \
		"$@"; do
		echo "$probe" >>"$TRACING/kprobe_events"
	done
	# The only clock that orders events of different CPUs exactly.
	echo counter >"$TRACING/trace_clock"
	for event in rds rdma_cma/cm_{event_handler,event_done,id_destroy,qp_create,qp_destroy}; do
		echo 1 >"$TRACING/events/$event/enable"
	done
}

stop_trace() {
	echo 0 >"$TRACING/events/enable"
	: >"$TRACING/kprobe_events"
	: >"$TRACING/trace"
}

# note TEXT: put the event "note TEXT" in the trace.
note() {
	echo "$1" >"$TRACING/trace_marker"
}

# read_trace: fill the array $EVENTS.
read_trace() {
	local text

	text=$(sed -E -e '/^#/d' -e 's/^.*-([0-9]+) +\[[0-9]+\] [^:]*: ([a-z_]+):( \([^)]*\))?/\1 \2/' \
		-e 's/tracing_mark_write/note/' "$TRACING/trace")
	mapfile -t EVENTS <<<"$text"
}

fail_with_trace() {
	printf '%s\n' "${EVENTS[@]}" | uniq -c >&2
	fail "$@"
}

# find_events REGEX: fill the array $FOUND with the indexes of the events that match.
find_events() {
	local index

	FOUND=()
	for index in "${!EVENTS[@]}"; do
		[[ ! ${EVENTS[index]} =~ $1 ]] || FOUND+=("$index")
	done
	((${#FOUND[@]}))
}

# capture REGEX: set $CAPTURED to the group of the first event that matches.
# shellcheck disable=SC2034
capture() {
	find_events "$1" || fail_with_trace "no event matches '$1'"
	[[ ${EVENTS[FOUND[0]]} =~ $1 ]]
	CAPTURED=${BASH_REMATCH[1]}
}

is_traced() {
	read_trace
	find_events "$1" && return
	pause 0.5
	return 1
}

# await_event REGEX
await_event() {
	wait_for 90 "the event '$1'" is_traced "$1" || fail_with_trace "it did not come"
}

# expect_events COUNT REGEX
expect_events() {
	find_events "$2" || true
	((${#FOUND[@]} == $1)) || fail_with_trace "${#FOUND[@]} events match '$2', not $1"
}

# expect_sequence REGEX...: such events come in this order, whatever else does.
expect_sequence() {
	local event

	for event in "${EVENTS[@]}"; do
		[[ ! $event =~ $1 ]] || shift
		(($#)) || return 0
	done
	fail_with_trace "the sequence breaks off at '$1'"
}

# expect_all_before REGEX REGEX: there are events of both kinds, and all of the first come first.
expect_all_before() {
	local last

	find_events "$1" || fail_with_trace "no event matches '$1'"
	last=${FOUND[-1]}
	find_events "$2" || fail_with_trace "no event matches '$2'"
	((last < FOUND[0])) || fail_with_trace "'$2' came before '$1'"
}

# keep_ours: drop the driver's events for objects that were made before the trace began, which
# are the RDMA core's. Fails if one of the others was not destroyed.
keep_ours() {
	local event name object
	local -a kept=()
	local -A live=()

	for event in "${EVENTS[@]}"; do
		if [[ $event =~ \ (create|destroy)_(..)\ object=(.*) ]]; then
			name=${BASH_REMATCH[1]} object=${BASH_REMATCH[2]}:${BASH_REMATCH[3]}
			if [[ $name == create ]]; then
				[[ ! ${live[$object]-} ]] || fail_with_trace "$object was made twice"
				live[$object]=1
			else
				[[ ${live[$object]-} ]] || continue
				unset "live[$object]"
			fi
		fi
		kept+=("$event")
	done
	EVENTS=("${kept[@]}")
	((${#live[@]} == 0)) || fail_with_trace "the driver still has: ${!live[*]}"
}
