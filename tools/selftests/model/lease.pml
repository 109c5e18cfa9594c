/* SPDX-License-Identifier: MIT */
/*
 * A program allocates and frees in a lease while the module ends it, on a CPU that
 * reorders: the program's store to an address may reach memory at any later time, and
 * the module's load of one may be made at any earlier time, unless a barrier forbids it.
 * The program may stop for good between any two steps. Each macro below removes one
 * safeguard, and must make the check fail.
 *
 *   RELAXED_SWAP      the program's compare-and-swap is no barrier
 *   RELAXED_EXCHANGE  the module's exchange is no barrier
 *   PROGRAM_STORES    the program tests a state and then stores it
 *   MODULE_STORES     the module loads a state and then stores it
 *   SILENT_RETIRE     the program uses pending memory again without changing the state
 */
#define ENTRIES	2
#define CELLS	2
#define CALLS	5
#define NOWHERE	CELLS

mtype = { TAKEN, VACANT, LIVE, PENDING };

/* The shared table, and the stores to it that are on their way. */
mtype state[ENTRIES] = VACANT;
byte address[ENTRIES] = NOWHERE, buffered[ENTRIES] = NOWHERE;

/* What the program has been told is its own, and what the module has concluded. */
mtype held[ENTRIES] = VACANT;
byte place[ENTRIES] = NOWHERE, adopted[ENTRIES] = NOWHERE;
bool ended;

inline land(e) {
	if
	:: buffered[e] != NOWHERE -> address[e] = buffered[e]; buffered[e] = NOWHERE
	:: else
	fi
}

inline swap(e, from, to, cell) {
#ifndef RELAXED_SWAP
	atomic { land(e) }
#endif
#ifdef PROGRAM_STORES
	swapped = state[e] == from;
	atomic {
#else
	atomic {
		swapped = state[e] == from;
#endif
		if
		:: swapped -> state[e] = to; held[e] = to; place[e] = cell
		:: else
		fi
	}
}

active proctype memory() {
end:	do
	:: atomic { buffered[0] != NOWHERE -> land(0) }
	:: atomic { buffered[1] != NOWHERE -> land(1) }
	od
}

active proctype program() {
	byte calls, e, cell;
	bool swapped = true;

	do
	:: calls < CALLS && swapped ->
		calls++;
		select(e : 0 .. ENTRIES - 1);
		select(cell : 0 .. CELLS - 1);
		if
		:: held[e] == VACANT && place[0] != cell && place[1] != cell ->
			buffered[e] = cell;
			swap(e, VACANT, LIVE, cell)
		:: held[e] == LIVE -> swap(e, LIVE, VACANT, NOWHERE)
		:: held[e] == LIVE -> swap(e, LIVE, PENDING, place[e])
#ifdef SILENT_RETIRE
		:: held[e] == PENDING -> atomic { held[e] = TAKEN; place[e] = NOWHERE }
#else
		:: held[e] == PENDING -> swap(e, PENDING, VACANT, NOWHERE)
#endif
		:: else
		fi
	:: break
	od
}

active proctype module() {
	byte e, cell;
	mtype found;

	for (e : 0 .. ENTRIES - 1) {
#ifdef RELAXED_EXCHANGE
		cell = address[e];
#endif
#ifdef MODULE_STORES
		found = state[e];
		state[e] = TAKEN;
#else
		atomic { found = state[e]; state[e] = TAKEN }
#endif
#ifndef RELAXED_EXCHANGE
		cell = address[e];
#endif
		/* A block that overlaps one already adopted is nonsense, and is dropped. */
		if
		:: found != VACANT && adopted[0] != cell -> adopted[e] = cell
		:: else
		fi
	}
	ended = true
}

/* Once the lease has ended, the module has exactly the program's blocks, and the rest is idle. */
active proctype check() {
end:	atomic { ended && (adopted[0] != place[0] || adopted[1] != place[1]) &&
		 held[0] != TAKEN && held[1] != TAKEN ||
		 ended && (place[0] != NOWHERE && adopted[0] != place[0] ||
			   place[1] != NOWHERE && adopted[1] != place[1]) -> assert(false) }
}
