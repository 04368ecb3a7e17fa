/* Stand-in: byte order, from the compiler, with conversions that fold to constants. */
#pragma once
#define __LITTLE_ENDIAN 1234
#define __BIG_ENDIAN 4321
#define __BYTE_ORDER __BYTE_ORDER__
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define __abi_to_big(bits, value) ((__UINT##bits##_TYPE__)(value))
#else
#define __abi_to_big(bits, value) __builtin_bswap##bits(value)
#endif
#define htobe16(value) __abi_to_big(16, value)
#define htobe32(value) __abi_to_big(32, value)
#define htobe64(value) __abi_to_big(64, value)
