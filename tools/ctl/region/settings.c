// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <string.h>

#include "cli/size.h"
#include "region/names.h"
#include "region/settings.h"

struct devmempool_region_create creation;
struct bounds bounds = { NOT_GIVEN, NOT_GIVEN };

static bool copy_name(const char *text, const char *marks, char *target)
{
	size_t length = 0;

	while (isalnum((unsigned char)text[length]) || (length && text[length] &&
							strchr(marks, text[length])))
		length++;
	if (!length || text[length] || length >= DEVMEMPOOL_NAME_SIZE)
		return false;
	strcpy(target, text);
	return true;
}

static const char *option_heap_name(const char *text, void *target)
{
	if (!copy_name(text, "_-.,+@", target))
		return "is not 1 to 31 letters, digits and (but for the first) any of \"_-.,+@\"";
	return NULL;
}

const char *option_region_name(const char *text, void *target)
{
	if (!strcmp(text, "control"))
		return "is the control node's name";
	if (!copy_name(text, "_-.", target))
		return "is not 1 to 31 letters, digits and (but for the first) '_', '-' or '.'";
	return NULL;
}

static const char *option_device(const char *text, void *target)
{
	if (!strchr(text, '/') || strlen(text) >= DEVMEMPOOL_DEVICE_SIZE)
		return "is not pci/NAME or platform/NAME, in under 64 bytes";
	strcpy(target, text);
	return NULL;
}

static const char *option_backing(const char *text, void *target)
{
	for (u32 backing = 0; backing < KNOWN_BACKINGS; backing++) {
		if (!strcasecmp(text, backing_name(backing))) {
			*(__u32 *)target = backing;
			return NULL;
		}
	}
	return "is none of system, cma, reserved and device";
}

static const char *option_dma_bits(const char *text, void *target)
{
	u64 bits;

	if (parse_number(text, &bits) || bits < 20 || bits > 64)
		return "is not a number from 20 to 64";
	*(__u32 *)target = bits;
	return NULL;
}

static const char *option_numa_node(const char *text, void *target)
{
	struct devmempool_region_create *request = target;
	u64 node;

	if (parse_number(text, &node) || node > INT32_MAX)
		return "is not the number of a node";
	request->numa_node = node;
	request->flags |= DEVMEMPOOL_REGION_NUMA_NODE;
	return NULL;
}

static const char *option_region_flag(const char *text, __u32 *flags, u32 flag)
{
	bool on;
	const char *problem = option_flag(text, &on);

	*flags = (*flags & ~flag) | (on ? flag : 0);
	return problem;
}

static const char *option_write_combined(const char *text, void *target)
{
	return option_region_flag(text, target, DEVMEMPOOL_REGION_WRITE_COMBINED);
}

static const char *option_multi_tenant(const char *text, void *target)
{
	return option_region_flag(text, target, DEVMEMPOOL_REGION_MULTI_TENANT);
}

const char *option_grace_ms(const char *text, void *target)
{
	struct devmempool_region_create *request = target;
	bool none = !strcasecmp(text, "none");
	u64 grace_ms = 0;

	if (!none && (parse_number(text, &grace_ms) || grace_ms > DEVMEMPOOL_MAX_GRACE_MS))
		return "is neither none nor 0 to 600000 milliseconds";
	request->grace_ms = grace_ms;
	request->flags &= ~DEVMEMPOOL_REGION_GRACE;
	request->flags |= none ? 0 : DEVMEMPOOL_REGION_GRACE;
	return NULL;
}

void set_grace(const struct region_node *node, const struct devmempool_region_create *wanted)
{
	struct devmempool_grace request = {
		.size = sizeof(request),
		.flags = DEVMEMPOOL_GRACE_REGION,
		.grace_ms = wanted->grace_ms,
	};
	int error;

	if (!(wanted->flags & DEVMEMPOOL_REGION_GRACE))
		request.flags |= DEVMEMPOOL_GRACE_WITHDRAW;
	error = module_call(node->fd, DEVMEMPOOL_IOC_GRACE, &request);
	if (error)
		die_of_call("state a region's longest job", error);
}

const struct option_spec creation_options[] = {
	{ "size", "SIZE", option_size, &creation.length, "the region's size; required", 's' },
	{ "max-size", "SIZE", option_size, &creation.max_length,
	  "grow up to this on demand, and shrink again", 0 },
	{ "backing", "KIND", option_backing, &creation.backing,
	  "system (the default), cma, reserved or device", 0 },
	{ "base", "ADDRESS", option_size, &creation.base, "where reserved or device memory starts",
	  0 },
	{ "bind", "BUS/NAME", option_device, creation.device, "the device that will do the DMA",
	  0 },
	{ "dma-bits", "N", option_dma_bits, &creation.dma_bits, "the address bits that it reaches",
	  0 },
	{ "min-segment", "SIZE", option_size, &creation.min_segment,
	  "fail unless this much is contiguous", 0 },
	{ "numa-node", "N", option_numa_node, &creation, "take system memory from this node", 0 },
	{ "write-combined", NULL, option_write_combined, &creation.flags,
	  "map it write-combined, not cached", 0 },
	{ "heap", "NAME", option_heap_name, creation.heap, "serve it as /dev/dma_heap/NAME too", 0 },
	{ "grace-ms", "N", option_grace_ms, &creation,
	  "its device's longest job; none by default", 0 },
	{ "multi-tenant", NULL, option_multi_tenant, &creation.flags,
	  "let users see each other's old device memory", 0 },
	{ 0 }
};

static const char *option_bound(const char *text, void *target)
{
	u64 *bound = target;

	if (!strcasecmp(text, "none")) {
		*bound = bound == &bounds.limit ? DEVMEMPOOL_NO_LIMIT : 0;
		return NULL;
	}
	return parse_size(text, bound) ?: *bound >= NOT_GIVEN ? "is too large" : NULL;
}

const struct option_spec bounds_options[] = {
	{ "max", "SIZE", option_bound, &bounds.limit, "the most that its clients may hold, or none",
	  0 },
	{ "guarantee", "SIZE", option_bound, &bounds.guarantee,
	  "what others must leave for it, or none", 0 },
	{ 0 }
};

const char *parse_user(const char *text, u32 *uid)
{
	const struct passwd *user;
	u64 number;

	if (!parse_number(text, &number) && number < UINT32_MAX) {
		*uid = number;
		return NULL;
	}
	user = getpwnam(text);
	if (!user)
		return "is neither a user's name nor a uid";
	*uid = user->pw_uid;
	return NULL;
}

static const char *request_bounds(const struct region_node *node, struct devmempool_limit *request,
				  struct bounds wanted)
{
	int error;

	request->size = sizeof(*request);
	request->limit = wanted.limit;
	request->guarantee = wanted.guarantee;
	error = module_call(node->fd, DEVMEMPOOL_IOC_LIMIT, request);
	if (error == EMFILE)
		return "the region has limits for as many cgroups as it can";
	if (error == EBADF)
		return "the cgroup has been removed";
	if (error == ENOSPC)
		return "the guarantees would add up to more than the region";
	if (error)
		die_of_call("set a limit", error);
	return NULL;
}

const char *set_bounds(const struct region_node *node, u32 uid, struct bounds wanted)
{
	return request_bounds(node, &(struct devmempool_limit){ .uid = uid }, wanted);
}

const char *set_cgroup_bounds(const struct region_node *node, const struct cgroup *cgroup,
			      struct bounds wanted)
{
	struct devmempool_limit request = {
		.flags = DEVMEMPOOL_LIMIT_CGROUP,
		.cgroup_fd = cgroup->fd,
	};

	return request_bounds(node, &request, wanted);
}
