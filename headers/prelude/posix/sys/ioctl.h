/* Stand-in. */
#pragma once
#include <linux/ioctl.h>
