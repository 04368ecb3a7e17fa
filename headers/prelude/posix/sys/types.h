/* Stand-in: glibc's types, without _FILE_OFFSET_BITS or _TIME_BITS. */
#pragma once
#include <endian.h>
#include <stddef.h>
#include <stdint.h>
typedef long ssize_t, off_t, time_t, suseconds_t, clock_t;
typedef int pid_t, key_t, clockid_t;
typedef unsigned int uid_t, gid_t, mode_t, uint, u_int;
typedef unsigned long ino_t, ulong, u_long;
typedef unsigned short ushort, u_short;
typedef unsigned char u_char;
typedef long long loff_t;
typedef uint8_t u_int8_t;
typedef uint16_t u_int16_t;
typedef uint32_t u_int32_t;
typedef uint64_t u_int64_t, dev_t;
typedef char *caddr_t;
