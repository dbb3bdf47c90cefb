/* SPDX-License-Identifier: GPL-2.0 */
/* The input to bindgen for uapi.rs. */

#include <linux/sockios.h>
#include <linux/rds.h>

#include "../include/rds_ib_rs.h"
