/* Stand-in. */
#pragma once
#include <linux/if_ether.h>
