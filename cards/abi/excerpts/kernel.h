/* What the drivers' headers take from the rest of the kernel, as far as the excerpts need it. */
#include <linux/if_ether.h>
typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
#define __aligned(bytes) __attribute__((aligned(bytes)))
#define DECLARE_FLEX_ARRAY __DECLARE_FLEX_ARRAY
#define struct_group(name, ...) __struct_group(, name, , __VA_ARGS__)
#define BIT(bit) (1U << (bit))
#define BIT_ULL(bit) (1ULL << (bit))
#define GENMASK(high, low) (~0U >> (31 - (high)) & ~0U << (low))
/* A few constants of the drivers' own bookkeeping depend on it. No layout does. */
#define PAGE_SIZE 4096
/* Constants are kept in the host's byte order. */
#define cpu_to_be16(value) (value)
#define cpu_to_be32(value) (value)
