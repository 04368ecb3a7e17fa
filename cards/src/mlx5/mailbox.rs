//! The command queue. A slot holds the first 16 bytes of a command's input and output, and points
//! to chains of blocks for the rest.

use super::*;

pub(super) const REVISION: u32 = 5;
/// 32 slots of 64 bytes, as two logarithms.
pub(super) const GEOMETRY: u32 = 5 << 4 | size_of::<mlx5_cmd_layout>().ilog2();

const HEAD: usize = 16;
/// Enough for the pages of a region of 8 GiB.
const LONGEST: usize = 16 << 20;
const OWNED_BY_CARD: u8 = 1;
/// The delivery status for a slot or a block that cannot be read.
const BAD_DELIVERY: u8 = 0x10;

pub(super) const TABLES: &[Commands] = &[
    lifecycle::COMMANDS,
    port::COMMANDS,
    events::COMMANDS,
    keys::COMMANDS,
    paging::COMMANDS,
    qp::COMMANDS,
    targets::COMMANDS,
    work_queues::COMMANDS,
    steering::COMMANDS,
];

impl Mlx5 {
    pub(super) fn serve_slot(&mut self, slot: u32) {
        const SIZE: usize = size_of::<mlx5_cmd_layout>();
        let [high, low] = self.command_queue.map(u64::from);
        let address = (high << 32 | low & !0xfff) + u64::from(slot) * SIZE as u64;
        let memory = self.board.memory("the command queue", address, SIZE);
        let Some(memory) = self.board.report_refusal("the command doorbell", memory) else {
            return;
        };
        let mut entry: mlx5_cmd_layout = bytemuck::cast(memory.read::<SIZE>(0));
        if entry.status_own & OWNED_BY_CARD == 0 {
            return self.board.report(Fault::Command, format!("slot {slot} holds no command"));
        }
        // The driver polls for the commands that make and destroy the EQ for commands.
        let was_listening = self.eq_for(MLX5_EVENT_TYPE_CMD).is_some();
        let served = self.serve_entry(&mut entry);
        let served = self.board.report_refusal("a command", served);
        entry.status_own = served.map_or(BAD_DELIVERY << 1, |()| 0);
        memory.publish(0, bytemuck::bytes_of(&entry));
        if was_listening {
            self.announce_command(slot);
        }
    }

    fn serve_entry(&mut self, entry: &mut mlx5_cmd_layout) -> Result {
        require!(u32::from(entry.r#type) == MLX5_PCI_CMD_XPORT, "its type is {:#x}", entry.r#type);
        let (in_len, out_len) = (entry.inlen.get() as usize, entry.outlen.get() as usize);
        let mut input = bytemuck::bytes_of(&entry.r#in)[..in_len.min(HEAD)].to_vec();
        for block in self.chain(entry.in_ptr.get(), in_len, entry.token)? {
            block.append_to(0, block.len(), &mut input);
        }
        let blocks = self.chain(entry.out_ptr.get(), out_len, entry.token)?;

        let mut output = self.execute(&input);
        output.resize(out_len.max(HEAD), 0);
        entry.out = parse(&output)?;
        for (block, part) in
            blocks.iter().zip(output[HEAD..].chunks(MLX5_CMD_DATA_BLOCK_SIZE as usize))
        {
            block.write(0, part);
        }
        Ok(())
    }

    /// The data of the blocks that hold a message of `len` bytes, but for its head.
    fn chain(&self, mut address: u64, len: usize, token: u8) -> Result<Vec<Memory>> {
        require!(len <= LONGEST, "it has {len} bytes, and the card takes {LONGEST}");
        let (mut left, mut blocks) = (len.saturating_sub(HEAD), Vec::new());
        while left > 0 {
            let block: mlx5_cmd_prot_block = self.board.load("a block", address)?;
            let belongs = block.token == token && block.block_num.get() as usize == blocks.len();
            require!(belongs, "its block {} has another token or number", blocks.len());
            let used = left.min(block.data.len());
            blocks.push(self.board.memory("a block", address, used)?);
            (address, left) = (block.next.get(), left - used);
        }
        Ok(blocks)
    }

    fn execute(&mut self, input: &[u8]) -> Vec<u8> {
        let opcode = input.first_chunk().map_or(0, |opcode| u16::from_be_bytes(*opcode).into());
        let (name, handler) = find(TABLES, opcode);
        let result =
            handler.and_then(|handler| self.admit(opcode).and_then(|()| handler(self, input)));
        self.board.ended(name, &result);
        result
            .unwrap_or_else(|refusal| cmd_out::default().set_status(status(refusal.cause)).0.into())
    }
}

fn status(cause: Cause) -> u32 {
    match cause {
        Cause::UnknownCommand => MLX5_CMD_STAT_BAD_OP_ERR,
        Cause::TooShort => MLX5_CMD_STAT_BAD_INP_LEN_ERR,
        Cause::BadParameter => MLX5_CMD_STAT_BAD_PARAM_ERR,
        Cause::BadHandle => MLX5_CMD_STAT_BAD_RES_ERR,
        Cause::NotStarted => MLX5_CMD_STAT_BAD_SYS_STATE_ERR,
        Cause::WrongState | Cause::InUse | Cause::RegionBound => MLX5_CMD_STAT_BAD_RES_STATE_ERR,
        Cause::WrongQpState => MLX5_CMD_STAT_BAD_QP_STATE_ERR,
        Cause::Exhausted => MLX5_CMD_STAT_LIM_ERR,
        Cause::CqTooSmall => MLX5_CMD_STAT_BAD_SIZE_OUTS_CQES_ERR,
    }
}
