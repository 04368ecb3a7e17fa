/* Stand-in: the sizes of glibc's locks, which libibverbs embeds in its structs. */
#pragma once
#include <endian.h>
#include <sys/types.h>
#if defined(__aarch64__)
#define __ABI_MUTEX_BYTES 48
#elif defined(__LP64__)
#define __ABI_MUTEX_BYTES 40
#else
#define __ABI_MUTEX_BYTES 24
#endif
typedef union { unsigned char bytes[__ABI_MUTEX_BYTES]; long alignment; } pthread_mutex_t;
typedef union { unsigned char bytes[48]; long long alignment; } pthread_cond_t;
#ifndef _STRUCT_TIMESPEC
#define _STRUCT_TIMESPEC
struct timespec { time_t tv_sec; long tv_nsec; };
#endif
