#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# enter.sh ROOT [ro|rw SOURCE TARGET]... -- [NAME=VALUE]... CMD...
#
# Run CMD in ROOT. The caller has made a mount namespace and a PID namespace.
set -eu

root=$1
shift

mount -t proc proc "$root/proc"
mount -t tmpfs tmp "$root/tmp"
mount -t tmpfs -o mode=755 dev "$root/dev"
mkdir "$root/dev/pts"
mkdir -m 1777 "$root/dev/shm"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
ln -s /proc/self/fd pts/ptmx "$root/dev/"
cp -a /dev/{null,zero,full,random,urandom,tty,stdin,stdout,stderr} "$root/dev/"

while [[ $1 != -- ]]; do
	target=$root$3
	if [[ ! -e $target ]]; then
		mkdir -p "${target%/*}"
		if [[ -d $2 ]]; then mkdir -p "$target"; else touch "$target"; fi
	fi
	mount -o "bind,$1" "$2" "$target"
	shift 3
done
shift

# This shell stays as process 1, where CMD would be deaf to most signals.
chroot "$root" /usr/bin/env -i -C /src "$@"
exit
