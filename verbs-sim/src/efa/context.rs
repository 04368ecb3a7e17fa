//! efa's part of the commands of an open context. The driver allocates each ring, and replies with
//! a key by which to map it.

use std::mem::offset_of;
use std::sync::{Arc, Weak};

use verbs_abi::linux::v7_2::*;

use super::completions::Completions;
use super::queues::{DESCRIPTOR, Receives, Sends, WQE};
use super::*;

// Where things are in their pages. None is at the start, so that a forgotten offset shows.
const CQ_DOORBELL: usize = 0x30;
const SEND_DOORBELL: usize = 0x140;
const RECEIVE_DOORBELL: usize = 0x284;
const SEND_RING: usize = 0x400;

/// Keeps pages mappable for as long as their queue exists.
pub(crate) type Offer = Arc<Pages>;

pub(super) struct Context {
    device: Efa,
    offers: Vec<(u64, Weak<Pages>)>,
    /// The next key, counted in pages.
    next_key: u64,
}

impl Context {
    pub(super) fn new(device: Efa) -> Self {
        Self { device, offers: Vec::new(), next_key: 0 }
    }

    /// Pages for at least so many bytes each, with their keys.
    fn offer<const N: usize>(&mut self, lens: [usize; N]) -> Result<[(u64, Offer); N]> {
        let counts = lens.map(|len| len.div_ceil(page_size()));
        let (all, mut first) = (Pages::new(counts.iter().sum())?, 0);
        self.offers.retain(|(_, pages)| pages.strong_count() > 0);
        Ok(counts.map(|count| {
            let (key, pages) = (self.next_key, Arc::new(all.part(first, count)));
            self.offers.push((key, Arc::downgrade(&pages)));
            (self.next_key, first) = (key + count as u64, first + count);
            (key * page_size() as u64, pages)
        }))
    }
}

/// A driver's request that must reach at least to `least`.
fn request<T: bytemuck::Pod>(command: &Command, least: usize) -> Result<T> {
    require(command.driver_bytes().len() >= least)?;
    extensible(command.driver_bytes(), size_of::<T>())
}

fn no_extensions(comp_mask: u32) -> Result<()> {
    if comp_mask == 0 { Ok(()) } else { Err(Errno::OPNOTSUPP) }
}

fn register(page: &Pages, offset: usize) -> Register {
    Register(page.memory().part(offset, 4))
}

impl DriverContext for Context {
    fn pages(&mut self, offset: u64, _: Protection) -> Result<Pages> {
        let mut offered = self.offers.iter().filter(|(key, _)| *key == offset);
        let pages = offered.find_map(|(_, pages)| pages.upgrade());
        pages.map(Arc::unwrap_or_clone).ok_or(Errno::INVAL)
    }

    fn alloc_pd(&mut self, command: &Command, number: u32) -> Result<()> {
        extensible::<()>(command.driver_bytes(), 0)?;
        let reply = efa_ibv_alloc_pd_resp { pdn: number as u16, ..Default::default() };
        command.driver_reply_up_to(&reply).map(drop)
    }

    fn create_ah(&mut self, command: &Command, ah: &NewAh) -> Result<()> {
        extensible::<()>(command.driver_bytes(), 0)?;
        let efa_address_handle = ah.number as u16;
        let reply = efa_ibv_create_ah_resp { efa_address_handle, ..Default::default() };
        command.driver_reply_up_to(&reply).map(drop)
    }

    fn create_cq(&mut self, command: &Command, cq: &mut NewCq) -> Result<Box<dyn CompletionRing>> {
        let Efa { sub_cqs, events, .. } = self.device;
        if cq.timestamps || cq.ignore_overrun {
            return Err(Errno::OPNOTSUPP);
        }
        let asked: efa_ibv_create_cq = request(command, offset_of!(efa_ibv_create_cq, flags))?;
        let with_channel = EFA_CREATE_CQ_WITH_COMPLETION_CHANNEL as u8;
        no_extensions(asked.comp_mask)?;
        require(asked.reserved_58 == [0; 5])?;
        require(asked.flags & !(with_channel * u8::from(events)) == 0)?;
        require(matches!(asked.cq_entry_size, 16 | 32) && asked.num_sub_cqs == sub_cqs)?;
        require(cq.asked.is_power_of_two())?;
        // The device is told one count for all the rings, or none, and cannot know that one is full.
        (cq.entries, cq.granted, cq.ignore_overrun) = (cq.asked, cq.asked, true);

        let ring_len = (cq.entries * asked.cq_entry_size) as usize;
        let [(q_mmap_key, rings), (db_mmap_key, doorbell)] =
            self.offer([ring_len * usize::from(sub_cqs), 4])?;
        let mut reply = efa_ibv_create_cq_resp {
            q_mmap_key,
            q_mmap_size: rings.memory().len() as u64,
            cq_idx: cq.number as u16,
            ..Default::default()
        };
        if events {
            reply.comp_mask = EFA_CREATE_CQ_RESP_DB_OFF as u32;
            (reply.db_mmap_key, reply.db_off) = (db_mmap_key, CQ_DOORBELL as u32);
        }
        command.driver_reply_up_to(&reply)?;
        let each = (0..sub_cqs.into()).map(|nth| rings.memory().part(nth * ring_len, ring_len));
        Ok(Box::new(Completions {
            rings: each.map(|ring| (ring, 0)).collect(),
            entry_size: asked.cq_entry_size as usize,
            produced: 0,
            doorbell: register(&doorbell, CQ_DOORBELL),
            interrupts: asked.flags & with_channel != 0,
            _offers: vec![rings, doorbell],
        }))
    }

    fn create_qp(&mut self, command: &Command, qp: &mut NewQp) -> Result<QpRings> {
        let asked: efa_ibv_create_qp = request(command, offset_of!(efa_ibv_create_qp, flags))?;
        let (caps, reliable) = (qp.caps, qp.kind == QpType::ReliableDatagram);
        no_extensions(asked.comp_mask)?;
        require(asked.reserved_98 == [0; 5])?;
        require(caps.send_wr <= MAX_SENDS && caps.recv_wr <= MAX_RECEIVES)?;
        require(caps.send_sge <= MAX_SEND_BUFFERS && caps.recv_sge <= MAX_RECEIVE_BUFFERS)?;
        require(caps.inline_data <= MAX_INLINE)?;
        let known_type = !reliable || asked.driver_qp_type == EFA_QP_DRIVER_TYPE_SRD as u32;
        if asked.flags != 0 || qp.create_flags != 0 || !known_type {
            return Err(Errno::OPNOTSUPP);
        }
        // The firmware's checks, as far as the stock library shows them.
        let (send_len, receive_len) = (asked.sq_ring_size as usize, asked.rq_ring_size as usize);
        require(caps.send_wr.is_power_of_two() && caps.send_wr >= MIN_SENDS)?;
        require(send_len == caps.send_wr as usize * WQE)?;
        require(receive_len.is_power_of_two() && receive_len <= DESCRIPTOR << 15)?;
        require(receive_len >= (caps.recv_wr * caps.recv_sge) as usize * DESCRIPTOR)?;

        let [
            (sq_db_mmap_key, send_doorbell),
            (llq_desc_mmap_key, sends),
            (rq_db_mmap_key, receive_doorbell),
            (rq_mmap_key, receives),
        ] = self.offer([4, SEND_RING + send_len, 4, receive_len])?;
        let sub_cq = |nth: u32| nth % u32::from(self.device.sub_cqs);
        let mut rings = QpRings::default();
        (rings.send_tag, rings.receive_tag) = (sub_cq(qp.number), sub_cq(qp.number / 2));
        command.driver_reply_up_to(&efa_ibv_create_qp_resp {
            sq_db_mmap_key,
            sq_db_offset: SEND_DOORBELL as u32,
            llq_desc_mmap_key,
            llq_desc_offset: SEND_RING as u32,
            rq_db_mmap_key,
            rq_db_offset: RECEIVE_DOORBELL as u32,
            rq_mmap_key,
            rq_mmap_size: receives.memory().len() as u64,
            send_sub_cq_idx: rings.send_tag as u16,
            recv_sub_cq_idx: rings.receive_tag as u16,
            ..Default::default()
        })?;
        rings.send = Some(Box::new(Sends::new(
            sends.memory().part(SEND_RING, send_len),
            register(&send_doorbell, SEND_DOORBELL),
            Efa { reorders: self.device.reorders && reliable, ..self.device },
            vec![sends, send_doorbell],
        )));
        rings.receive = Some(Box::new(Receives {
            ring: receives.memory().part(0, receive_len),
            doorbell: register(&receive_doorbell, RECEIVE_DOORBELL),
            max_buffers: caps.recv_sge as usize,
            consumed: 0,
            _offers: vec![receives, receive_doorbell],
        }));
        Ok(rings)
    }
}
