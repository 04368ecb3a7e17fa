//! Completions that succeeded.

use std::fmt;

use bitflags::bitflags;
use verbs_abi::rdma_core::v65::ibv_wc_opcode as Code;

use super::fields::{
    ByteLen, Fields, Has, Imm, PathBits, QpNum, Selection, Sl, Slid, SrcQp, Standard, Timestamp,
};
use super::{Failure, Status, WcFlags};

/// The kind of request that completed.
///
/// It corresponds to `ibv_wc_opcode` in C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "ibv_wc_opcode")]
pub enum Opcode {
    /// A receive, filled by a send.
    #[default]
    Recv,
    /// A receive, used up by an RDMA write with an immediate value. Its buffers are untouched.
    RecvWriteWithImm,
    /// An RDMA read.
    Read,
    /// A compare-and-swap.
    CompareSwap,
    /// A fetch-and-add.
    FetchAdd,
    /// A send.
    Send,
    /// An RDMA write.
    Write,
    /// A send that the device cut into segments.
    Tso,
    /// The binding of a memory window.
    Bind,
    /// The invalidation of a local key.
    Invalidate,
}

impl Opcode {
    /// Converts an `ibv_wc_opcode`. Returns `None` for one that no request of this library leads
    /// to.
    #[inline(always)]
    pub fn from_code(code: u32) -> Option<Self> {
        Some(match Code(code) {
            Code::IBV_WC_RECV => Self::Recv,
            Code::IBV_WC_RECV_RDMA_WITH_IMM => Self::RecvWriteWithImm,
            Code::IBV_WC_SEND => Self::Send,
            Code::IBV_WC_RDMA_WRITE => Self::Write,
            Code::IBV_WC_RDMA_READ => Self::Read,
            Code::IBV_WC_COMP_SWAP => Self::CompareSwap,
            Code::IBV_WC_FETCH_ADD => Self::FetchAdd,
            Code::IBV_WC_BIND_MW => Self::Bind,
            Code::IBV_WC_LOCAL_INV => Self::Invalidate,
            Code::IBV_WC_TSO => Self::Tso,
            _ => return None,
        })
    }

    /// Whether the request was on a receive queue.
    #[inline(always)]
    pub fn is_recv(self) -> bool {
        matches!(self, Self::Recv | Self::RecvWriteWithImm)
    }

    #[inline(always)]
    fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether bytes arrived, so that the completion has a length.
    #[inline(always)]
    fn has_length(self) -> bool {
        self.is_recv() || self == Self::Read || self.is_atomic()
    }
}

bitflags! {
    /// What came with a received message.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EntryFlags: u8 {
        /// Its buffer starts with a global routing header.
        const GRH = 1;
        /// Its checksums were verified.
        const CHECKSUM_OK = 1 << 1;
        /// [`Entry::word`] is an immediate value.
        const IMM = 1 << 2;
        /// [`Entry::word`] is a key that was invalidated.
        const INVALIDATED = 1 << 3;
    }
}

impl EntryFlags {
    /// These flags or none, with no branch.
    #[inline(always)]
    #[must_use]
    pub fn only_if(self, condition: bool) -> Self {
        Self::from_bits_retain(self.bits() * u8::from(condition))
    }
}

/// A successful completion as a provider decodes it, in host byte order. Fields that were not
/// asked for, or that the opcode does not have, may hold anything.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Entry {
    /// The request's id.
    pub wr_id: u64,
    /// The device's clock.
    pub timestamp: u64,
    /// The bytes that arrived. For an atomic it is not looked at.
    pub byte_len: u32,
    /// The immediate value or the invalidated key, as `flags` says.
    pub word: u32,
    /// The local QP.
    pub qp_num: u32,
    /// The sender's QP, in the low 24 bits.
    pub src_qp: u32,
    /// The sender's LID.
    pub slid: u16,
    /// The service level, in the low 4 bits.
    pub sl: u8,
    /// The path bits, in the low 7.
    pub path_bits: u8,
    /// The kind of request.
    pub opcode: Opcode,
    /// Empty unless it is a receive.
    pub flags: EntryFlags,
    /// The [`WcFlags`] that its CQ lacks. This counts only if `flags` has `LACKS_FIELDS`, so that a
    /// [`Slot`] needs no store for it on a device that has every field.
    pub(crate) lacking: u8,
}

const _: () = assert!(WcFlags::MAY_BE_ABSENT.bits() <= u8::MAX as u32);

/// A flag that only verbs-core sets: `Entry::lacking` counts.
const LACKS_FIELDS: EntryFlags = EntryFlags::from_bits_retain(1 << 6);
/// A flag that only verbs-core sets, in a [`Slot`]: the request failed.
const FAILED: EntryFlags = EntryFlags::from_bits_retain(1 << 7);

impl Entry {
    /// An entry whose other fields are zero.
    #[inline(always)]
    pub fn new(wr_id: u64, opcode: Opcode) -> Self {
        Self { wr_id, opcode, ..Self::default() }
    }

    /// The same entry, marked with the fields that its CQ has not `declared`.
    #[inline(always)]
    pub(crate) fn marked(mut self, declared: WcFlags) -> Self {
        let lacking = WcFlags::MAY_BE_ABSENT - declared;
        self.lacking = lacking.bits() as u8;
        self.flags |= LACKS_FIELDS.only_if(!lacking.is_empty());
        self
    }

    #[inline(always)]
    fn lacks(&self, field: WcFlags) -> bool {
        u32::from(self.lacking) & field.bits() != 0 && self.flags.contains(LACKS_FIELDS)
    }

    /// Whether this is a receive on a CQ that has `field`.
    #[inline(always)]
    fn tells_of_sender(&self, field: WcFlags) -> bool {
        self.opcode.is_recv() && !self.lacks(field)
    }
}

/// The completion of a request that succeeded. A request that failed gives a [`Failure`] in its
/// place.
///
/// `F` is the set of [`fields`](crate::fields) that its CQ decodes. With fields that are types, a
/// call to the getter of any other field does not compile. With [`WcFlags`], it returns `None`. A
/// getter also returns `None` if the opcode or the device lacks its field.
///
/// It corresponds to `ibv_wc` in C.
#[derive(Clone, Copy)]
#[doc(alias = "ibv_wc")]
pub struct Completion<F = Standard> {
    entry: Entry,
    fields: F,
}

impl<F: Selection> Completion<F> {
    #[inline(always)]
    pub(crate) fn new(entry: Entry, fields: F) -> Self {
        Self { entry, fields }
    }

    #[cfg(feature = "tokio")]
    #[inline(always)]
    pub(crate) fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Returns the id that the request was posted with.
    #[inline(always)]
    pub fn wr_id(&self) -> u64 {
        self.entry.wr_id
    }

    /// Returns the kind of request.
    ///
    /// It corresponds to `ibv_wc_read_opcode` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wc_read_opcode")]
    pub fn opcode(&self) -> Opcode {
        self.entry.opcode
    }

    /// Returns whether the first 40 bytes of a datagram's buffer hold a global routing header. The
    /// payload starts after them either way.
    ///
    /// It corresponds to `IBV_WC_GRH` in C.
    #[inline(always)]
    #[doc(alias = "IBV_WC_GRH")]
    pub fn has_grh(&self) -> bool {
        self.entry.flags.contains(EntryFlags::GRH)
    }

    /// Returns whether the device verified both the IPv4 and the TCP or UDP checksum of a received
    /// packet.
    ///
    /// It corresponds to `IBV_WC_IP_CSUM_OK` in C.
    #[inline(always)]
    #[doc(alias = "IBV_WC_IP_CSUM_OK")]
    pub fn checksum_ok(&self) -> bool {
        self.entry.flags.contains(EntryFlags::CHECKSUM_OK)
    }

    /// Returns the same completion with its fields as a run-time set, so that every getter
    /// compiles.
    #[inline(always)]
    pub fn to_dynamic(&self) -> Completion<WcFlags> {
        Completion { entry: self.entry, fields: self.fields.flags() }
    }
}

/// Each getter twice: for typed fields, which the compiler checks, and for [`WcFlags`].
macro_rules! getters {
    (
        always { $($(#[$doc:meta])* $get:ident: $ty:ty, $field:ident, $flag:ident;)* }
        sometimes { $($(#[$maybe_doc:meta])* $maybe:ident: $maybe_ty:ty, $maybe_field:ident,
            $maybe_flag:ident, |$entry:ident| $valid:expr => $value:expr;)* }
    ) => {
        impl<F: Fields> Completion<F> {
            $($(#[$doc])* #[inline(always)]
            pub fn $get(&self) -> $ty where F: Has<$field> {
                self.entry.$get
            })*

            $($(#[$maybe_doc])* #[inline(always)]
            pub fn $maybe(&self) -> Option<$maybe_ty> where F: Has<$maybe_field> {
                self.to_dynamic().$maybe()
            })*
        }

        impl Completion<WcFlags> {
            $($(#[$doc])* #[inline(always)]
            pub fn $get(&self) -> Option<$ty> {
                self.fields.has(WcFlags::$flag).then_some(self.entry.$get)
            })*

            $($(#[$maybe_doc])* #[inline(always)]
            pub fn $maybe(&self) -> Option<$maybe_ty> {
                let $entry = &self.entry;
                (self.fields.has(WcFlags::$maybe_flag) && $valid).then_some($value)
            })*
        }

        impl<F: Selection> fmt::Debug for Completion<F> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let (wc, mut out) = (self.to_dynamic(), f.debug_struct("Completion"));
                out.field("wr_id", &wc.wr_id()).field("opcode", &wc.opcode());
                $(wc.$maybe().map(|value| out.field(stringify!($maybe), &value));)*
                $(wc.$get().map(|value| out.field(stringify!($get), &value));)*
                out.field("has_grh", &wc.has_grh()).field("checksum_ok", &wc.checksum_ok()).finish()
            }
        }
    };
}

getters! {
    always {
        /// The number of the QP that the request was posted on.
        ///
        /// It corresponds to `ibv_wc_read_qp_num` in C.
        #[doc(alias = "ibv_wc_read_qp_num")]
        qp_num: u32, QpNum, QP_NUM;
        /// The device's clock at the completion, in ticks; see [`Clock`](crate::Clock).
        ///
        /// It corresponds to `ibv_wc_read_completion_ts` in C.
        #[doc(alias = "ibv_wc_read_completion_ts")]
        timestamp: u64, Timestamp, TIMESTAMP;
    }
    sometimes {
        /// The bytes that arrived, for a receive, a read or an atomic.
        ///
        /// It corresponds to `ibv_wc_read_byte_len` in C.
        #[doc(alias = "ibv_wc_read_byte_len")]
        byte_len: u32, ByteLen, BYTE_LEN,
            |e| e.opcode.has_length() => if e.opcode.is_atomic() { 8 } else { e.byte_len };
        /// The immediate value that came with a receive, in host byte order.
        ///
        /// It corresponds to `ibv_wc_read_imm_data` in C.
        #[doc(alias = "ibv_wc_read_imm_data")]
        imm: u32, Imm, IMM, |e| e.flags.contains(EntryFlags::IMM) => e.word;
        /// The key that the sender of a receive invalidated.
        ///
        /// It corresponds to `ibv_wc_read_invalidated_rkey` in C.
        #[doc(alias = "ibv_wc_read_invalidated_rkey")]
        invalidated_rkey: u32, Imm, IMM, |e| e.flags.contains(EntryFlags::INVALIDATED) => e.word;
        /// The sender's QP number, for a receive. It is meaningful only for datagrams.
        ///
        /// It corresponds to `ibv_wc_read_src_qp` in C.
        #[doc(alias = "ibv_wc_read_src_qp")]
        src_qp: u32, SrcQp, SRC_QP,
            |e| e.tells_of_sender(WcFlags::SRC_QP) => e.src_qp & 0xff_ffff;
        /// The sender's LID, for a receive.
        ///
        /// It corresponds to `ibv_wc_read_slid` in C.
        #[doc(alias = "ibv_wc_read_slid")]
        slid: u16, Slid, SLID,
            |e| e.tells_of_sender(WcFlags::SLID) => e.slid;
        /// The service level, for a receive.
        ///
        /// It corresponds to `ibv_wc_read_sl` in C.
        #[doc(alias = "ibv_wc_read_sl")]
        sl: u8, Sl, SL,
            |e| e.tells_of_sender(WcFlags::SL) => e.sl & 0xf;
        /// The path bits of the LID that was addressed, for a receive.
        ///
        /// It corresponds to `ibv_wc_read_dlid_path_bits` in C.
        #[doc(alias = "ibv_wc_read_dlid_path_bits")]
        path_bits: u8, PathBits, PATH_BITS,
            |e| e.tells_of_sender(WcFlags::PATH_BITS) => e.path_bits & 0x7f;
    }
}

/// An element of the array that [`Cq::poll_into`](crate::Cq::poll_into) fills. Make the array with
/// `[Slot::default(); 16]`.
///
/// # Examples
///
/// ```
/// use verbs_core::{Opcode, Slot};
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).create()?;
/// # let new = || pd.rc_qp(cq.handle()).create();
/// # let (mut qp, mut peer) = new()?.connect_pair(new()?)?;
/// # let target = pd.alloc_mr_with(4096, verbs_core::Access::REMOTE_WRITE)?;
/// # unsafe { qp.send_queue().post(verbs_core::Request::write(7, &[], target.remote())) }?;
/// # simulator.step();
/// let mut slots = [Slot::default(); 16];
/// let count = cq.poll_into(&mut slots)?;
/// for slot in &slots[..count] {
///     let wc = slot.get()?;
///     assert_eq!((wc.wr_id(), wc.opcode(), wc.byte_len()), (7, Opcode::Write, None));
/// }
/// # assert_eq!(count, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Slot<F = Standard> {
    completion: Completion<F>,
    /// It counts if the entry is marked as failed, which saves a success a store.
    status: Status,
}

impl<F: Default> Default for Slot<F> {
    fn default() -> Self {
        Self {
            completion: Completion { entry: Entry::default(), fields: F::default() },
            status: Status::General,
        }
    }
}

impl<F: Selection> Slot<F> {
    /// Returns the completion that the latest poll put here.
    ///
    /// # Errors
    ///
    /// The [`Failure`], if the request failed.
    #[inline(always)]
    pub fn get(&self) -> Result<&Completion<F>, Failure> {
        let Entry { wr_id, qp_num, word: vendor_error, .. } = self.completion.entry;
        match self.completion.entry.flags.contains(FAILED) {
            false => Ok(&self.completion),
            true => Err(Failure::new(wr_id, qp_num, self.status, vendor_error)),
        }
    }

    /// Stores only what `decoded` has and a getter could show, which is what a variant saves.
    #[inline(always)]
    pub(crate) fn fill<D: Selection>(
        &mut self,
        fields: F,
        decoded: D,
        from: Result<Entry, Failure>,
    ) {
        let to = &mut self.completion.entry;
        let from = match from {
            Ok(entry) => entry,
            Err(failure) => {
                to.wr_id = failure.wr_id();
                to.qp_num = failure.qp_num();
                to.word = failure.vendor_error();
                to.flags = FAILED;
                self.status = failure.status();
                return;
            }
        };
        to.wr_id = from.wr_id;
        to.opcode = from.opcode;
        to.flags = from.flags;
        macro_rules! copy {
            ($($flag:ident: $field:ident),*) => {
                // At run time, one test for them all costs less than the stores that more would save.
                let has_any = decoded.flags().intersects($(WcFlags::$flag)|*);
                $(if D::FIXED && decoded.has(WcFlags::$flag) || !D::FIXED && has_any {
                    to.$field = from.$field;
                })*
            };
        }
        copy!(QP_NUM: qp_num, TIMESTAMP: timestamp, BYTE_LEN: byte_len);
        if from.opcode.is_recv() {
            copy!(IMM: word, SRC_QP: src_qp, SLID: slid, SL: sl, PATH_BITS: path_bits);
            if from.lacking != 0 {
                to.lacking = from.lacking;
            }
        }
        self.completion.fields = fields;
    }
}

impl<F: Selection> fmt::Debug for Slot<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
