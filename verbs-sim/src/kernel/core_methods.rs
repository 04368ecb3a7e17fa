//! The ioctl methods that every driver has. Each is carried out as the command that it replaces,
//! so a driver's model sees no difference.

use bytemuck::bytes_of;
use rustix::io::{Errno, Result};

use super::device::COMPLETION_VECTORS;
use super::dispatch::{CONTEXT_METHOD, DRIVER_IN, DRIVER_OUT, Parts, extended, legacy};
use super::{Kernel, Method};
use crate::Call;
use crate::memory::{Caller, Memory};
use crate::uapi::*;

type CqAttribute = uverbs_attrs_create_cq_cmd_attr_ids;
const CQ_HANDLE: u32 = CqAttribute::UVERBS_ATTR_CREATE_CQ_HANDLE.0;
const CQ_ASKED: u32 = CqAttribute::UVERBS_ATTR_CREATE_CQ_CQE.0;
const CQ_USER_HANDLE: u32 = CqAttribute::UVERBS_ATTR_CREATE_CQ_USER_HANDLE.0;
const CQ_CHANNEL: u32 = CqAttribute::UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL.0;
const CQ_VECTOR: u32 = CqAttribute::UVERBS_ATTR_CREATE_CQ_COMP_VECTOR.0;
const CQ_FLAGS: u32 = CqAttribute::UVERBS_ATTR_CREATE_CQ_FLAGS.0;
const CQ_GRANTED: u32 = CqAttribute::UVERBS_ATTR_CREATE_CQ_RESP_CQE.0;
const CQ_EVENTS: u32 = CqAttribute::UVERBS_ATTR_CREATE_CQ_EVENT_FD.0;

impl Kernel {
    pub(super) fn context_method(
        &mut self,
        file: u32,
        caller: Caller,
        method: &mut Method,
    ) -> Result<()> {
        type Attribute = uverbs_attrs_get_context_attr_ids;
        const VECTORS: u32 = Attribute::UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS.0;
        const SUPPORT: u32 = Attribute::UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT.0;

        method.accept(&[VECTORS, SUPPORT, DRIVER_IN, DRIVER_OUT])?;
        let support = ib_uverbs_core_support::IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
        for (id, value) in [(VECTORS, bytes_of(&COMPLETION_VECTORS)), (SUPPORT, bytes_of(&support))]
        {
            if !method.output(id)?.is_empty() {
                method.answer(id, value)?;
            }
        }
        let request = Parts(Vec::new(), method.input(DRIVER_IN)?);
        let reply = Parts(Memory::default(), method.output(DRIVER_OUT)?);
        self.run(&CONTEXT_METHOD[0], file, caller, request, reply)?;
        method.mark_written(DRIVER_OUT);
        Ok(())
    }

    pub(super) fn events_method(&mut self, file: u32, method: &mut Method) -> Result<()> {
        const FD: u32 = uverbs_attrs_async_event_create::UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE.0;
        self.faults.admit(Call::Command)?;
        method.accept(&[FD])?;
        let place = method.handle(FD)?;
        *place = self.claim_events(file)?.into();
        Ok(())
    }

    pub(super) fn cq_method(
        &mut self,
        file: u32,
        caller: Caller,
        method: &mut Method,
    ) -> Result<()> {
        method.accept(&[
            CQ_HANDLE,
            CQ_ASKED,
            CQ_USER_HANDLE,
            CQ_CHANNEL,
            CQ_VECTOR,
            CQ_FLAGS,
            CQ_GRANTED,
            CQ_EVENTS,
            DRIVER_IN,
            DRIVER_OUT,
        ])?;
        // Nothing may fail once the CQ exists.
        method.handle(CQ_HANDLE)?;
        super::require(method.output(CQ_GRANTED)?.len() == size_of::<u32>())?;
        if let Some(fd) = method.descriptor(CQ_EVENTS)? {
            self.require_events_file(file, caller, fd)?;
        }
        let (number, request) = cq_command(method)?;
        let request = Parts(request, method.input(DRIVER_IN)?);

        let mut place = ib_uverbs_ex_create_cq_resp::default();
        let address = (&raw mut place).expose_provenance() as u64;
        let core_reply = caller.buffer(address, size_of::<ib_uverbs_ex_create_cq_resp>())?;
        let reply = Parts(core_reply.clone(), method.output(DRIVER_OUT)?);
        self.run(self.definition(number)?, file, caller, request, reply)?;

        let made: ib_uverbs_create_cq_resp = super::command::split(&core_reply.to_vec())?.0;
        *method.handle(CQ_HANDLE)? = made.cq_handle.into();
        method.mark_written(DRIVER_OUT);
        method.answer(CQ_GRANTED, bytes_of(&made.cqe))
    }
}

/// The number and the request of the command that asks for the same CQ.
fn cq_command(method: &mut Method) -> Result<(u32, Vec<u8>)> {
    let (cqe, comp_vector) = (method.value(CQ_ASKED)?, method.value(CQ_VECTOR)?);
    let user_handle = method.value(CQ_USER_HANDLE)?;
    let comp_channel = method.descriptor(CQ_CHANNEL)?.unwrap_or(-1);
    let flags = u32::try_from(method.flags(CQ_FLAGS)?).map_err(|_| Errno::INVAL)?;
    Ok(if flags == 0 {
        let request = ib_uverbs_create_cq {
            user_handle,
            cqe,
            comp_vector,
            comp_channel,
            ..Default::default()
        };
        (legacy(ib_uverbs_write_cmds::IB_USER_VERBS_CMD_CREATE_CQ), bytes_of(&request).to_vec())
    } else {
        let flags = ib_uverbs_ex_create_cq_flags::from_bits_retain(flags);
        let request = ib_uverbs_ex_create_cq {
            user_handle,
            cqe,
            comp_vector,
            comp_channel,
            flags,
            ..Default::default()
        };
        (extended(IB_USER_VERBS_EX_CMD_CREATE_CQ), bytes_of(&request).to_vec())
    })
}
