/* Stand-in: an ioctl number packs direction, argument size, type and number, high to low. */
#pragma once
#ifdef __powerpc__
#define _IOC_SIZEBITS 13
#define _IOC_NONE 1U
#define _IOC_WRITE 4U
#else
#define _IOC_SIZEBITS 14
#define _IOC_NONE 0U
#define _IOC_WRITE 1U
#endif
#define _IOC_READ 2U
#define _IOC(way, kind, n, bytes) ((way) << (16 + _IOC_SIZEBITS) | (bytes) << 16 | (kind) << 8 | (n))
#define _IO(kind, n) _IOC(_IOC_NONE, kind, n, 0)
#define _IOR(kind, n, arg) _IOC(_IOC_READ, kind, n, sizeof(arg))
#define _IOW(kind, n, arg) _IOC(_IOC_WRITE, kind, n, sizeof(arg))
#define _IOWR(kind, n, arg) _IOC(_IOC_READ | _IOC_WRITE, kind, n, sizeof(arg))
