/* Stand-in: conversions to the network's byte order, which fold to constants. */
#pragma once
#include <endian.h>
#define htons(value) htobe16(value)
#define ntohs(value) htobe16(value)
#define htonl(value) htobe32(value)
#define ntohl(value) htobe32(value)
