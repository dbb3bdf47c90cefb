#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# build-rdsctl.sh: put rdsctl, its manual pages and its completions in target/rdsctl, so that
# installing them, perhaps as another user, needs no cargo.
set -euo pipefail
cd "$(dirname "$0")/.."

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-tools/target}
rm -rf target/rdsctl
"${CARGO:-cargo}" build --release --locked --manifest-path=tools/Cargo.toml --workspace --bin=rdsctl
mkdir -p target/rdsctl
"$CARGO_TARGET_DIR/release/rdsctl" generate target/rdsctl
cp "$CARGO_TARGET_DIR/release/rdsctl" target/rdsctl/
