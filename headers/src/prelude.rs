//! Small headers of our own that stand in for what a tree lacks.

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../prelude/", $path))),)*] };
}

/// The path and text of each stand-in header.
///
/// `first.h` is read before any header. `libc/` replaces the C library, `arch/` a target's `asm/`,
/// `kernel/` the tree's `linux/`, and `verbs/` the kernel header that rdma-core's include.
/// For headers other than the kernel's RDMA ones and the verbs, `posix/` adds to `libc/`.
pub static PRELUDE: &[(&str, &str)] = files![
    "arch/asm/bitsperlong.h",
    "arch/asm/byteorder.h",
    "arch/asm/ioctl.h",
    "arch/asm/posix_types.h",
    "arch/asm/swab.h",
    "arch/asm/types.h",
    "first.h",
    "kernel/linux/compiler.h",
    "kernel/linux/compiler_types.h",
    "kernel/linux/const.h",
    "kernel/linux/if_ether.h",
    "kernel/linux/in.h",
    "kernel/linux/in6.h",
    "kernel/linux/ioctl.h",
    "kernel/linux/socket.h",
    "kernel/linux/stddef.h",
    "kernel/linux/types.h",
    "libc/endian.h",
    "libc/errno.h",
    "libc/limits.h",
    "libc/pthread.h",
    "libc/stdbool.h",
    "libc/stddef.h",
    "libc/stdint.h",
    "libc/stdio.h",
    "libc/string.h",
    "libc/sys/socket.h",
    "libc/sys/types.h",
    "posix/arpa/inet.h",
    "posix/assert.h",
    "posix/byteswap.h",
    "posix/endian.h",
    "posix/inttypes.h",
    "posix/limits.h",
    "posix/netinet/if_ether.h",
    "posix/netinet/in.h",
    "posix/poll.h",
    "posix/stdio.h",
    "posix/stdlib.h",
    "posix/sys/epoll.h",
    "posix/sys/ioctl.h",
    "posix/sys/mman.h",
    "posix/sys/select.h",
    "posix/sys/socket.h",
    "posix/sys/time.h",
    "posix/sys/types.h",
    "posix/time.h",
    "posix/unistd.h",
    "verbs/rdma/ib_user_verbs.h",
];
