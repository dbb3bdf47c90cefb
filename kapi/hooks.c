// SPDX-License-Identifier: GPL-2.0
/* The controls of hooks.rs. Rust's module parameters cannot be written through sysfs. */

#include <linux/moduleparam.h>

#include "helpers.h"

unsigned int kapi_hook_fail_site;
module_param_named(fail_site, kapi_hook_fail_site, uint, 0644);
MODULE_PARM_DESC(fail_site, "Fail at the Nth distinct fallible site; 0 once that is done");

unsigned int kapi_hook_fail_skip;
module_param_named(fail_skip, kapi_hook_fail_skip, uint, 0644);
MODULE_PARM_DESC(fail_skip, "Let that site succeed this many times first");

unsigned int kapi_hook_fail_reset;
module_param_named(fail_reset, kapi_hook_fail_reset, uint, 0644);
MODULE_PARM_DESC(fail_reset, "Count sites anew");

unsigned int kapi_hook_hold;
module_param_named(hold, kapi_hook_hold, uint, 0644);
MODULE_PARM_DESC(hold, "The points at which links are held, one bit each");
