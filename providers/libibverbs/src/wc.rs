//! Taking completions from the library, by either of its interfaces.

use rustix::io::Errno;
use verbs_abi::rdma_core::v65::{ibv_wc_flags as Flag, ibv_wc_opcode as Op, *};
use verbs_core::provider::{Decoded, Entry, EntryFlags};
use verbs_core::{Failure, Opcode, PollError, Status};

use crate::driver::Driver;

/// The most completions that one call takes.
pub(crate) const BATCH: usize = 32;

pub(crate) type PollCq = unsafe extern "C" fn(*mut ibv_cq, i32, *mut ibv_wc) -> i32;

/// How a CQ is polled.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    Classic(PollCq),
    /// The only way to timestamps. Just the getters of these fields exist.
    Extended(ibv_create_cq_wc_flags),
}

impl Source {
    /// Passes up to `max` completions, of at most [`BATCH`], and their timestamps to `take`.
    ///
    /// # Safety
    ///
    /// `cq` must be live, and made for this source.
    pub(crate) unsafe fn poll(
        self,
        cq: *mut ibv_cq,
        max: usize,
        mut take: impl FnMut(&ibv_wc, Option<u64>),
    ) -> Result<usize, PollError> {
        let max = max.min(BATCH);
        match self {
            _ if max == 0 => Ok(0),
            Self::Classic(poll) => {
                // Zeroed, because some providers add to the flags that they find.
                let batch = &mut [ibv_wc::default(); BATCH][..max];
                // SAFETY: the caller keeps the CQ live, and the batch has room for `max`.
                let status = unsafe { poll(cq, max as i32, batch.as_mut_ptr()) };
                let count = usize::try_from(status).map_err(|_| PollError::Provider(status))?;
                batch[..count].iter().for_each(|wc| take(wc, None));
                Ok(count)
            }
            // SAFETY: the caller keeps the CQ live, and one made for this source is an extended CQ
            // with these fields.
            Self::Extended(fields) => unsafe { poll_extended(cq.cast(), fields, max, take) },
        }
    }
}

/// # Safety
///
/// `cq` must be live, and made with `fields`.
unsafe fn poll_extended(
    cq: *mut ibv_cq_ex,
    fields: ibv_create_cq_wc_flags,
    max: usize,
    mut take: impl FnMut(&ibv_wc, Option<u64>),
) -> Result<usize, PollError> {
    let empty = Errno::NOENT.raw_os_error();
    // SAFETY: the caller keeps the CQ live. Entries are read only between a start that succeeded
    // and its end.
    unsafe {
        let (Some(start), Some(next), Some(end)) =
            ((*cq).start_poll, (*cq).next_poll, (*cq).end_poll)
        else {
            return Err(PollError::Provider(Errno::NOSYS.raw_os_error()));
        };
        let mut status = start(cq, &mut ibv_poll_cq_attr::default());
        let mut count = 0;
        while status == 0 {
            let (wc, timestamp) = current(cq, fields);
            take(&wc, Some(timestamp));
            count += 1;
            status = if count < max { next(cq) } else { empty };
        }
        if count != 0 {
            end(cq);
        }
        if status == empty { Ok(count) } else { Err(PollError::Provider(status)) }
    }
}

/// # Safety
///
/// `cq` must be at an entry, and made with `fields`.
unsafe fn current(cq: *mut ibv_cq_ex, fields: ibv_create_cq_wc_flags) -> (ibv_wc, u64) {
    macro_rules! read {
        ($getter:ident $(, $field:ident)?) => {{
            let wanted = true $(&& fields.contains(ibv_create_cq_wc_flags::$field))?;
            (*cq).$getter.filter(|_| wanted).map(|read| read(cq)).unwrap_or_default()
        }};
    }
    // SAFETY: the caller has the CQ at an entry. Each getter is called only if the CQ was made with
    // its field.
    unsafe {
        let mut wc = ibv_wc { wr_id: (*cq).wr_id, status: (*cq).status, ..Default::default() };
        wc.qp_num = read!(read_qp_num, IBV_WC_EX_WITH_QP_NUM);
        if wc.status != ibv_wc_status::IBV_WC_SUCCESS {
            return (ibv_wc { vendor_err: read!(read_vendor_err), ..wc }, 0);
        }
        wc.opcode = read!(read_opcode);
        wc.byte_len = read!(read_byte_len, IBV_WC_EX_WITH_BYTE_LEN);
        if matches!(wc.opcode, Op::IBV_WC_RECV | Op::IBV_WC_RECV_RDMA_WITH_IMM) {
            wc.wc_flags = Flag(read!(read_wc_flags));
            *wc.imm_data_mut() = read!(read_imm_data, IBV_WC_EX_WITH_IMM);
            wc.src_qp = read!(read_src_qp, IBV_WC_EX_WITH_SRC_QP);
            wc.slid = read!(read_slid, IBV_WC_EX_WITH_SLID) as u16;
            wc.sl = read!(read_sl, IBV_WC_EX_WITH_SL);
            wc.dlid_path_bits = read!(read_dlid_path_bits, IBV_WC_EX_WITH_DLID_PATH_BITS);
        }
        (wc, read!(read_completion_ts, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP))
    }
}

pub(crate) fn decode(wc: &ibv_wc, timestamp: Option<u64>, driver: Driver) -> Decoded {
    if let Some(status) = Status::from_code(wc.status.0) {
        return Ok(Err(Failure::new(wc.wr_id, wc.qp_num, status, wc.vendor_err)));
    }
    let opcode = Opcode::from_code(wc.opcode.0).ok_or(PollError::UnknownOpcode(wc.opcode.0))?;
    let mut entry = Entry::new(wc.wr_id, opcode);
    entry.timestamp = timestamp.map_or(0, |written| driver.timestamp(written));
    entry.byte_len = wc.byte_len;
    entry.qp_num = wc.qp_num;
    if !opcode.is_recv() {
        return Ok(Ok(entry));
    }
    entry.src_qp = wc.src_qp;
    entry.slid = wc.slid;
    entry.sl = wc.sl;
    entry.path_bits = wc.dlid_path_bits;
    let flags = if driver == Driver::Rxe { rxe_flags(wc) } else { wc.wc_flags };
    entry.flags.set(EntryFlags::GRH, flags.contains(Flag::IBV_WC_GRH));
    entry.flags.set(EntryFlags::CHECKSUM_OK, flags.contains(Flag::IBV_WC_IP_CSUM_OK));
    if flags.contains(Flag::IBV_WC_WITH_IMM) {
        entry.flags |= EntryFlags::IMM;
        entry.word = wc.imm_data().get();
    } else if flags.contains(Flag::IBV_WC_WITH_INV) {
        entry.flags |= EntryFlags::INVALIDATED;
        entry.word = *wc.invalidated_rkey();
    }
    Ok(Ok(entry))
}

/// The library passes on the kernel's own flags from rxe. There the bit for a good checksum means
/// an invalidated key, and every receive claims a header, which only a datagram has.
fn rxe_flags(wc: &ibv_wc) -> Flag {
    let mut flags = wc.wc_flags & Flag::IBV_WC_WITH_IMM;
    flags.set(Flag::IBV_WC_GRH, wc.wc_flags.contains(Flag::IBV_WC_GRH) && wc.src_qp != 0);
    flags.set(Flag::IBV_WC_WITH_INV, wc.wc_flags.contains(Flag::IBV_WC_IP_CSUM_OK));
    flags
}
