# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# Our module, on either host: how it was found, and making it so again.

readonly C_MODULES_ADVICE='the C modules are loaded, and unloading them can crash the host. Reboot
  without them, as "Moving a cluster from the C modules" in docs/install.md describes.'

has_c_modules() { [[ -d /sys/module/rds ]]; }
is_loaded() { [[ -d /sys/module/rds_ib_rs ]]; }

is_unused() {
	local users

	read -r users </sys/module/rds_ib_rs/refcnt && ((users == 0))
}

# print_values FILE...: print "FILE VALUE" for each that can be read.
print_values() {
	local file value

	for file; do
		if read -r value <"$file"; then echo "$file $value"; fi
	done 2>/dev/null
}

# write_values: the reverse, from standard input. It writes only what differs.
write_values() {
	local file value present status=0

	while read -r file value; do
		[[ $file ]] || continue
		read -r present <"$file" && [[ $present == "$value" ]] && continue
		echo "$value" >"$file" || status=1
	done
	return "$status"
}

# save_module DIRECTORY: note whether it is loaded, and its sysctls, which an unload resets.
save_module() {
	local sysctls

	is_loaded || return 0
	mapfile -t sysctls < <(find /proc/sys/net/rds -type f -perm -u=w)
	print_values "${sysctls[@]}" >"$1/sysctls"
}

# restore_module DIRECTORY CMD...: if it was loaded, load it with CMD, and set its sysctls.
restore_module() {
	[[ -e $1/sysctls ]] || return 0
	is_loaded || "${@:2}" || return 1
	write_values <"$1/sysctls"
}
