/* SPDX-License-Identifier: GPL-2.0 */
/* Assertions that are cheap enough for every step of a model, and ways to make a call fail. */
#ifndef _DMP_KUNIT_CHECK_H
#define _DMP_KUNIT_CHECK_H

#include <kunit/test.h>
#include <linux/sched/signal.h>

/* Both need a variable named test. The first evaluates its arguments once. */
#define CHECK_EQ(actual, expected) do {							\
	s64 _actual = (actual), _expected = (expected);					\
											\
	if (unlikely(_actual != _expected))						\
		KUNIT_FAIL_AND_ABORT(test, "%s is %lld (%#llx), not %s, %lld (%#llx)",	\
				     #actual, _actual, _actual, #expected, _expected,	\
				     _expected);					\
} while (0)

#define CHECK(condition) KUNIT_ASSERT_TRUE(test, condition)

/* Makes this thread's @nth slab allocation from now fail. tools/vm/kunit sets failslab up. */
static inline void fail_allocation(unsigned int nth)
{
	current->fail_nth = nth;
}

/* Ends fail_allocation(), and says whether it came to the failure. */
static inline bool allocation_failed(void)
{
	return !xchg(&current->fail_nth, 0);
}

/* The result of @call, made as by a process that has been killed. */
#define WHEN_KILLED(call) ({			\
	int _result;				\
						\
	allow_signal(SIGKILL);			\
	send_sig(SIGKILL, current, 0);		\
	_result = (call);			\
	flush_signals(current);			\
	_result;				\
})

#endif /* _DMP_KUNIT_CHECK_H */
