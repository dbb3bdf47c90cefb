# SPDX-License-Identifier: GPL-2.0
#
# The selftests as kselftests (docs/testing.md). KSRC is the kernel's source; only its
# tools/testing/selftests is read.
#
#   make KSRC=DIR                               build the test programs
#   make KSRC=DIR run_tests                     run the tests from here, as root
#   make KSRC=DIR install_tree TREE=DIR         install them, with run_kselftest.sh

KSRC ?= /lib/modules/$(shell uname -r)/source
KSELFTESTS := $(KSRC)/tools/testing/selftests
ifeq ($(wildcard $(KSELFTESTS)/lib.mk),)
$(error $(KSELFTESTS)/lib.mk is missing: name the kernel's source with KSRC=DIR)
endif

COLLECTION := rds_ib_rs
TOOLS := $(abspath ../tools)
OUTPUT ?= $(abspath ../target/selftests)
CARGO ?= cargo
CARGO_TARGET_DIR ?= $(TOOLS)/target
export CARGO_TARGET_DIR

RUST_PROGRAMS := rdsctl rds-cat rds-channels rds-selftest rds-transfers
C_PROGRAMS := verbs-peer
ifneq ($(filter x86_64-%,$(shell $(CROSS_COMPILE)gcc -dumpmachine)),)
C_PROGRAMS += compat-calls
endif

TEST_PROGS := $(filter-out lib/%,$(sort $(wildcard */*.sh)))
TEST_GEN_FILES := $(RUST_PROGRAMS) $(C_PROGRAMS)
# These are installed beside the collection, so that ../lib is right in both trees.
TEST_INCLUDES := $(wildcard lib/*)
export SRC_PATH ?= $(CURDIR)
OBJ_PATH ?= $(abspath $(INSTALL_PATH)/..)

CFLAGS += -O2 -Wall -I../include
vpath %.c $(shell find $(TOOLS) -name target -prune -o -name '*.c' -printf '%h\n')

include $(KSELFTESTS)/lib.mk

$(OUTPUT)/verbs-peer: LDLIBS += -lrdmacm -libverbs

$(TEST_GEN_FILES): | $(OUTPUT)
$(OUTPUT):
	mkdir -p $@

$(addprefix $(OUTPUT)/,$(RUST_PROGRAMS)): cargo_build
	$(Q)cp $(CARGO_TARGET_DIR)/release/$(@F) $@

cargo_build:
	$(Q)$(CARGO) build --release --locked --workspace --manifest-path=$(TOOLS)/Cargo.toml

# The runner reads `settings` only in an installed tree.
run_tests: export PATH := $(OUTPUT):$(PATH)
run_tests: export kselftest_override_timeout := $(shell sed -n 's/^timeout=//p' settings)

# What the kernel's own `make install` does around a collection.
install_tree:
	$(if $(TREE),,$(error name the directory to install in with TREE=DIR))
	$(Q)$(MAKE) install INSTALL_PATH=$(abspath $(TREE))/$(COLLECTION)
	$(Q)install -D -t $(TREE) $(KSELFTESTS)/run_kselftest.sh
	$(Q)install -D -t $(TREE)/kselftest \
		$(addprefix $(KSELFTESTS)/kselftest/,runner.sh prefix.pl ktap_helpers.sh)
	$(Q)$(MAKE) -s emit_tests >$(TREE)/kselftest-list.txt

.PHONY: cargo_build install_tree
