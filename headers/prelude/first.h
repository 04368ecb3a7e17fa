/* Read before any header. */

/* What `make headers_install` removes or rewrites, so that an unbuilt tree reads the same. */
#define __EXPORTED_HEADERS__
#define __user
#define __force
#define __iomem
#define __attribute_const__
#define __packed __attribute__((packed))

/* What old headers use without including it. */
#include <stdint.h>
#include <stddef.h>
#include <linux/types.h>
#include <sys/socket.h>
