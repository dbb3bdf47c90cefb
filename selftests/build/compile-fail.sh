#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The wrong order does not compile: each mistake in compile-fail/ draws its own error,
# and the same code without it compiles. So do the examples in the documentation of kapi/.
#
# guest: none
# timeout: 600

source "${BASH_SOURCE%/*}/../lib/lib.sh"

readonly CASES=selftests/compile-fail

# check CRATE [MISTAKES]: type-check a crate with the kernel's flags and kapi's bindings.
# CRATE is a path in the lab's root, or relative to the module's objects.
check() {
	# shellcheck disable=SC2016
	scripts/in-root --kernel "$LAB_KERNEL" bash -ec '
		cd "$OUT/$1"
		mkdir -p compile-fail
		! grep -q ^CONFIG_CC_IS_CLANG=y "$KDIR/.config" || export LLVM=1
		KAPI_OBJECTS=$PWD/kapi make -s -C "$KDIR" M="/src/$2" \
			MO="$PWD/compile-fail" CRATE="$(realpath "$3")" WRONG="${4-}"
	' - "$objects" "$CASES" "$@" 2>&1
}

test_the_right_way_compiles() {
	check "/src/$CASES/cases.rs"
}

test_the_examples_compile() {
	local crate=$objects_on_host/examples.rs

	defer rm -f "$crate"
	printf '%s\n' '#![allow(unused)] #[path = "/src/kapi/mod.rs"] mod kapi;' \
		'const __LOG_PREFIX: &[u8] = b"\0";' >"$crate"
	find kapi -name '*.rs' -exec awk '
		/^\/\/\/ ```$/ { print (on = !on) ? "mod example" ++n " { use kernel::prelude::*;" : "}"; next }
		on { print substr($0, 5) }' {} + >>"$crate"
	(($(grep -c '^mod example' "$crate") >= 6)) || fail "too few examples: $(<"$crate")"
	check examples.rs
}

# draws NAME FILE [CODE] TEXT...: the mistake NAME draws that error, in FILE, and no other.
draws() {
	local name=$1 file=$2 expected='error: ' output errors

	shift 2
	[[ $1 != E0* ]] || { expected="error[$1]: " && shift; }
	output=$(<"$objects_on_host/compile-fail/$name.said")
	[[ $output != *'status 0' ]] || fail "it compiles"
	mapfile -t errors < <(grep -E '^[^ ]+\.rs:[0-9:]+ error' <<<"$output")
	[[ ${#errors[@]} == 1 && ${errors[0]} == *"$file:"*"$expected"*"$*"* ]] ||
		fail "expected only '$expected$*' in $file, and got: $output"
	echo "${errors[0]}"
}

# Not even an `allow` lets a file outside kapi/ use unsafe code.
test_unsafe_code_is_confined_to_kapi() {
	local copy=$objects_on_host/unsafe file output
	local -a files

	defer rm -rf "$copy"
	mkdir -p "$copy"
	mapfile -t files < <(find . -name '*.rs' ! -path './tools/*' ! -path './selftests/*')
	cp --parents "${files[@]}" "$copy"
	mapfile -t files < <(printf '%s\n' "${files[@]#./}" | grep -v -e ^kapi/ -e ^rds_ib_rs.rs)
	((${#files[@]} > 10)) || fail "too few sources: ${files[*]}"
	for file in "${files[@]}"; do
		echo '#[allow(unsafe_code)] unsafe fn sneak() {}' >>"$copy/$file"
	done

	output=$(check "unsafe/rds_ib_rs.rs") && fail "it compiles"
	for file in "${files[@]}"; do
		expect_match "the errors" "$output" "/$file:[0-9:]+ error\[E0453\]: allow\(unsafe_code\)"
	done
}

module=$(scripts/build-module --kernel "$LAB_KERNEL") || exit 1
objects_on_host=${module%/*}
objects=${objects_on_host#*/checkouts/*/}

mistakes=
while IFS=: read -r file line; do
	[[ $line =~ wrong\ =\ \"([a-z0-9_]+)\".*//\ (.*) ]] || continue
	read -ra words <<<"${BASH_REMATCH[2]}"
	add_case "${BASH_REMATCH[1]}" draws "${BASH_REMATCH[1]}" "${file##*/}" "${words[@]}"
	[[ ${SELFTEST_CASES:-${BASH_REMATCH[1]}} != "${BASH_REMATCH[1]}" ]] || mistakes+=" ${BASH_REMATCH[1]}"
done < <(grep '^ *#\[cfg(.*wrong = ' "$CASES"/*.rs)

# All in one make, which takes as long to start as the compiler to check.
rm -f "$objects_on_host"/compile-fail/*.said
[[ ! $mistakes ]] || check "/src/$CASES/cases.rs" "$mistakes" || exit 1

run_cases
