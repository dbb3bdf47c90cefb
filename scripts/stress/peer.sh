# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# peer.sh VERB ADDRESS OTHER_ADDRESS 'STREAM OPTIONS' 'VICTIM OPTIONS': the second host's part.
#
#   begin    take the baseline, and start the far ends of the stream and of the victim
#   reload   kill them, reload the module, and start them again
#   quiet    stop them, so that this host does not dial into the other's unload
#   end      stop them, print what audit_end finds, and leave the module as it was found
#   stop     the same, without the audit

set -u
export LC_ALL=C
TOP=${BASH_SOURCE[0]%/scripts/stress/*}
# shellcheck source=selftests/lib/lib.sh
source "$TOP/selftests/lib/lib.sh"
# shellcheck source=scripts/stress/audit.sh
source "$TOP/scripts/stress/audit.sh"
# shellcheck source=scripts/stress/module.sh
source "$TOP/scripts/stress/module.sh"

readonly STATE=/run/rds-stress
verb=$1 here=$2 there=$3
declare -A options=([stream]=$4 [victim]=$5)

start_ends() {
	local name words

	for name in "${!options[@]}"; do
		read -ra words <<<"${options[$name]}"
		setsid rdsctl stress "${words[@]}" --persist --source "$here" "$there" \
			</dev/null >"$STATE/$name.out" 2>&1 &
		echo $! >"$STATE/$name.pid"
	done
}

# Fails if one had ended by itself. The stream's verdicts have reached the other host already.
kill_ends() {
	local name pid program status=0

	for name in "${!options[@]}"; do
		read -r pid <"$STATE/$name.pid" || continue
		: >"$STATE/$name.pid"
		if read -r program <"/proc/$pid/comm" && [[ $program == rdsctl ]]; then
			kill -KILL "$pid"
		else
			echo "the peer's end of the $name ended: $(<"$STATE/$name.out")" >&2
			status=1
		fi
	done
	return "$status"
}

unload() {
	is_loaded || return 0
	wait_for 60 "the peer's sockets to close" is_unused && rmmod rds_ib_rs
}

put_back() {
	unload && restore_module "$STATE" modprobe rds_ib_rs && rm -r "$STATE"
}

case $verb in
begin)
	# From here on, $STATE exists only if there is something to put back.
	rm -rf "$STATE"
	! has_c_modules || fail "on the peer, $C_MODULES_ADVICE"
	! is_loaded || is_unused || fail "a program on the peer has an RDS socket open"
	modinfo -n rds_ib_rs >/dev/null && mkdir "$STATE" && save_module "$STATE" && unload &&
		audit_begin "$STATE" && modprobe rds_ib_rs && start_ends
	;;
reload) kill_ends && unload && modprobe rds_ib_rs && start_ends ;;
quiet) kill_ends && wait_for 60 "the peer's sockets to close" is_unused ;;
end) kill_ends && unload && audit_end "$STATE" && put_back ;;
stop)
	[[ -d $STATE ]] || exit 0
	kill_ends
	put_back
	;;
esac
