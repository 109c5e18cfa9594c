/* SPDX-License-Identifier: MIT */
/*
 * The protocol of uapi/linux/devmempool_lease.h, on CPUs that reorder. The library allocates,
 * frees, frees in flight, retires and adds references, while the module takes holes, takes a block
 * or reports one.
 *
 * - No cell is in use by the program and idle in the module, or is handed out unless it is lent.
 * - A block is freed exactly once, by the library or by the module. A reference counts exactly once.
 * - While the library is stopped, at any step, all idle memory but its call's block can be taken.
 * - A report shows a block where the block is.
 *
 * The library's stores wait in a queue, and reach memory in any order that release allows. So its
 * loads pass its stores. The module's accesses are written in each order that its barriers allow.
 * Without any one of the safeguards below, the check must fail. The verifier is slow to compile, so
 * it reads which one from $WITHOUT, as a number. To replay a trail, give spin -DWITHOUT=NAME.
 */
mtype = {
	nothing,

	/* The library's. */
	lock_barrier, unlock_release, tag_release, compiler_barrier,
	attention_after_lock, attention_before_reuse, attention_after_allocation,
	attention_after_free, taken_after_lock, wait_for_module, taken_references, spare_first,
	survivor_first,

	/* The module's. */
	attention_barrier, taken_barrier, lock_acquire, tag_acquire, read_barrier,
	wait_for_lock_for_holes, wait_for_lock_for_block, ipi_for_holes, ipi_for_block,
	second_taking
};

hidden mtype without;
#define HAS(safeguard)	(without != safeguard)

#ifndef CALLS
#define CALLS		2
#endif
#ifndef VISITS
#define VISITS		2
#endif
#define CELLS		5
#define NODES		5	/* the library's own, which one offer follows */
#define OFFER		NODES
#define BLOCKS		(2 + CALLS)
#define QUEUE		32

/* Tags. A block's number is never used again, as a handle is not. */
#define HOLE		1
#define PENDING		64
#define LIVE		128
#define NUMBER(tag)	((tag) & 63)

#define TAKEN_MEMORY	1
#define TAKEN_BLOCK	2
#define TAKEN_SOON	4

/* The one block that has a note. */
#define NOTED		(LIVE + 1)

/* The words that the library stores to. */
#define TAG(n)		(3 * (n))
#define START(n)	(3 * (n) + 1)
#define END(n)		(3 * (n) + 2)
#define LOCK		(3 * (OFFER + 1))
#define REFERENCES	(LOCK + 1)
#define WORDS		(LOCK + 2)

#define RANGE(from, to)	((from) < (to) -> (1 << (to)) - (1 << (from)) : 0)
#define CELLS_OF(n)	RANGE(own[START(n)], own[END(n)])

/* Those words as the library sees them, and as other CPUs do. */
byte own[WORDS], memory[WORDS];

typedef Store { byte word; byte value; bool release };
Store queue[QUEUE];
byte queued;

/* The words that the module stores to. */
bool attention;
byte taken[OFFER + 1], found_references;

/* The module's own: its stream's lock, what it has lent, and what it has idle. */
bool stream_locked, unmarked;
byte lent, cached, adopted_references;

/* The truth, for the assertions. */
#define IN_LIBRARY	0
#define IN_MODULE	1
#define FREED		2
byte keeper[BLOCKS], place[BLOCKS], references;
byte live, in_flight, in_call;	/* sets of cells */
byte given;			/* the set of blocks that the program has been given */

hidden byte i, j, k;

/* Each side runs in one atomic sequence, and offers the turn before each access that is shared. */
bool modules_turn;

inline hand_over() {
	modules_turn = !modules_turn;
	modules_turn == is_module
}

inline pause() {
	do
	:: hand_over();
		if
		:: break
		:: skip
		fi
	od;
	skip
}

inline land(at) {
	memory[queue[at].word] = queue[at].value;
	queued--;
	for (j : at .. queued) {
		queue[j].word = queue[j + 1].word;
		queue[j].value = queue[j + 1].value;
		queue[j].release = queue[j + 1].release
	}
}

inline land_all() {
	do
	:: queued -> land(0)
	:: else -> break
	od;
	skip
}

inline store(target, new, ordered) {
	queue[queued].word = target;
	queue[queued].value = new;
	queue[queued].release = ordered;
	own[target] = new;
	queued++
}

#define store_tag(n, tag)	store(TAG(n), tag, HAS(tag_release))

/* Only a load can tell when a store has landed, so that is when stores land. */
inline load(source, into) {
	pause();
	do
	:: queued ->
		d_step {
			i = 0;
			do
			:: i < queued && queue[i].word != source -> i++
			:: else -> break
			od;
			landed = i < queued;
			do
			:: landed && i && queue[i].release -> land(0); i--
			:: else -> break
			od;
			if
			:: landed -> land(i)
			:: else
			fi
		}
		if
		:: !landed -> break
		:: else -> landed = false
		fi
	:: break
	od;
	into = memory[source]
}

/* The module takes what is lent of a hole, or of a pending block. */
inline take_memory(n, kind, start, end, mark) {
	if
	:: kind && kind < LIVE && !taken[n] ->
		k = RANGE(start, end) & lent;
		assert(!(k & live));
		lent = lent & ~k;
		if
		:: kind == HOLE -> assert(!(k & in_flight)); cached = cached | k
		:: else
		fi;
		taken[n] = (mark -> TAKEN_MEMORY : 0)
	:: else
	fi
}

inline adopt(id, start, end, count) {
	assert(keeper[NUMBER(id)] == IN_LIBRARY);
	assert(RANGE(start, end) == place[NUMBER(id)] && !(place[NUMBER(id)] & ~lent));
	keeper[NUMBER(id)] = IN_MODULE;
	if
	:: id == NOTED -> found_references = count; adopted_references = count
	:: else
	fi;
	taken[node] = TAKEN_BLOCK;
	lent = lent & ~place[NUMBER(id)]
}

/* An ioctl waits for the stream's lock. */
inline enter_module() {
	pause();
	do
	:: stream_locked -> hand_over()
	:: else -> break
	od;
	skip
}

/* The module may begin to take the block as soon as the ioctl has returned. */
inline wait() {
	if
	:: HAS(wait_for_module) -> enter_module(); d_step { land_all() }
	:: else
	fi;
	pause()
}

inline check_references() {
	assert(keeper[NUMBER(NOTED)] != IN_MODULE || adopted_references >= references);
	assert(adopted_references <= references + (own[LOCK] & 1 && is_module))
}

/* LEASE. It offers the last cell that is cached, and takes back an offer that was left. */
inline lease_ioctl() {
	enter_module();
	d_step {
		land_all();
		for (i : 0 .. OFFER) {
			if
			:: unmarked && HAS(second_taking) || i == OFFER ->
				take_memory(i, own[TAG(i)], own[START(i)], own[END(i)], true)
			:: else
			fi
		}
		taken[OFFER] = 0;
		own[TAG(OFFER)] = 0;
		for (i : 0 .. CELLS - 1) {
			if
			:: cached >> i == 1 ->
				own[TAG(OFFER)] = HOLE;
				own[START(OFFER)] = i;
				own[END(OFFER)] = i + 1;
				lent = lent | 1 << i;
				cached = cached & ~(1 << i)
			:: else
			fi
		}
		for (i : TAG(OFFER) .. END(OFFER)) {
			memory[i] = own[i]
		}
		unmarked = false;
		attention = false
	}
}

/* An ioctl that names the block @tag, by a caller that has the lease's lock. */
inline name_block() {
	enter_module();
	d_step {
		land_all();
		if
		:: !taken[node] ->
			assert(own[TAG(node)] == tag);
			adopt(tag, own[START(node)], own[END(node)], own[REFERENCES])
		:: else
		fi;
		assert(keeper[NUMBER(tag)] == IN_MODULE)
	}
}

/* The library then forgets the node. */
inline free_ioctl() {
	name_block();
	d_step {
		keeper[NUMBER(tag)] = FREED;
		if
		:: !(place[NUMBER(tag)] & in_flight) -> cached = cached | place[NUMBER(tag)]
		:: else
		fi;
		store_tag(node, 0);
		taken[node] = 0
	}
}

/* Sets @found to the first node for which @test, of i, holds; or to NODES. */
#define find(found, test)					\
	i = 0;							\
	do							\
	:: i < NODES && !(test) -> i++				\
	:: else -> break					\
	od;							\
	found = i

inline absorb(survivor, victim) {
	if
	:: HAS(survivor_first) ->
		d_step { store(END(survivor), own[END(victim)], false) }
		pause();
		d_step { store_tag(victim, 0) }
	:: else ->
		d_step { store_tag(victim, 0) }
		pause();
		d_step { store(END(survivor), own[END(victim)], false) }
	fi
}

/* The hole @node survives the hole above it, and the hole below it survives @node. */
inline merge() {
	d_step { find(other, own[TAG(i)] == HOLE && own[START(i)] == own[END(node)]) }
	if
	:: other < NODES -> absorb(node, other)
	:: else
	fi;
	d_step { find(other, own[TAG(i)] == HOLE && own[END(i)] == own[START(node)]) }
	if
	:: other < NODES -> absorb(other, node)
	:: else
	fi
}

/* Makes a spare node, @other, a hole; unless the lease has closed. */
inline new_hole(from, to) {
	pause();
	if
	:: attention && HAS(attention_before_reuse) -> goto unlock
	:: else
	fi;
	d_step {
		find(other, !own[TAG(i)]);
		store(START(other), from, false);
		store(END(other), to, false);
		store_tag(other, HOLE)
	}
}

inline reopen() {
	lease_ioctl();
	do
	:: d_step { find(node, taken[i] == TAKEN_MEMORY) }
		if
		:: node < NODES -> d_step { store_tag(node, 0); taken[node] = 0 }
		:: else -> break
		fi
	od;
	if
	:: own[TAG(OFFER)] ->
		new_hole(own[START(OFFER)], own[END(OFFER)]);
		d_step { store_tag(OFFER, 0); node = other }
		merge()
	:: else
	fi
}

/* The store by which a call takes effect. @seen is @attention, as the call reads it afterwards. */
inline commit(what) {
	pause();
	if
	:: HAS(compiler_barrier) ->
		d_step { store_tag(node, what) }
		pause();
		seen = attention
	:: else ->
		seen = attention;
		pause();
		d_step { store_tag(node, what) }
	fi
}

/* Sets @node to any for which the macro @test holds. With none, the call ends. */
#define choose(test)						\
	node = 0;						\
	if							\
	:: test(0)						\
	:: test(1) -> node = 1					\
	:: test(2) -> node = 2					\
	:: test(3) -> node = 3					\
	:: test(4) -> node = 4					\
	:: else -> goto unlock					\
	fi
#define IS_HOLE(n)	(own[TAG(n)] == HOLE)
#define IS_LIVE(n)	(own[TAG(n)] >= LIVE)

inline retire() {
	d_step { find(node, own[TAG(i)] & PENDING) }
	if
	:: node < NODES ->
		d_step { in_flight = in_flight & ~CELLS_OF(node); store_tag(node, HOLE) }
		merge()
	:: else -> goto unlock
	fi
}

/* A block of one cell, from either end of a hole. */
inline allocate() {
	choose(IS_HOLE);
	if
	:: own[END(node)] - own[START(node)] > 1 ->
		if
		:: cell = own[START(node)]
		:: cell = own[END(node)] - 1
		fi;
		if
		:: HAS(spare_first) -> new_hole(cell, cell + 1); pause()
		:: else
		fi;
		d_step {
			if
			:: cell == own[START(node)] -> store(START(node), cell + 1, false)
			:: else -> store(END(node), cell, false)
			fi
		}
		if
		:: !HAS(spare_first) -> new_hole(cell, cell + 1)
		:: else
		fi;
		node = other
	:: else
	fi;
	d_step { tag = LIVE + blocks; in_call = CELLS_OF(node); place[blocks] = in_call; blocks++ }
	commit(tag);
	if
	:: seen && HAS(attention_after_allocation) ->
		d_step { store_tag(node, HOLE) }
		wait();
		merge()
	:: else ->
		d_step {
			assert(!(in_call & (~lent | live | in_flight)));
			live = live | in_call;
			given = given | 1 << NUMBER(tag)
		}
	fi
}

inline free() {
	choose(IS_LIVE);
	tag = own[TAG(node)];
	in_call = place[NUMBER(tag)];
	live = live & ~in_call;
	if
	:: in_flight = in_flight | in_call
	:: skip
	fi;
	pause();
	if
	:: taken[node] && HAS(taken_after_lock) -> free_ioctl(); goto unlock
	:: else
	fi;
	if
	:: in_flight & in_call -> commit(PENDING + NUMBER(tag))
	:: else -> commit(HOLE)
	fi;
	if
	:: seen && HAS(attention_after_free) ->
		wait();
		if
		:: taken[node] == TAKEN_BLOCK -> free_ioctl(); goto unlock
		:: else
		fi
	:: else
	fi;
	d_step { assert(keeper[NUMBER(tag)] == IN_LIBRARY); keeper[NUMBER(tag)] = FREED }
	if
	:: own[TAG(node)] == HOLE -> merge()
	:: else
	fi
}

inline add_reference() {
	d_step { find(node, own[TAG(i)] == NOTED) }
	if
	:: node == NODES -> goto unlock
	:: else -> tag = NOTED; pause()
	fi;
	if
	:: taken[node] -> seen = true
	:: else ->
		pause();
		d_step { store(REFERENCES, own[REFERENCES] + 1, true) }
		pause();
		if
		:: attention ->
			wait();
			seen = taken[node] == TAKEN_BLOCK &&
			       (found_references != own[REFERENCES] || !HAS(taken_references))
		:: else
		fi
	fi;
	if
	:: seen -> name_block(); adopted_references++
	:: else
	fi;
	references++;
	check_references()
}

inline call() {
	d_step {
		land_all();
		store(LOCK, own[LOCK] + 1, false);
		if
		:: HAS(lock_barrier) -> land_all()
		:: else
		fi
	}
	pause();
	if
	:: attention && HAS(attention_after_lock) -> reopen()
	:: else
	fi;
	if
	:: allocate()
	:: retire(); allocate()
	:: free()
	:: add_reference()
	fi;
unlock:	node = 0; other = 0; cell = 0; tag = 0; seen = false;
	pause();
	d_step { store(LOCK, own[LOCK] + 1, HAS(unlock_release)); in_call = 0 }
}

proctype library() {
	byte calls, blocks = 2, node, other, cell, tag;
	bool is_module = false, seen;

	atomic {
		do
		:: calls < CALLS -> pause(); calls++; call()
		:: else -> hand_over()
		od
	}
}

inline read_range() {
	if
	:: load(START(node), from); load(END(node), to)
	:: load(END(node), to); load(START(node), from)
	fi
}

/* Leaves @tag as 0 if it changed meanwhile. */
inline read_node() {
	if
	:: !HAS(tag_acquire) -> read_range()
	:: else
	fi;
	load(TAG(node), tag);
	if
	:: tag && (tag >= LIVE) == wants_block ->
		if
		:: HAS(tag_acquire) && HAS(read_barrier) -> read_range()
		:: else
		fi;
		load(TAG(node), again);
		d_step { tag = (tag == again -> tag : 0); again = 0 }
		if
		:: !HAS(read_barrier) -> read_range()
		:: else
		fi
	:: else -> tag = 0
	fi
}

/* Sets @flag, and learns whether every holder from now on has seen it. */
inline announce(flag, setting, barrier, patience) {
	if
	:: HAS(barrier) -> flag = setting
	:: else
	fi;
	if
	:: !HAS(lock_acquire) && !wants_block -> read_node()
	:: else
	fi;
	load(LOCK, lock);
	if
	:: !HAS(barrier) -> pause(); flag = setting
	:: else
	fi;
	if
	:: lock & 1 && HAS(patience) -> load(LOCK, again); at_rest = again != lock
	:: else -> at_rest = true
	fi;
	lock = 0;
	again = 0;
	pause()
}

inline interrupt(ipi) {
	if
	:: HAS(ipi) -> land_all()
	:: else
	fi
}

/* What a walk of the whole table would find, if the library stopped here for good. */
inline check_all_can_be_taken() {
	k = live | in_call;
	for (i : 0 .. OFFER) {
		if
		:: memory[TAG(i)] && memory[TAG(i)] < LIVE && !taken[i] ->
			k = k | RANGE(memory[START(i)], memory[END(i)])
		:: else
		fi
	}
	assert(!(lent & ~k))
}

/* The module judges each node by itself, so one node, which may be any, stands for the walk. */
inline take_holes() {
	if
	:: !HAS(lock_acquire) -> select(node : 0 .. OFFER)
	:: else
	fi;
	announce(attention, true, attention_barrier, wait_for_lock_for_holes);
	d_step {
		if
		:: !at_rest -> unmarked = true; interrupt(ipi_for_holes)
		:: else
		fi;
		check_all_can_be_taken()
	}
	if
	:: HAS(lock_acquire) -> select(node : 0 .. OFFER); read_node()
	:: else
	fi;
	pause();
	d_step { take_memory(node, tag, from, to, at_rest) }
}

/* For an ioctl or a driver that names a block which the program has been given. */
inline take_block() {
	select(node : 0 .. NODES - 1);
	handle = memory[TAG(node)];
	if
	:: handle & LIVE && given & 1 << NUMBER(handle) && !taken[node]
	:: else -> goto leave
	fi;
	pause();
	announce(taken[node], TAKEN_SOON, taken_barrier, wait_for_lock_for_block);
	if
	:: !at_rest -> attention = true; pause(); d_step { interrupt(ipi_for_block) }
	:: else
	fi;
	read_node();
	load(REFERENCES, again);
	pause();
	d_step {
		if
		:: tag == handle -> adopt(tag, from, to, again); check_references()
		:: else -> taken[node] = 0
		fi
	}
}

/* A block that is being freed may be shown with the holes that it merges with. */
inline report() {
	select(node : 0 .. NODES - 1);
	read_node();
	assert(!tag || !(place[NUMBER(tag)] & ~RANGE(from, to)))
}

inline visit() {
	stream_locked = true;
	if
	:: take_holes()
	:: wants_block = true; take_block()
	:: visits == VISITS -> wants_block = true; report()
	fi;
leave:	node = 0; tag = 0; again = 0; from = 0; to = 0; handle = 0;
	at_rest = false; wants_block = false;
	stream_locked = false
}

proctype module() {
	byte visits, node, tag, again, from, to, lock, handle;
	bool is_module = true, at_rest, wants_block, landed;

	atomic {
		modules_turn;
		do
		:: visits < VISITS -> pause(); visits++; visit()
		:: else -> hand_over()
		od
	}
}

inline set_node(n, tag, from, to) {
	store(START(n), from, false);
	store(END(n), to, false);
	store(TAG(n), tag, false)
}

/* A table in which each kind of split and merge is one call away. The spare's range is stale. */
init {
#ifdef WITHOUT
	without = WITHOUT;
#else
	c_code { without = atoi(getenv("WITHOUT")); };
#endif
	d_step {
		set_node(0, HOLE, 3, 5);
		set_node(1, HOLE, 1, 2);
		set_node(2, PENDING + 0, 0, 1);
		set_node(3, NOTED, 2, 3);
		set_node(4, 0, 2, 3);
		place[0] = CELLS_OF(2);
		place[1] = CELLS_OF(3);
		in_flight = place[0];
		live = place[1];
		given = 1 << NUMBER(NOTED);
		lent = RANGE(0, CELLS);
		land_all()
	}
	atomic { run library(); run module() }
}
