/* Stand-in: only the bodies of inline functions use this header. */
#include <stddef.h>
