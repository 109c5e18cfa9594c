# SPDX-License-Identifier: MIT
"""Measures devmempool beside its peers, and holds the figures against the targets."""
