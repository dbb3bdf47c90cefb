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

# shellcheck source=selftests/lib/lib.sh
source "$TOP/selftests/lib/lib.sh"
# shellcheck source=scripts/stress/options.sh
source "$TOP/scripts/stress/options.sh"
# shellcheck source=scripts/stress/result.sh
source "$TOP/scripts/stress/result.sh"
# shellcheck source=scripts/stress/lab.sh
source "$TOP/scripts/stress/lab.sh"
# shellcheck source=scripts/stress/steps.sh
source "$TOP/scripts/stress/steps.sh"
# shellcheck source=scripts/stress/module.sh
source "$TOP/scripts/stress/module.sh"
# shellcheck source=scripts/stress/netdev.sh
source "$TOP/scripts/stress/netdev.sh"
# shellcheck source=scripts/stress/device.sh
source "$TOP/scripts/stress/device.sh"
# shellcheck source=scripts/stress/traffic.sh
source "$TOP/scripts/stress/traffic.sh"
# shellcheck source=scripts/stress/audit.sh
source "$TOP/scripts/stress/audit.sh"
# shellcheck source=scripts/stress/cycles.sh
source "$TOP/scripts/stress/cycles.sh"
# shellcheck source=scripts/stress/failover.sh
source "$TOP/scripts/stress/failover.sh"

set_up() {
	((EUID == 0)) || refuse "--device needs root"
	type -P rdsctl rdma ip tc ss unshare nsenter >/dev/null ||
		refuse "rdsctl, rdma, ip, tc, ss, unshare and nsenter must be in PATH"
	! has_c_modules || refuse "$C_MODULES_ADVICE"
	survey_device
	save_netdev
	choose_faults
	choose_addresses
	! is_loaded || is_unused || refuse "a program has an RDS socket open"
	# Not to unload what cannot be loaded again.
	modinfo -n "${opt[module]:-rds_ib_rs}" >/dev/null || refuse "name the module's file with --module"
	announce
	[[ ! ${opt[dry-run]} ]] || exit 0
	scratch=$(mktemp -d) && save_module "$scratch" || exit 2
}

# However the run ends, leave the machine as it was found. The network comes first, since the
# user and the peer may be behind it.
put_back() {
	if [[ $has_netem ]]; then
		netem=1
		attempt "stop dropping packets" lift_netem
	fi
	ends_in_time "${killed[@]}" ||
		say "a step is still blocked in the kernel, and may yet remove ${opt[device]} or the module"
	attempt "bring back ${opt[device]}" restore_device
	[[ ! $far_running ]] || attempt "put back the peer" far stop >/dev/null
	# A link that met either of the next two changes could end rxe's CM.
	! is_loaded || attempt "unload rds_ib_rs" unload_module
	[[ ! $has_netem ]] || attempt "take netem off $netdev" detach_netem
	[[ ! $spare ]] || attempt "take $spare off $netdev" drop_spare
	attempt "load rds_ib_rs as it was" restore_module "$scratch" load_module
}

finish() {
	local status=$?

	trap '' INT TERM HUP PIPE
	((status == 0)) || : "${error:=ended with status $status}"
	end_jobs
	put_back
	rm -rf "$scratch"
	print_result
	[[ ! $error ]] || exit 1
	exit 0
}

run_here() {
	local peer_audit

	set_up
	trap finish EXIT
	trap 'fail interrupted' INT TERM HUP PIPE
	start_watchdog

	if is_loaded; then unload_module; fi
	[[ ! $spare ]] || add_spare
	audit_begin "$scratch" || fail "cannot take the baseline"
	if uses_netem; then attach_netem; fi
	load_module
	if [[ ${opt[peer]} ]]; then
		far_running=1
		act far begin
	fi
	[[ ${opt[adapters]} != 2 ]] || add_groups
	start_tallied_stream
	wait_for_traffic
	run_cycles
	finish_tallied_stream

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
