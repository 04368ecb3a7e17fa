/* Stand-in. */
#include <asm/ioctl.h>
