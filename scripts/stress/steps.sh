# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154,SC2034
#
# The steps of a run, each under a time limit.

current_step=

# One watchdog for all steps, since timeout(1) would double the forks.
start_watchdog() {
	trap time_is_up ALRM
	exec {watchdog}> >(
		while true; do
			read -r -t "${opt[patience]}" _ && continue
			(($? > 128)) && kill -ALRM $$
			exit
		done
	)
	watchdog_pid=$!
}

time_is_up() {
	local task state

	for task in /proc/[0-9]*; do
		read -r state <"$task/stat" || continue
		[[ ${state##*) } == D* ]] || continue
		printf '%s is blocked:\n%s\n' "${state%) *})" "$(<"$task/stack")"
	done >&2 2>/dev/null
	fail "cycle ${count[cycles]-0}: gave up after ${opt[patience]} s on $current_step"
}

# step DESCRIPTION: what follows has the whole of --patience.
step() {
	current_step=$1
	[[ ! ${watchdog-} ]] || echo >&"$watchdog"
}

# act CMD...: a step that must succeed. It runs as a job, so that a signal ends the wait.
act() {
	step "$*"
	"$@" <&0 &
	wait $! || fail "cycle ${count[cycles]-0}: status $? from: $*"
}

# await DESCRIPTION CMD...: a step that lasts until CMD succeeds.
await() {
	local deadline=$((SECONDS + opt[patience] + 5))

	step "the wait for $1"
	until "${@:2}"; do
		((SECONDS < deadline)) || fail "gave up on $current_step"
		pause 0.15
	done
}

# kill_tree PID...: those processes, and their descendants.
kill_tree() {
	local pid children

	for pid; do
		children=()
		read -ra children <"/proc/$pid/task/$pid/children"
		kill -KILL "$pid"
		kill_tree "${children[@]}"
	done 2>/dev/null
}

# is_running PID: within a signal's trap, the shell leaves its dead children as zombies.
is_running() {
	local state

	read -r state <"/proc/$1/stat" && [[ ${state##*) } != Z* ]]
}

# ends_in_time PID...: `wait` has no time limit, and no signal ends a task that the kernel blocks.
ends_in_time() {
	local pid deadline=$((SECONDS + opt[patience] + 10))

	for pid; do
		while is_running "$pid"; do
			((SECONDS < deadline)) || return 1
			pause 0.05
		done
	done 2>/dev/null
}

# End the watchdog, and kill all that the run has started. Their ids are left in $killed.
end_jobs() {
	trap '' ALRM
	watchdog=
	mapfile -t killed < <(jobs -p)
	disown -a
	kill_tree "$watchdog_pid" "${killed[@]}"
}

# attempt DESCRIPTION CMD...: a step of putting back. If it fails or hangs, the next still runs.
attempt() {
	local job

	"${@:2}" &
	job=$!
	if ends_in_time "$job"; then
		wait "$job" && return 0
	else
		disown "$job"
		kill_tree "$job"
	fi
	say "could not $1"
	: "${error:=could not $1}"
}

# pause_ms MILLISECONDS
pause_ms() {
	local seconds

	printf -v seconds %d.%03d $(($1 / 1000)) $(($1 % 1000))
	pause "$seconds"
}
