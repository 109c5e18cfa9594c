// SPDX-License-Identifier: GPL-2.0
/* Giving a region its nodes, and taking them away. */
#include <linux/slab.h>

#include <devmempool/door.h>
#include <devmempool/file.h>
#include <devmempool/heap.h>
#include <devmempool/limits.h>
#include <devmempool/node.h>

struct dmp_node {
	struct list_head link;
	struct dmp_region *region;
	/* The device-tree node that asked for it, or NULL. */
	const struct device *dev;
	struct dmp_door door;
	struct dmp_door heap;
};

/* Outside every other lock of ours. */
static DEFINE_MUTEX(nodes_lock);
static LIST_HEAD(nodes);
/* Regions that have lost their nodes but may still have clients. */
static LIST_HEAD(orphans);

static int open_door(struct dmp_door *door, struct dmp_region *region,
		     const struct file_operations *ops)
{
	int err;

	door->region = region;
	door->misc = (struct miscdevice){
		.minor = MISC_DYNAMIC_MINOR,
		.name = door->name,
		.nodename = door->path,
		.mode = 0600,
		.fops = ops,
	};
	err = misc_register(&door->misc);
	if (err)
		door->region = NULL;
	return err;
}

static void close_door(struct dmp_door *door)
{
	if (door->region)
		misc_deregister(&door->misc);
	door->region = NULL;
}

static int open_doors(struct dmp_node *node)
{
	struct dmp_region *region = node->region;
	bool is_default = !strcmp(region->name, DEVMEMPOOL_DEFAULT_REGION);
	int err;

	snprintf(node->door.path, sizeof(node->door.path), "devmempool%s%s", is_default ? "" : "-",
		 is_default ? "" : region->name);
	strscpy(node->door.name, node->door.path, sizeof(node->door.name));
	err = open_door(&node->door, region, &dmp_file_ops);
	if (err || !region->heap[0])
		return err;
	snprintf(node->heap.name, sizeof(node->heap.name), "devmempool_heap-%s", region->heap);
	snprintf(node->heap.path, sizeof(node->heap.path), "dma_heap/%s", region->heap);
	return open_door(&node->heap, region, &dmp_heap_ops);
}

static void free_node(struct dmp_node *node)
{
	list_del(&node->link);
	close_door(&node->heap);
	close_door(&node->door);
	dmp_region_put(node->region);
	kfree(node);
}

static void free_vacant_orphans(void)
{
	struct dmp_node *node, *next;

	list_for_each_entry_safe(node, next, &orphans, link)
		if (!READ_ONCE(node->region->nr_clients))
			free_node(node);
}

/* Takes a region's nodes away, even if it is in use. */
static void orphan(struct dmp_node *node)
{
	close_door(&node->heap);
	close_door(&node->door);
	dmp_region_remove(node->region, true);
	list_move(&node->link, &orphans);
	free_vacant_orphans();
}

static int check_vacant(struct dmp_config *config)
{
	const struct devmempool_region_create *args = &config->args;
	const struct dmp_node *node;
	unsigned int count = 0;

	list_for_each_entry(node, &nodes, link) {
		if (!strcmp(node->region->name, args->name))
			return dmp_config_fail(config, -EEXIST,
					       "that name is taken: choose another, or destroy the region that has it");
		if (args->heap[0] && !strcmp(node->region->heap, args->heap))
			return dmp_config_fail(config, -EEXIST,
					       "region %s is heap %s already: choose another heap name",
					       node->region->name, args->heap);
		count++;
	}
	if (count == DMP_MAX_REGIONS)
		return dmp_config_fail(config, -EMFILE,
				       "there are %u regions already: destroy one first", count);
	return 0;
}

static int add_node(struct dmp_config *config)
{
	struct dmp_node *node = kzalloc(sizeof(*node), GFP_KERNEL);
	struct dmp_region *region;
	int err;

	if (!node)
		return -ENOMEM;
	region = dmp_region_create(config);
	if (IS_ERR(region)) {
		kfree(node);
		return PTR_ERR(region);
	}
	node->region = region;
	node->dev = config->dev;
	list_add_tail(&node->link, &nodes);
	err = open_doors(node);
	if (err) {
		orphan(node);
		/* The misc core says EBUSY when it has no minor number left. */
		return err == -EBUSY ? -EMFILE : -ENOMEM;
	}
	pr_info("region %s: %lluK, the largest of its %zu segments %lluK\n", region->name,
		region->memory.size >> 10, region->memory.nr_segments,
		region->memory.largest_segment >> 10);
	return 0;
}

/* Makes a region and its nodes. A failure is logged, and its cause left in the request. */
int dmp_node_create(struct dmp_config *config)
{
	struct devmempool_region_create *args = &config->args;
	int err;

	args->out_error[0] = '\0';
	if (mutex_lock_killable(&nodes_lock))
		return -EINTR;
	err = dmp_config_check(config) ?: check_vacant(config) ?: add_node(config);
	mutex_unlock(&nodes_lock);
	if (err && !args->out_error[0])
		dmp_config_fail(config, err, "the kernel ran short (error %d): free some memory and try again",
				err);
	if (err)
		pr_err("cannot create region " DMP_TEXT_FORMAT ": %s\n",
		       (int)strnlen(args->name, sizeof(args->name)), args->name, args->out_error);
	return err;
}

/* So that a client which has just ended does not count as using the region. */
static void hurry_clients(struct dmp_region *region)
{
	struct dmp_client *client;

	dmp_for_each_client(client, region)
		if (READ_ONCE(client->ended))
			dmp_client_hurry(client);
}

int dmp_node_destroy(const char *name)
{
	struct dmp_node *node;
	int err = -ENOENT;

	if (mutex_lock_killable(&nodes_lock))
		return -EINTR;
	list_for_each_entry(node, &nodes, link) {
		if (strcmp(node->region->name, name))
			continue;
		hurry_clients(node->region);
		err = dmp_region_remove(node->region, false);
		if (!err)
			free_node(node);
		break;
	}
	mutex_unlock(&nodes_lock);
	return err;
}

/* Destroys the region of a device-tree node that is going away, even if it is in use. */
void dmp_node_destroy_for(const struct device *dev)
{
	struct dmp_node *node;

	mutex_lock(&nodes_lock);
	list_for_each_entry(node, &nodes, link) {
		if (node->dev != dev)
			continue;
		orphan(node);
		break;
	}
	mutex_unlock(&nodes_lock);
}

/*
 * No file is open, so every client has ended, and at worst waits for its grace
 * period. Pages that are still pinned are left to whoever has the pin.
 */
static void wait_until_vacant(struct dmp_region *region)
{
	WRITE_ONCE(region->unloading, true);
	hurry_clients(region);
	wait_event_idle(region->vacated, !READ_ONCE(region->nr_clients));
}

/* Destroys every region, as the module unloads. */
void dmp_nodes_exit(void)
{
	struct dmp_node *node, *next;

	mutex_lock(&nodes_lock);
	list_for_each_entry_safe(node, next, &nodes, link) {
		close_door(&node->heap);
		close_door(&node->door);
		wait_until_vacant(node->region);
		dmp_region_remove(node->region, true);
		free_node(node);
	}
	list_for_each_entry(node, &orphans, link)
		wait_until_vacant(node->region);
	free_vacant_orphans();
	mutex_unlock(&nodes_lock);
}
