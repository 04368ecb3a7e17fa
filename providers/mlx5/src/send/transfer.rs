//! Writing the WQE of a send, a write or a read in one pass.
//!
//! The caller's own code writes the header, and a payload of one buffer or a few bytes. Longer
//! payloads are finished out of line. The device reads no WQE before the doorbell record counts it,
//! so a transfer can still be refused when its header is in the ring.

use std::ptr::NonNull;

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::{Data, Taken, Transfer, TransferOpcodes};
use verbs_core::internal::{cold_path, copy_inline, has_usual_length, keep_rolled};
use verbs_core::provider::{Posted, SendFlags};
use verbs_core::ring_kit::{ScatterFormat, check_lengths};
use verbs_core::{Payload, PostError, QpType, Sge};

use super::{Place, SendQueue};
use crate::hardware::{BLOCK, UNIT};
use crate::request::flags_word;
use crate::wqe::{Control, DataSegments, Writer, datagram_segment, remote_segment, write_size};

const CONTROL: usize = size_of::<mlx5_wqe_ctrl_seg>();
const INLINE_HEADER: usize = size_of::<mlx5_wqe_inl_data_seg>();

const OPCODES: TransferOpcodes = TransferOpcodes::new(
    [MLX5_OPCODE_SEND, MLX5_OPCODE_SEND_IMM],
    [MLX5_OPCODE_RDMA_WRITE, MLX5_OPCODE_RDMA_WRITE_IMM],
    MLX5_OPCODE_RDMA_READ,
);

/// The flags word for each set of a transfer's flags.
const FLAGS_WORDS: [Be32; Transfer::FLAGS.bits() as usize + 1] = {
    let (mut words, mut bits) = ([Be32::new(0); Transfer::FLAGS.bits() as usize + 1], 0);
    while bits < words.len() {
        words[bits] = flags_word(SendFlags::from_bits_retain(bits as u8), false);
        bits += 1;
    }
    words
};

/// The WQE at the head of the ring, of which the segments before the payload are written.
#[derive(Clone, Copy)]
struct Begun {
    start: NonNull<u8>,
    /// The size of those segments, which is at most a block.
    header: usize,
}

impl Begun {
    #[inline(always)]
    fn size_with_inline(self, bytes: &[u8]) -> usize {
        (self.header + INLINE_HEADER + bytes.len() + UNIT - 1) & !(UNIT - 1)
    }

    /// # Safety
    ///
    /// The memory after the header must be ours to write, and hold the bytes and their length.
    #[inline(always)]
    unsafe fn write_inline(self, bytes: &[u8]) {
        // SAFETY: the caller has found room for both, and a header ends at a multiple of 16.
        unsafe {
            let segment = self.start.add(self.header);
            segment.cast().write(Be32::new(MLX5_INLINE_SEG | bytes.len() as u32));
            copy_inline(bytes, segment.add(INLINE_HEADER));
        }
    }
}

#[inline(always)]
fn taken(list: Option<Posted>) -> Taken {
    list.map_or(Taken::Refused(PostError::MessageTooLong), Taken::Posted)
}

impl SendQueue {
    /// Posts a transfer, and rings if `RINGS`. It declines if the queue is full, if counting its
    /// room takes long, or if a fence is due.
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
            if self.fence_due || !self.make_room_quickly() {
                return Taken::Declined;
            }
        }
        let start = self.wqes.claim(index, transfer.wr_id());
        let control = Control {
            opcode: transfer.opcode(&OPCODES).into(),
            flags_word: FLAGS_WORDS[usize::from(transfer.flags().bits())],
            immediate: transfer.immediate().unwrap_or(0),
        };
        let mut wqe = Begun { start, header: CONTROL };
        // SAFETY: below the fast limit the ring has room for any request within the QP's caps. Each
        // header fits the first block, since a UD QP neither writes nor reads.
        unsafe {
            control.write(start, index);
            if let Some(destination) = transfer.destination() {
                start.add(CONTROL).cast().write(datagram_segment(destination));
                wqe.header += size_of::<mlx5_wqe_datagram_seg>();
            } else if let Some(remote) = transfer.remote() {
                start.add(CONTROL).cast().write(remote_segment(remote));
                wqe.header += size_of::<mlx5_wqe_raddr_seg>();
            }
            self.finish::<RINGS>(transfer, index, wqe)
        }
    }

    /// # Safety
    ///
    /// `wqe` must be the header of this transfer, at `index`, which is the head.
    #[inline(always)]
    unsafe fn finish<const RINGS: bool>(
        &mut self,
        transfer: &Transfer<'_>,
        index: u32,
        wqe: Begun,
    ) -> Taken {
        let Begun { start, header } = wqe;
        let data = match transfer.data() {
            Ok(data) => data,
            Err(error) => return Taken::Refused(error),
        };
        // SAFETY: the ring has room for the payload, which `data` holds to the QP's caps. Each arm
        // that writes stays within the blocks that it counts.
        unsafe {
            let size = match data {
                Data::One(sge) if transfer.destination().is_some() => {
                    let second = self.wqes.slot(index.wrapping_add(1));
                    second.cast().write(DataSegments::entry(&sge));
                    let place = Place { start, index, blocks: 2, size: (BLOCK + UNIT) as u32 };
                    return Taken::Posted(
                        self.commit::<RINGS>(place, |nth| [start, second][nth as usize]),
                    );
                }
                Data::One(sge) => {
                    start.add(header).cast().write(DataSegments::entry(&sge));
                    header + UNIT
                }
                Data::Inline(bytes @ [_, ..]) if header + INLINE_HEADER + bytes.len() <= BLOCK => {
                    wqe.write_inline(bytes);
                    wqe.size_with_inline(bytes)
                }
                Data::Inline(bytes) => {
                    return Taken::Posted(self.finish_inline::<RINGS>(wqe, bytes));
                }
                Data::List(sges) => return taken(self.finish_list::<RINGS>(wqe, sges)),
                // The device would take it for 2 GiB.
                Data::Empty(_) => return taken(self.finish_list::<RINGS>(wqe, &[])),
            };
            std::hint::assert_unchecked(size > UNIT);
            Taken::Posted(
                self.commit::<RINGS>(Place { start, index, blocks: 1, size: size as u32 }, |_| {
                    start
                }),
            )
        }
    }

    /// The place of a WQE of `size` bytes at the head, unless it wraps round the ring's end.
    #[inline(always)]
    fn unbroken(&self, start: NonNull<u8>, size: usize) -> Option<Place> {
        let (index, size) = (self.head, size as u32);
        let blocks = (size - 1) / BLOCK as u32 + 1;
        let fits = start.addr().get() + size as usize <= self.ring_end;
        fits.then_some(Place { start, index, blocks, size })
    }

    /// # Safety
    ///
    /// `wqe` must be at the head, and the ring have room for the bytes.
    #[inline(never)]
    unsafe fn finish_inline<const RINGS: bool>(&mut self, wqe: Begun, bytes: &[u8]) -> Posted {
        // SAFETY: the blocks of an unbroken place follow each other, and hold the bytes.
        unsafe {
            match self.unbroken(wqe.start, wqe.size_with_inline(bytes)) {
                Some(place) if !bytes.is_empty() => {
                    wqe.write_inline(bytes);
                    self.commit::<RINGS>(place, |nth| wqe.start.add(nth as usize * BLOCK))
                }
                _ => self.finish_any::<RINGS>(wqe, Payload::Inline(bytes)),
            }
        }
    }

    /// Gives `None` if a buffer is too long.
    ///
    /// # Safety
    ///
    /// `wqe` must be at the head, and the ring have room for the SGEs.
    #[inline(never)]
    unsafe fn finish_list<const RINGS: bool>(
        &mut self,
        wqe: Begun,
        sges: &[Sge],
    ) -> Option<Posted> {
        // SAFETY: the blocks of an unbroken place follow each other, and hold an entry for each SGE.
        unsafe {
            'usual: {
                let size = wqe.header + sges.len() * UNIT;
                let Some(place) = self.unbroken(wqe.start, size) else { break 'usual };
                let entries = wqe.start.add(wqe.header).cast::<mlx5_wqe_data_seg>();
                for (at, sge) in sges.iter().enumerate() {
                    keep_rolled();
                    if !has_usual_length(sge) {
                        break 'usual;
                    }
                    entries.add(at).write(DataSegments::entry(sge));
                }
                return Some(
                    self.commit::<RINGS>(place, |nth| wqe.start.add(nth as usize * BLOCK)),
                );
            }
            cold_path();
            check_lengths(sges).ok()?;
            Some(self.finish_any::<RINGS>(wqe, sges.into()))
        }
    }

    /// Finishes a WQE that wraps round the ring's end, or whose payload has an empty part.
    ///
    /// # Safety
    ///
    /// `wqe` must be at the head, and the ring have room for the payload.
    #[cold]
    #[inline(never)]
    unsafe fn finish_any<const RINGS: bool>(&mut self, wqe: Begun, payload: Payload<'_>) -> Posted {
        let (Begun { start, header }, index) = (wqe, self.head);
        // SAFETY: the blocks from the head on are ours, and the writer follows them round the ring.
        unsafe {
            let size = Writer::new(&self.wqes, index, start).resume(header, payload);
            let place = Place { start, index, blocks: size.div_ceil(BLOCK as u32), size };
            self.commit::<false>(place, |_| start);
            if RINGS {
                self.announce(place, |ring, nth| ring.slot(index.wrapping_add(nth)));
            }
            Posted(size)
        }
    }

    /// Gives a WQE its size and its blocks, and rings if `RINGS`.
    ///
    /// # Safety
    ///
    /// The WQE must be at the head and otherwise whole, and `block` must find its blocks.
    #[inline(always)]
    unsafe fn commit<const RINGS: bool>(
        &mut self,
        place: Place,
        block: impl Fn(u32) -> NonNull<u8>,
    ) -> Posted {
        // SAFETY: the WQE is ours until the doorbell, and it ends at the head once that has moved.
        unsafe {
            write_size(place.start, self.qp_word, place.size);
            self.advance(place.index, place.blocks);
            if RINGS {
                self.announce(place, |_, nth| block(nth));
            }
        }
        Posted(place.size)
    }
}
