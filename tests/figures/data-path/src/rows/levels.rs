//! The safe level beside the raw one. A message is polled, and its buffer posted again at once.

use std::array::from_fn;
use std::process::abort;

use anyhow::Result;
use verbs_core::fields::ByteLen;
use verbs_core::kind::Rc;
use verbs_core::level::{Level, Raw, Safe};
use verbs_core::*;

use super::{BATCH, Bench, DEPTH, Handles, MESSAGE};

struct State<P: Provider, L: Level> {
    send: SendQueue<P, Rc, L>,
    recv: RecvQueue<P, L>,
    cq: Cq<P, ByteLen, L>,
    /// How the raw level finds a buffer by its id.
    sges: [Sge; DEPTH],
    pool: safe::Pool,
    remote: Remote,
    /// Whether each request in turn is a read, and its length.
    plan: [(bool, u32); BATCH],
    turn: usize,
    bytes: usize,
    peer: Qp<P>,
    peer_cq: Cq<P>,
    source: safe::Region,
    _region: Mr,
}

impl<P: Provider, L: Level> State<P, L> {
    fn new(device: &Device<P>, cq: Cq<P, ByteLen, L>, sges: u32) -> Result<Self> {
        let (pd, peer_cq) = (device.alloc_pd()?, device.cq(DEPTH as u32).create()?);
        let region = pd.alloc_mr_with(DEPTH * 64, Access::REMOTE_WRITE | Access::REMOTE_READ)?;
        let qp = pd.rc_qp(cq.handle()).send_depth(DEPTH as u32).recv_depth(DEPTH as u32);
        let qp = qp.send_sges(sges).create()?;
        let peer = pd
            .rc_qp(peer_cq.handle())
            .send_depth(DEPTH as u32)
            .recv_depth(DEPTH as u32)
            .create()?;
        let (ours, theirs) = (qp.endpoint()?, peer.endpoint()?);
        let ((send, recv), peer) = (qp.connect(&theirs)?.split(), peer.connect(&ours)?);
        let sges = from_fn(|at| region.sge(at * 64..at * 64 + MESSAGE));
        let (pool, remote) = (pd.pool(DEPTH + BATCH, MESSAGE)?, region.remote());
        let plan = from_fn(|at| (at % 3 == 0, (MESSAGE - at) as u32));
        Ok(Self {
            send,
            recv,
            cq,
            sges,
            pool,
            remote,
            plan,
            turn: 0,
            bytes: 0,
            peer,
            peer_cq,
            source: pd.alloc_region(DEPTH * 64, Access::empty())?,
            _region: region,
        })
    }

    #[inline(always)]
    fn next_step(plan: &[(bool, u32); BATCH], turn: &mut usize) -> (bool, u32) {
        *turn += 1;
        plan[*turn % BATCH]
    }

    /// Has the peer send, or receive, a round's worth.
    fn ready(&mut self, bench: &Bench<P>, peer_sends: bool) -> Result<()> {
        for sge in &self.sges {
            // SAFETY: only the device touches the region.
            unsafe {
                match peer_sends {
                    true => self.peer.send_queue().post(Request::send(0, sge))?,
                    false => self.peer.recv_queue().post(0, &[*sge])?,
                }
            }
        }
        bench.drain(&mut self.peer_cq).map(drop)
    }
}

#[inline(always)]
fn must<T, E>(result: Result<T, E>) -> T {
    result.unwrap_or_else(|_| abort())
}

impl<P: Provider> Bench<P> {
    pub(super) fn levels(&self) -> Result<()> {
        self.raw::<1>()?;
        self.safe::<1>()?;
        self.raw::<BATCH>()?;
        self.safe::<BATCH>()?;
        self.chosen_at_run_time()?;
        self.parts::<false, 1>("part of a region x16")?;
        self.parts::<true, 1>("header and part x16")?;
        self.parts::<false, 3>("three parts x16")?;
        self.through_the_pool::<false>("unsignaled x16, from the pool")?;
        self.through_the_pool::<true>("unsignaled part x16, from the pool")
    }

    fn state<L: Level>(
        &self,
        level: fn(CqBuilder<P, ByteLen>) -> CqBuilder<P, ByteLen, L>,
    ) -> Result<State<P, L>> {
        self.state_with_sges(level, 1)
    }

    fn state_with_sges<L: Level>(
        &self,
        level: fn(CqBuilder<P, ByteLen>) -> CqBuilder<P, ByteLen, L>,
        sges: u32,
    ) -> Result<State<P, L>> {
        State::new(&self.device, level(self.device.cq(2 * DEPTH as u32).fields()).create()?, sges)
    }

    fn echo<L: Level>(
        &self,
        name: String,
        entries: usize,
        state: State<P, L>,
        call: impl Fn(&mut State<P, L>) -> bool,
    ) -> Result<()> {
        let ready = |state: &mut State<P, L>| state.ready(self, name.starts_with("receive"));
        self.row(&name, Handles::Completions(entries), state, ready, call)
    }

    fn raw<const MAX: usize>(&self) -> Result<()> {
        let (mut sender, mut receiver) = (self.state::<Raw>(|cq| cq)?, self.state(|cq| cq)?);
        for (id, sge) in (0..).zip(sender.sges) {
            // SAFETY: only the device touches the regions.
            unsafe {
                sender.send.post(Request::send(id, &sge))?;
                receiver.recv.post(id, &[receiver.sges[id as usize]])?;
            }
        }
        self.echo(format!("send x{MAX}, raw"), MAX, sender, |state| {
            let polled = state.cq.poll(
                MAX,
                #[inline(always)]
                |entry| {
                    let id = must(entry).wr_id();
                    // SAFETY: only the device touches the regions.
                    must(unsafe {
                        state.send.post(Request::send(id, &state.sges[id as usize % DEPTH]))
                    });
                },
            );
            polled == Ok(MAX)
        })?;
        self.echo(format!("receive x{MAX}, raw"), MAX, receiver, |state| {
            let polled = state.cq.poll(
                MAX,
                #[inline(always)]
                |entry| {
                    let (id, wc) = (must(entry).wr_id(), must(entry));
                    if wc.opcode() == Opcode::Recv {
                        state.bytes += wc.byte_len().unwrap_or(0) as usize;
                    }
                    // SAFETY: only the device touches the regions.
                    must(unsafe { state.recv.post(id, &[state.sges[id as usize % DEPTH]]) });
                },
            );
            polled == Ok(MAX)
        })
    }

    fn safe<const MAX: usize>(&self) -> Result<()> {
        let (mut sender, mut receiver) = (self.state(|cq| cq.safe())?, self.state(|cq| cq.safe())?);
        for _ in 0..DEPTH {
            sender.send.post(safe::Request::send(sender.pool.copy(&[0; MESSAGE])?))?;
            receiver.recv.post(receiver.pool.take()?)?;
        }
        self.echo::<Safe>(format!("send x{MAX}, safe"), MAX, sender, |state| {
            let polled = state.cq.poll(
                MAX,
                #[inline(always)]
                |entry, buffer| {
                    must(entry);
                    must(state.send.post(safe::Request::send(buffer)));
                },
            );
            polled == Ok(MAX)
        })?;
        self.echo::<Safe>(format!("receive x{MAX}, safe"), MAX, receiver, |state| {
            let polled = state.cq.poll(
                MAX,
                #[inline(always)]
                |entry, buffer| {
                    must(entry);
                    state.bytes += buffer.len();
                    must(state.recv.post(buffer));
                },
            );
            polled == Ok(MAX)
        })
    }

    /// Each completion's buffer is written or read next, as a table says.
    fn chosen_at_run_time(&self) -> Result<()> {
        let (mut raw, mut safe) = (self.state::<Raw>(|cq| cq)?, self.state(|cq| cq.safe())?);
        for (id, sge) in (0..).zip(raw.sges) {
            // SAFETY: only the device touches the regions.
            unsafe { raw.send.post(Request::write(id, &sge, raw.remote)) }?;
            safe.send.post(safe::Request::write(safe.pool.copy(&[0; MESSAGE])?, safe.remote))?;
        }
        let handles = Handles::Completions(BATCH);
        self.row(
            "write or read x16, raw",
            handles,
            raw,
            |_| self.step(),
            |state| {
                let polled = state.cq.poll(
                    BATCH,
                    #[inline(always)]
                    |entry| {
                        let id = must(entry).wr_id();
                        let (reads, len) = State::<P, Raw>::next_step(&state.plan, &mut state.turn);
                        let sge = Sge { len, ..state.sges[id as usize % DEPTH] };
                        let request = match reads {
                            true => Request::read_one(id, &sge, state.remote),
                            false => Request::write(id, &sge, state.remote),
                        };
                        // SAFETY: only the device touches the regions.
                        must(unsafe { state.send.post(request) });
                    },
                );
                polled == Ok(BATCH)
            },
        )?;
        self.row(
            "write or read x16, safe",
            handles,
            safe,
            |_| self.step(),
            |state| {
                let polled = state.cq.poll(
                    BATCH,
                    #[inline(always)]
                    |entry, mut buffer| {
                        must(entry);
                        let (reads, len) =
                            State::<P, Safe>::next_step(&state.plan, &mut state.turn);
                        let request = if reads {
                            safe::Request::read(buffer, len as usize, state.remote)
                        } else {
                            buffer.set_len(len as usize);
                            safe::Request::write(buffer, state.remote)
                        };
                        must(state.send.post(request));
                    },
                );
                polled == Ok(BATCH)
            },
        )
    }

    /// Each completion's request writes other ranges of one large region, perhaps after a header.
    fn parts<const HEADER: bool, const PARTS: usize>(&self, name: &str) -> Result<()> {
        let sges = PARTS as u32 + u32::from(HEADER);
        let mut raw = self.state_with_sges::<Raw>(|cq| cq, sges)?;
        let mut safe = self.state_with_sges(|cq| cq.safe(), sges)?;
        let range = |id: u64| id as usize % DEPTH * 64..id as usize % DEPTH * 64 + MESSAGE;
        for id in 0..DEPTH as u64 {
            // SAFETY: only the device touches the regions.
            unsafe { raw.send.post(Request::write(id, &raw.source.sge(range(id)), raw.remote)) }?;
            let buffer = safe.pool.copy(if HEADER { &[0; MESSAGE] } else { &[] })?;
            let request = safe::Request::write(buffer.with_wr_id(id), safe.remote);
            safe.send.post(request.with_parts(&[safe.source.part(range(id))]))?;
        }
        let handles = Handles::Completions(BATCH);
        self.row(
            &format!("{name}, raw"),
            handles,
            raw,
            |_| self.step(),
            |state| {
                let polled = state.cq.poll(
                    BATCH,
                    #[inline(always)]
                    |entry| {
                        let id = must(entry).wr_id();
                        let parts =
                            from_fn::<_, PARTS, _>(|nth| state.source.sge(range(id + nth as u64)));
                        let with_header = [state.sges[id as usize % DEPTH], parts[0]];
                        let sges = if HEADER { &with_header[..] } else { &parts };
                        // SAFETY: only the device touches the regions.
                        must(unsafe { state.send.post(Request::write(id, sges, state.remote)) });
                    },
                );
                polled == Ok(BATCH)
            },
        )?;
        self.row(
            &format!("{name}, safe"),
            handles,
            safe,
            |_| self.step(),
            |state| {
                let polled = state.cq.poll(
                    BATCH,
                    #[inline(always)]
                    |entry, buffer| {
                        let id = must(entry).wr_id();
                        let parts =
                            from_fn::<_, PARTS, _>(|nth| state.source.part(range(id + nth as u64)));
                        let request = safe::Request::write(buffer, state.remote);
                        must(state.send.post(request.with_parts(&parts)));
                    },
                );
                polled == Ok(BATCH)
            },
        )
    }

    fn step(&self) -> Result<()> {
        self.simulator.step();
        Ok(())
    }

    /// Each buffer is taken from the pool and goes back there, which the raw level has no match for.
    fn through_the_pool<const PART: bool>(&self, name: &str) -> Result<()> {
        let call = |state: &mut State<P, Safe>| {
            must(state.cq.poll(1, |entry, _| _ = must(entry)));
            let (mut batch, parts) = (state.send.batch(), [state.source.part(..MESSAGE)]);
            let mut write = || {
                let mut buffer = must(state.pool.take());
                buffer.set_len(if PART { 0 } else { MESSAGE });
                safe::Request::write(buffer, state.remote).with_parts(if PART {
                    &parts
                } else {
                    &[]
                })
            };
            (1..BATCH).for_each(|_| must(batch.post(write().unsignaled())));
            batch.post(write()).is_ok()
        };
        self.row(name, Handles::Requests(BATCH), self.state(|cq| cq.safe())?, |_| self.step(), call)
    }
}
