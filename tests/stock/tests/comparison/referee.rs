//! Gives each operation to both stacks, and holds what they did side by side.
#![allow(unsafe_code)] // Both devices work on one region, in turn.

use std::alloc::{Layout, alloc_zeroed};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::mem::offset_of;
use std::ptr::NonNull;

use verbs_abi::linux::v7_2::*;
use verbs_core::{Access, QpType};
use verbs_sim::{Config, Simulator, Trace};

use crate::ours::{Ours, Vendor};
use crate::script::*;
use crate::stock::Stock;

pub(crate) const MEMORY: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Card {
    Mlx4,
    Mlx5,
    Efa {
        /// Whether a CQ is one ring. Each side takes its turns among several in its own way.
        one_ring: bool,
        /// What peers may do.
        access: Access,
    },
}

/// What a run is made on.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) config: Config,
    pub(crate) card: Card,
    pub(crate) raw_packets: bool,
    /// Whether QPs may have the CPU deliver short messages.
    pub(crate) inline_delivery: bool,
}

impl Setup {
    pub(crate) fn is_mlx5(&self) -> bool {
        self.card == Card::Mlx5
    }
}

struct Side {
    sim: Simulator,
    stack: Box<dyn Stack>,
}

/// All that one operation led to.
struct Observed {
    answer: Answer,
    trace: Vec<Trace>,
    frames: Vec<Vec<u8>>,
    memory: Vec<u8>,
}

pub(crate) struct Referee {
    pub(crate) setup: Setup,
    /// Both stacks register this very memory, so that WQEs hold the same addresses.
    memory: NonNull<[u8]>,
    stock: Side,
    ours: Side,
    /// Whether our send queue is deeper than stock's, for each slot.
    deeper: [bool; QPS],
    /// Whether the QP of each number takes from an SRQ whose WQEs we sort.
    on_sorted_srq: BTreeMap<u32, bool>,
    pub(crate) stock_has_srd_writes: bool,
    pub(crate) operations: usize,
    /// Flips a bit of the first send from this operation on, in our stack only.
    pub(crate) sabotage: Option<usize>,
    /// What the runs have exercised, and how often.
    pub(crate) coverage: BTreeMap<String, usize>,
    /// The index after the latest send WQE of each QP, in units of 64 bytes.
    pub(crate) next_block: BTreeMap<u32, usize>,
    /// The low half of each counter that a stack writes for its device.
    records: BTreeMap<(&'static str, u32), u32>,
}

impl Referee {
    pub(crate) fn new<P: Vendor>(setup: Setup, contents: &[u8; MEMORY]) -> Self {
        let sim = || Simulator::with_config(setup.config.clone().lockstep(true)).unwrap();
        let sims = [sim(), sim()];
        sims.iter().for_each(Simulator::start_capture);
        let access = Access::LOCAL_WRITE
            | match setup.card {
                Card::Efa { access, .. } => access,
                _ => Access::REMOTE | Access::BIND_WINDOWS,
            };
        // SAFETY: the memory is allocated here, and never freed.
        let (memory, stock, ours) = unsafe {
            let start = alloc_zeroed(Layout::from_size_align(MEMORY, 4096).unwrap());
            let memory = NonNull::slice_from_raw_parts(NonNull::new(start).unwrap(), MEMORY);
            (
                memory,
                Stock::open(&sims[0], memory, access),
                Ours::<P>::open(&sims[1], memory, access),
            )
        };
        assert_eq!(stock.keys(), ours.keys());
        let [stock_sim, our_sim] = sims;
        let referee = Self {
            setup,
            memory,
            stock_has_srd_writes: stock.has_srd_writes(),
            stock: Side { sim: stock_sim, stack: Box::new(stock) },
            ours: Side { sim: our_sim, stack: Box::new(ours) },
            deeper: [false; _],
            on_sorted_srq: BTreeMap::new(),
            operations: 0,
            sabotage: None,
            coverage: BTreeMap::new(),
            next_block: BTreeMap::new(),
            records: BTreeMap::new(),
        };
        referee.restore(contents);
        referee
    }

    /// The region's address, local key and remote key.
    pub(crate) fn region(&self) -> (u64, u32, u32) {
        let (lkey, rkey) = self.stock.stack.keys();
        (self.memory.addr().get() as u64, lkey, rkey)
    }

    /// Panics unless both stacks do the same.
    pub(crate) fn run(&mut self, op: Op) -> Answer {
        self.operations += 1;
        let before = self.snapshot();
        let stock = self.observe(|referee| &mut referee.stock, &op);
        self.restore(&before);
        let op = self.adapt(op, &stock.answer);
        let mut ours = self.observe(|referee| &mut referee.ours, &op);
        self.excuse(&op, &stock.answer, &mut ours.answer);

        let at = (self.operations, &op);
        same("answers", &[&stock.answer], &[&ours.answer], at);
        same("traces", &stock.trace, &ours.trace, at);
        same("frames", &stock.frames, &ours.frames, at);
        same("bytes in memory", &stock.memory, &ours.memory, at);
        self.tally(&stock);
        stock.answer
    }

    fn observe(&mut self, side: fn(&mut Self) -> &mut Side, op: &Op) -> Observed {
        let Side { sim, stack } = side(self);
        let mut answer = stack.run(op);
        sim.step();
        assert_eq!(sim.violations(), [], "at {op:x?}");
        let (mut trace, frames) = (sim.take_trace(), sim.take_frames());
        if let (Op::CreateQp(_, plan), Answer::Created(qp)) = (op, &answer) {
            self.on_sorted_srq.insert(qp.number, plan.srq && self.setup.is_mlx5());
        }
        for entry in &mut trace {
            if let Trace::Receive { qp_num, index, .. } = entry
                && self.on_sorted_srq.get(qp_num) == Some(&true)
            {
                *index = 0;
            }
        }
        if let Answer::Polled(completions) = &mut answer
            && self.setup.inline_delivery
        {
            // Where data was scattered over these fields, stock shows the data.
            let successes = completions.iter_mut().filter_map(|wc| wc.result.as_mut().ok());
            successes.for_each(|success| success.source = Source::default());
        }
        if let (Answer::Polled(completions), Card::Efa { one_ring, .. }) =
            (&mut answer, self.setup.card)
        {
            crate::efa::even_out(completions, one_ring);
        }
        let trace = trace.into_iter().filter_map(|entry| masked(entry, self.setup.card)).collect();
        Observed { answer, trace, frames, memory: self.snapshot() }
    }

    /// We pack more into a ring: mlx5 more requests, and mlx4 more of a raw frame. So we ask for
    /// what stock was granted, and post no more than stock could.
    fn adapt(&mut self, mut op: Op, stock: &Answer) -> Op {
        let sends_may_fence = !matches!(self.setup.card, Card::Efa { .. });
        match (&mut op, stock) {
            (Op::CreateQp(_, plan), Answer::Created(qp)) => {
                plan.send_depth = qp.send_depth;
                if plan.kind == QpType::RawPacket && !self.setup.is_mlx5() {
                    plan.inline = qp.inline;
                }
            }
            (Op::Send(slot, sends), &Answer::Posted(count)) => {
                if self.deeper[*slot] {
                    sends.truncate(count);
                }
                if count > 0 && self.sabotage.take_if(|from| *from <= self.operations).is_some() {
                    match &mut sends[0].to {
                        Some((.., qkey)) if !sends_may_fence => *qkey ^= 1 << 9,
                        _ => sends[0].fenced ^= true,
                    }
                }
            }
            _ => {}
        }
        op
    }

    /// Removes from our answer what only we offer.
    fn excuse(&mut self, op: &Op, stock: &Answer, ours: &mut Answer) {
        match (op, stock, ours) {
            (&Op::CreateQp(slot, _), Answer::Created(stock), Answer::Created(ours)) => {
                self.deeper[slot] = self.setup.is_mlx5() && ours.send_depth > stock.send_depth;
                if self.setup.card != Card::Mlx4 {
                    (ours.send_depth, ours.inline) =
                        (ours.send_depth.min(stock.send_depth), stock.inline);
                }
            }
            // A failure of ours names its QP whatever fields were asked for.
            (_, Answer::Polled(stock), Answer::Polled(ours)) => {
                for (stock, ours) in stock.iter().zip(ours).filter(|(wc, _)| wc.result.is_err()) {
                    ours.qp_num = stock.qp_num.and(ours.qp_num);
                }
            }
            _ => {}
        }
    }

    fn tally(&mut self, seen: &Observed) {
        let mut count = |what: &str| match self.coverage.get_mut(what) {
            Some(count) => *count += 1,
            None => drop(self.coverage.insert(what.into(), 1)),
        };
        for entry in &seen.trace {
            match entry {
                Trace::Send { qp_num, index, wqe } => {
                    count(if wqe.len() > 64 { "long WQE" } else { "short WQE" });
                    let next = usize::from(*index) + wqe.len().div_ceil(64);
                    if self.next_block.insert(*qp_num, next).is_some_and(|was| was > next + 0xff00)
                    {
                        count("index wrap");
                    }
                }
                Trace::Record { kind, number, value } => {
                    let value = value & 0xffff;
                    let was = self.records.insert((kind, *number), value);
                    if was.is_some_and(|was| was > value + 0xff00) {
                        count(&format!("{kind} wrap"));
                    }
                }
                Trace::Doorbell { bytes, .. } => {
                    count(if bytes.len() > 8 { "BlueFlame" } else { "doorbell" })
                }
                _ => {}
            }
        }
        seen.frames.iter().for_each(|_| count("frame"));
        match &seen.answer {
            Answer::Polled(completions) => {
                for completion in completions {
                    match completion.result {
                        Ok(wc) if wc.source.checksum_ok => count("checksum"),
                        Ok(wc) if wc.invalidated.is_some() => count("invalidated"),
                        Ok(wc) => count(&format!("{:?}", wc.opcode)),
                        Err((status, _)) => count(&format!("{status:?}")),
                    }
                }
            }
            Answer::Events(fired, kinds) => {
                fired.iter().for_each(|_| count("completion event"));
                kinds.iter().for_each(|_| count("asynchronous event"));
            }
            Answer::Posted(0) => count("full queue"),
            _ => {}
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        // SAFETY: a device works only while it is stepped.
        unsafe { self.memory.as_ref() }.to_vec()
    }

    fn restore(&self, contents: &[u8]) {
        // SAFETY: a device works only while it is stepped.
        unsafe { self.memory.clone().as_mut() }.copy_from_slice(contents);
    }
}

fn same<T: PartialEq + Debug>(what: &str, stock: &[T], ours: &[T], (number, op): (usize, &Op)) {
    if stock != ours {
        let at = stock.iter().zip(ours).take_while(|(stock, ours)| stock == ours).count();
        let (stock, ours) = (stock.get(at), ours.get(at));
        panic!(
            "{what} differ at item {at} of operation {number}\nstock: {stock:02x?}\nours:  {ours:02x?}\n{op:x?}"
        );
    }
}

/// Takes addresses, indexes and choices of policy out of the trace. docs/simulator.md lists them.
fn masked(entry: Trace, card: Card) -> Option<Trace> {
    if let Card::Efa { .. } = card {
        return crate::efa::masked(entry);
    }
    let mlx5 = card == Card::Mlx5;
    Some(match entry {
        Trace::Command { number, mut driver_request } => {
            mask_request(ib_uverbs_write_cmds(number), &mut driver_request, mlx5)?;
            // A driver reads missing bytes as zeroes.
            while driver_request.pop_if(|byte| *byte == 0).is_some() {}
            Trace::Command { number, driver_request }
        }
        Trace::Doorbell { offset: 0x800.., bytes } if mlx5 => {
            Trace::Doorbell { offset: 0x800, bytes }
        }
        Trace::Receive { qp_num, index, mut scatter } => {
            scatter.retain(|&(_, len, _)| len != 0);
            Trace::Receive { qp_num, index, scatter }
        }
        other => other,
    })
}

/// Gives `None` for a command that has no driver's part.
fn mask_request(command: ib_uverbs_write_cmds, request: &mut [u8], mlx5: bool) -> Option<()> {
    type Command = ib_uverbs_write_cmds;
    let mut clear = |offset: usize, len: usize| {
        request.iter_mut().skip(offset).take(len).for_each(|byte| *byte = 0)
    };
    match command {
        Command::IB_USER_VERBS_CMD_GET_CONTEXT => {}
        Command::IB_USER_VERBS_CMD_RESIZE_CQ => clear(0, 8),
        Command::IB_USER_VERBS_CMD_CREATE_CQ
        | Command::IB_USER_VERBS_CMD_CREATE_QP
        | Command::IB_USER_VERBS_CMD_CREATE_SRQ => clear(0, 16),
        _ => return None,
    }
    match command {
        Command::IB_USER_VERBS_CMD_CREATE_CQ if mlx5 => {
            clear(offset_of!(mlx5_ib_create_cq, uar_page_index), 2)
        }
        Command::IB_USER_VERBS_CMD_CREATE_QP if mlx5 => {
            clear(offset_of!(mlx5_ib_create_qp, sq_wqe_count), 4);
            clear(offset_of!(mlx5_ib_create_qp, uidx), 4);
            clear(offset_of!(mlx5_ib_create_qp, bfreg_index), 4);
            clear(offset_of!(mlx5_ib_create_qp, anon0), 8);
        }
        _ => {}
    }
    Some(())
}
