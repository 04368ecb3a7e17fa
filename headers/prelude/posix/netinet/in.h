/* Stand-in: IP socket addresses, as in ip(7) and ipv6(7). */
#pragma once
#include <linux/types.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <arpa/inet.h>
/* The kernel's headers leave these to the C library when they see its guard. */
#define __UAPI_DEF_IN_ADDR 0
#define __UAPI_DEF_SOCKADDR_IN 0
#define __UAPI_DEF_IN6_ADDR 0
#define __UAPI_DEF_SOCKADDR_IN6 0
struct in_addr { __be32 s_addr; };
struct in6_addr { union { __u8 s6_addr[16]; __be16 s6_addr16[8]; __be32 s6_addr32[4]; }; };
struct sockaddr_in { sa_family_t sin_family; __be16 sin_port; struct in_addr sin_addr; __u8 sin_zero[8]; };
struct sockaddr_in6 {
	sa_family_t sin6_family;
	__be16 sin6_port;
	__be32 sin6_flowinfo;
	struct in6_addr sin6_addr;
	__u32 sin6_scope_id;
};
