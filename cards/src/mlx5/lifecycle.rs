//! Starting and stopping the function, and the objects that are no more than a number.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Disabled,
    Enabled,
    Running,
}

/// The only step of the interface that the card has.
const ISSI: u32 = 1;

pub(super) const COMMANDS: Commands = commands![
    MLX5_CMD_OP_ENABLE_HCA => |card, _| card.enter(Stage::Enabled),
    MLX5_CMD_OP_INIT_HCA => |card, _| card.enter(Stage::Running),
    MLX5_CMD_OP_TEARDOWN_HCA => |card, _| card.enter(Stage::Enabled),
    MLX5_CMD_OP_DISABLE_HCA => |card, _| card.enter(Stage::Disabled),
    MLX5_CMD_OP_QUERY_ISSI => |_, _| {
        answer(query_issi_out::default().set_current_issi(ISSI).set_supported_issi_dw0(1 << ISSI))
    },
    MLX5_CMD_OP_SET_ISSI => |_, input| {
        require!(parse::<set_issi_in>(input)?.current_issi() == ISSI, "the card has only step {ISSI}");
        DONE
    },
    // The firmware needs none of the host's memory.
    MLX5_CMD_OP_QUERY_PAGES => |_, _| answer(&query_pages_out::default()),
    MLX5_CMD_OP_MANAGE_PAGES => |_, input| {
        let count = parse::<manage_pages_in>(input)?.input_num_entries();
        require!(count == 0, "the card has asked for no pages");
        DONE
    },
    MLX5_CMD_OP_QUERY_HCA_CAP => Mlx5::query_capabilities,
    MLX5_CMD_OP_SET_HCA_CAP => Mlx5::set_capabilities,
    MLX5_CMD_OP_QUERY_ADAPTER => |card, _| {
        let mut output = query_adapter_out::default();
        let vendor = card.board.engine.profile().attributes.base.vendor_id;
        output.query_adapter_struct_mut().set_ieee_vendor_id(vendor);
        answer(&output)
    },
    // It has no key of a special meaning but the one that ends a list.
    MLX5_CMD_OP_QUERY_SPECIAL_CONTEXTS => |_, _| {
        let mut output = query_special_contexts_out::default();
        answer(output.set_terminate_scatter_list_mkey(MLX5_TERMINATE_SCATTER_LIST_LKEY))
    },
    MLX5_CMD_OP_NOP => |_, _| DONE,
    MLX5_CMD_OP_ALLOC_UAR => |card, _| {
        answer(alloc_uar_out::default().set_uar(card.board.objects.create(Kind::Uar, UARS, &[])?))
    },
    MLX5_CMD_OP_DEALLOC_UAR => |card, input| card.free(Kind::Uar, parse::<dealloc_uar_in>(input)?.uar()),
    MLX5_CMD_OP_ALLOC_PD => |card, _| answer(alloc_pd_out::default().set_pd(card.allocate(Kind::Pd)?)),
    MLX5_CMD_OP_DEALLOC_PD => |card, input| card.free(Kind::Pd, parse::<dealloc_pd_in>(input)?.pd()),
    MLX5_CMD_OP_ALLOC_XRCD => |card, _| {
        answer(alloc_xrcd_out::default().set_xrcd(card.allocate(Kind::Xrcd)?))
    },
    MLX5_CMD_OP_DEALLOC_XRCD => |card, input| {
        card.free(Kind::Xrcd, parse::<dealloc_xrcd_in>(input)?.xrcd())
    },
    MLX5_CMD_OP_ALLOC_TRANSPORT_DOMAIN => |card, _| {
        let domain = card.allocate(Kind::TransportDomain)?;
        answer(alloc_transport_domain_out::default().set_transport_domain(domain))
    },
    MLX5_CMD_OP_DEALLOC_TRANSPORT_DOMAIN => |card, input| {
        let domain = parse::<dealloc_transport_domain_in>(input)?.transport_domain();
        card.free(Kind::TransportDomain, domain)
    },
    MLX5_CMD_OP_ALLOC_Q_COUNTER => |card, _| {
        let set = card.board.objects.create(Kind::Counters, 1..0x100, &[])?;
        answer(alloc_q_counter_out::default().set_counter_set_id(set))
    },
    // The card counts nothing.
    MLX5_CMD_OP_QUERY_Q_COUNTER => |card, input| {
        card.board.objects.check(Kind::Counters, parse::<query_q_counter_in>(input)?.counter_set_id())?;
        DONE
    },
    MLX5_CMD_OP_DEALLOC_Q_COUNTER => |card, input| {
        card.free(Kind::Counters, parse::<dealloc_q_counter_in>(input)?.counter_set_id())
    },
];

impl Mlx5 {
    /// Refuses a command that comes before the function is ready for it.
    pub(super) fn admit(&self, opcode: u32) -> Result {
        let (needed, first) = match opcode {
            MLX5_CMD_OP_ENABLE_HCA | MLX5_CMD_OP_QUERY_HCA_CAP => return Ok(()),
            MLX5_CMD_OP_DISABLE_HCA
            | MLX5_CMD_OP_INIT_HCA
            | MLX5_CMD_OP_QUERY_ISSI
            | MLX5_CMD_OP_SET_ISSI
            | MLX5_CMD_OP_QUERY_PAGES
            | MLX5_CMD_OP_MANAGE_PAGES
            | MLX5_CMD_OP_SET_HCA_CAP
            | MLX5_CMD_OP_QUERY_ADAPTER
            | MLX5_CMD_OP_ACCESS_REG => (Stage::Enabled, "ENABLE_HCA"),
            _ => (Stage::Running, "INIT_HCA"),
        };
        match self.stage >= needed {
            true => Ok(()),
            false => Err(Cause::NotStarted.because(format!("{first} must come first"))),
        }
    }

    fn enter(&mut self, stage: Stage) -> Answer {
        if self.stage == Stage::Running {
            if stage == Stage::Running {
                return Err(Cause::WrongState.because("the function is running already"));
            }
            self.tear_down();
        }
        self.stage = stage;
        DONE
    }

    pub(super) fn tear_down(&mut self) {
        self.board.reset();
        self.state = State::default();
    }

    pub(super) fn allocate(&mut self, kind: Kind) -> Result<u32> {
        self.board.objects.create(kind, NUMBERS, &[])
    }

    pub(super) fn free(&mut self, kind: Kind, number: u32) -> Answer {
        self.board.objects.remove(kind, number).and(DONE)
    }
}
