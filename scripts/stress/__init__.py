# SPDX-License-Identifier: GPL-2.0
"""The host's side of the long runs: scripts/soak."""
