/* Stand-in: socket addresses, as in socket(7). */
#pragma once
typedef unsigned short sa_family_t;
typedef unsigned int socklen_t;
struct sockaddr { sa_family_t sa_family; char sa_data[14]; };
struct sockaddr_storage {
	sa_family_t ss_family;
	char __data[126];
} __attribute__((aligned(__SIZEOF_LONG__)));
#define MSG_FIN 0x200
