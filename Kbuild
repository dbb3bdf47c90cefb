# SPDX-License-Identifier: GPL-2.0

obj-m := rds_ib_rs.o
rds_ib_rs-y := crate.o kapi/shim.o kapi/trace.o

# define_trace.h includes kapi/trace.h again.
CFLAGS_kapi/trace.o := -I$(src)

# Fault injection and hold points for the selftests; see kapi/hooks.rs.
ifeq ($(RDS_IB_RS_TEST_HOOKS),y)
rds_ib_rs-y += kapi/hooks.o
rustflags-y += --cfg test_hooks
endif

targets += kapi/layout.s kapi/bindings.rs
clean-files += kapi/layout.h

# A module cannot share its name with one of its objects.
$(obj)/crate.o: export KAPI_BINDINGS := $(abspath $(obj))/kapi/bindings.rs
$(obj)/crate.o: $(src)/rds_ib_rs.rs $(obj)/kapi/bindings.rs FORCE
	+$(call if_changed_rule,rustc_o_rs)

# The layouts as the kernel's own compiler sees them, for kapi/ffi.rs to check bindgen's against.
$(obj)/kapi/layout.h: $(obj)/kapi/layout.s FORCE
	$(call filechk,offsets,__KAPI_LAYOUT_H__)

# Without a target, libclang reads the headers as this machine's. The names are rust/Makefile's.
kapi_target_x86 := x86_64-linux-gnu
kapi_target_arm64 := aarch64-linux-gnu

# libclang gets only the flags that decide a layout, as it does not know all of GCC's.
quiet_cmd_kapi_bindgen = BINDGEN $@
      cmd_kapi_bindgen = $(BINDGEN) $< --rust-target 1.85 --use-core \
	--ctypes-prefix kernel::ffi --no-layout-tests --no-doc-comments --no-debug '.*' \
	--no-prepend-enum-name --formatter none \
	$$(grep -v '^\#' $(src)/kapi/bindgen_parameters) -o $@ -- \
	$(addprefix --target=,$(kapi_target_$(SRCARCH))) \
	$(NOSTDINC_FLAGS) $(LINUXINCLUDE) -include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -std=% -m64 -fms-% -fshort-wchar -funsigned-char,$(c_flags)) \
	-include $(obj)/kapi/layout.h -w -fno-builtin -D__BINDGEN__ -DMODULE

$(obj)/kapi/bindings.rs: $(src)/kapi/shim.h $(src)/kapi/bindgen_parameters \
		$(obj)/kapi/layout.h $(obj)/kapi/layout.s FORCE
	$(call if_changed,kapi_bindgen)
