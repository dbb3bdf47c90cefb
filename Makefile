# SPDX-License-Identifier: GPL-2.0
#
#   make [KDIR=DIR]      build the module against a kernel tree, without the lab
#   make clean
#
# These use the lab, which sets itself up (docs/lab.md):
#
#   make demo
#   make test [KERNEL=stock] [T=NAME[:CASE]]
#   make lint [KERNEL=stock]
#   make bench [OUT=DIR]
#   make conformance
#   make mutants
#   make soak [JOBS=N]
#   make module [KERNEL=stock] [HOOKS=1] [CLIPPY=1]

KDIR ?= /lib/modules/$(shell uname -r)/build
KERNEL ?= debug

# A module must be built with the compiler that built its kernel.
config = $(wildcard $(KDIR)/.config) /dev/null
kernel_cc = $(shell sed -n 's/^CONFIG_CC_VERSION_TEXT="\([^ ]*gcc[^ ]*\).*/\1/p' $(config))
ifeq ($(origin CC)$(LLVM)$(CROSS_COMPILE),default)
toolchain = $(if $(shell grep '^CONFIG_CC_IS_CLANG=y' $(config)),LLVM=1, \
	$(addprefix CC=,$(notdir $(shell which $(kernel_cc) 2>/dev/null))))
endif

.PHONY: modules clean demo test lint module bench conformance mutants soak

modules:
	@scripts/lab/check-kdir.sh $(KDIR)
	$(MAKE) -C $(KDIR) M=$(CURDIR) $(toolchain) modules

clean:
	if [ -e $(KDIR)/Makefile ]; then $(MAKE) -C $(KDIR) M=$(CURDIR) $(toolchain) clean; \
	elif [ -e modules.order ]; then echo "name the kernel tree with KDIR=DIR" >&2; exit 1; fi

demo:
	@scripts/demo

test:
	@scripts/test --kernel $(KERNEL) $(T)

lint:
	@scripts/lint --kernel $(KERNEL)

module:
	@scripts/build-module --kernel $(KERNEL) $(if $(HOOKS),--hooks) $(if $(CLIPPY),--clippy)

bench:
	@scripts/bench $(if $(OUT),--out "$(OUT)")

conformance:
	@scripts/conformance

mutants:
	@scripts/mutants

soak:
	@scripts/soak $(if $(JOBS),--jobs $(JOBS))
