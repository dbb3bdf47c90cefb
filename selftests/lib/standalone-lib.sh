# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What lib.sh adds when a selftest runs outside the lab, as under run_kselftest.sh: the test makes
# its own rxe device on a veth, and removes it afterwards; or it skips. See docs/testing.md.
#
# All of it happens in the first network namespace, as only that has the module's sysctls.

NETDEV=rdstest0
export RDS_TEST_NETDEV=$NETDEV
unset RDS_TEST_{DEVICE,A,B,ABSENT}

# _header NAME: print the values of the script's `# NAME:` lines.
_header() {
	sed -n "s/^# $1: *//p" "$0"
}

# _obstacle GUEST_LINE: print why a lone host cannot stand in for that guest, if it cannot.
_obstacle() {
	case " $1 " in
	' none ') echo "it needs a checkout and the lab's toolchain" ;;
	*' --peer '*) echo "it needs a second host" ;;
	*' --hooks '*) echo "it needs the module's test hooks" ;;
	*' --model '*) echo "it needs the model of an adapter" ;;
	*' --rds c '*) echo "it needs the C modules in place of rds_ib_rs" ;;
	*' --rds none '*) echo "it needs a host that has never loaded an RDS module" ;;
	*' --rdma siw '*) echo "it needs a device of siw" ;;
	*' --memory '*) echo "it needs a machine with little memory, which it exhausts" ;;
	esac
}

_skip_if_for_the_lab() {
	local guest reason

	reason=$(_header lab-only)
	[[ ! $reason ]] || skip_all "$reason"
	while read -r guest; do
		reason=$(_obstacle "$guest")
		[[ $reason ]] || return 0
	done < <(_header guest)
	skip_all "$reason"
}

# Whatever bears one of the script's names is removed at the end, so none may be in use now.
_skip_if_host_is_unfit() {
	local name

	((EUID == 0)) || skip_all "it needs root"
	for name in ip rdma modprobe rdsctl rds-selftest; do
		command -v "$name" >/dev/null || skip_all "$name is not in PATH"
	done
	[[ ! -d /sys/module/rds ]] || skip_all "the C module rds is loaded"
	module_is_unused || skip_all "rds_ib_rs is in use, and the test would reload it"
	[[ ${RDS_KO-} ]] || RDS_KO=$(modinfo --filename rds_ib_rs 2>/dev/null)
	[[ -f $RDS_KO ]] || skip_all "rds_ib_rs is not installed, and RDS_KO names no file"
	for name in "${_own_names[@]}"; do
		[[ ! -e /sys/class/net/$name && ! -e /sys/class/infiniband/$name && ! -e /run/netns/$name ]] ||
			skip_all "the name $name is in use"
	done
	[[ ! $(ip -oneline address) =~ \ (192\.0\.2\.|2001:db8:) ]] ||
		skip_all "this host already has an address in 192.0.2.0/24 or 2001:db8::/32"
	modprobe -a veth rdma_rxe rdma_ucm || skip_all "the kernel lacks veth, rdma_rxe or rdma_ucm"
}

_remove_own() {
	local name status=0

	for name in "${_own_names[@]}"; do
		[[ ! -e /sys/class/infiniband/$name ]] || rdma link delete "$name" || status=1
	done
	for name in "${_own_names[@]}"; do
		[[ ! -e /sys/class/net/$name ]] || ip link delete "$name" || status=1
		[[ ! -e /run/netns/$name ]] || ip netns delete "$name" || status=1
	done
	wait_for 60 "the sockets to close" module_is_unused || status=1
	[[ ! -d /sys/module/rds_ib_rs ]] || rmmod rds_ib_rs || status=1
	return "$status"
}

_make_device() {
	if [[ ! -e /sys/class/net/$NETDEV ]]; then
		ip link add "$NETDEV" mtu 4200 type veth peer name "$NETDEV-far" mtu 4200 || return
		# Losing the first address must not take the second with it.
		echo 1 >"/proc/sys/net/ipv4/conf/$NETDEV/promote_secondaries"
	fi
	ip -batch - <<-END || return
		address replace 192.0.2.1/24 dev $NETDEV
		address replace 192.0.2.3/24 dev $NETDEV
		link set $NETDEV-far up
		link set $NETDEV up
	END
	[[ -e /sys/class/infiniband/rdma0 ]] || rdma link add rdma0 type rxe netdev "$NETDEV"
}

# restore_host [--device]: as in lib.sh, but only what the script has made is removed.
# shellcheck disable=SC2120
restore_host() {
	if [[ ${1-} == --device ]]; then
		_make_device
	else
		_remove_own && _make_device && insmod "$RDS_KO"
	fi
}

_leave_host() {
	_remove_own || return
	[[ ! $_was_loaded ]] || modprobe rds_ib_rs || insmod "$RDS_KO"
}

# The lab looks for these at the end of each boot instead.
_nothing_is_left() {
	_remove_own
	wait_for 30 "the pages to be unpinned" nothing_is_pinned
	no_leaks
}

read -ra _own_names <<<"rdma0 $NETDEV $NETDEV-far $(_header creates)"
_skip_if_for_the_lab
_skip_if_host_is_unfit

_was_loaded=
[[ ! -d /sys/module/rds_ib_rs ]] || _was_loaded=yes
_last_case=nothing_is_left
share_host
at_exit _leave_host
restore_host || fail "cannot make the device or load the module"
