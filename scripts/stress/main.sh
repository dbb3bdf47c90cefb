# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# main.sh hotplug|unload OPTION...: scripts/stress-hotplug and scripts/stress-unload.
#
# A fork takes 0.15 s in an emulated KASAN guest, so builtins do what they can.

set -u
shopt -s nullglob
export LC_ALL=C
TOP=${BASH_SOURCE[0]%/scripts/stress/*}

# shellcheck source=selftests/lib.sh
source "$TOP/selftests/lib.sh"
# shellcheck source=scripts/stress/options.sh
source "$TOP/scripts/stress/options.sh"
# shellcheck source=scripts/stress/result.sh
source "$TOP/scripts/stress/result.sh"
# shellcheck source=scripts/stress/lab.sh
source "$TOP/scripts/stress/lab.sh"
# shellcheck source=scripts/stress/steps.sh
source "$TOP/scripts/stress/steps.sh"
# shellcheck source=scripts/stress/device.sh
source "$TOP/scripts/stress/device.sh"
# shellcheck source=scripts/stress/traffic.sh
source "$TOP/scripts/stress/traffic.sh"
# shellcheck source=scripts/stress/audit.sh
source "$TOP/scripts/stress/audit.sh"
# shellcheck source=scripts/stress/cycles.sh
source "$TOP/scripts/stress/cycles.sh"

set_up() {
	((EUID == 0)) || refuse "--device needs root"
	type -P rdsctl rdma ip tc >/dev/null || refuse "rdsctl, rdma, ip and tc must be in PATH"
	[[ ! -d /sys/module/rds ]] || refuse "the C modules are loaded: unload rds_rdma and rds"
	survey_device
	choose_addresses
	choose_faults
	was_loaded=
	if is_loaded; then
		is_unused || refuse "a program has an RDS socket open"
		was_loaded=1
	fi
	# Not to unload what cannot be loaded again.
	modinfo -n "${opt[module]:-rds_ib_rs}" >/dev/null || refuse "name the module's file with --module"
	scratch=$(mktemp -d) || exit 2
}

# However the run ends, leave the machine as it was found.
put_back() {
	[[ ! $far_running ]] || far stop >/dev/null
	detach_netem
	restore_device
	if [[ $was_loaded ]]; then
		is_loaded || load_module
	elif is_loaded; then
		unload_module
	fi
}

finish() {
	local status=$?

	trap '' INT TERM HUP
	((status == 0)) || : "${error:=ended with status $status}"
	end_jobs
	# Whatever hung may hold the locks that putting back needs.
	if [[ $hung ]]; then
		say "${opt[device]} is left as it is"
	elif ! (put_back); then
		: "${error:=${opt[device]} or the module could not be put back}"
	fi
	rm -rf "$scratch"
	print_result
	[[ ! $error ]]
	exit
}

run_here() {
	local peer_audit

	set_up
	trap finish EXIT
	trap 'fail interrupted' INT TERM HUP
	start_watchdog
	say "seed ${opt[seed]}: $driver on $netdev; means: ${means[*]}; disturbances: ${disturbances[*]}"

	if is_loaded; then unload_module; fi
	audit_begin "$scratch" || fail "cannot take the baseline"
	if is_among loss "${disturbances[@]}" || is_among blackout "${disturbances[@]}"; then
		attach_netem
	fi
	load_module
	if [[ ${opt[peer]} ]]; then
		far_running=1
		act far begin
	fi
	start_stream
	wait_for_traffic
	run_cycles
	finish_stream

	if [[ ${opt[peer]} ]]; then
		act far quiet
		far end >"$scratch/peer-audit" &
		peer_audit=$!
	fi
	unload_module
	step "the search for leaks"
	audit_end "$scratch" >"$scratch/audit" &
	wait $!
	add_audit "this host" "$scratch/audit"
	if [[ ${opt[peer]} ]]; then
		wait "$peer_audit" || fail "the peer's checks failed: $(<"$scratch/peer-audit")"
		far_running=
		add_audit "the peer" "$scratch/peer-audit"
	fi
}

parse_options "$@"
if [[ ${opt[device]} ]]; then
	[[ ! ${opt[in-guest]} ]] || prepare_guest
	run_here
else
	run_in_lab
fi
