# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154,SC2034
#
# A run in the lab: boot guests, and treat the first as a real host.

run_in_lab() {
	local name output status=0
	local vm=(--kernel "${opt[kernel]:-debug}" --rdma "${opt[rdma]:-rxe}" --cpus "${opt[cpus]:-2}")
	local command=(bash /src/scripts/stress/main.sh "$kind" --in-guest --json --device rdma0)

	for name in count time seed means disturb sockets rate window size dead-host patience tolerance netdev adapters; do
		[[ ! ${opt[$name]} ]] || command+=("--$name=${opt[$name]}")
	done
	if [[ ${opt[guests]} == 2 ]]; then
		vm+=(--peer rust)
		command+=(--peer 192.0.2.2 --spare 192.0.2.4 --peer-shell 'bash /src/scripts/stress/lab-shell.sh')
	fi
	[[ ! ${opt[model]} ]] || vm+=(--model "${opt[model]}")
	vm+=(--adapters "${opt[adapters]:-1}" --page-owner --timeout $((opt[time] + 10 * opt[patience])))
	output=$(setpriv --pdeathsig TERM "$TOP/scripts/vm" "${vm[@]}" -- "${command[@]}" </dev/null) ||
		status=$?

	((status != 2)) || exit 2
	# The host sees what a guest cannot report: its crash, or a warning after the verdict.
	if [[ $output != '{"ok":false'* && ($status != 0 || $output != '{"ok":true'*) ]]; then
		error="the guests failed: scripts/vm ended with status $status"
		driver=${opt[rdma]:-rxe}
		print_result
		exit 1
	fi
	[[ ! ${opt[json]} ]] || echo "$output"
	((status == 0)) || exit 1
}

prepare_guest() {
	[[ ${LAB_ROLE-} ]] || refuse "--in-guest is for the lab's own use"
	opt[module]=$RDS_KO
	[[ ${opt[netdev]} == dummy ]] || return 0
	[[ -d /sys/module/dummy ]] || modprobe dummy
	rdma link delete rdma0 && ip -batch - <<-END && rdma link add rdma0 type "$LAB_RDMA" netdev soft0
		address flush dev eth0
		link add soft0 mtu 4200 arp on up type dummy
		address add 192.0.2.1/24 dev soft0
		address add 192.0.2.3/24 dev soft0
	END
	[[ -e /sys/class/net/soft0 && -e /sys/class/infiniband/rdma0 ]] || refuse "cannot use a dummy netdev"
}
