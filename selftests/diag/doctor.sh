#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# rdsctl doctor finds each fault, and no longer once it is mended.
#
# It has a boot to itself, since a kernel that demands signatures does so until it is rebooted.
#
# guest: --kernel stock --rds none --cpus 1

source "${BASH_SOURCE%/*}/../lib/status-lib.sh"

# finds STATUS ID=LEVEL... [-- CMD...]: these are all the warnings and problems, and each has a fix.
finds() {
	local status=$1 expected='' found='' rest
	local pattern='"fix":"[^{}]+","id":"([a-z_]+)","level":"(warning|problem)"(.*)'

	while shift && (($#)) && [[ $1 != -- ]]; do
		expected+=" $1"
	done
	(($#)) || set -- -- rdsctl doctor
	runs "$status" "${@:2}" --json
	rest=$SAID
	while [[ $rest =~ $pattern ]]; do
		found+=" ${BASH_REMATCH[1]}=${BASH_REMATCH[2]}"
		rest=${BASH_REMATCH[3]}
	done
	expect_eq "the findings in $SAID" "$found" "$expected"
}

# configure DIRECTORY LINE...: give modprobe these settings until the case ends.
configure() {
	mkdir -p "/run/$1"
	printf '%s\n' "${@:2}" >"/run/$1/test.conf"
	defer rm -f "/run/$1/test.conf"
}

# set_sysctl PATH VALUE: until the case ends.
set_sysctl() {
	defer eval "echo $(<"/proc/sys/$1") >/proc/sys/$1"
	echo "$2" >"/proc/sys/$1"
}

load() {
	[[ -d /sys/module/rds_ib_rs ]] || modprobe rds_ib_rs
}

unload() {
	[[ ! -d /sys/module/rds_ib_rs ]] || rmmod rds_ib_rs
}

test_nothing_loads_the_c_module() {
	local command

	# Debian's kernel lacks this alias; others have it.
	configure modprobe.d 'alias net-pf-21 rds'
	for command in status stats "reset $B" "ping $B" "stress -I $A $B"; do
		# shellcheck disable=SC2086
		runs 2 rdsctl $command
		said 'no RDS module is loaded'
	done
	finds 1 module_not_loaded=problem
	[[ ! -d /sys/module/rds ]] || fail "rds was loaded"

	rds-selftest --counter conn_reset >/dev/null
	defer rmmod rds
	finds 1 c_modules_loaded=problem address_not_bindable=problem address_not_bindable=problem
}

test_a_sound_host() {
	load
	runs 0 rdsctl doctor --strict --source $A
	said 'ok +rds_ib_rs is loaded' "ok +RDS can bind $A, $B" '0 problems, 0 warnings'
	fits
	runs 0 rdsctl doctor --quiet
	expect_eq "the output" "$SAID" ""
	[[ ! -d /sys/module/rds ]] || fail "rds was loaded"
}

test_limits() {
	load
	set_sysctl net/core/wmem_max 212992
	set_sysctl net/core/rmem_max 212992
	set_sysctl net/rds/peer_timeout_ms 0
	set_sysctl net/rds/ping_enable 0
	ip link set eth0 mtu 1500
	defer ip link set eth0 mtu 4200
	finds 0 wmem_max=warning rmem_max=warning memlock=warning -- \
		prlimit --memlock=65536 rdsctl doctor
	has ok=true 'id="small_mtu"' 'id="peer_timeout_off"' 'id="pings_off"'
	runs 1 rdsctl doctor --strict --quiet
	said 'WARNING +net.core.wmem_max is 208.0 KiB.*fix: sysctl net.core.wmem_max='
	fits
}

test_devices_and_addresses() {
	load
	defer lab-restore --device
	ip -batch - <<<$'link add plain type veth\naddress add 192.0.2.200/32 dev plain'
	defer ip link delete plain
	finds 1 address_without_device=problem address_missing=problem -- \
		rdsctl doctor -I 192.0.2.200 -I $ABSENT
	ip -4 address flush dev eth0
	finds 1 no_address=problem
	ip link set eth0 down
	finds 1 port_not_active=problem
	rdma link delete rdma0
	finds 1 no_device=problem
}

test_installation_and_blocklists() {
	local index

	load
	configure modprobe.d 'blacklist rds'
	configure modules-load.d rds_rdma
	finds 0 c_modules_at_boot=warning
	has 'id="blocklist_misses_us"'

	unload
	configure modules-load.d rds_ib_rs
	configure modprobe.d 'install rds_ib_rs /bin/false'
	index=/lib/modules/$(</proc/sys/kernel/osrelease)/modules.dep
	grep -v rds_ib_rs "$index" >"$CASE_TMP/index"
	mount --bind "$CASE_TMP/index" "$index"
	defer umount "$index"
	finds 1 module_not_loaded=problem module_not_installed=problem module_blocked=problem
	said /run/modprobe.d/test.conf
}

test_signature() {
	unload
	echo 1 >/sys/module/module/parameters/sig_enforce
	runs 1 modprobe rds_ib_rs
	said 'Key was rejected'
	finds 1 module_not_loaded=problem module_unsigned=problem
}

run_cases
