// SPDX-License-Identifier: GPL-2.0
/* Binding to devices in states that no guest's hardware can be put in. */
#include <linux/dma-mapping.h>
#include <linux/platform_device.h>

#include "memory/memory.h"

#include "support/rig.h"

#define DEVICE	"devmempool-kunit"

KUNIT_DEFINE_ACTION_WRAPPER(remove_device, platform_device_unregister, struct platform_device *);

static struct device *add_device(struct kunit *test)
{
	const struct platform_device_info info = {
		.name = DEVICE,
		.id = PLATFORM_DEVID_NONE,
		.dma_mask = DMA_BIT_MASK(64),
	};
	struct platform_device *pdev = platform_device_register_full(&info);

	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, pdev);
	CHECK_EQ(kunit_add_action_or_reset(test, remove_device, pdev), 0);
	return &pdev->dev;
}

/* Makes a region that is bound to the device, and removes it again. */
static int try_to_bind(void)
{
	struct dmp_config config = {
		.args = {
			.name = "kunit",
			.backing = DEVMEMPOOL_BACKING_SYSTEM,
			.length = SZ_64K,
			.device = "platform/" DEVICE,
		},
	};
	struct dmp_region *region = dmp_region_create(&config);

	if (IS_ERR(region))
		return PTR_ERR(region);
	dmp_region_remove(region, false);
	dmp_region_put(region);
	return 0;
}

static void a_device_whose_probe_hangs_is_busy(struct kunit *test)
{
	struct device *dev = add_device(test);

	device_lock(dev);
	KUNIT_EXPECT_EQ(test, try_to_bind(), -EBUSY);
	device_unlock(dev);
	CHECK_EQ(try_to_bind(), 0);
}

static void a_killed_process_does_not_wait_for_a_probe(struct kunit *test)
{
	struct device *dev = add_device(test);
	unsigned long sleeps;

	device_lock(dev);
	sleeps = current->nvcsw;
	KUNIT_EXPECT_EQ(test, WHEN_KILLED(try_to_bind()), -EBUSY);
	sleeps = current->nvcsw - sleeps;
	device_unlock(dev);
	/* Waiting takes hundreds; tidying up may take a few. */
	KUNIT_EXPECT_LT(test, sleeps, 20);
	CHECK_EQ(try_to_bind(), 0);
}

static void a_device_that_does_no_dma_is_refused(struct kunit *test)
{
	*add_device(test)->dma_mask = 0;
	CHECK_EQ(try_to_bind(), -EINVAL);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_SLOW(a_device_whose_probe_hangs_is_busy),
	KUNIT_CASE(a_killed_process_does_not_wait_for_a_probe),
	KUNIT_CASE(a_device_that_does_no_dma_is_refused),
	{}
};

static struct kunit_suite suite = { .name = "dmp_device", .test_cases = cases };

kunit_test_suite(suite);
