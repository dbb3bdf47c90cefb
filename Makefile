# SPDX-License-Identifier: GPL-2.0
#
# To build and install (docs/install.md):
#
#   make [KDIR=DIR]      the module and, if there is a cargo, rdsctl
#   make modules [KDIR=DIR] [ARCH=arm64 LLVM=1]
#   make rdsctl
#   make install [DESTDIR=DIR] [PREFIX=DIR] [SIGN_KEY=FILE SIGN_CERT=FILE]
#   make uninstall [DESTDIR=DIR] [PREFIX=DIR]
#   make deb [OUT=DIR]   the Debian packages, in dist/
#   make clean
#
# These use the lab, which sets itself up (docs/lab.md):
#
#   make demo
#   make test [KERNEL=stock] [T=NAME[:CASE]]
#   make kselftest [T=NAME]
#   make lint [KERNEL=stock]
#   make bench [OUT=DIR]
#   make conformance
#   make mutants
#   make soak [JOBS=N]
#   make module [KERNEL=stock] [HOOKS=1] [CLIPPY=1]

KDIR ?= /lib/modules/$(shell uname -r)/build
KERNEL ?= debug
PREFIX ?= /usr/local
CARGO ?= cargo

# A path as one word for the shell, with a leading ~ expanded.
path = '$(subst ','\'',$(if $(filter ~/%,$(firstword $1)),$(HOME)$(patsubst ~%,%,$1),$1))'

# A module must be built with the compiler that built its kernel.
config = $(wildcard $(KDIR)/.config) /dev/null
kernel_cc = $(shell sed -n 's/^CONFIG_CC_VERSION_TEXT="\([^ ]*gcc[^ ]*\).*/\1/p' $(config))
ifeq ($(origin CC)$(LLVM)$(CROSS_COMPILE),default)
toolchain = $(if $(shell grep '^CONFIG_CC_IS_CLANG=y' $(config)),LLVM=1, \
	$(addprefix CC=,$(notdir $(shell which $(kernel_cc) 2>/dev/null))))
endif

.PHONY: all modules rdsctl install uninstall deb clean
.PHONY: demo test kselftest lint module bench conformance mutants soak

# The module needs neither cargo nor a network, so it does not fail with rdsctl, which needs both.
# With MO=DIR, nothing is written here.
all: modules
ifndef MO
	@command -v $(CARGO) >/dev/null && packaging/build-rdsctl.sh || \
		echo "rds_ib_rs: the module is built, but not rdsctl, which needs cargo 1.85 or later" >&2
endif

modules:
	+@packaging/kbuild.sh $(call path,$(KDIR)) M=$(call path,$(CURDIR)) $(toolchain) modules

rdsctl:
	@packaging/build-rdsctl.sh

install uninstall:
	@$(foreach name,KDIR DESTDIR PREFIX,$(name)=$(call path,$($(name)))) packaging/install.sh $@

deb:
	@packaging/build-deb.sh $(call path,$(or $(OUT),dist))

clean:
	rm -rf target/rdsctl
	if [ -e $(KDIR)/Makefile ]; then $(MAKE) -C $(KDIR) M=$(CURDIR) $(toolchain) clean; \
	elif [ -e modules.order ]; then echo "name the kernel tree with KDIR=DIR" >&2; exit 1; fi

demo:
	@scripts/demo

test:
	@scripts/test --kernel $(KERNEL) $(T)

kselftest:
	@scripts/kselftest $(T)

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
