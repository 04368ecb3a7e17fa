//! An Elastic Fabric Adapter. All of its registers and structures are little-endian.
//!
//! BAR 0 has the registers, BAR 2 the send rings, and BAR 4 a page of doorbells for each UAR.

mod admin;
mod features;
mod memory;
mod queues;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use verbs_card_abi::efa::*;
use verbs_sim::hardware;
use verbs_sim::model::{Pages, page_size};

use crate::board::Board;
use crate::command::*;
use crate::objects::{Handle, Kind};
use crate::pci::{Function, Identity};
use crate::ring::Ring;

const PAGE: u64 = 4096;
const SEND_RING_BAR: u32 = 2;
const DOORBELL_BAR: u32 = 4;
const UARS: u32 = 256;
/// Vector 0 is for the admin queue, and each of the others for an EQ.
const VECTORS: u32 = 8;

/// An answer without the head that all have.
type Answer = Result<Vec<u8>>;
type Commands = &'static [Command<fn(&mut Efa, &[u8]) -> Answer>];

const DONE: Answer = Ok(Vec::new());

fn answer(response: &impl bytemuck::Pod) -> Answer {
    Ok(bytemuck::bytes_of(response)[size_of::<efa_admin_acq_common_desc>()..].to_vec())
}

/// `value`, shifted up to the place of `mask`.
fn placed(value: u32, mask: u32) -> u32 {
    value << mask.trailing_zeros() & mask
}

fn address(parts: efa_common_mem_addr) -> u64 {
    u64::from(parts.mem_addr_high) << 32 | u64::from(parts.mem_addr_low)
}

pub(crate) struct Efa {
    board: Board,
    /// The guest maps these. It writes its WQEs to the card, which keeps none in its memory.
    send_rings: Pages,
    /// The latest store to each doorbell, where the NIC's rings look for it.
    doorbells: Pages,
    admin: admin::Admin,
    state: State,
}

/// What a reset makes the firmware forget.
#[derive(Default)]
struct State {
    eqs: BTreeMap<u32, Ring>,
    cqs: BTreeMap<u32, queues::Cq>,
    /// The UAR of each QP.
    qps: BTreeMap<u32, u32>,
    /// The key of each region, by its index.
    keys: BTreeMap<u32, u32>,
    keys_made: u8,
}

impl Efa {
    pub(crate) fn new() -> Result<Self, verbs_sim::Error> {
        let board = Board::new("sim:efa")?;
        let pages = |len: u64| {
            Pages::new((len as usize).div_ceil(page_size())).map_err(std::io::Error::from)
        };
        let qps = u64::from(board.engine.profile().attributes.base.max_qp);
        let (send_rings, doorbells) = (pages(qps * queues::SEND_RING_ROOM)?, pages(PAGE)?);
        Ok(Self {
            board,
            send_rings,
            doorbells,
            admin: Default::default(),
            state: State::default(),
        })
    }
}

impl Function for Efa {
    fn identity(&self) -> Identity {
        const ETHERNET_CONTROLLER: u32 = 0x02_00_00;
        let profile = self.board.engine.profile();
        Identity {
            vendor: profile.pci_vendor,
            device: profile.attributes.base.vendor_part_id as u16,
            class: ETHERNET_CONTROLLER,
            bars: [4 * PAGE, self.send_rings.memory().len() as u64, u64::from(UARS) * PAGE],
            vectors: VECTORS,
            vector_table: 2 * PAGE as u32,
        }
    }

    fn board(&mut self) -> &mut Board {
        &mut self.board
    }

    fn shared_bar(&self, bar: u32) -> Option<BorrowedFd<'_>> {
        (bar == SEND_RING_BAR).then(|| hardware::file_of(&self.send_rings))
    }

    /// The driver reads nothing: it asks for a register's value to be sent.
    fn read(&mut self, bar: u32, offset: u64, data: &mut [u8]) {
        self.board.no_register(bar, offset, data);
    }

    fn write(&mut self, bar: u32, offset: u64, data: &[u8]) {
        let word =
            data.try_into().ok().filter(|_| offset.is_multiple_of(4)).map(u32::from_le_bytes);
        let written = match (bar, word) {
            (SEND_RING_BAR, _) => return self.send_rings.memory().write(offset as usize, data),
            (DOORBELL_BAR, Some(word)) => self.ring(offset, word),
            (_, Some(word)) => self.write_register(offset as u32, word),
            (_, None) => return self.board.no_register(bar, offset, data),
        };
        self.board.report_refusal(&format!("a store at {offset:#x} of BAR {bar}"), written);
    }

    fn run(&mut self) -> Option<Duration> {
        let wait = self.board.run();
        self.deliver_events();
        wait
    }

    fn reset(&mut self) {
        self.board.reset();
        (self.admin, self.state) = Default::default();
    }
}

#[cfg(test)]
pub(crate) fn opcodes() -> Vec<u32> {
    admin::TABLES.iter().copied().flatten().map(|command| command.opcode).collect()
}
