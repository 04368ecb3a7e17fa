#include "kernel.h"
#include <efa_common_defs.h>
#include <efa_admin_defs.h>
#include <efa_admin_cmds_defs.h>
#include <efa_regs_defs.h>
