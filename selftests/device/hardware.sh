#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# check-device.sh, the check for owners of hardware, on a device whose names and addresses
# are not those that the other tests use.
#
# guest: --kernel stock --cpus 1
# creates: hca7 fabric fabric-far

source "${BASH_SOURCE%/*}/../lib/status-lib.sh"

# An installed tree has it beside this script.
PATH=${BASH_SOURCE%/*}:${BASH_SOURCE%/*}/../hardware:$PATH
readonly SITE=(hca7 192.0.2.129 192.0.2.130)
readonly UNPLUG='rdma link delete hca7' REPLUG='rdma link add hca7 type rxe netdev fabric'

make_adapter() {
	defer restore_host
	ip -batch - <<-END
		link add fabric type veth peer name fabric-far
		address add 192.0.2.129/25 dev fabric
		address add 192.0.2.130/25 dev fabric
		link set fabric up
		link set fabric-far up
	END
	$REPLUG
}

# check STATUS ARGUMENT...
check() {
	runs "$1" check-device.sh --log "$CASE_TMP/log" "${@:2}"
}

# A device or a module that came anew would have another index or inode.
describe_host() {
	rdma dev show
	ip -4 -oneline address
	stat --format %i /sys/module/rds_ib_rs
	grep -r '' /proc/sys/net/rds
}

test_a_sound_device_passes_and_stays_as_it_was() {
	local before

	make_adapter
	# One of the cases that need --sysctls fails on any other value than the default.
	set_sysctl reconnect_max_delay_ms 900
	before=$(describe_host)
	echo "selftest: an earlier message" >/dev/kmsg
	check 0 --absent 192.0.2.199 "${SITE[@]}"
	expect_eq "the host" "$(describe_host)" "$before"
	said 'not checked: ping_enable' 'ipv6 # SKIP fabric lacks' 'unplug # SKIP it needs --unplug' \
		"The log is $CASE_TMP/log"

	SAID=$(<"$CASE_TMP/log")
	said $'\nok [0-9]+ '{link_comes_up,addressing,transfers,regions,every_small_size,sizes_at_random}$'\n' \
		"Linux $(uname -r | tr + .)" 'vermagic:' 'hca7/fw_ver:' 'hca7: node_type' 'link hca7/1 state ACTIVE' \
		'passed atomics.*192.0.2.130 from 192.0.2.129.*send_queued.*an earlier message'
	never_said $'\nnot ok'
}

test_it_unplugs_when_asked() {
	local before

	make_adapter
	before=$(rdma dev show hca7)
	SELFTEST_CASES='link_comes_up stream_survives_an_unplug' \
		check 0 --unplug "$UNPLUG" --replug "$REPLUG" "${SITE[@]}"
	said 'ok 2 stream_survives_an_unplug'$'\n'
	[[ $(rdma dev show hca7) != "$before" ]] || fail "the device is still the first one"
}

test_a_dead_device_fails_in_time_and_leaves_a_log() {
	make_adapter
	set_sysctl ping_enable 0
	check 1 --time 4 "${SITE[@]}"
	SAID=$(<"$CASE_TMP/log")
	said 'the 4 s of --time have passed' 'not ok 1 link_comes_up' 'regions # SKIP no link came up' '\$ dmesg'
}

# refuses WORDS ARGUMENT...
refuses() {
	check 2 "${@:2}"
	said "$1"
	[[ ! -e $CASE_TMP/log ]] || fail "'${*:2}' left a log"
}

test_bad_arguments_are_explained() {
	make_adapter
	runs 4 check-device.sh
	said 'SKIP it needs a device'
	refuses 'two of its IPv4 addresses' hca7 192.0.2.129
	refuses 'no option --fast' --fast "${SITE[@]}"
	refuses '--absent needs a value' "${SITE[@]}" --absent
	refuses 'number of seconds' --time soon "${SITE[@]}"
	refuses 'go together' --unplug true "${SITE[@]}"
	refuses "'192.0.2.300' is not an IPv4" hca7 192.0.2.129 192.0.2.300
	refuses 'must differ' hca7 192.0.2.129 192.0.2.129
	refuses "no RDMA device 'hca8'; this host has: .*hca7" hca8 192.0.2.129 192.0.2.130
	refuses '192.0.2.131 is not an address of this host' hca7 192.0.2.129 192.0.2.131
	refuses '192.0.2.1 is not on hca7' hca7 192.0.2.129 192.0.2.1
	refuses '192.0.2.3 belongs to this host' --absent 192.0.2.3 "${SITE[@]}"
	refuses 'cannot write' --log "$CASE_TMP/absent/log" "${SITE[@]}"
	unload_rds
	refuses 'rds_ib_rs is not loaded' "${SITE[@]}"
}

run_cases
