# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# events-lib.sh, and the means to run staged cases as other users and in cgroups.

source "${BASH_SOURCE%/*}/events-lib.sh"

readonly GROUP=/sys/fs/cgroup/isolated

# staged CASE [PREFIX...]
staged() {
	"${@:2}" rds-selftest --staged "$1"
}

# afresh CASE [PREFIX...]: run a staged case on a host that has no peer and default settings.
afresh() {
	start_afresh
	staged "$@"
}

# start_afresh [PARAMETER=VALUE...]: reload the module, and undo an unplug when the case ends.
# shellcheck disable=SC2120
start_afresh() {
	defer _plug_if_unplugged
	reload_module "$@"
}

_plug_if_unplugged() {
	[[ -e /sys/class/infiniband/rdma0 ]] || restore_host --device
}

# in_background CASE [PREFIX...]: start a staged case, and wait until it has printed `ready`.
#
# $BACKGROUND is its process, which is killed when the case ends. PREFIX must `exec` its command.
in_background() {
	local output=$CASE_TMP/$1

	: >"$output"
	"${@:2}" rds-selftest --staged "$1" >>"$output" &
	BACKGROUND=$!
	defer _end_process "$BACKGROUND"
	wait_for 60 "$1 to be ready" test -s "$output"
	expect_match "what $1 said" "$(<"$output")" '^ready'
}

_end_process() {
	kill -KILL "$1" 2>/dev/null
	wait "$1" 2>/dev/null || true
}

# A prefix for commands.
# shellcheck disable=SC2034
readonly AS_NOBODY=(setpriv --reuid 65534)

# make_group: make $GROUP, a cgroup with the memory controller, for the rest of the case.
make_group() {
	echo +memory >/sys/fs/cgroup/cgroup.subtree_control
	mkdir "$GROUP"
	defer wait_for 30 "the cgroup to be empty" rmdir "$GROUP"
}

# A prefix for commands, which runs them in $GROUP.
# shellcheck disable=SC2016,SC2034
readonly IN_GROUP=(sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$GROUP")
