# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# The command line, which ends up in $kind and $opt.

readonly ALL_MEANS=(link netdev driver pci)
# PCI removal resets a whole NIC, so it has to be named.
readonly DEFAULT_MEANS=(link netdev driver)
readonly ALL_DISTURBANCES=(address kill rdma loss blackout reload)
# Each is used equally often.
readonly MIXED_SIZES=0,64,1-256,1-1k,1-4k,1-4k,4k-20k,20k-128k

declare -A opt=(
	[count]=20 [time]=3600 [seed]=$((SRANDOM % 1000000000)) [means]='' [disturb]='' [json]=''
	[sockets]='' [rate]='' [window]='' [size]=$MIXED_SIZES [dead-host]=''
	[patience]=180 [tolerance]=''
	[kernel]='' [rdma]='' [guests]='' [cpus]='' [netdev]='' [model]='' [adapters]='' [in-guest]=''
	[device]='' [driver]='' [module]='' [peer]='' [peer-shell]='' [spare]='' [dry-run]=''
)

usage() {
	local cycle="removes an RDMA device and brings it back"

	[[ $kind == hotplug ]] || cycle="unloads rds_ib_rs with a link up, often racing a removal"
	cat <<-END
		usage: scripts/stress-$kind [OPTION...]                 in the lab's guests
		       scripts/stress-$kind --device NAME [OPTION...]   on this machine, as root

		Each cycle $cycle,
		with checked two-way traffic beside a stopped reader and a dead host. See docs/stress.md.

		  --count N         cycles (20)
		  --time SECONDS    start no cycle after this long (3600)
		  --seed N          repeat an earlier run's choices
		  --means LIST      of removal: link,netdev,driver,pci (all that apply, but for pci)
		  --disturb LIST    address,kill,rdma,loss,blackout,reload, or none (all that apply)
		  --sockets N       at each end (64; in the lab 4)
		  --rate N          messages a second from each end (no limit)
		  --window N        unconfirmed messages on a socket (16; in the lab 4)
		  --size LIST       of messages, as for rdsctl stress ($MIXED_SIZES)
		  --dead-host ADDR  an unused address of the subnet, or none (none; in the lab 192.0.2.99)
		  --patience S      fail if a step takes longer (180)
		  --tolerance KIB   fail if more memory than this is missing at the end
		  --json            print the result as one line of JSON

		In the lab:
		  --kernel debug|stock   --rdma rxe|siw   --guests 1|2   --cpus N   --netdev nic|dummy
		  --model strict
		  --adapters 2      pull the adapter that the link is on, and expect it to fail over

		On this machine. ALL THAT USE THE DEVICE ARE DISRUPTED:
		  --device NAME     the RDMA device, as in /sys/class/infiniband
		  --dry-run         say what the run would hit, and change nothing
		  --driver MODULE   an adapter's RDMA driver, for the means "driver"
		  --module FILE     rds_ib_rs.ko, if modprobe does not find it
		  --peer ADDRESS    a second host, whose module is reloaded too
		  --peer-shell CMD  runs a command there, as in 'ssh root@host'
		  --spare ADDRESS   an unused one that the peer can reach, for the disturbance "address"

		Exit status: 0 passed, 1 failed, 2 could not be run.
	END
}

say() {
	printf 'stress-%s: %s\n' "$kind" "$*" >&2
}

refuse() {
	say "$@"
	exit 2
}

# is_among WORD CHOICE...
is_among() {
	local choice

	for choice in "${@:2}"; do
		[[ $1 != "$choice" ]] || return 0
	done
	return 1
}

# check_list NAME LIST CHOICE...
check_list() {
	local word words

	IFS=, read -ra words <<<"$2"
	for word in "${words[@]}"; do
		is_among "$word" "${@:3}" || refuse "--$1 takes ${*:3}; not '$word'"
	done
}

# check_value NAME VALUE
check_value() {
	local choices

	case $1 in
	seed | tolerance) [[ $2 =~ ^(0|[1-9][0-9]{0,8})$ ]] || refuse "--$1 needs a number, not '$2'" ;;
	count | time | cpus | sockets | rate | window | patience)
		[[ $2 =~ ^[1-9][0-9]{0,8}$ ]] || refuse "--$1 needs a positive number, not '$2'"
		;;
	means) check_list "$1" "$2" "${ALL_MEANS[@]}" ;;
	disturb) [[ $2 == none ]] || check_list "$1" "$2" "${ALL_DISTURBANCES[@]}" ;;
	device | driver) [[ $2 =~ ^[[:alnum:]_][[:alnum:]_.:-]*$ ]] || refuse "--$1: '$2' is no name" ;;
	size) [[ $2, =~ ^([0-9]+[kM]?(-[0-9]+[kM]?)?,)+$ ]] || refuse "--$1 needs sizes and ranges, not '$2'" ;;
	dead-host) [[ $2 != none ]] || return 0 ;&
	peer | spare)
		[[ $2. =~ ^((25[0-5]|(2[0-4]|1[0-9]|[1-9])?[0-9])\.){4}$ ]] ||
			refuse "--$1 needs an IPv4 address, not '$2'"
		;;
	kernel) choices=(debug stock) ;;&
	rdma) choices=(rxe siw) ;;&
	guests | adapters) choices=(1 2) ;;&
	netdev) choices=(nic dummy) ;;&
	model) choices=(strict) ;;&
	kernel | rdma | guests | adapters | netdev | model)
		is_among "$2" "${choices[@]}" || refuse "--$1 takes one of: ${choices[*]}"
		;;
	esac
}

check_combination() {
	local name

	if [[ ! ${opt[device]} ]]; then
		for name in driver module peer peer-shell spare dry-run in-guest; do
			[[ ! ${opt[$name]} ]] || refuse "--$name needs --device"
		done
		[[ ${opt[guests]}${opt[netdev]} != 2dummy ]] || refuse "a dummy netdev reaches no second guest"
		[[ ${opt[kernel]}${opt[rdma]} != stocksiw ]] || refuse "the stock kernel has no siw"
	elif [[ ! ${opt[in-guest]} ]]; then
		for name in kernel rdma guests adapters cpus netdev model; do
			[[ ! ${opt[$name]} ]] || refuse "--$name is for the lab, and --device for this machine"
		done
	fi
	if [[ ${opt[adapters]} == 2 ]]; then
		[[ $kind == hotplug && ${opt[netdev]} != dummy ]] || refuse "--adapters 2 is for stress-hotplug on NICs"
		: "${opt[means]:=link}" "${opt[disturb]:=kill,rdma}"
		check_list "means with --adapters 2" "${opt[means]}" link
		check_list "disturb with --adapters 2" "${opt[disturb]}" kill rdma none
	fi
	[[ ${opt[peer]:+1} == "${opt[peer-shell]:+1}" ]] || refuse "--peer and --peer-shell go together"
}

# parse_options KIND OPTION...
parse_options() {
	local name value

	kind=$1
	shift
	while (($#)); do
		name=${1#--}
		name=${name%%=*}
		case $1 in
		-h | --help)
			usage
			exit 0
			;;
		--json | --dry-run | --in-guest) value=1 ;;
		--json=* | --dry-run=* | --in-guest=*) refuse "--$name takes no value" ;;
		--?*=*) value=${1#*=} ;;
		--?*) value=${2-} && (($# > 1)) && shift ;;
		*) refuse "unexpected '$1'; see --help" ;;
		esac
		shift
		is_among "$name" "${!opt[@]}" || refuse "unknown option --$name; see --help"
		[[ $value ]] || refuse "--$name needs a value"
		check_value "$name" "$value"
		opt[$name]=$value
	done
	check_combination
	if [[ ${opt[device]} ]]; then
		: "${opt[sockets]:=64}" "${opt[window]:=16}" "${opt[dead-host]:=none}"
	else
		# A message costs an emulated KASAN guest 15 ms, and each cycle waits for a whole window.
		: "${opt[sockets]:=4}" "${opt[window]:=4}" "${opt[dead-host]:=192.0.2.99}"
	fi
}
