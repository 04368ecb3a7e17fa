/* Stand-in: a set of 1024 descriptors. */
#pragma once
#include <sys/time.h>
typedef struct { long bits[1024 / (8 * sizeof(long))]; } fd_set;
