//! Storing whole blocks of 64 bytes to write-combining memory.

use std::ptr::NonNull;

/// Copies 64 bytes in ascending order, which `memcpy` does not promise.
///
/// # Safety
///
/// Both blocks must be valid, and aligned to 64.
#[inline(always)]
pub(crate) unsafe fn copy_block(from: NonNull<u8>, to: NonNull<u8>) {
    // Many of these CPUs combine only what one instruction stores, and the kernel's own test of
    // write combining uses this one.
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the instructions access 64 bytes at each address, which the caller keeps valid.
    unsafe {
        std::arch::asm!(
            "ld1 {{v0.16b, v1.16b, v2.16b, v3.16b}}, [{from}]",
            "st1 {{v0.16b, v1.16b, v2.16b, v3.16b}}, [{to}]",
            from = in(reg) from.as_ptr(),
            to = in(reg) to.as_ptr(),
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack, preserves_flags),
        );
    }
    #[cfg(not(target_arch = "aarch64"))]
    {
        // The caller's try-lock has drained the stores that made the WQE, so a load that spans
        // several of them does not stall.
        #[cfg(target_arch = "x86_64")]
        type Piece = std::arch::x86_64::__m128i;
        #[cfg(not(target_arch = "x86_64"))]
        type Piece = usize;
        let from = from.cast::<Piece>();
        let to = to.cast::<Piece>();
        for at in 0..64 / size_of::<Piece>() {
            // SAFETY: the piece is within both blocks, which the caller keeps valid and aligned.
            unsafe { to.add(at).write_volatile(from.add(at).read()) };
        }
    }
}

/// Stores 64 bytes to write-combining memory, in ascending order and in the way that this CPU
/// combines best.
///
/// # Safety
///
/// `to` must be valid for writes, and aligned to 64.
#[inline(always)]
pub unsafe fn write_block(to: NonNull<[u64; 8]>, words: [u64; 8]) {
    if cfg!(target_arch = "aarch64") {
        #[repr(align(64))]
        struct Block([u64; 8]);
        // SAFETY: the caller keeps `to` valid and aligned, and the copy on the stack is aligned
        // too.
        return unsafe { copy_block(NonNull::from(&Block(words).0).cast(), to.cast()) };
    }
    for (at, word) in words.into_iter().enumerate() {
        // SAFETY: the word is within the block, which the caller keeps valid and aligned.
        unsafe { to.cast::<u64>().add(at).write_volatile(word) };
    }
}
