/* Stand-in. */
#pragma once
typedef unsigned long nfds_t;
