#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# make-metadata.sh HEADERS TARBALL RUSTC BINDGEN JOBS: fill the current directory with a kernel
# tree that is Debian's HEADERS plus the Rust metadata, made from the source in TARBALL.
#
# The headers have the configuration, the generated files and the build's programs, so only rust/
# is compiled, as if it were an external module. A Rust symbol's name depends on the source, the
# configuration and the compiler, and not on any path, so the names match the kernel's.
#
# Any change to this file makes every cached tree stale.
set -euo pipefail

headers=$1 tarball=$2 rustc=$3 bindgen=$4 jobs=$5

# The bindings include a few private headers of drivers.
xz --decompress --stdout --threads="$jobs" "$tarball" |
	tar --extract --no-same-owner --strip-components=1 --wildcards --no-wildcards-match-slash \
		'*/'{rust,scripts/{generate_rust_target.rs,rust_is_available*},drivers/{base,android}}

# Other architectures use a target that is built into rustc, and the generator refuses them.
if grep -q '^CONFIG_X86=y' "$headers/include/config/auto.conf"; then
	"$rustc" --edition=2021 -o generate_rust_target scripts/generate_rust_target.rs
	./generate_rust_target <"$headers/include/config/auto.conf" >scripts/target.json
	rm generate_rust_target
fi
# The build would ask this of a file that Debian's headers lack.
libclang=$("$bindgen" scripts/rust_is_available_bindgen_libclang.h 2>&1 |
	sed -n 's/.*clang version \([0-9]*\).*/\1/p')
rm scripts/*rust*

ln -s "$headers"/{.config,.kernelvariables,Module.symvers,arch,include,tools} .
ln -s "$headers"/scripts/* scripts/
[[ ! -e $headers/vmlinux ]] || ln -s "$headers/vmlinux" .
# shellcheck disable=SC2016
sed 's/^KBUILD_OUTPUT *=.*/KBUILD_OUTPUT := $(dir $(realpath $(lastword $(MAKEFILE_LIST))))/' \
	"$headers/Makefile" >Makefile
echo 'obj-y := rust/' >Kbuild

# Whatever the caller's make was told is meant for the module.
env -i PATH="$PATH" HOME="${HOME-}" ${RUST_LIB_SRC:+"RUST_LIB_SRC=$RUST_LIB_SRC"} \
	make -j"$jobs" M="$PWD" RUSTC="$rustc" BINDGEN="$bindgen --formatter=none" \
	libclang_maj_ver="$libclang" KCPPFLAGS=-Irust/bindings rust/kernel.o

rm -r Kbuild drivers
find rust ! -type d ! -name '*.rmeta' ! -name '*.so' -delete
find rust -type d -empty -delete
