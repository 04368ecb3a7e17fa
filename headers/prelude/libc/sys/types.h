/* Stand-in: glibc's types, without _FILE_OFFSET_BITS or _TIME_BITS. */
#pragma once
#include <endian.h>
#include <stddef.h>
#include <stdint.h>
typedef long ssize_t, off_t, time_t;
