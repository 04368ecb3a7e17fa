/* Stand-in: an IPv4 socket address, as in ip(7). */
#pragma once
#include <linux/types.h>
struct in_addr { __be32 s_addr; };
struct sockaddr_in { __u16 sin_family; __be16 sin_port; struct in_addr sin_addr; __u8 __pad[8]; };
