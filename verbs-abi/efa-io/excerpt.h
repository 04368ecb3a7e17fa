/* What rdma-core's build would have defined before these headers. */
#define BIT(bit) (1U << (bit))
#define GENMASK(high, low) (~0U >> (31 - (high)) & ~0U << (low))

#include <efa_io_defs.h>
#include <efa_io_regs_defs.h>
