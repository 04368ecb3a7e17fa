//! A batch that can be abandoned, and inline data from several slices.
#![allow(unsafe_code)] // Posting lends memory to the device.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

use super::{SendBatch, SendQueue};
use crate::contract::{Provider, SendEngine, copy_inline};
use crate::objects::Raw;
use crate::values::kind::{Kind, Rc};
use crate::values::{
    Ah, Binding, Destination, Operation, Payload, PostError, Request, SendFlags, Sge, Stopped,
    ensure,
};

/// No device takes more bytes inline.
const MOST_INLINE: usize = 1024;

/// A batch of requests of which the device sees nothing until it is [posted](Self::post). Dropping it
/// abandons them all.
///
/// A device may start on a request as soon as it is in the queue, so a draft keeps copies of its
/// own. A [`SendBatch`] is faster where nothing needs to be taken back.
///
/// It corresponds to `ibv_wr_start` and `ibv_wr_abort` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::Request;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).create()?;
/// # let new = || pd.rc_qp(cq.handle()).create();
/// # let (mut qp, mut peer) = new()?.connect_pair(new()?)?;
/// # let target = pd.alloc_mr_with(4096, verbs_core::Access::REMOTE_WRITE)?;
/// # let (remote, source) = (target.remote(), pd.alloc_mr(4096)?);
/// let mut draft = qp.send_queue().draft();
/// draft.add(Request::write(1, &source.sge(..512), remote))?;
/// draft.add(Request::write(2, &source.sge(512..), remote.offset(512)))?; // An error abandons both.
/// // SAFETY: `source` is left alone until the requests have completed.
/// unsafe { draft.post() }?;
/// # simulator.step();
/// # assert_eq!(cq.poll(16, |outcome| assert!(outcome.is_ok()))?, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it abandons its requests"]
#[doc(alias = "ibv_wr_abort")]
pub struct Draft<'q, P: Provider, K = Rc> {
    queue: &'q mut SendQueue<P, K>,
    requests: Vec<Kept>,
    sges: Vec<Sge>,
    bytes: Vec<u8>,
}

/// A request, with its own copies of all that it borrowed.
#[derive(Debug)]
struct Kept {
    wr_id: u64,
    flags: SendFlags,
    operation: KeptOperation,
    payload: KeptPayload,
    destination: Option<(Ah, u32, u32)>,
}

#[derive(Debug)]
enum KeptOperation {
    Plain(Operation<'static>),
    Bind(Binding),
    Tso { header: Range<usize>, mss: u16 },
}

#[derive(Debug)]
enum KeptPayload {
    Gather(Range<usize>),
    Inline(Range<usize>),
}

fn append<T: Copy>(to: &mut Vec<T>, items: &[T]) -> Range<usize> {
    to.extend_from_slice(items);
    to.len() - items.len()..to.len()
}

impl<P: Provider, K: Kind> Draft<'_, P, K> {
    /// Checks a request against the QP's type and limits, and adds a copy of it.
    ///
    /// # Errors
    ///
    /// The same as [`SendBatch::post`]. The queue counts as full when the draft alone would fill it.
    pub fn add(&mut self, request: Request<'_>) -> Result<(), PostError> {
        let caps = self.queue.qp().caps();
        caps.admit(K::TYPE, &request)?;
        self.queue.engine.profile(K::TYPE).check(&request)?;
        ensure(self.requests.len() < caps.max_send_wr as usize, PostError::QueueFull)?;
        use Operation::*;
        let operation = match request.operation {
            Bind(binding) => KeptOperation::Bind(*binding),
            Tso { header, mss } => {
                KeptOperation::Tso { header: append(&mut self.bytes, header), mss }
            }
            Send => KeptOperation::Plain(Send),
            SendWithImm(imm) => KeptOperation::Plain(SendWithImm(imm)),
            SendWithInvalidate(rkey) => KeptOperation::Plain(SendWithInvalidate(rkey)),
            Write(to) => KeptOperation::Plain(Write(to)),
            WriteWithImm(to, imm) => KeptOperation::Plain(WriteWithImm(to, imm)),
            Read(from) => KeptOperation::Plain(Read(from)),
            CompareSwap { remote, expected, new } => {
                KeptOperation::Plain(CompareSwap { remote, expected, new })
            }
            FetchAdd(remote, addend) => KeptOperation::Plain(FetchAdd(remote, addend)),
            Invalidate(rkey) => KeptOperation::Plain(Invalidate(rkey)),
        };
        let payload = match request.payload {
            Payload::Gather(sges) => KeptPayload::Gather(append(&mut self.sges, sges)),
            Payload::Inline(bytes) => KeptPayload::Inline(append(&mut self.bytes, bytes)),
        };
        let Request { wr_id, flags, destination, .. } = request;
        let destination = destination.map(|to| (to.ah.clone(), to.qp_num, to.qkey));
        self.requests.push(Kept { wr_id, flags, operation, payload, destination });
        Ok(())
    }

    /// Posts its requests, and rings the doorbell once.
    ///
    /// # Errors
    ///
    /// The same as [`SendQueue::post_all`]. Some may have been posted, if the queue has filled up.
    ///
    /// # Safety
    ///
    /// As for [`SendBatch::post`], for each request.
    pub unsafe fn post(self) -> Result<(), Stopped> {
        let Self { queue, requests, sges, bytes } = self;
        let requests = requests.iter().map(|kept| Request {
            wr_id: kept.wr_id,
            flags: kept.flags,
            operation: match &kept.operation {
                KeptOperation::Plain(operation) => *operation,
                KeptOperation::Bind(binding) => Operation::Bind(binding),
                KeptOperation::Tso { header, mss } => {
                    Operation::Tso { header: &bytes[header.clone()], mss: *mss }
                }
            },
            payload: match &kept.payload {
                KeptPayload::Gather(range) => Payload::Gather(&sges[range.clone()]),
                KeptPayload::Inline(range) => Payload::Inline(&bytes[range.clone()]),
            },
            destination: kept.destination.as_ref().map(|&(ref ah, qp_num, qkey)| Destination {
                ah,
                qp_num,
                qkey,
            }),
        });
        // SAFETY: the copies name the same memory and address handles, which the caller keeps.
        unsafe { queue.post_all(requests) }
    }
}

impl<P: Provider, K: Kind> SendQueue<P, K, Raw> {
    /// Starts a batch that can be abandoned.
    pub fn draft(&mut self) -> Draft<'_, P, K> {
        Draft { queue: self, requests: Vec::new(), sges: Vec::new(), bytes: Vec::new() }
    }
}

impl<P: Provider, K: Kind> SendBatch<'_, P, K, Raw> {
    /// Adds a request whose inline data is `slices`, one after another. The request itself must have
    /// no payload, as in `Request::send(wr_id, &[])`.
    ///
    /// It corresponds to `ibv_wr_set_inline_data_list` in C.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post), and [`PostError::Unsupported`] if the request has a payload.
    /// The slices may have up to the QP's `max_inline_data` bytes, and never more than 1,024.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post), which then concerns only the address handle.
    #[inline]
    #[doc(alias = "ibv_wr_set_inline_data_list")]
    pub unsafe fn post_inline(
        &mut self,
        request: Request<'_>,
        slices: &[&[u8]],
    ) -> Result<(), PostError> {
        ensure(
            matches!(request.payload, Payload::Gather([]) | Payload::Inline([])),
            PostError::Unsupported,
        )?;
        let (mut room, mut len) = (MaybeUninit::<[u8; MOST_INLINE]>::uninit(), 0);
        let start = NonNull::from(&mut room).cast::<u8>();
        for slice in slices {
            ensure(slice.len() <= MOST_INLINE - len, PostError::InlineTooLong)?;
            // SAFETY: the slice fits the rest of the room.
            unsafe { copy_inline(slice, start.add(len)) };
            len += slice.len();
        }
        // SAFETY: that many bytes were written, and the post copies them before it returns.
        unsafe {
            let payload = Payload::Inline(NonNull::slice_from_raw_parts(start, len).as_ref());
            self.post(Request { payload, ..request })
        }
    }
}

impl<P: Provider, K> std::fmt::Debug for Draft<'_, P, K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Draft").field("requests", &self.requests.len()).finish_non_exhaustive()
    }
}
