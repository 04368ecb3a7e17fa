/* Stand-in: byte order, with conversions that fold to constants. */
#pragma once
#include <linux/types.h>
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define __BIG_ENDIAN 4321
#define __BIG_ENDIAN_BITFIELD
#define __abi_be(bits, x) ((__u##bits)(x))
#define __abi_le(bits, x) ((__u##bits)__builtin_bswap##bits(x))
#else
#define __LITTLE_ENDIAN 1234
#define __LITTLE_ENDIAN_BITFIELD
#define __abi_be(bits, x) ((__u##bits)__builtin_bswap##bits(x))
#define __abi_le(bits, x) ((__u##bits)(x))
#endif
#define __cpu_to_be16(x) __abi_be(16, x)
#define __constant_cpu_to_be16(x) __abi_be(16, x)
#define __cpu_to_be32(x) __abi_be(32, x)
#define __constant_cpu_to_be32(x) __abi_be(32, x)
#define __cpu_to_be64(x) __abi_be(64, x)
#define __constant_cpu_to_be64(x) __abi_be(64, x)
#define __cpu_to_le16(x) __abi_le(16, x)
#define __constant_cpu_to_le16(x) __abi_le(16, x)
#define __cpu_to_le32(x) __abi_le(32, x)
#define __constant_cpu_to_le32(x) __abi_le(32, x)
#define __cpu_to_le64(x) __abi_le(64, x)
#define __constant_cpu_to_le64(x) __abi_le(64, x)
