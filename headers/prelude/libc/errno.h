/* Stand-in: enough for the bodies of inline functions to parse. No value here reaches a model. */
#pragma once
extern int errno;
extern const int E2BIG, EACCES, EAGAIN, EBADF, EBUSY, EEXIST, EFAULT, EINTR, EINVAL, EIO, EMSGSIZE,
	ENODATA, ENODEV, ENOENT, ENOMEM, ENOSPC, ENOSYS, ENOTSUP, ENXIO, EOPNOTSUPP, EOVERFLOW, EPERM,
	EPROTO, EPROTONOSUPPORT, ERANGE, ETIMEDOUT;
