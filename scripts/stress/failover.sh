# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154,SC2034
#
# The cycles of --adapters 2: pull the adapter that the link is on, and see the traffic go on while
# it is away. The run has the lab's second adapter, rdma1 on eth1.

# The second address of each end's group. Within one guest, the far end gets one of its own.
declare -rA SECOND_ADDRESS=([192.0.2.1]=192.0.2.129 [192.0.2.2]=192.0.2.130 [192.0.2.3]=192.0.2.131)

# on_far CMD...: run CMD at the far end.
on_far() {
	local shell

	if [[ ${opt[peer]} ]]; then
		read -ra shell <<<"${opt[peer-shell]}"
		"${shell[@]}" "${*@Q}" </dev/null
	else
		"$@"
	fi
}

add_groups() {
	[[ ${opt[peer]} ]] || act ip address replace "${SECOND_ADDRESS[$far_address]}/25" dev eth1
	act rdsctl group add "$near_address" "${SECOND_ADDRESS[$near_address]}"
	act on_far rdsctl group add "$far_address" "${SECOND_ADDRESS[$far_address]}"
}

# Set $adapter to the number of the adapter that the stream's link is up on.
find_adapter() {
	local peer="\"local\":\"$near_address\",\"remote\":\"$far_address\",\"tos\":0,[^{]*\"state\":\"up\""

	[[ $(rdsctl status --json "$far_address") =~ ${peer}[^{]*\"device\":\"rdma([01])\" ]] &&
		adapter=${BASH_REMATCH[1]}
}

failover_cycle() {
	local adapter where=()

	await "the link" find_adapter
	disturb
	draw 2
	((drawn == 0)) || where=(on_far)
	note=" of rdma$adapter${opt[peer]:+${where:+ on the peer}}"
	draw 200 && pause_ms "$drawn"
	act "${where[@]}" rdma link delete "rdma$adapter"
	tally removals
	tally removals_live
	tally link
	kill_victim
	mark_stream
	wait_for_traffic
	tally failovers
	act "${where[@]}" rdma link add "rdma$adapter" type "$driver" netdev "eth$adapter"
	resume_transfers
}
