# SPDX-License-Identifier: MIT
"""Every command against the module, in a guest. The cases are in the cases_*.py files."""

import cases_admin
import cases_containers
import cases_growth
import cases_leaks
import cases_replay
import cases_reports
import cases_why
from actor import clear
from harness import main

main({**vars(cases_replay), **vars(cases_why), **vars(cases_reports), **vars(cases_admin),
      **vars(cases_leaks), **vars(cases_growth), **vars(cases_containers)}, clear)
