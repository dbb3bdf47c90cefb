# SPDX-License-Identifier: GPL-2.0
"""Our module beside the C modules."""
