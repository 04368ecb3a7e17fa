//! What the card says of itself. The limits are those of the simulator's model.

use verbs_sim::hardware::efa::*;

use super::*;

type Feature = efa_admin_aq_feature_id;
type Opcode = efa_admin_aq_opcode;

pub(super) const ADDRESS_BITS: u8 = 48;
pub(super) const MAX_EQ_DEPTH: u32 = 1 << 12;
const MTU: u32 = 4096;

const FEATURES: [Feature; 6] = [
    Feature::EFA_ADMIN_DEVICE_ATTR,
    Feature::EFA_ADMIN_AENQ_CONFIG,
    Feature::EFA_ADMIN_NETWORK_ATTR,
    Feature::EFA_ADMIN_QUEUE_ATTR,
    Feature::EFA_ADMIN_HW_HINTS,
    Feature::EFA_ADMIN_EVENT_QUEUE_ATTR,
];

pub(super) const COMMANDS: Commands = commands![
    Opcode::EFA_ADMIN_GET_FEATURE.0 => Efa::get_feature,
    // The driver chooses its asynchronous events, of which the card has none to send.
    Opcode::EFA_ADMIN_SET_FEATURE.0 => |_, command| {
        let feature = parse::<efa_admin_set_feature_cmd>(command)?.feature_common.feature_id;
        require!(u32::from(feature) == Feature::EFA_ADMIN_AENQ_CONFIG.0, "feature {feature} cannot be set");
        DONE
    },
    // The card counts nothing.
    Opcode::EFA_ADMIN_GET_STATS.0 => |_, _| DONE,
];

impl Efa {
    fn get_feature(&mut self, command: &[u8]) -> Answer {
        let feature = parse::<efa_admin_get_feature_cmd>(command)?.feature_common.feature_id;
        let mut response = efa_admin_get_feature_resp::default();
        let body = &mut response.u;
        match efa_admin_aq_feature_id(feature.into()) {
            Feature::EFA_ADMIN_DEVICE_ATTR => *body.device_attr_mut() = self.device(),
            Feature::EFA_ADMIN_QUEUE_ATTR => *body.queue_attr_mut() = self.queue_limits(),
            Feature::EFA_ADMIN_NETWORK_ATTR => {
                let network = body.network_attr_mut();
                (network.addr, network.mtu) = (hardware::fixed_gid(), MTU);
            }
            Feature::EFA_ADMIN_AENQ_CONFIG => {
                body.aenq_mut().supported_groups =
                    (2 << efa_admin_aenq_group::EFA_ADMIN_KEEP_ALIVE.0) - 2;
            }
            Feature::EFA_ADMIN_EVENT_QUEUE_ATTR => {
                let events = body.event_queue_attr_mut();
                (events.max_eq, events.max_eq_depth) = (VECTORS - 1, MAX_EQ_DEPTH);
                events.event_bitmask = EFA_ADMIN_CREATE_EQ_CMD_COMPLETION_EVENTS_MASK;
            }
            // In milliseconds. A busy host can hold the card up for long.
            Feature::EFA_ADMIN_HW_HINTS => {
                let hints = body.hw_hints_mut();
                (hints.mmio_read_timeout, hints.admin_completion_timeout) = (5_000, 30_000);
            }
            _ => return Err(bad_parameter(format!("the card has no feature {feature}"))),
        }
        answer(&response)
    }

    fn device(&self) -> efa_admin_feature_device_attr_desc {
        let model = &self.board.engine.profile().attributes.base;
        efa_admin_feature_device_attr_desc {
            supported_features: FEATURES.iter().map(|feature| 1 << feature.0).sum(),
            page_size_cap: model.page_size_cap,
            admin_api_version: 1,
            device_version: model.hw_ver,
            db_bar: DOORBELL_BAR as u16,
            phys_addr_width: ADDRESS_BITS,
            virt_addr_width: ADDRESS_BITS,
            device_caps: EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_RDMA_READ_MASK
                | EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_RNR_RETRY_MASK
                | EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_RDMA_WRITE_MASK,
            max_rdma_size: 1 << 30,
            guid: model.node_guid.get(),
            ..Default::default()
        }
    }

    fn queue_limits(&self) -> efa_admin_feature_queue_attr_desc {
        let model = &self.board.engine.profile().attributes.base;
        efa_admin_feature_queue_attr_desc {
            max_qp: model.max_qp,
            max_cq: model.max_cq,
            max_pd: model.max_pd,
            max_mr: model.max_mr,
            max_ah: model.max_ah,
            max_mr_pages: (model.max_mr_size / PAGE) as u32,
            max_cq_depth: model.max_cqe,
            sub_cqs_per_cq: sub_cqs(),
            max_sq_depth: MAX_SENDS,
            min_sq_depth: MIN_SENDS as u16,
            max_rq_depth: MAX_RECEIVES,
            max_llq_size: MAX_SENDS * WQE,
            max_tx_batch: MAX_BATCH,
            inline_buf_size: MAX_INLINE,
            max_wr_send_sges: MAX_SEND_BUFFERS as u16,
            max_wr_recv_sges: MAX_RECEIVE_BUFFERS as u16,
            max_wr_rdma_sges: model.max_sge_rd as u16,
        }
    }
}
