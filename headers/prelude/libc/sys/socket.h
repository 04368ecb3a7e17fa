/* Stand-in: room for any socket address, 128 bytes aligned like a long. */
#pragma once
struct sockaddr_storage {
	unsigned short ss_family;
	char __data[126];
} __attribute__((aligned(__SIZEOF_LONG__)));
