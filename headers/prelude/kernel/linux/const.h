/* Stand-in: typed literals and single bits. */
#pragma once
#define _AC(value, suffix) (value##suffix)
#define _UL(value) _AC(value, UL)
#define _ULL(value) _AC(value, ULL)
#define _BITUL(bit) (1UL << (bit))
#define _BITULL(bit) (1ULL << (bit))
