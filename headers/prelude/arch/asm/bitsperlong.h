/* Stand-in: the word size, from the compiler. */
#pragma once
#define __BITS_PER_LONG (__SIZEOF_LONG__ * 8)
#define __BITS_PER_LONG_LONG 64
