//! Just enough of a provider to reach a UD QP's send ring.

use std::os::fd::{FromRawFd, OwnedFd};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use rustix::io::{Errno, Result};
use rustix::param::page_size;
use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::ibv_qp_attr_mask as Mask;
use verbs_core::transport::{Mapping, Protection, Transport};
use verbs_sim::{Config, Simulator};

pub(crate) type Cmd = ib_uverbs_write_cmds;

/// The send ring has 64 slots of 128 bytes on mlx4, and 128 blocks on mlx5.
const SEND_RING: usize = 8192;
const CQ_ENTRIES: u32 = 4;

/// Memory that is shared with the device.
pub(crate) struct Pages(pub(crate) Mapping);

impl Pages {
    fn new(size: usize) -> Self {
        Self(Mapping::private(size, true).unwrap())
    }

    fn address(&self) -> u64 {
        self.0.start().as_ptr() as u64
    }

    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.0.size());
        // SAFETY: that is in bounds, and the device works only while it is stepped.
        unsafe { self.0.start().add(offset).as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
    }

    pub(crate) fn put32(&self, offset: usize, word: u32) {
        self.write(offset, &word.to_be_bytes());
    }
}

pub(crate) struct Rig {
    pub(crate) node: Box<dyn Transport>,
    pub(crate) sim: Simulator,
    pub(crate) async_events: OwnedFd,
    pub(crate) pd: u32,
    pub(crate) cq: u32,
    pub(crate) qp: ib_uverbs_create_qp_resp,
    pub(crate) sends: Pages,
    /// The CQ's two words, and then the QP's.
    pub(crate) records: Pages,
    _completions: Pages,
}

/// Sends a legacy command. `request` is what follows the reply's address, if there is a reply.
pub(crate) fn write(
    node: &dyn Transport,
    command: Cmd,
    request: &[u8],
    reply: &mut [u8],
) -> Result<()> {
    let address = (reply.as_mut_ptr() as u64).to_ne_bytes();
    let body = [if reply.is_empty() { &[][..] } else { &address }, request].concat();
    let (in_words, out_words) = (2 + body.len() as u16 / 4, reply.len() as u16 / 4);
    let header = ib_uverbs_cmd_hdr { command: command.0, in_words, out_words };
    // SAFETY: the reply is borrowed, and a rig keeps its pages until its node is closed.
    let written = unsafe { node.write(&[bytes_of(&header), &body].concat()) };
    written.map_err(|error| Errno::from_io_error(&error).unwrap())
}

/// Sends a command that has a reply, with room for the driver's.
pub(crate) fn ask<R: Pod>(
    node: &dyn Transport,
    command: Cmd,
    request: impl Pod,
    driver: &[u8],
) -> Result<R> {
    let mut reply = [0; 256];
    write(node, command, &[&bytes_of(&request)[8..], driver].concat(), &mut reply)?;
    Ok(pod_read_unaligned(&reply[..size_of::<R>()]))
}

impl Rig {
    /// A context with a PD, a CQ of four entries, and a UD QP in the reset state.
    pub(crate) fn new(config: Config) -> Self {
        let sim = Simulator::with_config(config).unwrap();
        let mlx5 = sim.device_info().name() == "sim:mlx5";
        let node = sim.device_info().node().open().unwrap();
        let (sends, completions, records) =
            (Pages::new(SEND_RING + 16), Pages::new(4096), Pages::new(16));
        let (cq_ring, qp_ring, db_addr) =
            (completions.address(), sends.address(), records.address());
        let uars = mlx5_ib_alloc_ucontext_req { total_num_bfregs: 4, num_low_latency_bfregs: 0 };
        // mlx4's request is the start of this one.
        let cq =
            mlx5_ib_create_cq { buf_addr: cq_ring, db_addr, cqe_size: 64, ..Default::default() };
        let (buf_addr, db_addr) = (qp_ring, db_addr + 8);
        let qp = match mlx5 {
            true => bytes_of(&mlx5_ib_create_qp {
                buf_addr,
                db_addr,
                sq_wqe_count: 128,
                uidx: 0xff_ffff,
                ..Default::default()
            })
            .to_vec(),
            false => bytes_of(&mlx4_ib_create_qp {
                buf_addr,
                db_addr,
                log_sq_bb_count: 6,
                log_sq_stride: 7,
                ..Default::default()
            })
            .to_vec(),
        };

        let context: ib_uverbs_get_context_resp =
            ask(&*node, Cmd::IB_USER_VERBS_CMD_GET_CONTEXT, 0_u64, bytes_of(&uars)).unwrap();
        let pd = ask(&*node, Cmd::IB_USER_VERBS_CMD_ALLOC_PD, 0_u64, &[]).unwrap();
        let request =
            ib_uverbs_create_cq { cqe: CQ_ENTRIES - 1, comp_channel: -1, ..Default::default() };
        let cq = ask(&*node, Cmd::IB_USER_VERBS_CMD_CREATE_CQ, request, bytes_of(&cq)).unwrap();
        let request = ib_uverbs_create_qp {
            pd_handle: pd,
            send_cq_handle: cq,
            recv_cq_handle: cq,
            max_recv_wr: (!mlx5).into(),
            max_recv_sge: (!mlx5).into(),
            qp_type: ib_uverbs_qp_type::IB_UVERBS_QPT_UD.0 as u8,
            ..Default::default()
        };
        let qp = ask(&*node, Cmd::IB_USER_VERBS_CMD_CREATE_QP, request, &qp).unwrap();
        for slot in (0..SEND_RING).step_by(128) {
            sends.put32(slot, 1 << 31);
            sends.put32(slot + 64, u32::MAX);
        }
        // SAFETY: the reply's descriptor is ours.
        let async_events = unsafe { OwnedFd::from_raw_fd(context.async_fd as i32) };
        Self { node, sim, async_events, pd, cq, qp, sends, records, _completions: completions }
    }

    pub(crate) fn modify(&self, qp_state: u8, mask: Mask) -> Result<()> {
        let attr_mask = (mask | Mask::IBV_QP_STATE).bits();
        let request = ib_uverbs_modify_qp {
            qp_handle: self.qp.qp_handle,
            qp_state,
            attr_mask,
            port_num: 1,
            ..Default::default()
        };
        write(&*self.node, Cmd::IB_USER_VERBS_CMD_MODIFY_QP, bytes_of(&request), &mut [])
    }

    pub(crate) fn activated(self) -> Self {
        self.modify(1, Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_QKEY).unwrap();
        self.modify(2, Mask::empty()).unwrap();
        self.modify(3, Mask::IBV_QP_SQ_PSN).unwrap();
        self
    }

    pub(crate) fn page(&self, number: usize, protection: Protection) -> Result<Pages> {
        let mapped = self.node.map((number * page_size()) as u64, page_size(), protection);
        mapped.map(Pages).map_err(|error| Errno::from_io_error(&error).unwrap())
    }
}
