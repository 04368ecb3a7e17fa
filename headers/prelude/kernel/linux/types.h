/* Stand-in: integers with a byte order or a forced alignment. */
#pragma once
#include <asm/types.h>
#include <asm/posix_types.h>
#include <linux/stddef.h>
typedef __u16 __be16, __le16, __sum16;
typedef __u32 __be32, __le32, __wsum;
typedef __u64 __be64, __le64;
#define __bitwise
#define __abi_aligned8 __attribute__((aligned(8)))
#define __aligned_u64 __u64 __abi_aligned8
#define __aligned_s64 __s64 __abi_aligned8
#define __aligned_be64 __be64 __abi_aligned8
#define __aligned_le64 __le64 __abi_aligned8
