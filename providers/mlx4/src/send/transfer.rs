//! Writing the WQE of a send, a write or a read in one pass.
//!
//! The caller's own code writes the header, and a payload of one buffer or a few bytes. Longer
//! payloads are finished out of line. Every header is within the first chunk, which is not valid
//! before its first word is, so a transfer can still be refused when its header is in the ring.

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::{Data, Taken, Transfer, TransferOpcodes, cold_path};
use verbs_core::provider::{Posted, SendFlags};
use verbs_core::ring_kit::{check_lengths, usual_lengths};
use verbs_core::{PostError, QpType, Sge};

use super::SendQueue;
use crate::hardware::CHUNK;
use crate::request::control_flags;
use crate::wqe::{Control, Writer};

const OPCODES: TransferOpcodes = TransferOpcodes::new(
    [MLX4_OPCODE_SEND, MLX4_OPCODE_SEND_IMM],
    [MLX4_OPCODE_RDMA_WRITE, MLX4_OPCODE_RDMA_WRITE_IMM],
    MLX4_OPCODE_RDMA_READ,
);

/// A control segment's third word, for each set of a transfer's flags.
const FLAGS_WORDS: [Be32; Transfer::FLAGS.bits() as usize + 1] = {
    let (mut words, mut bits) = ([Be32::new(0); Transfer::FLAGS.bits() as usize + 1], 0);
    while bits < words.len() {
        words[bits] = Be32::new(control_flags(SendFlags::from_bits_retain(bits as u8)));
        bits += 1;
    }
    words
};

#[inline(always)]
fn taken(list: Option<Posted>) -> Taken {
    list.map_or(Taken::Refused(PostError::MessageTooLong), Taken::Posted)
}

impl SendQueue {
    /// Posts a transfer, and rings if `RINGS`. It declines if the queue is full, or slots need
    /// stamping.
    ///
    /// # Safety
    ///
    /// The transfer must have been made for this QP.
    #[inline(always)]
    pub(super) unsafe fn take_transfer<const RINGS: bool>(
        &mut self,
        transfer: &Transfer<'_>,
    ) -> Taken {
        let index = self.head;
        if matches!(transfer.qp_type(), QpType::Driver(_)) {
            return Taken::Declined;
        }
        if index == self.fast_limit {
            cold_path();
            if self.needs_stamps() || !self.advance_limit(self.free_run()) {
                return Taken::Declined;
            }
        }
        // SAFETY: below the fast limit the slot is free, and it holds any request within the caps.
        let mut wqe = unsafe { Writer::new(self.wqes.claim(index, transfer.wr_id())) };
        let immediate = Be32::new(transfer.immediate().unwrap_or(0));
        wqe.flags_and_immediate(FLAGS_WORDS[usize::from(transfer.flags().bits())], immediate);
        if let Some(destination) = transfer.destination() {
            wqe.datagram(destination);
        } else if let Some(remote) = transfer.remote() {
            wqe.remote(remote);
        }
        // SAFETY: that is this transfer's header, at the head.
        unsafe { self.finish::<RINGS>(transfer, index, wqe) }
    }

    /// # Safety
    ///
    /// `wqe` must have written this transfer's header at `index`, which is the head.
    #[inline(always)]
    unsafe fn finish<const RINGS: bool>(
        &mut self,
        transfer: &Transfer<'_>,
        index: u32,
        mut wqe: Writer,
    ) -> Taken {
        let begun = Control::new(transfer.opcode(&OPCODES), transfer.flags(), false);
        let control = |is_self_contained| Control { is_self_contained, ..begun };
        let data = match transfer.data() {
            Ok(data) => data,
            Err(error) => return Taken::Refused(error),
        };
        // SAFETY: the slot has room for the payload, which `data` holds to the QP's caps. The arms
        // that do not return stay within one chunk, but for the buffer of a datagram.
        unsafe {
            let is_self_contained = match data {
                Data::One(sge) => {
                    wqe.buffer(sge.addr, sge.lkey, sge.len);
                    transfer.is_read()
                }
                Data::Inline(bytes @ [_, ..])
                    if transfer.destination().is_none() && bytes.len() <= wqe.inline_room() =>
                {
                    wqe.inline_piece(bytes);
                    true
                }
                Data::Inline(bytes) => {
                    let control = control(!bytes.is_empty() || transfer.remote().is_some());
                    return Taken::Posted(self.finish_inline::<RINGS>(wqe, control, bytes));
                }
                Data::List(sges) => {
                    let is_empty_write = sges.is_empty() && transfer.remote().is_some();
                    let control = control(transfer.is_read() || is_empty_write);
                    return taken(self.finish_list::<RINGS>(wqe, control, sges));
                }
                // A length of 0 means 2 GiB, so it becomes an empty inline segment.
                Data::Empty(sge) => {
                    wqe.buffer(sge.addr, sge.lkey, MLX4_INLINE_SEG);
                    transfer.is_read()
                }
            };
            std::hint::assert_unchecked(transfer.destination().is_some() || wqe.size() <= CHUNK);
            Taken::Posted(self.hand_over::<RINGS>(index, &wqe, control(is_self_contained)))
        }
    }

    /// # Safety
    ///
    /// `wqe` must have written a header at the head, and the slot have room for the bytes.
    #[inline(never)]
    unsafe fn finish_inline<const RINGS: bool>(
        &mut self,
        mut wqe: Writer,
        control: Control,
        bytes: &[u8],
    ) -> Posted {
        wqe.inline(bytes);
        // SAFETY: the WQE is at the head, and now has its payload.
        unsafe { self.hand_over::<RINGS>(self.head, &wqe, control) }
    }

    /// Gives `None` if a buffer is too long.
    ///
    /// # Safety
    ///
    /// `wqe` must have written a header at the head, and the slot have room for the SGEs.
    #[inline(never)]
    unsafe fn finish_list<const RINGS: bool>(
        &mut self,
        mut wqe: Writer,
        control: Control,
        sges: &[Sge],
    ) -> Option<Posted> {
        // Checked first, since the device may prefetch a chunk as soon as its stamp is gone.
        if usual_lengths(sges) {
            wqe.gather_with(sges, |len| len);
        } else {
            cold_path();
            check_lengths(sges).ok()?;
            wqe.gather(sges);
        }
        // SAFETY: the WQE is at the head, and now has its payload.
        Some(unsafe { self.hand_over::<RINGS>(self.head, &wqe, control) })
    }

    /// Gives a WQE to the device, and rings if `RINGS`.
    ///
    /// # Safety
    ///
    /// `index` must be the head, and below the fast limit. `wqe` must have written its slot.
    #[inline(always)]
    unsafe fn hand_over<const RINGS: bool>(
        &mut self,
        index: u32,
        wqe: &Writer,
        control: Control,
    ) -> Posted {
        // SAFETY: the caller keeps `commit`'s contract, after which the WQE is the latest.
        unsafe {
            let posted = self.commit(index, wqe, control);
            if RINGS {
                self.ring_doorbell(posted);
            }
            Posted(posted.blueflame_size)
        }
    }
}
