//! A ConnectX-3 Pro, with port 1 on InfiniBand and port 2 on Ethernet. All of its registers are
//! big-endian, and its driver chooses the number of every object.
//!
//! BAR 0 has the registers. BAR 2 has the UARs, and then a page of BlueFlame registers for each.

mod capabilities;
mod command_register;
mod context_memory;
mod events;
mod keys;
mod ports;
mod qp;
mod steering;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use verbs_card_abi::mlx4::*;
use verbs_card_abi::{Be16, Be32};
use verbs_sim::hardware::{self, Outgoing};
use verbs_sim::model::{Memory, Port};

use crate::blueflame::{BlueFlame, Rung};
use crate::board::Board;
use crate::command::*;
use crate::objects::{Handle, Kind};
use crate::pci::{Function, Identity, read_register};
use crate::subnet::Administrator;
use command_register::Request;

const PAGE: u64 = 4096;
const UAR_BAR: u32 = 2;
/// The pages before these hold the doorbells of EQs. The card interrupts for every event anyway.
const UARS: Range<u64> = 128..1024;
const VECTORS: u32 = 16;
const LOW_24: u32 = 0xff_ffff;

// Registers of BAR 0 that every ConnectX-3 has there.
const OWNERSHIP: u64 = 0x8069c;
const RESET: u64 = 0xf0010;
const RESET_SEMAPHORE: u64 = 0xf03fc;
// Those whose places the firmware tells.
const ERROR_BUFFER: Range<u64> = 0x1000..0x1040;
const CLEAR_INTERRUPT: Range<u64> = 0x2000..0x2008;
const CLOCK: u64 = 0x3078;

/// A command's immediate result.
type Answer = Result<u64>;
type Commands = &'static [Command<fn(&mut Mlx4, Request) -> Answer>];

const DONE: Answer = Ok(0);

pub(crate) struct Mlx4 {
    board: Board,
    command_register: command_register::Words,
    state: State,
}

/// What a reset makes the firmware forget.
#[derive(Default)]
struct State {
    icm: context_memory::ContextMemory,
    /// Present from INIT_HCA to CLOSE_HCA.
    layout: Option<context_memory::Layout>,
    blueflame: BlueFlame,
    eqs: BTreeMap<u32, events::Eq>,
    cqs: BTreeMap<u32, events::Cq>,
    keys: keys::Keys,
    qps: BTreeMap<u32, mlx4_qp_context>,
    /// The first of the four numbers of the management QPs.
    special_qps: Option<u32>,
    steering: steering::Steering,
    administrator: Administrator,
}

impl Mlx4 {
    pub(crate) fn new() -> Result<Self, verbs_sim::Error> {
        Ok(Self {
            board: Board::new("sim:mlx4")?,
            command_register: Default::default(),
            state: State::default(),
        })
    }

    fn write_register(&mut self, offset: u64, data: &[u8]) {
        match (offset, data.try_into().map(u32::from_be_bytes)) {
            (RESET, Ok(_)) => self.reset(),
            (OWNERSHIP, Ok(_)) => {}
            _ if CLEAR_INTERRUPT.contains(&offset) => {}
            (_, Ok(word)) if command_register::holds(offset) => self.write_command(offset, word),
            _ => self.board.no_register(0, offset, data),
        }
    }

    fn write_uar(&mut self, offset: u64, data: &[u8]) -> Result {
        let page = offset / PAGE;
        match ((offset % PAGE) as i32, data.len()) {
            (_, 4 | 8) if page >= UARS.end => {
                if let Some(rung) = self.state.blueflame.store(offset, data) {
                    self.ring_blueflame(rung);
                }
            }
            (0x800.., 4) if page < UARS.start => {}
            (MLX4_SEND_DOORBELL, 4) => self.ring(get_be(data, 0, 3) as u32, page, data.to_vec())?,
            (MLX4_CQ_DOORBELL, 8) => self.arm_cq(page as u32, data)?,
            _ => self.board.no_register(UAR_BAR, offset, data),
        }
        Ok(())
    }

    fn settle_doorbells(&mut self, all: bool) {
        for rung in self.state.blueflame.settle(all) {
            self.ring_blueflame(rung);
        }
    }

    fn ring_blueflame(&mut self, rung: Rung) {
        self.board.notes.extend(rung.note());
        let rang = self.ring(rung.qp_num(), rung.offset / PAGE - UARS.end, rung.bytes);
        self.board.report_refusal("a BlueFlame copy", rang);
    }

    fn ring(&mut self, number: u32, page: u64, stored: Vec<u8>) -> Result {
        let own = self.state.qps[&self.board.objects.check(Kind::Qp, number)?].usr_page.get();
        if self.board.rung_on(Handle(Kind::Qp, number), page as u32, own) {
            self.board.engine.ring(number, own, stored);
        }
        Ok(())
    }
}

impl Function for Mlx4 {
    fn identity(&self) -> Identity {
        const NETWORK_CONTROLLER: u32 = 0x02_80_00;
        let profile = self.board.engine.profile();
        Identity {
            vendor: profile.pci_vendor,
            device: profile.attributes.base.vendor_part_id as u16,
            class: NETWORK_CONTROLLER,
            bars: [1 << 20, 2 * UARS.end * PAGE, 0],
            vectors: VECTORS,
            vector_table: 0x7c000,
        }
    }

    fn board(&mut self) -> &mut Board {
        &mut self.board
    }

    fn read(&mut self, bar: u32, offset: u64, data: &mut [u8]) {
        // Zero means no error, no other owner and a free semaphore.
        let is_zero =
            ERROR_BUFFER.contains(&offset) || [OWNERSHIP, RESET_SEMAPHORE].contains(&offset);
        let exists = bar == 0
            && (is_zero
                || read_register(&self.board.engine.ticks().to_be_bytes(), CLOCK, offset, data)
                || self.command_register.read(offset, data));
        if !exists {
            self.board.no_register(bar, offset, data);
        }
    }

    fn write(&mut self, bar: u32, offset: u64, data: &[u8]) {
        if bar != UAR_BAR {
            return self.write_register(offset, data);
        }
        let written = self.write_uar(offset, data);
        self.board.report_refusal("a doorbell", written);
    }

    fn run(&mut self) -> Option<Duration> {
        self.settle_doorbells(false);
        let mut wait = self.board.run();
        for packet in self.board.engine.take_outgoing() {
            match packet {
                Outgoing::Frame(_, frame) => self.steer(&frame),
                Outgoing::Query(qp, query) => {
                    self.state.administrator.serve(&mut self.board, qp, &query)
                }
            }
            // What arrived may be due an event.
            wait = Some(Duration::ZERO);
        }
        self.deliver_events();
        wait.into_iter().chain(self.state.blueflame.next_wait()).min()
    }

    fn reset(&mut self) {
        self.board.reset();
        (self.command_register, self.state) = Default::default();
    }
}

#[cfg(test)]
pub(crate) fn opcodes() -> Vec<u32> {
    command_register::TABLES.iter().copied().flatten().map(|command| command.opcode).collect()
}
