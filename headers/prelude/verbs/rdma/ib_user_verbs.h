/* Stand-in: rdma-core's headers embed one kernel struct, whose size is fixed for good. */
#pragma once
#include <linux/types.h>
struct ib_uverbs_query_port_resp { __u32 words[10]; };
