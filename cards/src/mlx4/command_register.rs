//! The command register: seven words, of which the last starts a command and shows its status.

use std::mem::offset_of;

use bytemuck::Pod;

use super::*;

const BASE: u64 = MLX4_HCR_BASE as u64;
// Bits of the last word.
const GO: u32 = 1 << 23;
const WANTS_EVENT: u32 = 1 << 22;
const TOGGLE: u32 = 1 << 21;

pub(super) const TABLES: &[Commands] = &[
    capabilities::COMMANDS,
    context_memory::COMMANDS,
    events::COMMANDS,
    keys::COMMANDS,
    ports::COMMANDS,
    qp::COMMANDS,
    steering::COMMANDS,
];

#[derive(Default)]
pub(super) struct Words([u8; MLX4_HCR_SIZE as usize]);

impl Words {
    pub(super) fn read(&self, offset: u64, data: &mut [u8]) -> bool {
        read_register(&self.0, BASE, offset, data)
    }
}

pub(super) fn holds(offset: u64) -> bool {
    (BASE..BASE + MLX4_HCR_SIZE as u64).contains(&offset) && offset.is_multiple_of(4)
}

/// The parameters of a command.
#[derive(Clone, Copy)]
pub(super) struct Request {
    /// A value, or the address of a mailbox.
    pub(super) input: u64,
    /// The address of a mailbox, if the command fills one.
    output: u64,
    /// Mostly the number of an object.
    pub(super) number: u32,
    /// Which of its kinds the command is.
    pub(super) kind: u32,
}

impl Mlx4 {
    pub(super) fn write_command(&mut self, offset: u64, word: u32) {
        const LAST: usize = MLX4_HCR_SIZE as usize - 4;
        let (words, at) = (&mut self.command_register.0, (offset - BASE) as usize);
        put_be(words, &[(at, 4, word.into())]);
        if at != LAST || word & GO == 0 {
            return;
        }
        let request = Request {
            input: get_be(words, 0, 8),
            number: get_be(words, 8, 4) as u32,
            output: get_be(words, 12, 8),
            kind: word >> 12 & 0xf,
        };
        let token = get_be(words, 20, 2) as u16;
        self.settle_doorbells(true);
        let (status, result) = self.execute(word & 0xfff, request);
        let done = u32::from(status) << 24 | word & TOGGLE;
        put_be(&mut self.command_register.0, &[(12, 8, result), (LAST, 4, done.into())]);
        if word & WANTS_EVENT != 0 {
            let mut event = mlx4_eqe__event::default();
            let body = bytemuck::bytes_of_mut(event.cmd_mut());
            put_be(
                body,
                &[
                    (offset_of!(mlx4_eqe__event__cmd, token), 2, token.into()),
                    (offset_of!(mlx4_eqe__event__cmd, status), 1, status.into()),
                    (offset_of!(mlx4_eqe__event__cmd, out_param), 8, result),
                ],
            );
            self.post_async_event(mlx4_event::MLX4_EVENT_TYPE_CMD, event);
        }
    }

    fn execute(&mut self, opcode: u32, request: Request) -> (u8, u64) {
        let (name, handler) = find(TABLES, opcode);
        let result = handler.and_then(|handler| handler(self, request));
        self.board.ended(name, &result);
        result.map_or_else(|refusal| (status(refusal.cause), 0), |result| (0, result))
    }

    /// The start of the input mailbox.
    pub(super) fn inbox(&self, request: Request, len: usize) -> Result<Vec<u8>> {
        require!(
            len <= MLX4_MAILBOX_SIZE as usize,
            "a mailbox has {MLX4_MAILBOX_SIZE} bytes, not {len}"
        );
        self.board.bytes("its mailbox", request.input, len)
    }

    pub(super) fn input<T: Pod>(&self, request: Request) -> Result<T> {
        parse(&self.inbox(request, size_of::<T>())?)
    }

    /// Fills the start of the output mailbox.
    pub(super) fn output(&self, request: Request, bytes: &[u8]) -> Answer {
        self.board.memory("its mailbox", request.output, bytes.len())?.write(0, bytes);
        DONE
    }
}

/// The driver's source lists these, and no header.
fn status(cause: Cause) -> u8 {
    match cause {
        Cause::UnknownCommand => 0x02,
        Cause::BadParameter | Cause::TooShort => 0x03,
        Cause::NotStarted => 0x04,
        Cause::BadHandle => 0x05,
        Cause::InUse => 0x06,
        Cause::Exhausted => 0x08,
        Cause::WrongState => 0x09,
        Cause::WrongQpState => 0x10,
        Cause::RegionBound => 0x21,
        Cause::CqTooSmall => 0x40,
    }
}
