//! What the card says of itself. The limits are those of the simulator's model.
//!
//! No header declares these mailboxes, nor that of INIT_HCA: the driver's `fw.c` has their offsets.

use verbs_sim::hardware::MAC;
use verbs_sim::hardware::mlx4::{MAX_SGE, MAX_WQES};

use super::context_memory::Layout;
use super::*;
use crate::subnet::PKEYS;

const MAILBOX: usize = 0x100;
const INIT_MAILBOX: usize = 0x200;
pub(super) const LOG_MAX_EQS: u64 = 9;

pub(super) const COMMANDS: Commands = commands![
    MLX4_CMD_QUERY_FW => |card, request| card.answer(request, &card.firmware()),
    // It overrides settings of a flash that the card does not have.
    MLX4_CMD_MOD_STAT_CFG => |_, _| DONE,
    MLX4_CMD_QUERY_DEV_CAP => |card, request| card.answer(request, &card.device()),
    MLX4_CMD_QUERY_PORT => |card, request| card.answer(request, &port(ports::port(request.number)?)),
    MLX4_CMD_QUERY_ADAPTER => |card, request| card.answer(request, &[]),
    MLX4_CMD_INIT_HCA => Mlx4::start,
    MLX4_CMD_QUERY_HCA => |card, request| {
        let mut mailbox = card.layout()?.mailbox.clone();
        put_be(&mut mailbox, &[(0x0c, 2, card.board.engine.profile().attributes.hca_core_clock / 1000)]);
        card.output(request, &mailbox)
    },
    MLX4_CMD_CLOSE_HCA => |card, _| {
        card.layout()?;
        card.board.reset();
        card.state = State { icm: std::mem::take(&mut card.state.icm), ..State::default() };
        DONE
    },
    MLX4_CMD_NOP => |_, _| DONE,
];

/// An offset, a length and a value.
type Field = (usize, usize, u64);

impl Mlx4 {
    fn answer(&self, request: Request, fields: &[Field]) -> Answer {
        let mut mailbox = [0; MAILBOX];
        put_be(&mut mailbox, fields);
        self.output(request, &mailbox)
    }

    fn firmware(&self) -> Vec<Field> {
        let version = self.board.engine.profile().attributes.base.fw_ver;
        vec![
            (0x00, 2, 1), // It wants one page of the host's memory.
            (0x02, 2, version >> 32),
            (0x04, 2, version & 0xffff),
            (0x06, 2, version >> 16 & 0xffff),
            (0x0a, 2, 3), // The revision of the command interface.
            (0x0f, 1, 4), // 16 commands may be under way.
            (0x20, 8, CLEAR_INTERRUPT.start),
            (0x30, 8, ERROR_BUFFER.start),
            (0x38, 4, (ERROR_BUFFER.end - ERROR_BUFFER.start) / 4),
            (0x50, 8, CLOCK),
        ]
    }

    /// Counts and sizes are logarithms, unless a comment says otherwise.
    fn device(&self) -> Vec<Field> {
        let profile = self.board.engine.profile();
        let (model, log) = (&profile.attributes.base, |count: u32| u64::from(count.ilog2()));
        let flags = MLX4_DEV_CAP_FLAG_RC
            | MLX4_DEV_CAP_FLAG_UC
            | MLX4_DEV_CAP_FLAG_UD
            | MLX4_DEV_CAP_FLAG_SRQ
            | MLX4_DEV_CAP_FLAG_IPOIB_CSUM
            | MLX4_DEV_CAP_FLAG_DPDP
            | MLX4_DEV_CAP_FLAG_MEM_WINDOW
            | MLX4_DEV_CAP_FLAG_ATOMIC
            | MLX4_DEV_CAP_FLAG_UD_MCAST
            | MLX4_DEV_CAP_FLAG_IBOE
            | MLX4_DEV_CAP_FLAG_BLH;
        let high_flags = MLX4_DEV_CAP_FLAG_UC_LOOPBACK
            | MLX4_DEV_CAP_FLAG_UDP_RSS
            | MLX4_DEV_CAP_FLAG_VEP_UC_STEER
            | MLX4_DEV_CAP_FLAG_VEP_MC_STEER
            | MLX4_DEV_CAP_FLAG_64B_CQE;
        let memory_flags = MLX4_BMME_FLAG_WIN_TYPE_2B
            | MLX4_BMME_FLAG_LOCAL_INV
            | MLX4_BMME_FLAG_REMOTE_INV
            | MLX4_BMME_FLAG_TYPE_2_WIN
            | MLX4_BMME_FLAG_FAST_REG_WR
            | MLX4_BMME_FLAG_ROCE_V1_V2;
        let mut fields = vec![
            (0x10, 1, log(MAX_WQES)),          // WQEs in an SRQ
            (0x11, 1, log(MAX_WQES)),          // WQEs in a QP's queue
            (0x12, 2, 6 << 8 | 24),            // QPs: those reserved, and all
            (0x14, 2, 6 << 12 | 23),           // SRQs, likewise
            (0x19, 1, log(model.max_cqe + 1)), // entries in a CQ
            (0x1a, 2, 7 << 8 | 24),            // CQs
            (0x1d, 1, 24),                     // memory keys
            (0x1e, 2, 2 << 8 | LOG_MAX_EQS),   // EQs
            (0x20, 1, 4 << 4),                 // reserved page translations
            (0x22, 1, 8),                      // reserved memory keys, with that of 0x100
            (0x29, 1, log(model.max_qp_init_rd_atom)),
            (0x2b, 1, log(model.max_qp_rd_atom)),
            (0x2d, 1, log(profile.max_tso)),
            (0x2e, 1, 0x30 | 7), // both of RSS's hashes, and its table
            (0x2f, 1, 27),       // reads under way, in all
            (0x35, 1, model.local_ca_ack_delay.into()),
            (0x37, 1, model.phys_port_cnt.into()), // a plain count
            (0x38, 1, 30),                         // bytes in a message
            (0x3e, 1, 0x80),                       // it has timestamps
            (0x40, 8, high_flags | flags as u64),
            (0x48, 1, 1 << 4), // reserved UARs, a plain count
            (0x49, 1, u64::from((UARS.end * PAGE).ilog2()) - 20),
            (0x4b, 1, PAGE.ilog2().into()),
            (0x4c, 3, 0x80 << 16 | 9 << 8 | 3), // it has BlueFlame: 8 registers of 512 bytes
            (0x51, 3, 62 << 16 | 1008),         // a send's buffers and bytes, plain counts
            (0x55, 3, u64::from(MAX_SGE << 16 | (MAX_SGE * 16))), // a receive's, likewise
            (0x61, 1, 8),                       // QPs in a multicast group
            (0x63, 1, 17),                      // multicast groups
            (0x64, 2, 4 << 12 | 17),            // PDs
            (0x74, 1, 0x80),                    // it can steer flows on InfiniBand too
            (0x76, 2, (0x80 | 12) << 8 | 0xff), // it can steer flows, to so many QPs
            (0x94, 4, memory_flags as u64),
            (0xa0, 8, 1 << 40), // bytes of context memory, a plain count
            (0xc1, 1, 0x80),    // users may map the clock
        ];
        // The bytes that a context takes, for each kind. The card keeps only the last two there:
        // page translations and memory keys.
        let sizes = [32, 256, 128, 64, 64, 64, 128, 64, 8, size_of::<mlx4_mpt_entry>() as u64];
        fields.extend((0x80..).step_by(2).zip(sizes).map(|(offset, size)| (offset, 2, size)));
        fields
    }

    fn start(&mut self, request: Request) -> Answer {
        const LONG_CQES: u64 = 1 << 30;
        const STEERS_FLOWS: u64 = 1 << 6;
        if self.state.layout.is_some() {
            return Err(Cause::WrongState.because("the card is running already"));
        }
        let mailbox = self.inbox(request, INIT_MAILBOX)?;
        let log = |offset: usize| u32::from(mailbox[offset] & 0x1f);
        let (log_keys, log_group_size) = (log(0xfb), log(0xd3));
        require!(log_keys <= 24, "it asks for too many memory keys");
        require!(
            1 << log_group_size <= MLX4_MAILBOX_SIZE as u32,
            "a multicast group does not fit in a mailbox"
        );
        self.board.engine.set_key_index_bits(log_keys as u8);
        self.state.layout = Some(Layout {
            cqe_size: if get_be(&mailbox, 0x58, 4) & LONG_CQES == 0 { 32 } else { 64 },
            steers_flows: get_be(&mailbox, 0x14, 4) & STEERS_FLOWS != 0,
            keys: get_be(&mailbox, 0xf0, 8),
            key_count: 1 << log_keys,
            translations: get_be(&mailbox, 0x100, 8),
            group_size: 1 << log_group_size,
            group_hashes: 1 << log(0xd7),
            group_count: 1 << log(0xdb),
            mailbox,
        });
        DONE
    }
}

fn port(port: Port) -> Vec<Field> {
    const LINK_UP: u64 = 0x80;
    let kind = match port {
        Port::Ethernet => mlx4_port_type::MLX4_PORT_TYPE_ETH,
        _ => mlx4_port_type::MLX4_PORT_TYPE_IB,
    };
    vec![
        (0x00, 1, LINK_UP | u64::from(kind.0)),
        (0x01, 1, 5),    // an MTU of 4096 on InfiniBand
        (0x02, 2, 9022), // the longest frame
        (0x05, 1, 0x40), // 40 Gb/s
        (0x06, 1, 3),    // one lane, or four
        (0x07, 1, u64::from(hardware::gid_table_len(port).ilog2() << 4 | PKEYS.ilog2())),
        (0x0a, 1, 7 << 4 | 7), // 128 VLANs and MACs
        (0x0b, 1, 8 << 4 | 1), // eight traffic classes, and one virtual lane
        (0x10, 8, get_be(&MAC, 0, 6)),
    ]
}
