/* Stand-in: seconds and nanoseconds. The kernel's linux/time.h heeds the same guard. */
#pragma once
#include <sys/types.h>
#ifndef _STRUCT_TIMESPEC
#define _STRUCT_TIMESPEC
struct timespec { time_t tv_sec; long tv_nsec; };
#endif
