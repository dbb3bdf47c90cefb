# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What a run leaves behind in one kernel. Both looks are taken with the module unloaded.

# See "Leaks" in docs/stress.md.
readonly PAGE_OWNERS=/sys/kernel/debug/page_owner_stacks/show_stacks
TOLERANCE_KIB=2048
[[ ! -r $PAGE_OWNERS ]] || TOLERANCE_KIB=256

# Print the KiB of the pages that kmemleak cannot vouch for, and that are no cache of the kernel.
kib_by_owner() {
	local others='allocate_slab|folio_alloc|pte_alloc|pmd_alloc|change_page_attr'

	# KASAN's shadow and stack traces; and each worker's stack, and its buffer for siw's TCP.
	others+='|kasan_populate|stack_depot|register_dummy_stack|dup_task_struct|sk_page_frag_refill'
	awk -v page="$(getconf PAGESIZE)" -v others="$others" '
		$1 == "nr_base_pages:" { kib += is_other ? 0 : $2 * page / 1024; is_other = 0; next }
		$1 ~ others { is_other = 1 }
		END { printf "%d\n", kib }
	' "$PAGE_OWNERS"
}

# Print the KiB that no counter of the kernel owns up to: pages that drivers took for themselves.
unowned_kib() {
	if [[ -r $PAGE_OWNERS ]]; then
		kib_by_owner
	else
		kib_outside Active Inactive Unevictable Slab PageTables VmallocUsed Hugetlb
	fi
}

# audit_begin DIRECTORY
audit_begin() {
	local mark="stress: run $SRANDOM begins" held

	echo "$mark" >/dev/kmsg
	held=$(no_rdma_resources)
	held=${held//[^$'\n']/}${held:+x}
	printf '%s\n' "$mark" "${#held}" "$(unowned_kib)" "$(pinned_pages)" >"$1/baseline"
}

# audit_end DIRECTORY: print "REPORTS LEAKED_OBJECTS MISSING_KIB TOLERANCE_KIB", and the
# findings themselves on standard error.
audit_end() {
	local baseline held leaks=0 found log patterns reports

	mapfile -t baseline <"$1/baseline" || return
	if ! found=$(no_rdma_resources); then
		[[ $found ]] || return 1
		held=${found//[^$'\n']/}x
		leaks=$((${#held} > baseline[1] ? ${#held} - baseline[1] : 0))
		((leaks == 0)) || echo "$found" >&2
	fi
	held=$(($(pinned_pages) - baseline[3]))
	if ((held > 0)); then
		echo "$held pages of processes are still pinned" >&2
		leaks=$((leaks + held))
	fi
	if ! found=$(no_leaks); then
		echo "$found" >&2
		leaks=$((leaks + $(grep -c '^unreferenced object' <<<"$found")))
	fi

	log=$(dmesg --notime) || return
	log=$(awk -v mark="${baseline[0]}" '$0 == mark { n = 0 } { kept[n++] = $0 }
		END { for (i = 0; i < n; i++) print kept[i] }' <<<"$log")
	patterns=$(sed -E '/^(#|$)/d; s/.*/^ *(&)/' "$TOP/selftests/lib/kernel-reports") || return
	reports=$(grep -cE "$patterns" <<<"$log") && grep -E -A40 "$patterns" <<<"$log" >&2

	echo "$reports $leaks $(($(unowned_kib) - baseline[2])) $TOLERANCE_KIB"
}
