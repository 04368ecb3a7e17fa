//! What the cases are built from: QPs that are connected to each other, each with a CQ and memory.
#![allow(unsafe_code)] // The cases post at the raw level.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use verbs_core::fields::{Selection, Standard};
use verbs_core::kind::{Kind, Rc};
use verbs_core::state::Init;
use verbs_core::*;

use crate::verdict::{Check, OrSkip, check, check_eq, failure};
use crate::{ConnectedQp, Options, connect_locally};

/// How long to wait for what must happen. An emulated machine is slow.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
/// How long to wait for what must not.
pub(crate) const QUIET: Duration = Duration::from_millis(40);
/// The size of each end's region.
pub(crate) const MEMORY: usize = 128 << 10;

/// Bytes that differ with `seed`, and with their place.
pub(crate) fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let byte =
        |at: u64| (at.wrapping_add(seed << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (1..=len as u64).map(byte).collect()
}

/// Calls `attempt` until it yields, or patience runs out.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Check<Option<T>>) -> Check<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        thread::yield_now();
    }
    Err(failure(format_args!("{what} did not come in {PATIENCE:?}")))
}

/// A completion, whichever fields its CQ decodes.
pub(crate) type Done = Completion<WcFlags>;

#[track_caller]
pub(crate) fn next<P: Provider, F: Selection>(cq: &mut Cq<P, F>) -> Check<Result<Done, Failure>> {
    eventually("a completion", || {
        let mut found = None;
        cq.poll(1, |entry| found = Some(entry.map(Completion::to_dynamic)))?;
        Ok(found)
    })
}

/// The next completion, which must be this success.
#[track_caller]
pub(crate) fn expect<P: Provider, F: Selection>(
    cq: &mut Cq<P, F>,
    wr_id: u64,
    opcode: Opcode,
) -> Check<Done> {
    let done = next(cq)??;
    check_eq!((done.wr_id(), done.opcode()), (wr_id, opcode));
    Ok(done)
}

#[track_caller]
pub(crate) fn expect_quiet<P: Provider, F: Selection>(cq: &mut Cq<P, F>) -> Check {
    thread::sleep(QUIET);
    let mut found = None;
    cq.poll(1, |entry| found = Some(format!("{entry:?}")))?;
    match found {
        None => Ok(()),
        Some(found) => Err(failure(format_args!("an unexpected completion: {found}"))),
    }
}

/// One QP with all that it needs. Every SGE that a case posts on it must name `mr`, or nothing.
pub(crate) struct End<P: Provider, K = Rc, F = Standard> {
    pub(crate) qp: Qp<P, K>,
    pub(crate) cq: Cq<P, F>,
    pub(crate) mr: Mr,
    pub(crate) connection: Option<cm::Connection>,
}

impl<P: Provider, K: Kind, F: Selection> End<P, K, F> {
    pub(crate) fn post(&mut self, request: Request<'_>) -> Result<(), PostError> {
        // SAFETY: a region is only ever copied to and from, and the cases do that between requests.
        unsafe { self.qp.send_queue().post(request) }
    }

    pub(crate) fn receive(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the cases copy to and from a region only between its requests.
        unsafe { self.qp.recv_queue().post(wr_id, sges) }
    }

    pub(crate) fn receive_at(&mut self, wr_id: u64, range: Range<usize>) -> Result<(), PostError> {
        self.receive(wr_id, &[self.mr.sge(range)])
    }

    /// Puts `bytes` at `offset`, and names them.
    pub(crate) fn stage(&mut self, offset: usize, bytes: &[u8]) -> Sge {
        self.mr.write(offset, bytes);
        self.mr.sge(offset..offset + bytes.len())
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, wr_id: u64, opcode: Opcode) -> Check<Done> {
        let done = expect(&mut self.cq, wr_id, opcode)?;
        check!(
            done.qp_num().is_none_or(|number| number == self.qp.number()),
            "{done:?} names another QP"
        );
        Ok(done)
    }

    /// The next completion must be the receive `wr_id`, which brought `bytes` to `offset`.
    #[track_caller]
    pub(crate) fn expect_message(
        &mut self,
        wr_id: u64,
        offset: usize,
        bytes: &[u8],
    ) -> Check<Done> {
        let done = self.expect(wr_id, Opcode::Recv)?;
        check_eq!(done.byte_len(), Some(bytes.len() as u32));
        holds(&self.mr, offset, bytes)?;
        Ok(done)
    }

    #[track_caller]
    pub(crate) fn expect_failure(&mut self, wr_id: u64, allowed: &[Status]) -> Check {
        match next(&mut self.cq)? {
            Err(f)
                if (f.wr_id(), f.qp_num()) == (wr_id, self.qp.number())
                    && allowed.contains(&f.status()) =>
            {
                Ok(())
            }
            other => Err(failure(format_args!(
                "request {wr_id} should fail with {allowed:?}, but came {other:?}"
            ))),
        }
    }
}

pub(crate) fn bytes_at(mr: &Mr, offset: usize, len: usize) -> Vec<u8> {
    let mut found = vec![0; len];
    mr.read(offset, &mut found);
    found
}

#[track_caller]
pub(crate) fn holds(mr: &Mr, offset: usize, bytes: &[u8]) -> Check {
    match bytes_at(mr, offset, bytes.len())
        .iter()
        .zip(bytes)
        .position(|(found, sent)| found != sent)
    {
        None => Ok(()),
        Some(at) => Err(failure(format_args!("byte {at} of {} is not what was sent", bytes.len()))),
    }
}

pub(crate) struct Rig<'a, P: Provider> {
    pub(crate) device: &'a Device<P>,
    pub(crate) options: &'a Options<P>,
    pub(crate) pd: Pd<P>,
}

impl<'a, P: Provider> Rig<'a, P> {
    pub(crate) fn new(device: &'a Device<P>, options: &'a Options<P>) -> Check<Self> {
        Ok(Self { device, options, pd: device.alloc_pd()? })
    }

    /// Posts the receives 0, 1 and so on until a queue of `depth` is full, and says how many fitted.
    pub(crate) fn fill(
        &self,
        depth: u64,
        mut post: impl FnMut(u64) -> Result<(), PostError>,
    ) -> Check<u64> {
        // libibverbs reports the least that a queue holds. Every other provider must be exact.
        let most = if self.device.provider_name() == "libibverbs" { 4 * depth + 64 } else { depth };
        for id in 0..=most {
            match post(id) {
                Err(PostError::QueueFull) if id >= depth => return Ok(id),
                posted => posted?,
            }
        }
        Err(failure(format_args!("a queue of {depth} took more than {most} receives")))
    }

    pub(crate) fn cq(&self) -> Result<Cq<P>> {
        self.device.cq(256).create()
    }

    pub(crate) fn region(&self) -> Result<Mr> {
        let mut access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        access.set(Access::REMOTE_ATOMIC, self.device.attr().atomics != AtomicCap::None);
        // Some devices let peers only read, or do nothing at all.
        let fewer = [access - Access::REMOTE_WRITE, Access::LOCAL_WRITE];
        fewer.into_iter().fold(self.pd.alloc_mr_with(MEMORY, access), |made, access| match made {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.pd.alloc_mr_with(MEMORY, access)
            }
            made => made,
        })
    }

    /// Puts a QP on the suite's port and GID.
    pub(crate) fn placed<K: Kind, L: level::Level>(
        &self,
        builder: QpBuilder<P, K, L>,
    ) -> QpBuilder<P, K, L> {
        builder.port(self.options.port).gid(self.options.gid.clone())
    }

    pub(crate) fn rc_qp(&self, cq: CqHandle<P>) -> QpBuilder<P, Rc> {
        self.placed(self.pd.rc_qp(cq))
    }

    pub(crate) fn end<K, F>(&self, qp: Qp<P, K>, cq: Cq<P, F>) -> Check<End<P, K, F>> {
        Ok(End { qp, cq, mr: self.region()?, connection: None })
    }

    pub(crate) fn pair(&self) -> Check<(End<P>, End<P>)> {
        self.pair_with(|qp| qp)
    }

    pub(crate) fn pair_with(
        &self,
        shape: impl Fn(QpBuilder<P, Rc>) -> QpBuilder<P, Rc>,
    ) -> Check<(End<P>, End<P>)> {
        self.pair_on(self.cq()?, self.cq()?, &Tuning::default(), shape)
    }

    pub(crate) fn pair_on<F: Selection>(
        &self,
        first: Cq<P>,
        second: Cq<P, F>,
        tuning: &Tuning,
        shape: impl Fn(QpBuilder<P, Rc>) -> QpBuilder<P, Rc>,
    ) -> Check<(End<P>, End<P, Rc, F>)> {
        let [a, b] = [first.handle(), second.handle()].map(|cq| shape(self.rc_qp(cq)).create());
        let [a, b] = self.connect(a.or_skip()?, b?, tuning)?;
        Ok((
            End { connection: a.1, ..self.end(a.0, first)? },
            End { connection: b.1, ..self.end(b.0, second)? },
        ))
    }

    pub(crate) fn connect(
        &self,
        a: Qp<P, Rc, Init>,
        b: Qp<P, Rc, Init>,
        tuning: &Tuning,
    ) -> Check<[ConnectedQp<P>; 2]> {
        Ok(connect_locally(a, b, tuning)?)
    }
}

/// Sends one message from `a` to `b`, and checks both completions and the bytes.
#[track_caller]
pub(crate) fn exchange<P: Provider, K: kind::Connected, F: Selection>(
    a: &mut End<P, K>,
    b: &mut End<P, K, F>,
    id: u64,
    len: usize,
) -> Check<Done> {
    let bytes = pattern(id, len);
    b.receive_at(!id, 0..len + 8)?;
    let from = a.stage(0, &bytes);
    a.post(Request::send(id, &from))?;
    a.expect(id, Opcode::Send)?;
    b.expect_message(!id, 0, &bytes)
}
