// SPDX-License-Identifier: GPL-2.0
/* The kernel's protection domains, and its regions for fast registration. */

#include "model.h"

static int model_alloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	struct adapter *adapter = adapter_of(pd->device);
	int err;

	if (udata)
		return rxe_of(pd->device)->alloc_pd(pd, udata);
	firmware_command(ALLOC_PD);
	if (READ_ONCE(adapter->is_dead))
		return -EIO;
	err = xa_insert(&adapter->pds, (unsigned long)pd, pd, GFP_KERNEL) ?:
	      rxe_of(pd->device)->alloc_pd(pd, udata);
	if (err)
		xa_erase(&adapter->pds, (unsigned long)pd);
	return err;
}

static int model_dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	struct adapter *adapter = adapter_of(pd->device);

	if (!xa_load(&adapter->pds, (unsigned long)pd))
		return rxe_of(pd->device)->dealloc_pd(pd, udata);
	firmware_command(DEALLOC_PD);
	/*
	 * A PD with a live QP or region cannot be freed, and mlx5_ib_dealloc_pd() of hw/mlx5/main.c
	 * passes firmware's answer on. rxe would wait for 50 s, and then free it all the same.
	 */
	if (atomic_read(&pd->usecnt)) {
		WARN(!READ_ONCE(adapter->has_orphans), pr_fmt("%s: a PD was freed while in use\n"),
		     dev_name(&pd->device->dev));
		return refuse_to_destroy(adapter);
	}
	xa_erase(&adapter->pds, (unsigned long)pd);
	return rxe_of(pd->device)->dealloc_pd(pd, udata);
}

void pd_reap(struct adapter *adapter)
{
	unsigned long index;
	struct ib_pd *pd;

	xa_for_each(&adapter->pds, index, pd)
		ib_dealloc_pd(pd);
}

static struct ib_mr *model_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	struct adapter *adapter = adapter_of(pd->device);
	struct ib_mr *mr;
	int err;

	firmware_command(ALLOC_MR);
	if (READ_ONCE(adapter->is_dead))
		return ERR_PTR(-EIO);
	/* The check of c4iw_alloc_mr() in hw/cxgb4/mem.c. */
	if (pages > pd->device->attrs.max_fast_reg_page_list_len)
		return ERR_PTR(-EINVAL);
	mr = rxe_of(pd->device)->alloc_mr(pd, type, pages);
	if (IS_ERR(mr))
		return mr;
	err = xa_insert(&adapter->mrs, (unsigned long)mr, mr, GFP_KERNEL);
	if (err) {
		rxe_of(pd->device)->dereg_mr(mr, NULL);
		return ERR_PTR(err);
	}
	return mr;
}

static int model_dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	struct adapter *adapter = adapter_of(mr->device);

	if (!xa_load(&adapter->mrs, (unsigned long)mr))
		return rxe_of(mr->device)->dereg_mr(mr, udata);
	firmware_command(DEREG_MR);
	/* The key stays live if the command of __mlx5_ib_dereg_mr() in hw/mlx5/mr.c fails. */
	if (READ_ONCE(rules.fail_dereg_mr) && !adapter->is_reaping)
		return refuse_to_destroy(adapter);
	xa_erase(&adapter->mrs, (unsigned long)mr);
	return rxe_of(mr->device)->dereg_mr(mr, udata);
}

void mr_reap(struct adapter *adapter)
{
	unsigned long index;
	struct ib_mr *mr;

	xa_for_each(&adapter->mrs, index, mr)
		WARN_ON(ib_dereg_mr(mr));
}

void mr_install(struct ib_device *device)
{
	device->ops.alloc_pd = model_alloc_pd;
	device->ops.dealloc_pd = model_dealloc_pd;
	device->ops.alloc_mr = model_alloc_mr;
	device->ops.dereg_mr = model_dereg_mr;
}
