# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The library of the selftests; docs/testing.md describes it. A test defines functions
# named test_NAME, then calls run_cases.
#
# A fork takes tens of milliseconds in an emulated KASAN guest, so builtins do
# what they can.

readonly SELFTESTS_LIB=${BASH_SOURCE%/*}
readonly KSFT_SKIP=4
# shellcheck disable=SC2034
readonly TRACING=/sys/kernel/tracing PEER_TIMEOUT=/proc/sys/net/rds/peer_timeout_ms

# The interface beneath rdma0, and the driver of rdma0.
NETDEV=eth0
export RDS_TEST_DRIVER=${LAB_RDMA:-rxe}
# A prefix for commands. In a guest, busybox starts much sooner than kmod or util-linux.
QUICKLY=(${LAB_ROLE:+busybox})
# An installed tree has the test programs beside the tests.
[[ ! -x ${0%/*}/rds-selftest ]] || PATH=$(cd "${0%/*}" && pwd):$PATH

# In a guest, a cgroup holds a case's processes, even those that leave its group.
_cgroup=${LAB_ROLE:+/sys/fs/cgroup/case}
_added_names=()
declare -A _added_commands=()
_deferred=()
_at_exit=()
_shared='' _running='' _scratch='' _last_case=''
# A pipe on which nothing ever arrives.
exec {_never}<> <(:)

# fail MESSAGE...: end the case as failed.
fail() {
	echo "$*" >&2
	exit 1
}

# skip REASON...: end the case as skipped.
skip() {
	echo "$*" >"$_scratch/skip"
	exit "$KSFT_SKIP"
}

# skip_all REASON...: end the script as skipped, before run_cases.
skip_all() {
	printf '%s\n' "KTAP version 1" "1..0 # SKIP $*"
	exit "$KSFT_SKIP"
}

# not_checked WHAT...: say that the case goes on without one of its checks. The lab shows it
# beside the result.
not_checked() {
	echo "not checked: $*" >&2
}

# defer CMD...: run CMD when the case ends, however it ends; last in, first out.
defer() {
	_deferred=("${*@Q}" "${_deferred[@]}")
}

# at_exit CMD...: the same for the whole script. If CMD fails, so does the script.
at_exit() {
	_at_exit=("${*@Q}" "${_at_exit[@]}")
	trap _finish EXIT
	trap 'exit 1' INT TERM
}

# expect_eq WHAT ACTUAL EXPECTED
expect_eq() {
	[[ $2 == "$3" ]] || fail "$1: got '$2', expected '$3'"
}

# expect_match WHAT TEXT REGEX
expect_match() {
	[[ $2 =~ $3 ]] || fail "$1: nothing matches '$3' in: $2"
}

# expect_status STATUS CMD...
expect_status() {
	local _status=0

	"${@:2}" || _status=$?
	expect_eq "the status of '${*:2}'" "$_status" "$1"
}

# pause SECONDS: sleep without a fork.
pause() {
	read -r -t "$1" -u "$_never" _ || true
}

# reload_module [PARAMETER=VALUE...]: ours.
# shellcheck disable=SC2120
reload_module() {
	"${QUICKLY[@]}" rmmod rds_ib_rs
	"${QUICKLY[@]}" insmod "$RDS_KO" "$@"
}

module_is_unused() {
	[[ ! -e /sys/module/rds_ib_rs/refcnt || $(</sys/module/rds_ib_rs/refcnt) == 0 ]]
}

# set_sysctl NAME VALUE: set net.rds.NAME, with slashes for dots, for the rest of the case.
set_sysctl() {
	defer _write_sysctl "$1" "$(<"/proc/sys/net/rds/$1")"
	_write_sysctl "$@"
}

_write_sysctl() {
	echo "$2" >"/proc/sys/net/rds/$1"
}

# wait_for SECONDS DESCRIPTION CMD...: repeat CMD until it succeeds.
wait_for() {
	local _deadline=$((SECONDS + $1))

	until "${@:3}"; do
		if ((SECONDS > _deadline)); then
			echo "gave up after $1 s waiting for $2" >&2
			return 1
		fi
		pause 0.1
	done
}

# _ask_peer VERB TEXT: send a request over scripts/lab/guest/link, and relay the answer.
_ask_peer() {
	local id=$BASHPID-$SRANDOM line signal

	[[ ${LAB_PEER-} ]] || fail "this guest has no peer"
	mkfifo "/run/link/$id"
	trap - ERR
	for signal in HUP INT QUIT TERM USR1 USR2; do
		# shellcheck disable=SC2064
		trap "echo $id signal $signal >/run/link/send" "$signal"
	done
	{
		printf '%s\n' "$id $*" >/run/link/send
		while true; do
			IFS= read -r line || continue
			case $line in
			out\ *) printf '%s\n' "${line#out }" ;;
			err\ *) printf '%s\n' "${line#err }" >&2 ;;
			exit\ *) return "${line#exit }" ;;
			esac
		done
	} <>"/run/link/$id"
}

# on_peer CMD...: run CMD in the second guest, with its lines of output and its status.
#
# After `on_peer CMD... &`, `kill $!` signals CMD (but for KILL), and `wait $!` gives
# its status.
on_peer() {
	# Traps stay out of the case's own shell, but a background job needs them itself.
	if [[ $BASHPID == "${_case_pid-$$}" ]]; then
		(_ask_peer run "${*@Q}")
	else
		_ask_peer run "${*@Q}"
	fi
}

# peer_call FUNCTION ARG...: call a function of this library in the second guest.
peer_call() {
	# shellcheck disable=SC2016
	on_peer bash -ec 'source selftests/lib/lib.sh; "$@"' - "$@"
}

# add_switch up|down: make two adapters, `left` and `right`, on a switch that eth0 is a port of.
add_switch() {
	local name

	ip -batch - <<<$'link add switch up type bridge\nlink set eth0 master switch'
	for name in left right; do
		ip -batch - <<-EOF
			link add $name mtu 4200 $1 type veth peer name $name-port mtu 4200
			link set $name-port master switch up
		EOF
	done
}

# cut_path [both]: lose all that eth0 sends, which needs a netem discipline there.
#
# What the peer sends still arrives, so its handshakes get half-way. `both` drops that too,
# and needs an ingress discipline as well.
# shellcheck disable=SC2120
cut_path() {
	local batch='qdisc change dev eth0 root netem loss 100%'

	_cut=${1-}
	[[ $_cut != both ]] || batch+=$'\nfilter add dev eth0 ingress matchall action drop'
	defer mend_path
	tc -batch - <<<"$batch"
}

mend_path() {
	local batch='qdisc change dev eth0 root netem loss 0%'

	[[ ${_cut-} != both ]] || batch=$'filter delete dev eth0 ingress\n'$batch
	_cut=
	tc -batch - <<<"$batch"
}

# no_rdma_resources: succeed if only the RDMA core holds anything on any device.
#
# The listener of a loaded RDS module does not count. What does is printed.
no_rdma_resources() {
	local listing line status=0

	listing=$(rdma -b - <<<"$(printf 'resource show %s\n' qp cq pd mr cm_id)") || return
	while read -r line; do
		[[ ! $line || $line == *'[ib_core]'* ]] && continue
		[[ $line == *' state LISTEN '* && (-d /sys/module/rds_ib_rs || -d /sys/module/rds) ]] &&
			continue
		echo "still there: $line"
		status=1
	done <<<"$listing"
	return "$status"
}

has_kmemleak() {
	[[ -e /sys/kernel/debug/kmemleak ]]
}

# no_leaks: succeed if kmemleak finds nothing, or say that the kernel has none.
no_leaks() {
	local control=/sys/kernel/debug/kmemleak start=$SECONDS leaks

	if ! has_kmemleak; then
		not_checked "leaks, as the kernel has no kmemleak"
		return 0
	fi
	# An object is reported once it is 5 s old, and unchanged since the scan before.
	# A signal ends a scan without a word, so each is in a shell that has no children.
	(echo scan >"$control")
	((SECONDS - start > 5)) || pause $((6 - SECONDS + start))
	(echo scan >"$control")
	leaks=$(<"$control")
	[[ $leaks ]] || return 0
	echo "$leaks"
	echo clear >"$control"
	return 1
}

# pinned_pages: print how many pages of processes the kernel has pinned.
pinned_pages() {
	local stat

	echo 1 >/proc/sys/vm/stat_refresh
	stat=$(</proc/vmstat)
	[[ $stat =~ nr_foll_pin_acquired\ ([0-9]+).nr_foll_pin_released\ ([0-9]+) ]] &&
		echo $((BASH_REMATCH[1] - BASH_REMATCH[2]))
}

nothing_is_pinned() {
	local pinned

	pinned=$(pinned_pages) && ((pinned <= ${_pinned_by_others-0}))
}

# kib_outside FIELD...: print the KiB of memory that is neither free nor under those FIELDs
# of /proc/meminfo.
kib_outside() {
	local pools=/sys/kernel/debug/stackdepot/stats

	[[ -r $pools ]] || pools=/dev/null
	[[ ! -w /proc/sys/vm/stat_refresh ]] || echo 1 >/proc/sys/vm/stat_refresh
	awk -v page="$(getconf PAGESIZE)" -v fields=" MemFree: ${*/%/:} " '
		$1 == "MemTotal:" { kib += $2 }
		index(fields, " " $1 " ") { kib -= $2 }
		# Free pages on the lists of each CPU.
		$1 == "count:" { kib -= $2 * page / 1024 }
		# Stack traces, which KASAN and kmemleak keep for ever.
		$1 == "pools:" { kib -= $2 * 4 * page / 1024 }
		END { printf "%d\n", kib }
	' /proc/meminfo /proc/zoneinfo "$pools"
}

# restore_host [--device]: make what is missing of rdma0, its interface and its addresses. Without
# --device, also remove what tests have added, and load the module afresh.
# shellcheck disable=SC2120
restore_host() {
	timeout 120 lab-restore "$@"
}

# share_host: say that the machine is not the tests' own. Pages that are pinned already do not
# count, and the kernel's log is never cleared: in a case, dmesg shows only what has come since
# the case began.
share_host() {
	_shared=yes _cgroup=
	_pinned_by_others=$(pinned_pages)
	# shellcheck disable=SC2120,SC2317
	dmesg() {
		local log

		if [[ $* == *--follow* ]]; then
			command dmesg "$@" | sed -u "0,/$_log_mark/d"
		else
			log=$(command dmesg "$@") && echo "${log##*"$_log_mark"}"
		fi
	}
}

# restore_state: bring both guests back to the state that they booted in.
restore_state() {
	if [[ ${LAB_PEER-} ]]; then
		(_ask_peer reset) && on_peer lab-restore || return
	fi
	lab-restore
}

# _quiet WHO CMD...: succeed if the kernel log that CMD prints has no report in it.
_quiet() {
	local log pattern

	if [[ ! ${_reports-} ]]; then
		while read -r pattern; do
			[[ $pattern && $pattern != \#* ]] && _reports+=${_reports:+|}$pattern
		done <"$SELFTESTS_LIB/kernel-reports"
		# The log is matched whole, so keep a match within its line.
		_reports=${_reports//'.*'/$'[^\n]*'}
	fi
	log=$("${@:2}") || return
	[[ $'\n'$log =~ $'\n'\ *($_reports) ]] || return 0
	echo "the $1's kernel logged a warning:"
	echo "$log"
	return 1
}

_case_is_empty() {
	local state

	read -r _ state <"$_cgroup/cgroup.events"
	[[ $state == 0 ]]
}

_group_is_empty() {
	! kill -0 -- "-$1" 2>/dev/null
}

# End what the case left running, and look for what it did to the kernels.
_after_case() {
	local status=0

	kill -KILL -- "-$1" 2>/dev/null
	if [[ $_shared ]]; then
		wait_for 30 "the case's processes to die" _group_is_empty "$1" || status=1
		_quiet host dmesg --notime || status=1
		return "$status"
	fi
	[[ $_cgroup ]] || return 0
	echo 1 >"$_cgroup/cgroup.kill"
	wait_for 30 "the case's processes to die" _case_is_empty || status=1
	if [[ $LAB_PEER ]]; then
		(_ask_peer reset)
		_quiet peer on_peer dmesg --read-clear --notime || status=1
	fi
	_quiet guest dmesg --read-clear --notime || status=1
	return "$status"
}

_run_deferred() {
	local _status=$? _command

	trap - ERR
	set +e
	for _command in "${_deferred[@]}"; do
		eval "$_command" || _status=1
	done
	exit "$_status"
}

# _case COMMAND: the subshell of one case.
_case() {
	_case_pid=$BASHPID
	[[ $_cgroup ]] && echo "$_case_pid" >"$_cgroup/cgroup.procs"
	set +m -eEu -o pipefail
	shopt -s inherit_errexit
	trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: status $? from: $BASH_COMMAND" >&2' ERR
	trap _run_deferred EXIT
	eval "$1"
}

# Print the case's output, without the repeats that wait_for causes.
_diagnostics() {
	local line previous=

	while IFS= read -r line || [[ $line ]]; do
		[[ $line == "$previous" ]] || printf '# %s\n' "$line"
		previous=$line
	done <"$_scratch/output"
}

# _run_case NUMBER NAME COMMAND
_run_case() {
	local status

	export CASE_TMP=$_scratch/$1
	: >"$_scratch/skip"
	: >"$_scratch/output"
	_log_mark="case $SRANDOM"
	[[ $_cgroup || $_shared ]] && echo "selftest: ${0##*/}: $2, $_log_mark" >/dev/kmsg
	set -m
	_case "$3" </dev/null &>>"$_scratch/output" &
	_running=$!
	set +m
	wait "$_running" 2>/dev/null
	status=$?
	_after_case "$_running" &>>"$_scratch/output" || status=1
	_running=
	_diagnostics
	if ((status == 0)); then
		echo "ok $1 $2"
	elif ((status == KSFT_SKIP)) && [[ -s $_scratch/skip ]]; then
		echo "ok $1 $2 # SKIP $(<"$_scratch/skip")"
		_skipped=$((_skipped + 1))
	else
		echo "not ok $1 $2"
		_failed=1
	fi
}

_finish() {
	local status=$? command

	if [[ $_running ]]; then
		_after_case "$_running" &>>"$_scratch/output"
		_diagnostics
	fi
	[[ ! $_scratch ]] || rm -rf "$_scratch"
	for command in "${_at_exit[@]}"; do
		eval "$command" || status=1
	done
	exit "$status"
}

# add_case NAME CMD...: declare a case that is not a test_ function, as in a loop.
add_case() {
	local -a words=("${@:2}")

	_added_names+=("$1")
	_added_commands[$1]=${words[*]@Q}
}

# Print the NAME of each test_NAME, in the order of the file.
_defined_cases() {
	local name line
	local -a by_line=()

	shopt -s extdebug
	for name in $(compgen -A function test_); do
		declare -F "$name" >"$_scratch/where"
		read -r _ line _ <"$_scratch/where"
		by_line[line]+="${name#test_} "
	done
	echo "${by_line[*]}"
}

# run_cases: run the test_ functions, then the added cases; or only $SELFTEST_CASES.
run_cases() {
	local _name _number=0 _failed=0 _skipped=0
	local -a _names

	set +e
	[[ ! $_last_case ]] || add_case "$_last_case" "_$_last_case"
	_scratch=$(mktemp -d) || exit 1
	trap _finish EXIT
	trap 'exit 1' INT TERM

	read -ra _names <<<"$(_defined_cases) ${_added_names[*]}"
	if [[ ${SELFTEST_CASES-} ]]; then
		for _name in $SELFTEST_CASES; do
			[[ " ${_names[*]} " == *" $_name "* ]] || fail "no case $_name among: ${_names[*]}"
		done
		read -ra _names <<<"$SELFTEST_CASES"
		unset SELFTEST_CASES
	fi
	((${#_names[@]})) || fail "no cases"

	echo "KTAP version 1"
	echo "1..${#_names[@]}"
	eval "mkdir -p $_cgroup ${_scratch@Q}/{1..${#_names[@]}}"
	for _name in "${_names[@]}"; do
		_run_case $((++_number)) "$_name" "${_added_commands[$_name]-test_$_name}"
	done
	((_skipped < ${#_names[@]})) || return "$KSFT_SKIP"
	return "$_failed"
}

# A selftest that the lab did not start has to look after itself.
if [[ ! ${LAB_KERNEL-} && -f $0 ]] && grep -q '^# guest:' "$0"; then
	source "${BASH_SOURCE%/*}/standalone-lib.sh"
fi
