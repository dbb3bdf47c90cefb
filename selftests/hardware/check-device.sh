#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Does the module work on this RDMA device? See --help and docs/testing.md.

source "${BASH_SOURCE%/*}/../lib/traffic-lib.sh"

readonly LONGEST=$((1 << 20))
# Every size up to here is sent: one fragment of 4 KiB, and the start of a second.
readonly EXHAUSTIVE=4224
# They write to net.rds, if only for a moment.
readonly SET_SYSCTLS=' sysctls_exist ping_enable '
# These cases, and the group ipv6, use fixed IPv6 addresses.
readonly USE_IPV6=' info_sockets info_connections ' IPV6=({2001:db8,fe80}::{1,3})

usage() {
	cat <<-END
		usage: check-device.sh [OPTION...] DEVICE ADDRESS ADDRESS

		Runs the conformance suite, regions and every size of message between two IPv4
		addresses of one RDMA device, and writes a log to attach to a bug report. It needs
		root, and rds_ib_rs loaded. By default it unplugs, reloads and configures nothing.

		  --log FILE        the log (rds_ib_rs-DEVICE-TIME.log in \$TMPDIR or /tmp)
		  --absent ADDRESS  an address that no host has, for messages that must wait (192.0.2.99)
		  --time SECONDS    fail what has not ended by then (280)
		  --sysctls         also run the two cases that set sysctls under net.rds
		  --unplug CMD      also remove the device under traffic, with this shell command
		  --replug CMD      the command that brings it back, with its addresses

		Exit status: 0 passed, 1 failed, 2 could not be run, 4 no arguments.
	END
}

refuse() {
	echo "check-device.sh: $*" >&2
	exit 2
}

parse_arguments() {
	local words=()

	log='' absent=192.0.2.99 seconds=280 sysctls='' unplug='' replug=''
	while (($#)); do
		case $1 in
		-h | --help) usage && exit ;;
		--sysctls) sysctls=yes ;;
		--log | --absent | --time | --unplug | --replug)
			[[ ${2-} ]] || refuse "$1 needs a value"
			case $1 in
			--time) seconds=$2 ;;
			*) printf -v "${1#--}" %s "$2" ;;
			esac
			shift
			;;
		-*) refuse "there is no option $1; see --help" ;;
		*) words+=("$1") ;;
		esac
		shift
	done
	((${#words[@]} == 3)) || refuse "name a device and two of its IPv4 addresses; see --help"
	device=${words[0]} first=${words[1]} second=${words[2]}
	[[ $seconds =~ ^[1-9][0-9]{0,5}$ ]] || refuse "--time takes a number of seconds, not '$seconds'"
	[[ ${unplug:+x} == "${replug:+x}" ]] || refuse "--unplug and --replug go together"
}

# netdev_of ADDRESS: print the interface that has it, if any does.
netdev_of() {
	local netdev

	read -r _ netdev _ < <(ip -4 -oneline address show to "$1/32")
	echo "$netdev"
}

check_host() {
	local address octet='(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])' devices

	for address in "$first" "$second" "$absent"; do
		[[ $address =~ ^($octet\.){3}$octet$ ]] || refuse "'$address' is not an IPv4 address"
	done
	[[ $first != "$second" ]] || refuse "the two addresses must differ; add one with 'ip address add'"
	if [[ ! -e /sys/class/infiniband/$device/node_type ]]; then
		devices=$(ls /sys/class/infiniband 2>/dev/null)
		refuse "there is no RDMA device '$device'; this host has: ${devices:-none}"
	fi
	((EUID == 0)) || refuse "it needs root"
	hash ip rdma rdsctl rds-selftest || refuse "a program is missing"
	[[ -d /sys/module/rds_ib_rs ]] || refuse "rds_ib_rs is not loaded; run 'modprobe rds_ib_rs'"

	devices=$(rdsctl status --json)
	for address in "$first" "$second"; do
		[[ $(netdev_of "$address") ]] || refuse "$address is not an address of this host"
		[[ $devices =~ \{\"name\":\""$device"\"[^}]*\""$address"\" ]] ||
			refuse "$address is not on $device; 'rdsctl status' shows each device's addresses"
	done
	netdev=$(netdev_of "$first")
	[[ $(netdev_of "$second") == "$netdev" ]] || refuse "$first and $second are on different interfaces"
	[[ ! $(netdev_of "$absent") ]] || refuse "$absent belongs to this host; name another with --absent"
}

# The log

# record CMD...: add a command and all that it says to the log.
record() {
	printf '\n$ %s\n' "$*"
	timeout 20 "$@" || echo "(status $?)"
} &>>"$log"

# record_files PATH...: add each line of those files that exist, with the file's name.
record_files() {
	echo
	grep --recursive --with-filename --no-messages '' "$@"
} >>"$log"

record_setup() {
	local path=/sys/class/infiniband/$device

	record date --utc
	record uname --kernel-name --kernel-release --kernel-version --machine
	record grep -h PRETTY_NAME /etc/os-release
	record modinfo "${RDS_KO:-rds_ib_rs}"
	record_files /sys/module/rds_ib_rs/{version,srcversion,parameters} /proc/sys/net/rds
	record rdma -d dev show "$device"
	record rdma link show
	record_files "$path"/{node_type,fw_ver,hca_type,hw_rev,board_id,device/uevent} \
		"$path"/ports/*/{state,rate,link_layer}
	record ip -details address show dev "$netdev"
	record rdsctl --version
	record rdsctl doctor
	record rdsctl stats
	printf '\n%s\n' "Results" >>"$log"
}

record_outcome() {
	# Let tee write the last results first.
	exec >&3 2>&4
	wait "$copier"
	record rdsctl status
	record rdsctl status --json
	record rdsctl stats
	record rdma statistic show
	record dmesg
	echo "# The log is $log"
}

# The cases

# in_time_left CMD...
in_time_left() {
	local status=0

	((SECONDS < seconds)) || fail "the $seconds s of --time have passed"
	timeout --foreground --kill-after=5 $((seconds - SECONDS)) "$@" || status=$?
	((status != 124)) || fail "the $seconds s of --time have passed"
	return "$status"
}

# on_a_link CMD...: without a link, every later case would only wait for its time limit.
on_a_link() {
	[[ -e $CASE_TMP/../linked ]] || skip "no link came up"
	"$@"
}

test_link_comes_up() {
	in_time_left rdsctl ping --count 3 --interval 10ms --timeout 20 --source "$first" "$second"
	expect_match "the link" "$(rdsctl status --json "$second")" "\"device\":\"$device\""
	: >"$CASE_TMP/../linked"
}

has_addresses() {
	local address listing

	listing=$(ip -oneline address show dev "$netdev")
	for address; do
		[[ $listing == *" $address/"* ]] || return
	done
}

# conforms GROUP
conforms() {
	local group name names=() lack=''

	has_addresses "${IPV6[@]}" || lack="$netdev lacks ${IPV6[*]}"
	[[ $1 != ipv6 || ! $lack ]] || skip "$lack"
	while read -r group name _; do
		[[ $group == "$1" ]] || continue
		if [[ ! $sysctls && $SET_SYSCTLS == *" $name "* ]]; then
			not_checked "$name, which needs --sysctls"
		elif [[ $lack && $USE_IPV6 == *" $name "* ]]; then
			not_checked "$name, as $lack"
		else
			names+=("$name")
		fi
	done <<<"$listing"
	in_time_left rds-selftest "${names[@]}"
}

# carries COUNT SIZE...: so many messages go each way, of each size equally many, and arrive whole.
carries() {
	local IFS=,

	in_time_left rdsctl stress --both-ends --source "$first" "$second" --port 29000 --json \
		--count "$1" --size "${*:2}" >"$CASE_TMP/report" || fail "sizes ${*:2}: $(<"$CASE_TMP/report")"
	expect_sound "$CASE_TMP/report"
}

every_small_size() {
	local size sizes=()

	for ((size = 0; size < EXHAUSTIVE; size++)); do
		sizes+=("$size")
		((${#sizes[@]} == 64)) || continue
		carries 64 "${sizes[@]}"
		sizes=()
	done
}

sizes_around_powers_of_two() {
	local size sizes=()

	for ((size = 8192; size < LONGEST; size *= 2)); do
		sizes+=($((size - 1)) "$size" $((size + 1)))
	done
	sizes+=($((LONGEST - 1)) "$LONGEST")
	carries "${#sizes[@]}" "${sizes[@]}"
}

stream_survives_an_unplug() {
	[[ $unplug ]] || skip "it needs --unplug and --replug"
	start_stream "$first" "$second"
	defer replug_if_absent
	in_time_left bash -c "$unplug"
	wait_for 10 "$device to go" test ! -e "/sys/class/infiniband/$device"
	in_time_left bash -c "$replug"
	end_stream
}

replug_if_absent() {
	[[ -e /sys/class/infiniband/$device ]] || timeout 60 bash -c "$replug"
}

(($#)) || skip_all "it needs a device and two of its addresses; see check-device.sh --help"
parse_arguments "$@"
check_host
listing=$(rds-selftest --list) || refuse "rds-selftest does not run"
if [[ ! $log ]]; then
	printf -v log '%s/rds_ib_rs-%s-%(%Y%m%d-%H%M%S)T.log' "${TMPDIR:-/tmp}" "$device" -1
	# The directory may be everybody's.
	set -o noclobber
fi
{ echo "check-device.sh ${*@Q}" >"$log"; } 2>/dev/null || refuse "cannot write $log"
set +o noclobber

export RDS_TEST_DEVICE=$device RDS_TEST_NETDEV=$netdev
export RDS_TEST_A=$first RDS_TEST_B=$second RDS_TEST_ABSENT=$absent
for group in $(cut -d ' ' -f 1 <<<"$listing" | uniq); do
	add_case "$group" on_a_link conforms "$group"
done
add_case every_small_size on_a_link every_small_size
add_case sizes_around_powers_of_two on_a_link sizes_around_powers_of_two
add_case sizes_at_random on_a_link carries 48 4k-16k 16k-128k "128k-$LONGEST"
add_case stream_survives_an_unplug on_a_link stream_survives_an_unplug

share_host
record_setup
exec 3>&1 4>&2 &> >(exec tee --ignore-interrupts --append "$log")
copier=$!
at_exit record_outcome
run_cases
