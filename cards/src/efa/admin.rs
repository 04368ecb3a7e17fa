//! The registers, and the admin queue: a ring of commands, and another of their answers.

use std::mem::offset_of;

use super::*;

const ENTRY: usize = size_of::<efa_admin_aq_entry>();

pub(super) const TABLES: &[Commands] = &[features::COMMANDS, memory::COMMANDS, queues::COMMANDS];

/// The registers that only keep what is written to them.
const PLAIN: [u32; 14] = [
    EFA_REGS_AQ_BASE_LO_OFF as u32,
    EFA_REGS_AQ_BASE_HI_OFF as u32,
    EFA_REGS_AQ_CAPS_OFF as u32,
    EFA_REGS_ACQ_BASE_LO_OFF as u32,
    EFA_REGS_ACQ_BASE_HI_OFF as u32,
    EFA_REGS_ACQ_CAPS_OFF as u32,
    EFA_REGS_AENQ_CAPS_OFF as u32,
    EFA_REGS_AENQ_BASE_LO_OFF as u32,
    EFA_REGS_AENQ_BASE_HI_OFF as u32,
    EFA_REGS_AENQ_CONS_DB_OFF as u32,
    EFA_REGS_INTR_MASK_OFF as u32,
    EFA_REGS_MMIO_RESP_LO_OFF as u32,
    EFA_REGS_MMIO_RESP_HI_OFF as u32,
    // The card interrupts for every event, whether or not its EQ is armed.
    EFA_REGS_EQ_DB_OFF as u32,
];

#[derive(Default)]
pub(super) struct Admin {
    registers: BTreeMap<u32, u32>,
    is_resetting: bool,
    consumed: u16,
    answers: Option<Ring>,
}

impl Admin {
    fn get(&self, register: i32) -> u32 {
        self.registers.get(&(register as u32)).copied().unwrap_or(0)
    }

    /// The address in a register and the one after it.
    fn address(&self, low: i32) -> u64 {
        u64::from(self.get(low + 4)) << 32 | u64::from(self.get(low))
    }
}

impl Efa {
    pub(super) fn write_register(&mut self, offset: u32, word: u32) -> Result {
        match offset as i32 {
            EFA_REGS_DEV_CTL_OFF => {
                if field(word, EFA_REGS_DEV_CTL_DEV_RESET_MASK as u32) == 1 {
                    self.reset();
                    self.admin.is_resetting = true;
                } else {
                    self.admin.is_resetting = false;
                }
            }
            EFA_REGS_MMIO_REG_READ_OFF => return self.send_register(word),
            EFA_REGS_AQ_PROD_DB_OFF => return self.serve_commands(word as u16),
            _ if PLAIN.contains(&offset) => _ = self.admin.registers.insert(offset, word),
            _ => self.board.no_register(0, offset.into(), &word.to_le_bytes()),
        }
        Ok(())
    }

    /// Answers a request for a register's value.
    fn send_register(&mut self, request: u32) -> Result {
        let offset = field(request, EFA_REGS_MMIO_REG_READ_REG_OFF_MASK);
        let reg_val = match offset as i32 {
            // From version 0.2 on, answers carry a checksum.
            EFA_REGS_VERSION_OFF => placed(1, EFA_REGS_VERSION_MINOR_VERSION_MASK as u32),
            EFA_REGS_CONTROLLER_VERSION_OFF => 1,
            // The times count tenths of a second.
            EFA_REGS_CAPS_OFF => {
                placed(31, EFA_REGS_CAPS_RESET_TIMEOUT_MASK as u32)
                    | placed(
                        features::ADDRESS_BITS.into(),
                        EFA_REGS_CAPS_DMA_ADDR_WIDTH_MASK as u32,
                    )
            }
            EFA_REGS_DEV_STS_OFF => {
                placed(1, EFA_REGS_DEV_STS_READY_MASK as u32)
                    | placed(
                        self.admin.is_resetting.into(),
                        EFA_REGS_DEV_STS_RESET_IN_PROGRESS_MASK as u32,
                    )
            }
            _ => return Err(bad_parameter(format!("the register at {offset:#x} cannot be read"))),
        };
        let value = efa_admin_mmio_req_read_less_resp {
            req_id: request as u16,
            reg_off: offset as u16,
            reg_val,
        };
        let address = self.admin.address(EFA_REGS_MMIO_RESP_LO_OFF);
        let memory = self.board.aligned(
            "the place for a register's value",
            address,
            size_of_val(&value),
            8,
        )?;
        // The driver reads the value as soon as it sees the id.
        memory.double_word(0).store(bytemuck::cast(value), std::sync::atomic::Ordering::Release);
        Ok(())
    }

    fn serve_commands(&mut self, produced: u16) -> Result {
        let sizes = self.admin.get(EFA_REGS_AQ_CAPS_OFF);
        let depth = field(sizes, EFA_REGS_AQ_CAPS_AQ_DEPTH_MASK as u32) as usize;
        let fits = field(sizes, EFA_REGS_AQ_CAPS_AQ_ENTRY_SIZE_MASK) as usize == ENTRY;
        require!(fits && depth.is_power_of_two(), "the admin queue is not set up");
        let waiting = usize::from(produced.wrapping_sub(self.admin.consumed));
        require!(waiting <= depth, "it announces {waiting} commands, in a queue of {depth}");
        let ring = self.board.memory(
            "the admin queue",
            self.admin.address(EFA_REGS_AQ_BASE_LO_OFF),
            depth * ENTRY,
        )?;
        let mut answers = self.admin.answers.take().map_or_else(|| self.ring_of_answers(), Ok)?;

        for _ in 0..waiting {
            let command: [u8; ENTRY] = ring.read(usize::from(self.admin.consumed) % depth * ENTRY);
            self.admin.consumed = self.admin.consumed.wrapping_add(1);
            let mut entry = self.execute(&command);
            entry.acq_common_descriptor.flags = (!answers.is_odd_lap()).into();
            answers.push(bytemuck::bytes_of(&entry), offset_of!(efa_admin_acq_common_desc, flags));
        }
        if self.admin.get(EFA_REGS_INTR_MASK_OFF) == 0 {
            self.board.interrupts.push(answers.vector);
        }
        self.admin.answers = Some(answers);
        Ok(())
    }

    fn ring_of_answers(&self) -> Result<Ring> {
        let sizes = self.admin.get(EFA_REGS_ACQ_CAPS_OFF);
        let depth = field(sizes, EFA_REGS_ACQ_CAPS_ACQ_DEPTH_MASK as u32) as usize;
        let fits = field(sizes, EFA_REGS_ACQ_CAPS_ACQ_ENTRY_SIZE_MASK as u32) as usize == ENTRY;
        require!(fits && depth > 0, "the queue of answers is not set up");
        let address = self.admin.address(EFA_REGS_ACQ_BASE_LO_OFF);
        let memory = self.board.memory("the queue of answers", address, depth * ENTRY)?;
        Ok(Ring::new(memory, ENTRY, field(sizes, EFA_REGS_ACQ_CAPS_ACQ_MSIX_VECTOR_MASK)))
    }

    fn execute(&mut self, command: &[u8; ENTRY]) -> efa_admin_acq_entry {
        let head = bytemuck::cast::<_, efa_admin_aq_entry>(*command).aq_common_descriptor;
        let (name, handler) = find(TABLES, head.opcode.into());
        let result = handler.and_then(|handler| handler(self, command));
        self.board.ended(name, &result);

        let mut entry = efa_admin_acq_entry::default();
        entry.acq_common_descriptor.command = head.command_id;
        match result {
            Ok(body) => bytemuck::bytes_of_mut(&mut entry.response_specific_data)[..body.len()]
                .copy_from_slice(&body),
            Err(refusal) => entry.acq_common_descriptor.status = status(refusal.cause).0 as u8,
        }
        entry
    }
}

fn status(cause: Cause) -> efa_admin_aq_completion_status {
    type Status = efa_admin_aq_completion_status;
    match cause {
        Cause::UnknownCommand => Status::EFA_ADMIN_BAD_OPCODE,
        Cause::TooShort => Status::EFA_ADMIN_MALFORMED_REQUEST,
        Cause::Exhausted => Status::EFA_ADMIN_RESOURCE_ALLOCATION_FAILURE,
        Cause::InUse | Cause::RegionBound => Status::EFA_ADMIN_RESOURCE_BUSY,
        Cause::BadParameter
        | Cause::BadHandle
        | Cause::NotStarted
        | Cause::WrongState
        | Cause::WrongQpState
        | Cause::CqTooSmall => Status::EFA_ADMIN_ILLEGAL_PARAMETER,
    }
}
