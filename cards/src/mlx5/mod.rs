//! A ConnectX-5 function, which has one port. All of its registers are big-endian.

mod capabilities;
mod events;
mod keys;
mod lifecycle;
mod mailbox;
mod paging;
mod port;
mod qp;
mod steering;
mod targets;
mod work_queues;

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::Range;
use std::time::Duration;

use verbs_card_abi::Be32;
use verbs_card_abi::mlx5::*;
use verbs_sim::hardware::{self, Outgoing};
use verbs_sim::model::{Memory, Port};

use crate::Fault;
use crate::blueflame::{BlueFlame, Rung};
use crate::board::Board;
use crate::command::*;
use crate::objects::{Handle, Kind};
use crate::pci::{Function, Identity, read_register};
use crate::subnet::Administrator;

const PAGE: u64 = 4096;
/// The first pages of the BAR hold the registers and the MSI-X table.
const UARS: Range<u32> = 0x10..0x2000;
const VECTORS: u32 = 16;
/// The registers for an EQ's consumer index. The card interrupts for every event anyway.
const EQ_DOORBELLS: [u64; 2] = [0x40, 0x48];
/// The numbers of objects that have no reason to differ.
const NUMBERS: Range<u32> = 0x10..0x1_0010;

/// A command's output, which is cut or padded to the length that the driver asks for.
type Answer = Result<Vec<u8>>;
type Commands = &'static [Command<fn(&mut Mlx5, &[u8]) -> Answer>];

/// The output of a command that has only a status.
const DONE: Answer = Ok(Vec::new());

fn answer(output: &impl bytemuck::Pod) -> Answer {
    Ok(bytemuck::bytes_of(output).to_vec())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Ethernet,
    InfiniBand,
}

impl Link {
    fn port(self) -> Port {
        if self == Self::Ethernet { Port::Ethernet } else { Port::InfiniBand }
    }
}

pub(crate) struct Mlx5 {
    link: Link,
    board: Board,
    /// The two words of the command queue's address.
    command_queue: [u32; 2],
    stage: lifecycle::Stage,
    state: State,
}

/// What the firmware forgets when the driver tears the function down.
#[derive(Default)]
struct State {
    blueflame: BlueFlame,
    eqs: BTreeMap<u32, events::Eq>,
    cqs: BTreeMap<u32, events::Cq>,
    qps: BTreeMap<u32, qp::Contexts>,
    targets: BTreeMap<u32, dctc>,
    work_queues: work_queues::WorkQueues,
    port: port::Settings,
    steering: steering::Steering,
    administrator: Administrator,
}

impl Mlx5 {
    pub(crate) fn new(link: Link) -> Result<Self, verbs_sim::Error> {
        let (board, stage) = (Board::new("sim:mlx5")?, lifecycle::Stage::Disabled);
        Ok(Self { link, board, command_queue: [0; 2], stage, state: State::default() })
    }

    /// The start of the BAR, as a read finds it now.
    fn initialization_segment(&mut self) -> mlx5_init_seg {
        let (version, ticks) =
            (self.board.engine.profile().attributes.base.fw_ver, self.board.engine.ticks());
        let [major, minor, patch] = [32, 16, 0].map(|shift| (version >> shift) as u32 & 0xffff);
        mlx5_init_seg {
            fw_rev: Be32::new(minor << 16 | major),
            cmdif_rev_fw_sub: Be32::new(mailbox::REVISION << 16 | patch),
            cmdq_addr_h: Be32::new(self.command_queue[0]),
            cmdq_addr_l_sz: Be32::new(self.command_queue[1] & !0xfff | mailbox::GEOMETRY),
            internal_timer_h: Be32::new((ticks >> 32) as u32),
            internal_timer_l: Be32::new(ticks as u32),
            // The driver takes a counter that stands still for a dead firmware.
            health_counter: Be32::new((ticks >> 16) as u32 & 0xff_ffff),
            ..Default::default()
        }
    }

    fn write_segment(&mut self, offset: u64, data: &[u8]) {
        const ADDRESS_HIGH: u64 = offset_of!(mlx5_init_seg, cmdq_addr_h) as u64;
        const ADDRESS_LOW: u64 = offset_of!(mlx5_init_seg, cmdq_addr_l_sz) as u64;
        const DOORBELL: u64 = offset_of!(mlx5_init_seg, cmd_dbell) as u64;
        match (offset, data.try_into().map(u32::from_be_bytes)) {
            (ADDRESS_HIGH, Ok(word)) => self.command_queue[0] = word,
            (ADDRESS_LOW, Ok(word)) => self.command_queue[1] = word,
            (DOORBELL, Ok(slots)) => {
                self.settle_doorbells(true);
                (0..u32::BITS)
                    .filter(|slot| slots >> slot & 1 == 1)
                    .for_each(|slot| self.serve_slot(slot));
            }
            _ => self.board.no_register(0, offset, data),
        }
    }

    fn write_uar(&mut self, offset: u64, data: &[u8]) -> Result {
        let page = self.board.objects.check(Kind::Uar, (offset / PAGE) as u32)?;
        match (offset % PAGE, data.len()) {
            (at, 8) if at == u64::from(MLX5_CQ_DOORBELL) => return self.arm_cq(page, data),
            (at, 4) if EQ_DOORBELLS.contains(&at) => {}
            (at, 4 | 8) if at >= u64::from(MLX5_BF_OFFSET) => {
                if let Some(rung) = self.state.blueflame.store(offset, data) {
                    self.ring(rung);
                }
            }
            _ => self.board.no_register(0, offset, data),
        }
        Ok(())
    }

    fn settle_doorbells(&mut self, all: bool) {
        for rung in self.state.blueflame.settle(all) {
            self.ring(rung);
        }
    }

    fn ring(&mut self, rung: Rung) {
        self.board.notes.extend(rung.note());
        let (objects, number) = (&self.board.objects, rung.qp_num());
        let queue = objects.check(Kind::Sq, number).or_else(|_| objects.check(Kind::Qp, number));
        if let Some(number) = self.board.report_refusal("a send doorbell", queue) {
            self.board.engine.ring(number, (rung.offset / PAGE) as u32, rung.bytes);
        }
    }

    /// A queue of `len` bytes in the pages that follow a command's fixed part.
    fn ring_memory(
        &self,
        pages: &[u8],
        log_page_size: u32,
        page_offset: u32,
        len: u64,
    ) -> Result<Memory> {
        // The size counts from 4 KiB, and the offset in 64ths of a page.
        let shift = log_page_size + PAGE.ilog2();
        let page =
            |nth| Some(u64::from_be_bytes(*pages.as_chunks().0.get(usize::try_from(nth).ok()?)?));
        let memory =
            self.board.engine.bus().pages(shift, u64::from(page_offset) << (shift - 6), len, page);
        memory.ok_or_else(|| bad_parameter(format!("its pages do not hold a queue of {len} bytes")))
    }

    /// A queue's two doorbell records.
    fn records(&self, address: u64) -> Result<Memory> {
        self.board.aligned("its doorbell record", address, 8, 4)
    }
}

impl Function for Mlx5 {
    fn identity(&self) -> Identity {
        const ETHERNET_CONTROLLER: u32 = 0x02_00_00;
        const INFINIBAND_CONTROLLER: u32 = 0x02_07_00;
        let profile = self.board.engine.profile();
        Identity {
            vendor: profile.pci_vendor,
            device: profile.attributes.base.vendor_part_id as u16,
            class: if self.link == Link::Ethernet {
                ETHERNET_CONTROLLER
            } else {
                INFINIBAND_CONTROLLER
            },
            bars: [u64::from(UARS.end) * PAGE, 0, 0],
            vectors: VECTORS,
            vector_table: 0x4000,
        }
    }

    fn board(&mut self) -> &mut Board {
        &mut self.board
    }

    fn read(&mut self, bar: u32, offset: u64, data: &mut [u8]) {
        if !read_register(bytemuck::bytes_of(&self.initialization_segment()), 0, offset, data) {
            self.board.no_register(bar, offset, data);
        }
    }

    fn write(&mut self, _: u32, offset: u64, data: &[u8]) {
        if offset < u64::from(UARS.start) * PAGE {
            return self.write_segment(offset, data);
        }
        let written = self.write_uar(offset, data);
        self.board.report_refusal("a doorbell", written);
    }

    fn run(&mut self) -> Option<Duration> {
        self.settle_doorbells(false);
        let mut wait = self.board.run();
        for packet in self.board.engine.take_outgoing() {
            match packet {
                Outgoing::Frame(sq, frame) => self.steer(sq, &frame),
                Outgoing::Query(qp, query) => {
                    self.state.administrator.serve(&mut self.board, qp, &query)
                }
            }
            // What arrived may be due an event.
            wait = Some(Duration::ZERO);
        }
        self.deliver_events();
        self.deliver_page_faults();
        wait.into_iter().chain(self.state.blueflame.next_wait()).min()
    }

    fn reset(&mut self) {
        self.tear_down();
        (self.command_queue, self.stage) = ([0; 2], lifecycle::Stage::Disabled);
    }
}

#[cfg(test)]
pub(crate) fn opcodes() -> Vec<u32> {
    mailbox::TABLES.iter().copied().flatten().map(|command| command.opcode).collect()
}
