/* SPDX-License-Identifier: MIT */
/* All of the harness, and the system headers that nearly every test needs. */
#ifndef HARNESS_H
#define HARNESS_H

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "probe.h"
#include "process.h"
#include "raw.h"
#include "region.h"

#endif
