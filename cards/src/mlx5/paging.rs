//! On-demand paging, in the scheme whose faults name a WQE or a peer's request.

use verbs_card_abi::{Be16, Be64, Unaligned};
use verbs_sim::hardware::{Faulting, PageFault};

use super::*;
use crate::Note;

pub(super) const COMMANDS: Commands = commands![
    MLX5_CMD_OP_PAGE_FAULT_RESUME => |card, input| {
        let input: page_fault_resume_in = parse(input)?;
        let answer = input.page_fault_info().trans_page_fault_info();
        card.board.engine.resume(answer.fault_token(), answer.error() == 0);
        DONE
    },
];

pub(super) fn capabilities() -> odp_cap {
    let mut paging = odp_cap::default();
    let scheme = paging.transport_page_fault_scheme_cap_mut();
    scheme.ud_odp_caps_mut().set_send(1);
    let connected = scheme.rc_odp_caps_mut();
    connected.set_send(1).set_receive(1).set_srq_receive(1);
    connected.set_write(1).set_read(1).set_atomic(1);
    paging
}

impl Mlx5 {
    pub(super) fn deliver_page_faults(&mut self) {
        for fault in self.board.engine.take_page_faults() {
            let (subtype, page_fault) = encode(fault);
            let mut data = ev_data::default();
            *data.page_fault_mut() = page_fault;
            let eq = self.eq_for(MLX5_EVENT_TYPE_PAGE_FAULT);
            self.post_subtype(eq, MLX5_EVENT_TYPE_PAGE_FAULT, subtype, data);
            self.board.notes.push(Note::PageFault { what: describe(fault.of) });
        }
    }
}

/// An event's subtype, and its data.
fn encode(PageFault { token, of }: PageFault) -> (u32, mlx5_eqe_page_fault) {
    let mut event = mlx5_eqe_page_fault::default();
    let (kind, queue, index) = match of {
        Faulting::Remote { range, writes } => {
            let kind = MLX5_PFAULT_RDMA | if writes { MLX5_PFAULT_WRITE } else { 0 };
            *event.anon0.rdma_mut() = mlx5_eqe_page_fault__anon0__rdma {
                r_key: Unaligned::new(Be32::new(range.key)),
                rdma_op_len: Unaligned::new(Be32::new(range.len)),
                rdma_va: Unaligned::new(Be64::new(range.address)),
                pftype_token: Unaligned::new(Be32::new(kind << 24 | token)),
                ..Default::default()
            };
            return (MLX5_PFAULT_SUBTYPE_RDMA, event);
        }
        Faulting::Request { qp_num, index, writes: false } => {
            (MLX5_WQE_PF_TYPE_REQ_SEND_OR_WRITE, qp_num, index)
        }
        Faulting::Request { qp_num, index, writes: true } => {
            (MLX5_WQE_PF_TYPE_REQ_READ_OR_ATOMIC, qp_num, index)
        }
        Faulting::Receive { qp_num, index } => (MLX5_WQE_PF_TYPE_RESP, qp_num, index),
        Faulting::SharedReceive { srq, index } => (MLX5_WQE_PF_TYPE_RMP, srq, index),
    };
    *event.anon0.wqe_mut() = mlx5_eqe_page_fault__anon0__wqe {
        wqe_index: Unaligned::new(Be16::new(index)),
        token: Unaligned::new(Be32::new(token)),
        pftype_wq: Unaligned::new(Be32::new(kind << 24 | queue)),
        ..Default::default()
    };
    (MLX5_PFAULT_SUBTYPE_WQE, event)
}

fn describe(faulting: Faulting) -> &'static str {
    match faulting {
        Faulting::Request { .. } => "a request",
        Faulting::Receive { .. } => "a receive",
        Faulting::SharedReceive { .. } => "an SRQ's receive",
        Faulting::Remote { .. } => "a peer's request",
    }
}
