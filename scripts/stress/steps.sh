# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154,SC2034
#
# The steps of a run, each under a time limit.

hung=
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
		hung=1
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

# End all that the run has started, and the time limits.
end_jobs() {
	local pids

	trap '' ALRM
	watchdog=
	mapfile -t pids < <(jobs -p)
	{
		kill -KILL "$watchdog_pid" "${pids[@]}"
		[[ $hung ]] || wait
	} 2>/dev/null
}

# pause_ms MILLISECONDS
pause_ms() {
	local seconds

	printf -v seconds %d.%03d $(($1 / 1000)) $(($1 % 1000))
	pause "$seconds"
}
