//! Memory barriers between the CPU and a device, named for their purpose.
//!
//! | | kernel's name | x86 | aarch64 | armv7 | riscv64 | ppc64 | s390x |
//! |---|---|---|---|---|---|---|---|
//! | [`after_ownership_check`] | `dma_rmb` | none | `dmb oshld` | `dmb osh` | `fence ir,ir` | `lwsync` | full |
//! | [`before_handover`] | `dma_wmb` | none | `dmb oshst` | `dmb oshst` | `fence ow,ow` | `lwsync` | full |
//! | [`before_release`] | | none | `dmb oshld` | `dmb osh` | `fence r,w` | `lwsync` | full |
//! | [`before_doorbell`] | in `writel` | none | `dmb oshst` | `dsb st` | `fence ow,ow` | `sync` | full |
//! | [`flush_write_combining`] | `wmb` | `sfence` | `dsb st` | `dsb st` | `fence ow,ow` | `sync` | full |
//!
//! Each also stops the compiler from moving memory accesses across it.

#[cfg(not(any(
    target_arch = "x86",
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "arm",
    target_arch = "riscv64",
    target_arch = "powerpc64",
    target_arch = "s390x",
)))]
compile_error!("verbs-core has no device barriers for this architecture");

macro_rules! barrier {
    (x86: $x86:expr, aarch64: $aarch64:literal, arm: $arm:literal, riscv64: $riscv:literal,
     ppc64: $ppc:ident) => {{
        #[allow(unused_imports)] // Each architecture uses its own few.
        use std::{
            arch::asm,
            sync::atomic::{Ordering::*, compiler_fence, fence},
        };
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        {
            $x86
        }
        #[cfg(target_arch = "aarch64")]
        instruction!($aarch64);
        #[cfg(target_arch = "arm")]
        instruction!($arm);
        #[cfg(target_arch = "riscv64")]
        instruction!($riscv);
        #[cfg(target_arch = "powerpc64")]
        fence($ppc);
        #[cfg(target_arch = "s390x")]
        fence(SeqCst);
    }};
}

#[allow(unused_macros)] // ppc64 and s390x use fences alone.
macro_rules! instruction {
    ($text:literal) => {
        // SAFETY: a barrier instruction changes no register and no memory.
        unsafe { asm!($text, options(nostack, preserves_flags)) }
    };
}

/// Between seeing that an entry is ours and reading the rest of it.
#[inline(always)]
pub fn after_ownership_check() {
    barrier!(x86: compiler_fence(Acquire), aarch64: "dmb oshld", arm: "dmb osh",
        riscv64: "fence ir,ir", ppc64: Acquire)
}

/// Between writing a descriptor and the store to memory that makes it the device's.
#[inline(always)]
pub fn before_handover() {
    barrier!(x86: compiler_fence(Release), aarch64: "dmb oshst", arm: "dmb oshst",
        riscv64: "fence ow,ow", ppc64: Release)
}

/// Between reading an entry and the store that lets the device overwrite it.
#[inline(always)]
pub fn before_release() {
    barrier!(x86: compiler_fence(Release), aarch64: "dmb oshld", arm: "dmb osh",
        riscv64: "fence r,w", ppc64: Release)
}

/// Between stores to memory and a store to an uncached register that announces them.
#[inline(always)]
pub fn before_doorbell() {
    barrier!(x86: compiler_fence(Release), aarch64: "dmb oshst", arm: "dsb st",
        riscv64: "fence ow,ow", ppc64: SeqCst)
}

/// On both sides of stores to write-combining memory, which no other store is ordered with.
#[inline(always)]
pub fn flush_write_combining() {
    barrier!(x86: instruction!("sfence"), aarch64: "dsb st", arm: "dsb st",
        riscv64: "fence ow,ow", ppc64: SeqCst)
}
