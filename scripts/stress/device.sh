# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154,SC2034
#
# The device, its netdev and our module: taking them away, and bringing them back.

# Whether netem is attached, and whether it is dropping packets.
has_netem='' netem=''

is_loaded() { [[ -d /sys/module/rds_ib_rs ]]; }
has_device() { [[ -e /sys/class/infiniband/${opt[device]} ]]; }
has_no_device() { ! has_device; }
has_netdev() { [[ -e /sys/class/net/$netdev ]]; }

is_unused() {
	local users

	read -r users </sys/module/rds_ib_rs/refcnt && ((users == 0))
}

load_module() {
	if [[ ${opt[module]} ]]; then act insmod "${opt[module]}"; else act modprobe rds_ib_rs; fi
}

unload_module() {
	await "the sockets to close" is_unused
	act rmmod rds_ib_rs
}

# write TEXT FILE
write() {
	echo "$1" >"$2"
}

# Learn what the device is, and all that it takes to bring it back.
survey_device() {
	local path=/sys/class/infiniband/${opt[device]} description other parent

	has_device || refuse "there is no RDMA device ${opt[device]}"
	description=$(<"$path/node_desc")
	case $description in
	rxe) soft=1 driver=rxe driver_module=rdma_rxe ;;
	'Software iWARP'*)soft=1 driver=siw driver_module=siw ;;
	*) soft='' driver=${opt[driver]:-adapter} driver_module=${opt[driver]} ;;
	esac
	if [[ $(rdma link show "${opt[device]}/1") =~ \ netdev\ ([^ ]+) ]]; then
		netdev=${BASH_REMATCH[1]}
	else
		set -- "$path"/device/net/*
		(($#)) || refuse "${opt[device]} has no netdev"
		netdev=${1##*/}
	fi

	# Under lockdep, the sockets of rxe and siw pin their modules.
	[[ ! $soft || ! -e /proc/lockdep ]] || driver_module=
	# Unloading a driver takes all of its devices, and only one was named.
	for other in /sys/class/infiniband/*; do
		[[ $other != "$path" ]] || continue
		if [[ $(<"$other/node_desc") == "$description" || $other/device/driver -ef $path/device/driver ]]; then
			driver_module=
		fi
	done

	pci=
	parent=/sys/class/net/$netdev/device
	[[ ! $parent/subsystem -ef /sys/bus/virtio ]] || parent+=/..
	[[ ! $parent/subsystem -ef /sys/bus/pci ]] || pci=$(readlink -f "$parent")
	survey_netdev
}

survey_netdev() {
	local family address route

	is_dummy=
	[[ $(ip -details -oneline link show dev "$netdev") != *' dummy '* ]] || is_dummy=1
	addresses=()
	link_settings="link set dev $netdev mtu $(<"/sys/class/net/$netdev/mtu") up"
	address_settings=
	while read -r _ _ family address _; do
		[[ $family != inet ]] || addresses+=("$address")
		address_settings+="address replace $address dev $netdev"$'\n'
	done < <(ip -oneline address show dev "$netdev" scope global)
	while read -r route; do
		[[ $route == *'proto kernel'* ]] || address_settings+="route replace ${route% linkdown} dev $netdev"$'\n'
	done < <(ip -4 route show dev "$netdev")
	mac=$(<"/sys/class/net/$netdev/address")
}

# can_remove_by MEANS
can_remove_by() {
	case $1 in
	link) [[ $soft ]] ;;
	netdev) [[ $soft && $is_dummy ]] ;;
	driver) [[ $driver_module && -e /sys/module/$driver_module/refcnt ]] ;;
	pci) [[ $pci ]] ;;
	esac
}

# start_removal MEANS: as a job, $removal.
start_removal() {
	case $1 in
	link) rdma link delete "${opt[device]}" & ;;
	netdev) ip link delete dev "$netdev" & ;;
	driver) modprobe -r "$driver_module" & ;;
	pci) write 1 "$pci/remove" & ;;
	esac
	removal=$!
}

# finish_removal MEANS
finish_removal() {
	step "the removal ($1)"
	wait "$removal" || fail "cycle ${count[cycles]-0}: the removal ($1) ended with status $?"
	await "the device to go" has_no_device
	tally removals
	tally "$1"
}

withdraw_address() {
	address_withdrawn=1
	act ip address delete "${addresses[0]}" dev "$netdev"
}

restore_addresses() {
	act ip -batch - <<<"$link_settings"$'\n'"$address_settings"
	address_withdrawn=
}

# Make whatever is missing.
restore_device() {
	local is_new=

	if ! has_netdev; then
		netem='' is_new=1
		address_withdrawn=1
		if [[ $is_dummy ]]; then
			act ip link add name "$netdev" address "$mac" type dummy
		elif [[ $pci && ! -e $pci ]]; then
			act write 1 /sys/bus/pci/rescan
		fi
	fi
	[[ ! $driver_module || -d /sys/module/$driver_module ]] || act modprobe "$driver_module"
	await "$netdev to return" has_netdev
	[[ ! $is_new || ! $has_netem ]] || attach_netem
	[[ ! ${address_withdrawn-} ]] || restore_addresses
	[[ ! $soft ]] || has_device || act rdma link add "${opt[device]}" type "$driver" netdev "$netdev"
	await "${opt[device]} to return" has_device
}

# Only the default queueing discipline comes back by itself when netem is deleted.
can_use_netem() {
	[[ $(tc qdisc show dev "$netdev" root) == qdisc\ *\ 0:\ root* ]]
}

# It stays for the whole run, as a packet that meets a change of discipline ends rxe's CM.
attach_netem() {
	has_netem=1
	act tc qdisc replace dev "$netdev" root netem loss 0%
}

detach_netem() {
	# It may have gone with the netdev.
	[[ ! $has_netem ]] || tc qdisc delete dev "$netdev" root 2>/dev/null
	has_netem=
}

# lose_packets PERCENT
lose_packets() {
	netem=1
	act tc qdisc change dev "$netdev" root netem loss "$1%"
}

lift_netem() {
	[[ ! $netem ]] || tc qdisc change dev "$netdev" root netem loss 0% 2>/dev/null
	netem=
}
