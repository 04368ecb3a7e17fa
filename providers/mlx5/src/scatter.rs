//! Scatter to CQE: the device leaves a short message in its completion, and the poller copies it
//! to the buffers that the WQE lists.
#![allow(unsafe_code)] // Copies to the addresses in SGEs.

use std::ptr::NonNull;

use verbs_abi::linux::v7_2::{MLX5_QP_FLAG_ALLOW_SCATTER_CQE, MLX5_QP_FLAG_SCATTER_CQE};
use verbs_abi::rdma_core::v65::*;

use crate::hardware::{QP_NUM_SHIFT, UNIT};
use crate::link::{Link, Scatters};
use crate::wqe;

/// The options that only mlx5 QPs have.
///
/// It corresponds to `mlx5dv_qp_init_attr` in C.
///
/// # Examples
///
/// ```
/// use verbs_mlx5::{CqOptions, QpOptions};
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let (pd, cq) = (device.alloc_pd()?, device.cq(256).create()?);
/// let cq = device.cq(256).options(CqOptions::default().wide_entries()).create()?;
/// // SAFETY: only this process's own memory will be posted to the QP's receive queue.
/// let options = unsafe { QpOptions::default().scatter_to_cqe() };
/// let qp = pd.rc_qp(cq.handle()).options(options).create()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "mlx5dv_qp_init_attr")]
pub struct QpOptions {
    receives: bool,
    responses: bool,
}

impl QpOptions {
    /// Lets the device deliver a message of up to 32 bytes in its completion, or of up to 64 on a
    /// CQ with [wide entries](crate::CqOptions::wide_entries). That saves it a write, and the poll
    /// then copies the message to the SGEs. Only RC and UC QPs make use of it.
    ///
    /// A message of up to 32 bytes takes the place of the source QP, the SLID, the SL and the path
    /// bits, which then read as 0.
    ///
    /// # Safety
    ///
    /// The CPU does the copy and checks no key. So every SGE that is posted to this QP's receive
    /// queue, or to its SRQ, must be an address of this process that is valid for writes until the
    /// receive has been polled, or its queue is reset, or it is dropped and no poll is under way.
    /// Regions of a dma-buf, of device memory or with a chosen iova do not qualify.
    #[must_use]
    pub unsafe fn scatter_to_cqe(self) -> Self {
        Self { receives: true, ..self }
    }

    /// As [`scatter_to_cqe`](Self::scatter_to_cqe), which it implies, and also for the responses
    /// to signaled reads and atomics. Their buffers are filled when they are polled: a fenced
    /// request that follows cannot rely on them.
    ///
    /// # Safety
    ///
    /// As there, and the same for the SGEs of reads and atomics.
    #[must_use]
    pub unsafe fn scatter_responses_to_cqe(self) -> Self {
        Self { receives: true, responses: true }
    }

    pub(crate) fn scatters(&self) -> Scatters {
        Scatters { receives: self.receives, responses: self.responses }
    }

    pub(crate) fn flags(&self) -> u32 {
        let flag = |wanted, flag: i32| if wanted { flag as u32 } else { 0 };
        flag(self.receives, MLX5_QP_FLAG_SCATTER_CQE)
            | flag(self.responses, MLX5_QP_FLAG_ALLOW_SCATTER_CQE)
    }
}

/// Copies a message to the receive that is next to complete, or to the SRQ's at `srq_index`.
/// Says whether there is such a request, with room for it.
#[inline(never)]
pub(crate) fn to_receive(qp: &Link, srq_index: u16, message: &[u8]) -> bool {
    let (list, room) = match &qp.srq {
        Some(srq) => srq.list(srq_index.into()),
        None => {
            let room = if qp.is_receiving() { qp.recv_ring.stride() / UNIT as u32 } else { 0 };
            (qp.recv_ring.slot(qp.receives.0.oldest()).cast(), room)
        }
    };
    // SAFETY: the list has that many entries. They are a posted receive's, or the list is empty,
    // so the contract of the option covers them.
    qp.scatters.receives && unsafe { copy(message, (0..room as usize).map(|nth| list.add(nth))) }
}

/// Copies a response to the read or atomic at `index`, if that is under way and has room for it.
#[inline(never)]
pub(crate) fn to_request(qp: &Link, index: u16, response: &[u8]) -> bool {
    if !qp.scatters.responses || !qp.is_sending(index) {
        return false;
    }
    let control = qp.control_segment(index);
    let [0, high, low, opcode] = control.opmod_idx_opcode.get().to_be_bytes() else { return false };
    let first = match i32::from(opcode) {
        MLX5_OPCODE_RDMA_READ => 2,
        MLX5_OPCODE_ATOMIC_CS | MLX5_OPCODE_ATOMIC_FA => 3,
        _ => return false,
    };
    let [.., units] = control.qpn_ds.get().to_be_bytes();
    let list = (first..units.into())
        .map(|unit| wqe::place(&qp.send_ring, index.into(), unit * UNIT).cast());
    let is_wqe = u16::from_be_bytes([high, low]) == index
        && control.qpn_ds.get() >> QP_NUM_SHIFT == qp.qp_num;
    // SAFETY: these are the buffers of a read or an atomic that is under way, which the contract
    // of the option covers.
    is_wqe && unsafe { copy(response, list) }
}

/// Copies `bytes` to the buffers of a list, and says whether they all fitted.
///
/// # Safety
///
/// The entries must be readable, and their buffers valid for writes.
unsafe fn copy(mut bytes: &[u8], list: impl Iterator<Item = NonNull<mlx5_wqe_data_seg>>) -> bool {
    // SAFETY: the caller keeps each entry readable, and any bits are a value of it.
    let entries = list.map(|entry| unsafe { entry.read_volatile() });
    let buffers = entries
        .map(|entry| (entry.addr.get(), entry.byte_count.get()))
        .take_while(|&(_, len)| len != 0);

    for (addr, len) in buffers {
        let (part, rest) = bytes.split_at(bytes.len().min(len as usize));
        // SAFETY: the caller keeps the buffer valid for writes, and the part is no longer than it.
        unsafe { (addr as *mut u8).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        bytes = rest;
    }
    bytes.is_empty()
}

impl Link {
    /// Whether the device has been told of a receive that has not completed.
    pub(crate) fn is_receiving(&self) -> bool {
        self.receives.0.in_flight(self.memory.record.get(MLX5_RCV_DBR as usize)) != 0
    }

    /// The same for the block of the send ring at `index`.
    pub(crate) fn is_sending(&self, index: u16) -> bool {
        let in_flight = self.sends.0.in_flight(self.memory.record.get(MLX5_SND_DBR as usize));
        u32::from(index.wrapping_sub(self.sends.0.oldest() as u16)) < in_flight
    }

    /// The first 16 bytes of a block of the send ring. Any index will do.
    pub(crate) fn control_segment(&self, index: u16) -> mlx5_wqe_ctrl_seg {
        // SAFETY: the slot is within the ring, and the poster leaves it alone while it is in flight.
        unsafe { self.send_ring.slot(index.into()).cast().read_volatile() }
    }
}
