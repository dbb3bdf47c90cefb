#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The stress scripts say what they will hit, refuse what they cannot put back, and put back the rest.
#
# guest: --kernel stock --cpus 1
# timeout: 600
# lab-only: it runs the stress scripts of a checkout

source "${BASH_SOURCE%/*}/../lib/status-lib.sh"

readonly STRESS=(timeout 120 scripts/stress-hotplug --device rdma0 --count 1 --seed 1
	--sockets 1 --rate 20 --window 1 --size '0,64,1-4k,4k-20k' --patience 30 --tolerance 100000)

# refuses REGEX OPTION...
refuses() {
	runs 2 "${STRESS[@]}" "${@:2}"
	said "$1"
}

batch() {
	printf '%s\n' "$@" | ip -batch -
}

# Print the addresses, routes and neighbours, without what changes by itself.
network() {
	{
		ip -oneline address show
		ip -oneline route show table all
		ip neighbour show nud permanent
	} | sed -E '/fe80:/d; s/^[0-9]+: //; s/[0-9]+sec/some/g; s/ +/ /g' | sort
}

# Leave eth0 as it booted, with none of a case's routes, when the case ends.
use_eth0() {
	defer lab-restore
	# A packet that finds its address gone ends rxe's CM, so the next case gets a new device.
	defer rdma link delete rdma0
	defer batch 'address flush dev eth0 scope global' 'neighbour flush dev eth0 nud permanent'
}

test_driver_goes_alone() {
	local before

	refuses 'virtio_net is not the RDMA driver of rdma0' --driver virtio_net
	# Only rxe uses this module, as only irdma may use an Ethernet driver.
	before=$(stat -c %i /sys/module/udp_tunnel)
	runs 0 "${STRESS[@]}" --means driver --disturb none
	expect_eq "the inode of udp_tunnel" "$(stat -c %i /sys/module/udp_tunnel)" "$before"
	said 'will unload and load rdma_rxe'
}

test_default_run_leaves_the_host_as_it_was() {
	local before

	use_eth0
	batch 'address flush dev eth0 scope global' \
		"address add $A/32 broadcast 192.0.2.255 dev eth0 valid_lft 9000 preferred_lft 9000" \
		'route add 192.0.2.254 dev eth0' 'route add default via 192.0.2.254' \
		'route add 192.0.2.253 dev eth0' \
		'route add default table 7 nexthop via 192.0.2.253 nexthop via 192.0.2.254'
	echo 4321 >"$PEER_TIMEOUT"
	before=$(network)
	runs 0 "${STRESS[@]}" --json
	expect_eq "the network" "$(network)" "$before"
	expect_eq "the module's sysctl" "$(<"$PEER_TIMEOUT")" 4321
	has link=1 address=1
}

has_user() {
	[[ $(rdma resource show cm_id) == *'comm rping'* ]]
}

test_it_says_what_it_hits_and_pci_is_no_default() {
	rping -s -a "$A" &
	wait_for 60 "rping to listen" has_user
	runs 0 "${STRESS[@]}" --dry-run
	said 'means: link driver;' 'will remove rdma0, and cut off all that use it: rping'
	never_said 'PCI|destroy|PASS'
}

test_pci_puts_the_netdev_back() {
	local before sysctl=/proc/sys/net/ipv4/conf/eth0/arp_ignore

	use_eth0
	batch 'address add 192.0.2.9/32 broadcast 192.0.2.255 dev eth0 label eth0:nine' \
		'address add 2001:db8::1/64 dev eth0 nodad' 'route add default via 2001:db8::2 table 7' \
		'route add 192.0.2.254 dev eth0 table 7' 'route add default via 192.0.2.254 table 7' \
		'route add 192.0.2.64/28 nexthop via 192.0.2.253 nexthop via 192.0.2.254' \
		'neighbour add 192.0.2.254 lladdr 02:00:00:00:00:01 dev eth0'
	defer ip -6 route flush table 7
	defer eval "echo 0 >$sysctl"
	echo 1 >"$sysctl"
	before=$(network)
	runs 0 "${STRESS[@]}" --means pci --disturb address
	expect_eq "the network" "$(network)" "$before"
	expect_eq arp_ignore "$(<"$sysctl")" 1
	said 'will remove the PCI function 0000:.*will destroy eth0.*1/1 at'
}

test_pci_spares_the_default_route() {
	use_eth0
	ip route add default via 192.0.2.254
	refuses 'eth0 has the default route' --means pci
}

test_pci_spares_a_lease() {
	use_eth0
	ip address add 192.0.2.9/24 dev eth0 valid_lft 9000 preferred_lft 9000
	refuses 'could not be put back.*192.0.2.9/24' --means pci
}

test_pci_spares_upper_devices() {
	defer ip netns delete far
	batch 'netns add far' 'link add hidden link eth0 netns far type macvlan'
	defer ip -n far link delete hidden
	ip link add upper link eth0 type macvlan
	defer ip link delete upper
	refuses 'would also hit upper, hidden' --means pci
}

log_in() {
	exec {login}<>/dev/tcp/192.0.2.130/22
}

test_pci_spares_a_login() {
	local login

	use_eth0
	defer ip netns delete far
	batch 'netns add far' 'link add near up type veth peer name far netns far' \
		"route add 192.0.2.130 dev near src $A"
	defer ip link delete near
	ip -n far -batch - <<<$'address add 192.0.2.130/24 dev far\nlink set far up'
	ip netns exec far busybox nc -l -p 22 -e sleep 120 &
	wait_for 30 "a connection" log_in 2>/dev/null
	refuses 'TCP connection with 192.0.2.130' --means pci
	exec {login}>&-
}

test_dead_host_must_be_unused() {
	refuses 'is in use' --means link --disturb none --dead-host "$B"
}

test_no_loss_on_an_adapter() {
	local name options=(--means pci --peer 192.0.2.2 --peer-shell false)

	# The scripts know rxe by its description.
	echo adapter >"$CASE_TMP/description"
	mount --bind "$CASE_TMP/description" /sys/class/infiniband/rdma0/node_desc
	defer umount /sys/class/infiniband/rdma0/node_desc
	for name in loss blackout; do
		refuses 'never meets netem' "${options[@]}" --disturb "$name"
	done
}

is_blocked() {
	[[ $(<"/proc/$1/stat") == *'(python3) D '* ]]
}

test_timeout_puts_back_beside_a_blocked_task() {
	defer lab-restore
	# The parent of a vfork is in state D until its child has opened the pipe.
	mkfifo "$CASE_TMP/pipe"
	python3 -ISc 'import os, sys
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, sys.argv[1], 0, 0)])' \
		"$CASE_TMP/pipe" &
	wait_for 60 "a blocked task" is_blocked $!
	# This peer begins with a black-out, and never sends.
	cat >"$CASE_TMP/peer" <<-'END'
		case $1 in
		*"'begin'"*) tc qdisc change dev eth0 root netem loss 100% ;;
		*"'stop'"*) tc qdisc show dev eth0 >"$CASE_TMP/at-stop" ;;
		esac
	END
	runs 1 "${STRESS[@]}" --means link --disturb blackout --patience 5 \
		--peer 192.0.2.2 --peer-shell "bash $CASE_TMP/peer"
	said 'python3\) is blocked' 'gave up after 5 s on the wait for traffic'
	never_said 'could not|still blocked'
	runs 0 tc qdisc show dev eth0
	never_said netem
	# The peer could be reached when it was told to stop.
	runs 0 cat "$CASE_TMP/at-stop"
	never_said loss
}

# as_peer VERB
as_peer() {
	runs 0 timeout 120 bash "$PWD/scripts/stress/peer.sh" "$1" "$A" "$B" '--port 20000' '--port 19000'
}

test_peer_is_left_as_it_was() {
	defer lab-restore
	rmmod rds_ib_rs
	as_peer begin
	as_peer end
	[[ ! -d /sys/module/rds_ib_rs ]] || fail "the module was left loaded"

	modprobe rds_ib_rs
	echo 4321 >"$PEER_TIMEOUT"
	as_peer begin
	as_peer stop
	expect_eq "the module's sysctl" "$(<"$PEER_TIMEOUT")" 4321
}

run_cases
