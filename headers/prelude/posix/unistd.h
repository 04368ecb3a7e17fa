/* Stand-in: only functions and their bodies use this header. */
#pragma once
#include <sys/types.h>
