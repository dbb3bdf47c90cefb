# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154,SC2034
#
# What goes with the netdev when a removal destroys it: putting that back, or finding that it
# cannot be put back. `ip route save` is of no use here, as it names a netdev by its index, and the
# one that returns has another.

# The netdev's addresses, routes and static neighbours, as commands for `ip -batch`.
settings=

print_settings() {
	{
		ip -oneline address show dev "$netdev" | sed 's/^[^ ]* [^ ]* */address /'
		ip -4 -oneline route show table all | sed 's/^/route /'
		ip -6 -oneline route show table all | sed 's|^default|::/0|; s/^/route /'
		ip neighbour show dev "$netdev" nud permanent | sed 's/^/neighbour /'
	} | netdev=$netdev awk '
		BEGIN { dev = " dev " ENVIRON["netdev"] " " }
		$1 == "address" { split($3, parts, "/"); is_own[parts[1]] = 1 }
		# The kernel makes these again.
		/ proto kernel(_ll)? / { next }
		# The label of an IPv4 address is printed without its keyword.
		$2 == "inet" { sub(/[^ ]+\\/, "label &") }
		{
			gsub(/[\\\t]/, " ")
			# These words are states, and no settings.
			for (i = 2; i <= NF; i++)
				if ($i ~ /^(inet6?|secondary|tentative|linkdown|(rt_)?(offload|trap)|PERMANENT)$/) $i = ""
			$0 = $0 " "
			gsub(/ +/, " ")
		}
		sub(/^address /, "address replace" dev) || sub(/^neighbour /, "neighbour replace" dev) { print; next }
		{
			goes = index($0, dev)
			for (i = 2; i < NF; i++) if ($i == "src" && $(i + 1) in is_own) goes = 1
			if (!goes) next
			sub(/^route /, "route append ")
			# A gateway must have a route before it can be used.
			if (/ via /) later = later $0 "\n"; else print
		}
		END { printf "%s", later }
	'
}

# Succeed if the netdev has all of $settings, or else print those that it lacks.
has_settings() {
	! grep -vxFf <(print_settings) <<<"$settings"
}

# Try $settings on a stand-in for the netdev, in a network namespace of its own.
rehearse_settings() {
	# shellcheck disable=SC2016
	unshare --net bash -c "$(declare -f print_settings has_settings)"'
		netdev=$1 settings=$2
		ip link add name "$netdev" up type veth || exit
		ip -force -batch - <<<"$settings" 2>/dev/null
		has_settings' - "$netdev" "$settings"
}

uses_arp() {
	# The flag is IFF_NOARP.
	! (($(<"/sys/class/net/$netdev/flags") & 0x80))
}

save_netdev() {
	local path=/sys/class/net/$netdev file value default

	settings=$(print_settings)
	link_settings="link set dev $netdev mtu $(<"$path/mtu") txqueuelen $(<"$path/tx_queue_len")"
	if uses_arp; then link_settings+=' arp on'; else link_settings+=' arp off'; fi
	# Only a permanent hardware address returns by itself.
	(($(<"$path/addr_assign_type") == 0)) || link_settings+=" address $(<"$path/address")"
	netdev_sysctls=
	while read -r file value; do
		read -r default <"${file%/*/*}/default/${file##*/}"
		[[ $value == "$default" ]] || netdev_sysctls+="$file $value"$'\n'
	done <<<"$(print_values /proc/sys/net/ipv[46]/conf/"$netdev"/*)"
}

restore_netdev() {
	# A command fails harmlessly if a network manager was quicker.
	ip -force -batch - <<<"$link_settings up"$'\n'"$settings" || has_settings >&2 || return 1
	write_values <<<"$netdev_sysctls"
}

# Print the far address of a TCP connection, such as a login, that depends on the netdev.
print_connection() {
	local remote from route

	# The links of RDS are TCP connections under siw.
	ss --no-header --numeric --tcp state established | awk '
		$3 ~ /:(18634|16385)$/ || $4 ~ /:(18634|16385)$/ { next }
		{
			for (i = 3; i <= 4; i++) gsub(/:[0-9]+$|\[(::ffff:)?|\]/, "", $i)
			oif = split($3, from, "%") > 1 ? " oif " from[2] : ""
			sub(/%.*/, "", $4)
			if (!seen[$3, $4]++) print "route get " $4 " from " from[1] oif
		}
	' | ip -oneline -force -batch - 2>/dev/null | while read -r remote _ from route; do
		[[ $remote != local ]] || continue
		if [[ " $route" == *" dev $netdev "* || $settings == *" dev $netdev $from"[/\ ]* ]]; then
			echo "$remote"
			break
		fi
	done
}

# Print the netdevs and RDMA devices that would go with the netdev, or lose it as a port.
print_dependants() {
	local path seen namespaces=(/proc/self/ns/net) index

	for path in /sys/class/net/"$netdev"/upper_*; do echo "${path##*/upper_}"; done
	# sysfs does not list those that are in other namespaces.
	index=$(<"/sys/class/net/$netdev/ifindex")
	for path in /run/netns/* /proc/[0-9]*/ns/net; do
		[[ -e $path ]] || continue
		for seen in "${namespaces[@]}"; do [[ ! $path -ef $seen ]] || continue 2; done
		namespaces+=("$path")
		nsenter --net="$path" ip -oneline link show | sed -n "s/^[0-9]*: \([^ ]*\)@if$index: .*/\1/p"
	done
	{
		rdma link show | netdev=$netdev awk 'index($0 " ", " netdev " ENVIRON["netdev"] " ") {
			sub(/\/.*/, "", $2); print $2 }'
		[[ ! $pci ]] || find "$pci" -regextype posix-extended \
			-regex '.*/((net|infiniband|block)/[^/]+|virtfn[0-9]+)' -prune -printf '%f\n'
	} | grep -vxF -e "$netdev" -e "${opt[device]}"
}

# Print a prefix to which another netdev has an equal route. The older of the two is the one in use.
print_shared_prefix() {
	ip -4 -oneline route show | netdev=$netdev awk '
		{ key = $1 (match($0, / metric [0-9]+/) ? substr($0, RSTART, RLENGTH) : "") }
		index($0, " dev " ENVIRON["netdev"] " ") { ours[key] = $1; next }
		{ others[key] = 1 }
		END { for (key in ours) if (key in others) { print ours[key]; exit } }'
}

# Succeed if the netdev can be destroyed and put back, or else set $why.
can_destroy_netdev() {
	local found

	if grep -E '^route append (default|::/0) ' <<<"$settings" | grep -qv ' table '; then
		why="$netdev has the default route"
	elif found=$(print_connection); [[ $found ]]; then
		why="$netdev carries a TCP connection with $found, which may be a login"
	elif found=$(print_dependants); [[ $found ]]; then
		why="it would also hit ${found//$'\n'/, }"
	elif tc qdisc show dev "$netdev" | grep -qv '^qdisc [^ ]* 0: '; then
		why="the queueing discipline of $netdev could not be put back"
	elif found=$(print_shared_prefix); [[ $found ]]; then
		why="the order of the routes to $found could not be put back"
	elif ! found=$(rehearse_settings 2>&1); then
		why="these settings of $netdev could not be put back:"$'\n'$found
	else
		return 0
	fi
	return 1
}
