/* Stand-in: those of the kernel's POSIX types that are the same word on every target. */
#pragma once
typedef long __kernel_long_t, __kernel_off_t, __kernel_ssize_t;
typedef unsigned long __kernel_ulong_t, __kernel_size_t;
typedef long long __kernel_loff_t, __kernel_time64_t;
typedef int __kernel_pid_t;
typedef unsigned int __kernel_uid32_t, __kernel_gid32_t;
