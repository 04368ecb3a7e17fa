/* Stand-in: seconds and microseconds. */
#pragma once
#include <time.h>
struct timeval { time_t tv_sec; suseconds_t tv_usec; };
