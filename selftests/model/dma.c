// SPDX-License-Identifier: GPL-2.0
/*
 * The device that an adapter's memory is mapped for.
 *
 * Its bus address of a byte is the kernel's address of that byte, which is what rxe expects in an
 * SGE. So the real DMA API runs, and with bounce buffers rxe sees only what was synced: see
 * dma_direct_map_phys() of kernel/dma/direct.c, and swiotlb_bounce() of kernel/dma/swiotlb.c.
 */

#include "model.h"

#include <linux/dma-direct.h>
#include <linux/swiotlb.h>
#include <linux/tracepoint.h>

/* Adapters that have gone with mappings left, to which the DMA API's checker still points. */
static LIST_HEAD(retired);

static void release(struct device *dev)
{
	kfree(container_of(dev, struct adapter, dma));
}

static void note_mappings(struct device *dev, long change)
{
	struct adapter *adapter;

	if (dev->release != release)
		return;
	adapter = container_of(dev, struct adapter, dma);
	atomic_long_add(change, &adapter->mappings);
	if (change > 0 && adapter->traits.bounce)
		tally(BOUNCED);
}

static void mapped(void *data, struct device *dev, phys_addr_t phys, dma_addr_t address,
		   size_t size, enum dma_data_direction direction, unsigned long attrs)
{
	if (address != DMA_MAPPING_ERROR)
		note_mappings(dev, 1);
}

static void unmapped(void *data, struct device *dev, dma_addr_t address, size_t size,
		     enum dma_data_direction direction, unsigned long attrs)
{
	note_mappings(dev, -1);
}

static void mapped_list(void *data, struct device *dev, struct scatterlist *list, int count,
			int merged, enum dma_data_direction direction, unsigned long attrs)
{
	note_mappings(dev, count);
}

static void unmapped_list(void *data, struct device *dev, struct scatterlist *list, int count,
			  enum dma_data_direction direction, unsigned long attrs)
{
	note_mappings(dev, -count);
}

/* The kernel's checker looks for leftovers only on the PCI bus, so the model counts for itself. */
static struct watch {
	const char *name;
	void *probe;
	struct tracepoint *tracepoint;
} watches[] = {
	{ "dma_map_phys", mapped },
	{ "dma_unmap_phys", unmapped },
	{ "dma_map_sg", mapped_list },
	{ "dma_unmap_sg", unmapped_list },
};

static void attach(struct tracepoint *tracepoint, void *data)
{
	struct watch *watch = data;

	if (!strcmp(tracepoint->name, watch->name) &&
	    !tracepoint_probe_register(tracepoint, watch->probe, NULL))
		watch->tracepoint = tracepoint;
}

int dma_watch_mappings(void)
{
	struct watch *watch;

	for (watch = watches; watch < watches + ARRAY_SIZE(watches); watch++) {
		for_each_kernel_tracepoint(attach, watch);
		if (!watch->tracepoint) {
			pr_err("cannot attach to the tracepoint %s\n", watch->name);
			dma_unwatch_mappings();
			return -ENOENT;
		}
	}
	return 0;
}

void dma_unwatch_mappings(void)
{
	struct watch *watch;

	for (watch = watches; watch < watches + ARRAY_SIZE(watches) && watch->tracepoint; watch++)
		tracepoint_probe_unregister(watch->tracepoint, watch->probe, NULL);
	tracepoint_synchronize_unregister();
}

static int set_up(struct adapter *adapter, const char *name, bool bounce)
{
	struct device *dev = &adapter->dma;
	/* An empty entry ends the map, and the driver core frees it with the device. */
	struct bus_dma_region *map = kcalloc(2, sizeof(*map), GFP_KERNEL);

	if (!map)
		return -ENOMEM;
	map->dma_start = PAGE_OFFSET;
	map->size = __pa(high_memory - 1) + 1;
	dev->dma_range_map = map;
	dev->dma_parms = &adapter->dma_parameters;
	dma_set_max_seg_size(dev, UINT_MAX);

	if (!bounce) {
		dev->dma_io_tlb_mem = NULL;
	} else if (!is_swiotlb_force_bounce(dev)) {
		pr_err("bounce buffers need swiotlb=force on the kernel's command line\n");
		return -EOPNOTSUPP;
	}
	return dev_set_name(dev, "model-%s", name) ?:
	       dma_coerce_mask_and_coherent(dev, DMA_BIT_MASK(64));
}

/* Returns an adapter of which only the DMA device is set up. */
struct adapter *dma_new_adapter(const char *name, bool bounce)
{
	struct adapter *adapter = kzalloc(sizeof(*adapter), GFP_KERNEL);
	int err;

	if (!adapter)
		return ERR_PTR(-ENOMEM);
	device_initialize(&adapter->dma);
	adapter->dma.release = release;
	err = set_up(adapter, name, bounce);
	if (err) {
		put_device(&adapter->dma);
		return ERR_PTR(err);
	}
	return adapter;
}

/* The rule is that of dma_debug_device_change() in kernel/dma/debug.c. */
void dma_free_adapter(struct adapter *adapter)
{
	long left = atomic_long_read(&adapter->mappings);

	if (!left) {
		put_device(&adapter->dma);
		return;
	}
	/* The memory of an object that could not be destroyed has to stay mapped. */
	WARN(!adapter->has_orphans, pr_fmt("%s has gone with %ld DMA mappings left\n"),
	     dev_name(&adapter->dma), left);
	guard(mutex)(&adapters_lock);
	list_add(&adapter->node, &retired);
}
