/* Stand-in: integer ranges, from the compiler. */
#pragma once
#define CHAR_BIT 8
#ifdef __CHAR_UNSIGNED__
#define CHAR_MIN 0
#else
#define CHAR_MIN (-128)
#endif
#define INT_MAX __INT_MAX__
#define UINT_MAX (~0U)
