//! Rows as applications write them: every opcode, flag, length and count comes from memory, and
//! nothing is marked for inlining. `stock-run-time.c` does the same through libibverbs.

mod beside_ucx;
mod calls;

use std::slice;

use anyhow::{Result, ensure};
use rdma_verbs::efa::Srd;
use verbs_core::kind::{Datagram, Kind, Rc, Ud};
use verbs_core::*;

use super::{BATCH, Bench, DEPTH, Handles};

const QKEY: u32 = 7;
/// The bytes between two buffers, and the most that a receive takes.
const BUFFER: usize = 512;
const MAX_SGES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Write,
    Read,
    Send,
}

/// An application's own description of a request.
#[derive(Clone, Copy)]
struct Job {
    id: u64,
    verb: Verb,
    inline: bool,
    signaled: bool,
    sge: Sge,
    remote: Remote,
    /// How many SGEs a row that takes lists has for it.
    list_len: usize,
}

/// What a row's calls use up, and so what is done between two rounds of them.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Sends,
    Receives,
    /// Receives of an SRQ.
    SharedReceives,
    /// Completions of receives, which the row does not post again.
    Arrivals,
    /// Completions of receives on all the QPs, which the row posts again.
    Echoes,
    /// The same on one QP, which sends nothing back.
    Reposts,
    Idle,
}

struct Connection<P: Provider, K> {
    qp: Qp<P, K>,
    peer: Qp<P, K>,
    /// The peer's number, as an application would keep it.
    peer_number: u32,
    inbox: Sge,
}

/// Reached through a pointer, as an application's queues would be.
struct State<P: Provider, K> {
    connections: [Connection<P, K>; BATCH],
    send_cq: Cq<P>,
    recv_cq: Cq<P>,
    peer_cq: Cq<P>,
    /// Only datagrams need it.
    ah: &'static Ah,
    srq: Option<Srq<P>>,
    jobs: Vec<Job>,
    stored: Vec<Request<'static>>,
    lists: [Sge; MAX_SGES],
    turn: usize,
    sink: u64,
    has_posted: bool,
    _region: Mr,
}

/// What differs between the kinds of QP.
trait Transport: Kind + Sized {
    const MAX_INLINE: u32;
    const MAX_SGES: usize;
    const IS_ADDRESSED: bool;

    fn builder<P: Provider>(pd: &Pd<P>, cq: CqHandle<P>) -> QpBuilder<P, Self>;

    fn pair<P: Provider>(builders: [QpBuilder<P, Self>; 2]) -> Result<[Qp<P, Self>; 2]>;

    fn sized<P: Provider>(builder: QpBuilder<P, Self>) -> QpBuilder<P, Self> {
        let (depth, sges) = (DEPTH as u32, Self::MAX_SGES as u32);
        let builder = builder.send_depth(depth).recv_depth(depth).send_sges(sges).recv_sges(sges);
        builder.max_inline(Self::MAX_INLINE)
    }

    fn address<'r>(request: Request<'r>, ah: &'r Ah, qp_num: u32) -> Request<'r> {
        if Self::IS_ADDRESSED {
            request.to(Destination { ah, qp_num, qkey: QKEY })
        } else {
            request
        }
    }
}

impl Transport for Rc {
    const MAX_INLINE: u32 = 64;
    const MAX_SGES: usize = MAX_SGES;
    const IS_ADDRESSED: bool = false;

    fn builder<P: Provider>(pd: &Pd<P>, cq: CqHandle<P>) -> QpBuilder<P, Self> {
        Self::sized(pd.rc_qp(cq))
    }

    fn pair<P: Provider>([qp, peer]: [QpBuilder<P, Self>; 2]) -> Result<[Qp<P, Self>; 2]> {
        Ok(qp.create()?.connect_pair(peer.create()?)?.into())
    }
}

/// A kind of datagram, with its limits.
trait Limits: Datagram {
    const INLINE_AND_SGES: (u32, usize);
}

impl Limits for Ud {
    const INLINE_AND_SGES: (u32, usize) = (64, MAX_SGES);
}

impl Limits for Srd {
    const INLINE_AND_SGES: (u32, usize) = (32, 2);
}

impl<K: Limits> Transport for K {
    const MAX_INLINE: u32 = K::INLINE_AND_SGES.0;
    const MAX_SGES: usize = K::INLINE_AND_SGES.1;
    const IS_ADDRESSED: bool = true;

    fn builder<P: Provider>(pd: &Pd<P>, cq: CqHandle<P>) -> QpBuilder<P, Self> {
        Self::sized(pd.datagram_qp(cq, QKEY))
    }

    fn pair<P: Provider>([qp, peer]: [QpBuilder<P, Self>; 2]) -> Result<[Qp<P, Self>; 2]> {
        Ok([qp.create()?.activate()?, peer.create()?.activate()?])
    }
}

/// Six writes, four reads and six sends, of which four are inline and four are signaled. efa signals
/// every request, and its writes are reads, since rdma-core 44 has no write for it.
fn jobs<K: Transport>(region: &Mr) -> Vec<Job> {
    use Verb::{Read as R, Send as S, Write as W};
    const VERBS: [Verb; BATCH] = [W, R, S, W, S, W, R, S, W, W, S, R, S, W, R, S];
    let is_efa = matches!(K::TYPE, QpType::Driver(_));
    let job = |(at, verb): (usize, Verb)| {
        let verb = if is_efa && verb == W { R } else { verb };
        let len = 8 + at * (K::MAX_INLINE as usize - 8) / (BATCH - 1);
        Job {
            id: at as u64,
            verb,
            inline: verb != R && at % 5 == 0,
            signaled: is_efa || at % 4 == 3,
            sge: region.sge(at * BUFFER..at * BUFFER + len),
            remote: region.remote().offset((BATCH * BUFFER) as u64),
            list_len: 1 + at % K::MAX_SGES,
        }
    };
    VERBS.into_iter().enumerate().map(job).collect()
}

impl Job {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the SGE is within the region, and the device is not running.
        unsafe { slice::from_raw_parts(self.sge.addr as *const u8, self.sge.len as usize) }
    }
}

impl<P: Provider, K: Transport> State<P, K> {
    fn new(device: &Device<P>, work: Work) -> Result<Self> {
        let pd = device.alloc_pd()?;
        let is_efa = matches!(K::TYPE, QpType::Driver(_));
        let access = Access::LOCAL_WRITE | Access::REMOTE_READ;
        let access = if is_efa { access } else { access | Access::REMOTE_WRITE };
        let region = pd.alloc_mr_with((BATCH + 1) * BUFFER, access)?;
        let cq = || device.cq(2 * DEPTH as u32).create();
        let (send_cq, recv_cq, peer_cq) = (cq()?, cq()?, cq()?);
        let srq = || pd.srq(DEPTH as u32).sges(MAX_SGES as u32).create(recv_cq.handle());
        let srq = (work == Work::SharedReceives).then(srq).transpose()?;
        let mut connections = Vec::new();
        for at in 0..BATCH {
            let mut builder = K::builder(&pd, send_cq.handle()).recv_cq(recv_cq.handle());
            if let Some(srq) = &srq {
                builder = builder.srq(srq.handle());
            }
            let [mut qp, mut peer] = K::pair([builder, K::builder(&pd, peer_cq.handle())])?;
            let inbox = region.sge(at * BUFFER..(at + 1) * BUFFER);
            for _ in 0..DEPTH {
                // SAFETY: only the device touches the region.
                unsafe {
                    peer.recv_queue().post(at as u64, &[inbox])?;
                    if matches!(work, Work::Echoes | Work::Reposts) {
                        qp.recv_queue().post(at as u64, &[inbox])?;
                    }
                }
            }
            connections.push(Connection { peer_number: peer.number(), qp, peer, inbox });
        }
        let first = &connections[0];
        let route = first.qp.route_to(&first.peer.endpoint()?.address)?;
        let ah: &Ah = Box::leak(Box::new(pd.create_ah(&route)?));
        let jobs = jobs::<K>(&region);
        let stored = jobs.clone().leak().iter().map(|job| Request::send(job.id, &job.sge));
        Ok(Self {
            stored: stored.map(|request| K::address(request, ah, first.peer_number)).collect(),
            lists: std::array::from_fn(|at| region.sge(at * BUFFER..at * BUFFER + 64)),
            connections: connections.try_into().ok().expect("there are so many"),
            send_cq,
            recv_cq,
            peer_cq,
            ah,
            srq,
            jobs,
            turn: 0,
            sink: 0,
            has_posted: false,
            _region: region,
        })
    }

    /// Completes what the last round posted, and makes what the next one polls.
    fn ready(&mut self, bench: &Bench<P>, work: Work) -> Result<()> {
        let has_posted = std::mem::replace(&mut self.has_posted, true);
        let sends_completed = bench.drain(&mut self.send_cq)?;
        let sends = matches!(work, Work::Sends | Work::Echoes);
        ensure!((sends_completed > 0) == (sends && has_posted), "the sends did not complete");
        self.serve_peers()?;
        let receives = matches!(work, Work::Receives | Work::SharedReceives);
        if matches!(work, Work::Sends | Work::Idle) || receives && !has_posted {
            return Ok(());
        }
        for nth in 0..DEPTH {
            let connection =
                &mut self.connections[if work == Work::Echoes { nth % BATCH } else { 0 }];
            let message = Request::send(0, &self.jobs[nth % BATCH].sge);
            // SAFETY: only the device touches the region, and the address handle is never dropped.
            unsafe {
                if work == Work::Arrivals {
                    connection.qp.recv_queue().post(0, &[connection.inbox])?;
                }
                let message = K::address(message, self.ah, connection.qp.number());
                connection.peer.send_queue().post(message)?;
            }
        }
        bench.simulator.step();
        if receives {
            ensure!(bench.drain(&mut self.recv_cq)? == DEPTH, "the receives did not complete");
        }
        self.serve_peers()
    }

    /// Polls the peers' completions, and posts their receives again.
    fn serve_peers(&mut self) -> Result<()> {
        self.peer_cq.poll(usize::MAX, |entry| {
            let wc = entry.expect("the peer's request succeeds");
            if wc.opcode().is_recv() {
                let Connection { peer, inbox, .. } = &mut self.connections[wc.wr_id() as usize];
                // SAFETY: only the device touches the region.
                unsafe { peer.recv_queue().post(wc.wr_id(), &[*inbox]) }.expect("there is room");
            }
        })?;
        Ok(())
    }
}

impl<P: Provider> Bench<P> {
    fn run_time_row<K: Transport>(
        &self,
        name: &str,
        entries: usize,
        work: Work,
        call: impl Fn(&mut State<P, K>) -> bool,
    ) -> Result<()> {
        let state = State::new(&self.device, work)?;
        self.row(name, Handles::Requests(entries), state, |state| state.ready(self, work), call)
    }

    fn run_time_on<K: Transport>(&self) -> Result<()> {
        self.run_time_row::<K>("mixed batch x16", BATCH, Work::Sends, State::mixed_batch)?;
        self.run_time_row::<K>("inline send", 1, Work::Sends, State::inline_send)?;
        self.run_time_row::<K>("echo x16", BATCH, Work::Echoes, State::echo)?;
        self.run_time_row::<K>("stored chain x16", BATCH, Work::Sends, State::stored_chain)?;
        self.run_time_row::<K>("stored send", 1, Work::Sends, State::stored_send)?;
        self.run_time_row::<K>("send of a list", 1, Work::Sends, State::list_send)?;
        self.run_time_row::<K>("receive of a list", 1, Work::Receives, State::list_receive)?;
        self.run_time_row::<K>("poll and read x16", BATCH, Work::Arrivals, State::read_arrivals)
    }

    pub(super) fn run_time(&self) -> Result<()> {
        self.run_time_on::<Rc>()?;
        self.run_time_row::<Rc>(
            "SRQ receive of a list",
            1,
            Work::SharedReceives,
            State::shared_receive,
        )?;
        self.run_time_row::<Ud>("stored UD send", 1, Work::Sends, State::stored_send)
    }

    pub(super) fn run_time_on_srd(&self) -> Result<()> {
        self.run_time_on::<Srd>()
    }
}
