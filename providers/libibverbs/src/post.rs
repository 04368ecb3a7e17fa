//! Posting. Each request goes to the library by itself, so that its refusal reaches its poster.

use std::ptr;
use std::sync::{Arc, MutexGuard};

use rustix::io::Errno;
use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::{ibv_send_flags as Flag, ibv_wr_opcode as Op, *};
use verbs_core::internal::lock;
use verbs_core::provider::{
    Operation, Operations, Posted, RecvEngine, SendEngine, SendFlags, SendProfile,
};
use verbs_core::ring_kit::SrqIds;
use verbs_core::{Binding, ObjectId, Payload, PostError, QpType, Remote, Request, Sge};

use crate::context::{Context, Objects, window_index};
use crate::driver::Driver;
use crate::library::{Raw, errno};
use crate::shared_cq::Unfinished;
use crate::tagged::TaggedReceives;

/// `post_send`, `post_recv` or `post_srq_recv`.
pub(crate) type Post<Queue, Wr> = unsafe extern "C" fn(*mut Queue, *mut Wr, *mut *mut Wr) -> i32;

fn errno_of(status: i32) -> i32 {
    errno(status).raw_os_error().unwrap_or(status)
}

fn refusal(status: i32) -> PostError {
    // Some providers say no more than this of a full queue, and leave `errno` as it was.
    if status == -1 {
        return PostError::QueueFull;
    }
    match Errno::from_raw_os_error(errno_of(status).clamp(1, 4095)) {
        Errno::NOMEM | Errno::NOSPC => PostError::QueueFull,
        // The request is within the queue's limits, so what is left to dislike is its kind.
        Errno::INVAL | Errno::OPNOTSUPP | Errno::NOSYS => PostError::Unsupported,
        errno => PostError::Provider { errno: errno.raw_os_error() },
    }
}

/// Room for a request's SGEs, in the library's type.
#[derive(Debug, Default)]
struct List(Vec<ibv_sge>);

impl List {
    /// Leaves out the empty ones: some devices take them for 2 GiB, and siw crashes on them.
    /// If that leaves none and the driver `needs_one`, it gets one that names nothing.
    fn fill(&mut self, payload: Payload<'_>, needs_one: bool) -> Result<&mut [ibv_sge], PostError> {
        if payload.size() > i32::MAX as u64 {
            return Err(PostError::MessageTooLong);
        }
        self.0.clear();
        match payload {
            Payload::Gather(sges) => {
                self.0.extend(sges.iter().map(|&Sge { addr, len, lkey }| ibv_sge {
                    addr,
                    length: len,
                    lkey,
                }))
            }
            Payload::Inline(bytes) => {
                let addr = bytes.as_ptr().expose_provenance() as u64;
                self.0.push(ibv_sge { addr, length: bytes.len() as u32, lkey: 0 });
            }
        }
        self.0.retain(|sge| sge.length != 0);
        if needs_one && self.0.is_empty() {
            self.0.push(ibv_sge::default());
        }
        Ok(&mut self.0)
    }
}

/// The posting end of a send queue.
#[derive(Debug)]
pub struct SendQueue {
    context: Arc<Context>,
    qp: Raw<ibv_qp>,
    post: Post<ibv_qp, ibv_send_wr>,
    list: List,
    depth: u32,
    max_read_sges: u32,
    /// The requests since the last `ring`.
    batched: u32,
    /// Why the library could not announce a request that it had queued.
    doorbell_errno: Option<i32>,
    unfinished: Option<Arc<Unfinished>>,
}

impl SendQueue {
    pub(crate) fn new(
        context: Arc<Context>,
        qp: Raw<ibv_qp>,
        post: Post<ibv_qp, ibv_send_wr>,
        depth: u32,
        max_read_sges: u32,
        unfinished: Option<Arc<Unfinished>>,
    ) -> Self {
        let list = List::default();
        Self {
            context,
            qp,
            post,
            list,
            depth,
            max_read_sges,
            batched: 0,
            doorbell_errno: None,
            unfinished,
        }
    }

    fn encode(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<ibv_send_wr, PostError> {
        let driver = self.context.driver;
        driver.admit(qp_type, request)?;
        let list = self.list.fill(request.payload, driver.send_needs_an_sge())?;
        let num_sge = list.len() as i32;
        let sg_list = list.as_mut_ptr();
        if matches!(request.operation, Operation::Read(_))
            && num_sge as u32 > self.max_read_sges.max(1)
        {
            return Err(PostError::TooManySges);
        }
        let mut wr = ibv_send_wr { wr_id: request.wr_id, sg_list, num_sge, ..Default::default() };
        wr.opcode = operation(&mut wr, request.operation)?;
        for (ours, theirs) in [
            (SendFlags::SIGNALED, Flag::IBV_SEND_SIGNALED),
            (SendFlags::FENCE, Flag::IBV_SEND_FENCE),
            (SendFlags::SOLICITED, Flag::IBV_SEND_SOLICITED),
            (SendFlags::CHECKSUM, Flag::IBV_SEND_IP_CSUM),
        ] {
            wr.send_flags.set(theirs, request.flags.contains(ours));
        }
        wr.send_flags
            .set(Flag::IBV_SEND_INLINE, matches!(request.payload, Payload::Inline([_, ..])));
        if let Some(to) = request.destination {
            let ah = ptr::with_exposed_provenance_mut(to.ah.vector().get());
            *wr.wr.ud_mut() =
                ibv_send_wr__wr__ud { ah, remote_qpn: to.qp_num, remote_qkey: to.qkey };
        }
        Ok(wr)
    }
}

/// Fills in what is particular to the operation, and gives its opcode.
fn operation(wr: &mut ibv_send_wr, operation: Operation<'_>) -> Result<Op, PostError> {
    let rdma = |wr: &mut ibv_send_wr, remote: Remote| {
        wr.wr.rdma_mut().remote_addr = remote.addr;
        wr.wr.rdma_mut().rkey = remote.rkey;
    };
    let invalidate = |wr: &mut ibv_send_wr, rkey| {
        // The library's siw provider looks for the key where an RDMA request has it.
        rdma(wr, Remote { addr: 0, rkey });
        *wr.invalidate_rkey_mut() = rkey;
    };
    let atomic = |Remote { addr, rkey }, compare_add, swap| ibv_send_wr__wr__atomic {
        remote_addr: addr,
        compare_add,
        swap,
        rkey,
        ..Default::default()
    };
    Ok(match operation {
        Operation::Send => Op::IBV_WR_SEND,
        Operation::SendWithImm(imm) => {
            *wr.imm_data_mut() = Be32::new(imm);
            Op::IBV_WR_SEND_WITH_IMM
        }
        Operation::SendWithInvalidate(rkey) => {
            invalidate(wr, rkey);
            Op::IBV_WR_SEND_WITH_INV
        }
        Operation::Write(remote) => {
            rdma(wr, remote);
            Op::IBV_WR_RDMA_WRITE
        }
        Operation::WriteWithImm(remote, imm) => {
            rdma(wr, remote);
            *wr.imm_data_mut() = Be32::new(imm);
            Op::IBV_WR_RDMA_WRITE_WITH_IMM
        }
        Operation::Read(remote) => {
            rdma(wr, remote);
            Op::IBV_WR_RDMA_READ
        }
        Operation::CompareSwap { remote, expected, new } => {
            *wr.wr.atomic_mut() = atomic(remote, expected, new);
            Op::IBV_WR_ATOMIC_CMP_AND_SWP
        }
        Operation::FetchAdd(remote, addend) => {
            *wr.wr.atomic_mut() = atomic(remote, addend, 0);
            Op::IBV_WR_ATOMIC_FETCH_AND_ADD
        }
        // The rest is filled in by `bind`, under a lock.
        Operation::Bind(_) => Op::IBV_WR_BIND_MW,
        Operation::Invalidate(rkey) => {
            invalidate(wr, rkey);
            Op::IBV_WR_LOCAL_INV
        }
        Operation::Tso { header, mss } => {
            let tso = wr.tso_mut();
            tso.hdr = header.as_ptr().cast_mut().cast();
            tso.hdr_sz = header.len() as u16;
            tso.mss = mss;
            Op::IBV_WR_TSO
        }
        _ => return Err(PostError::Unsupported),
    })
}

/// Names a binding's window and region, which live for as long as `objects` stays locked.
fn bind(wr: &mut ibv_send_wr, binding: &Binding, objects: &MutexGuard<'_, Objects>) -> Option<()> {
    let mw = objects.windows.get(&window_index(binding.old_rkey))?.get();
    let mr = objects.regions.get(&binding.lkey)?.get();
    // SAFETY: the window is live, and the library leaves it to its user to keep this key current.
    unsafe { (*mw).rkey = binding.old_rkey };
    let bind = wr.bind_mw_mut();
    bind.mw = mw;
    bind.rkey = binding.window.rkey;
    let info = &mut bind.bind_info;
    info.mr = mr;
    info.addr = binding.window.addr;
    info.length = binding.len;
    info.mw_access_flags = ibv_access_flags(binding.access.bits());
    Some(())
}

impl SendEngine for SendQueue {
    #[inline(always)]
    fn profile(&self, _: QpType) -> SendProfile {
        SendProfile::new(
            Operations::TRANSFERS | Operations::ATOMICS | Operations::WINDOWS | Operations::TSO,
            SendFlags::SIGNALED | SendFlags::FENCE | SendFlags::SOLICITED | SendFlags::CHECKSUM,
        )
    }

    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        // A software device empties its queue as we fill it. Holding a batch to the queue's depth
        // all the same keeps it from overrunning a CQ that was sized by that.
        if self.batched >= self.depth {
            return Err(PostError::QueueFull);
        }
        let mut wr = self.encode(qp_type, request)?;
        let mut objects = None;
        if let Operation::Bind(binding) = request.operation {
            bind(&mut wr, binding, objects.insert(lock(&self.context.objects)))
                .ok_or(PostError::Provider { errno: Errno::NOENT.raw_os_error() })?;
        }
        let wr = &raw mut wr;
        let mut refused = wr;
        // SAFETY: the QP is live, `wr` and its list outlive the call, and the caller keeps the
        // memory that they name.
        match unsafe { (self.post)(self.qp.get(), wr, &mut refused) } {
            0 => {}
            // A failure that blames no request is that of a software device's doorbell.
            status if refused.is_null() => self.doorbell_errno = Some(errno_of(status)),
            status => {
                return Err(match refusal(status) {
                    PostError::Unsupported => self.context.driver.invalid(qp_type, request),
                    other => other,
                });
            }
        }
        self.batched += 1;
        self.unfinished.iter().for_each(|requests| requests.add_one());
        Ok(Posted::default())
    }

    unsafe fn ring(&mut self, _: Option<Posted>) -> Result<(), PostError> {
        self.batched = 0;
        self.doorbell_errno.take().map_or(Ok(()), |errno| Err(PostError::Doorbell { errno }))
    }

    fn restart(&mut self) {
        self.batched = 0;
        self.doorbell_errno = None;
    }
}

/// The posting end of a receive queue, if `Queue` is `ibv_qp`, or of an SRQ.
#[derive(Debug)]
pub struct RecvQueue<Queue> {
    queue: Raw<Queue>,
    post: Post<Queue, ibv_recv_wr>,
    list: List,
    driver: Driver,
    ids: Ids,
}

/// The ids under which a queue's receives are posted.
#[derive(Debug)]
pub(crate) enum Ids {
    TheirOwn(Option<Arc<Unfinished>>),
    Tagged(Arc<TaggedReceives>),
    OfSrq(Arc<SrqIds>, ObjectId),
}

impl<Queue> RecvQueue<Queue> {
    pub(crate) fn new(
        queue: Raw<Queue>,
        post: Post<Queue, ibv_recv_wr>,
        driver: Driver,
        ids: Ids,
    ) -> Self {
        Self { queue, post, list: List::default(), driver, ids }
    }
}

impl<Queue: std::fmt::Debug + 'static> RecvEngine for RecvQueue<Queue> {
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let list = self.list.fill(Payload::Gather(sges), self.driver.receive_needs_an_sge())?;
        let longest = self.driver.longest_receive_sge();
        list.iter_mut().for_each(|sge| sge.length = sge.length.min(longest));
        let num_sge = list.len() as i32;
        let sg_list = list.as_mut_ptr();
        let post = |wr_id| {
            let mut wr = ibv_recv_wr { wr_id, sg_list, num_sge, ..Default::default() };
            // SAFETY: the queue is live, `wr` and its list outlive the call, and the caller keeps
            // the memory that they name.
            match unsafe { (self.post)(self.queue.get(), &mut wr, &mut ptr::null_mut()) } {
                0 => Ok(()),
                status => Err(refusal(status)),
            }
        };
        match &self.ids {
            Ids::TheirOwn(unfinished) => {
                post(wr_id).inspect(|()| unfinished.iter().for_each(|it| it.add_one()))
            }
            Ids::Tagged(tagged) => tagged.post(wr_id, post),
            Ids::OfSrq(ids, srq) => ids.post(*srq, wr_id, post),
        }
    }

    fn restart(&mut self) {
        if let Ids::Tagged(tagged) = &self.ids {
            tagged.restart();
        }
    }
}
