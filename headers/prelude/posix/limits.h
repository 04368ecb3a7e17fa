/* Stand-in: integer ranges, from the compiler. */
#pragma once
#define CHAR_BIT 8
#define CHAR_MIN ((char)-1 < 0 ? -128 : 0)
#define UCHAR_MAX 255
#define SHRT_MAX __SHRT_MAX__
#define USHRT_MAX (2 * SHRT_MAX + 1)
#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (~0U)
#define LONG_MAX __LONG_MAX__
#define ULONG_MAX (~0UL)
#define LLONG_MAX __LONG_LONG_MAX__
#define ULLONG_MAX (~0ULL)
