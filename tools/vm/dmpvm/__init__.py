# SPDX-License-Identifier: MIT
"""Fetch and build kernels, boot them as guests, and run tests in them."""
