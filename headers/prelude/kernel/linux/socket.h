/* Stand-in: room for any socket address, 128 bytes aligned like a pointer. */
#pragma once
typedef unsigned short __kernel_sa_family_t;
struct __kernel_sockaddr_storage {
	__kernel_sa_family_t ss_family;
	char __data[126];
} __attribute__((aligned(__SIZEOF_POINTER__)));
