# SPDX-License-Identifier: GPL-2.0
"""The lab: builds kernels, the module and the tools, and runs them in guests."""
