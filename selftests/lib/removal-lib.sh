# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# One link in each state, all at once, so that one removal meets them all.
#
# Each link has a channel of its name, from $HOME_ADDRESS to an address of its own on the same
# device. Hooks keep it in its state, and the log shows that it is there.

source "${BASH_SOURCE%/*}/teardown-lib.sh"

readonly SUBNET=192.0.2.128/25 HOME_ADDRESS=192.0.2.129
declare -rA FAR=(
	[retiring]=192.0.2.130    # being torn down, and still has its QP
	[closing]=192.0.2.131     # being torn down, and has only its id
	[idle]=192.0.2.132
	[fragment]=192.0.2.133    # half of a message is sent
	[backoff]=192.0.2.134     # waits to dial again: it is from this address, which is taken away
	[address]=192.0.2.135     # resolves the address
	[route]=192.0.2.136       # resolves the route
	[connecting]=192.0.2.137  # its request is out, and the other end is accepting
	[handshake]=192.0.2.138   # a worker has made its QP, and is about to connect
	[building]=192.0.2.139    # a worker owns its id, and is about to make its QP
)

# plug NETDEV: give it the addresses, and rdma0 unless that exists.
plug() {
	local address batch=

	[[ $1 == eth0 ]] || batch=$'link add veth0 type veth peer veth1\nlink set veth1 up\n'
	[[ $1 != eth0 || -e /sys/class/net/eth0 ]] || echo 1 >/sys/bus/pci/rescan
	for address in "$HOME_ADDRESS" "${FAR[@]}"; do
		batch+="address replace $address/25 dev $1"$'\n'
	done
	ip -batch - <<<"${batch}link set $1 mtu 4200 up"
	[[ -e /sys/class/infiniband/rdma0 ]] || add_device "$1"
}

unplug_addresses() {
	[[ ! -e /sys/class/net/eth0 ]] || ip address flush dev eth0 to "$SUBNET"
}

# break_link NAME: make a verb of its next send fail. The sites before it fail the call instead.
break_link() {
	local site

	for site in {1..8}; do
		fail_site "$site"
		! ask send "$1" 0 || break
	done
	await "$HOME_ADDRESS to ${FAR[$1]}: down, local error"
}

# queue NAME: send messages of one, several and no fragments' worth.
queue() {
	channel send "$1" 1 9000 0 600
}

# expect_state LINK STATE: the last that the log says of LINK, which is "FROM to TO", begins so.
expect_state() {
	[[ ${states[$1]-} == "$2"* ]] || fail "$1 is not '$2' in: $LOG"
}

expect_states() {
	local name link state
	local -A states=()

	sync_log
	while IFS=: read -r _ link state; do
		[[ $state ]] || continue
		link=${link# } state=${state# }
		# The worker that sent the handshake may say so only once the link is up.
		[[ ${states[$link]-}/$state == up/@(accepted|requested) ]] || states[$link]=$state
	done <"$CASE_TMP/log"
	for name in idle fragment; do
		expect_state "$HOME_ADDRESS to ${FAR[$name]}" up
		expect_state "${FAR[$name]} to $HOME_ADDRESS" up
	done
	for name in address route handshake building; do
		expect_state "$HOME_ADDRESS to ${FAR[$name]}" resolving
	done
	expect_state "$HOME_ADDRESS to ${FAR[connecting]}" requested
	expect_state "${FAR[backoff]} to $HOME_ADDRESS" down
}

# arrange NETDEV: put the links in their states. A hold stops every link that reaches it, so the
# links that must get further go first.
arrange() {
	local name

	follow_log
	hold Timers
	for name in retiring closing idle fragment; do
		connect "$name" "$HOME_ADDRESS" "${FAR[$name]}"
	done
	for name in address route connecting handshake building; do
		channel open "$name" "$HOME_ADDRESS" "${FAR[$name]}"
	done
	channel open backoff "${FAR[backoff]}" "$HOME_ADDRESS"
	ip -batch - <<-EOF
		address delete ${FAR[address]}/25 dev $1
		address delete ${FAR[backoff]}/25 dev $1
	EOF

	hold Fragment Route
	channel send fragment 70000 1
	await 'held at Fragment'
	queue route
	await 'held at Route'
	queue address
	await "$HOME_ADDRESS to ${FAR[address]}: resolving"

	# Each end of these links dials again, and gets as far as the route.
	hold Teardown
	break_link closing
	await 'held at Teardown' 2
	await 'held at Route' 3
	queue closing
	hold Retire
	break_link retiring
	await 'held at Retire'
	await 'held at Route' 4
	queue retiring
	queue backoff
	await "${FAR[backoff]} to $HOME_ADDRESS: down"
	release Route

	# These come last, as siw gives a request only 10 s.
	hold Accept
	queue connecting
	await 'held at Accept'
	hold Handshake
	queue handshake
	await 'held at Handshake'
	hold Build
	queue building
	await 'held at Build'
	await "$HOME_ADDRESS to ${FAR[connecting]}: requested"
	expect_states
	mark_log
}

# remove_by MEANS
remove_by() {
	case $1 in
	link) exec rdma link delete rdma0 ;;
	netdev) exec ip link delete veth0 ;;
	driver) exec modprobe -r "${DRIVERS[$LAB_RDMA]}" ;;
	pci) echo 1 >/sys/class/net/eth0/device/../remove ;;
	esac
}

# prepare MEANS: set $NETDEV, and arrange the links on it.
prepare() {
	restore_afterwards
	defer unplug_addresses
	NETDEV=eth0
	if [[ $1 == netdev ]]; then
		NETDEV=veth0
		rdma link delete rdma0
	fi
	plug "$NETDEV"
	arrange "$NETDEV"
}

device_is_gone() {
	[[ ! -e /sys/class/infiniband/rdma0 ]]
}

is_unloading() {
	[[ $(</sys/module/rds_ib_rs/initstate) == going ]]
}

# removal MEANS: the device goes, and all that was queued arrives when it returns.
removal() {
	local remover name told=(route building)

	# A netdev goes down before it goes, which ends a resolution and on rxe fails every QP.
	[[ $1 == netdev || $1 == pci ]] || told+=(address handshake)
	prepare "$1"
	remove_by "$1" &
	remover=$!
	# The oldest id is told first, and is the one that is retiring. Other handlers stop there too.
	await 'removal handler returns 0'
	release Retire
	for name in "${told[@]}"; do
		await "$HOME_ADDRESS to ${FAR[$name]}: down, device removed"
	done
	await 'removal handler returns 1'
	! device_is_gone || fail "the removal did not wait for the workers"
	release Fragment Teardown Accept Handshake Build
	finish "$remover" "the removal"
	wait_for 60 "the device to go" device_is_gone
	queue idle

	# Nothing but the device's arrival wakes the link that backs off.
	release
	[[ $1 != driver ]] || modprobe "${DRIVERS[$LAB_RDMA]}"
	plug "$NETDEV"
	channel check "${!FAR[@]}"
	# A message that came twice would be ahead of these.
	for name in "${!FAR[@]}"; do
		channel send "$name" 2
	done
	channel check "${!FAR[@]}"
	unload
	no_rdma_resources
}

# race MEANS FIRST: the removal and the unload are under way together. FIRST starts first.
race() {
	local remover unloader

	prepare "$1"
	channel close
	if [[ $2 == unload ]]; then
		rmmod rds_ib_rs &
		unloader=$!
		wait_for 60 "the unload to begin" is_unloading
	fi
	remove_by "$1" &
	remover=$!
	await 'removal handler returns'
	if [[ $2 == removal ]]; then
		rmmod rds_ib_rs &
		unloader=$!
		wait_for 60 "the unload to begin" is_unloading
	fi
	! device_is_gone || fail "the removal did not wait for the workers"
	release
	finish "$unloader" "the unload"
	finish "$remover" "the removal"
	wait_for 60 "the device to go" device_is_gone
}

unload_alone() {
	prepare unload
	channel close
	rmmod rds_ib_rs &
	wait_for 60 "the unload to begin" is_unloading
	# The links that were up have reached it too.
	await 'held at Retire' 5
	release
	finish $! "the unload"
	no_rdma_resources
}
