/* Stand-in: the length of a MAC address. */
#pragma once
#include <linux/types.h>
#define ETH_ALEN 6
