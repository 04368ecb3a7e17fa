//! From the bytes of a `write` or an ioctl to a command's handler.

use std::mem::offset_of;

use rustix::io::{Errno, Result};

use super::command::split;
use super::{Command, Kernel, Method, require};
use crate::memory::{Caller, Memory};
use crate::nic::{Alone, Timers};
use crate::uapi::*;
use crate::{Call, Trace};

const EXTENDED: u32 = IB_USER_VERBS_CMD_FLAG_EXTENDED;
pub(super) const DRIVER_IN: u32 = UVERBS_ATTR_UHW_IN as u32;
pub(super) const DRIVER_OUT: u32 = UVERBS_ATTR_UHW_OUT as u32;

/// A struct of the uAPI.
#[derive(Clone, Copy)]
struct Layout {
    name: &'static str,
    len: usize,
    /// The least that a caller must bring.
    min_len: usize,
}

/// `layout!(T)` is a struct of fixed size; `layout!((T, ..field))` may end before that field.
macro_rules! layout {
    (()) => {
        Layout { name: "", len: 0, min_len: 0 }
    };
    ($type:ident) => {
        Layout { name: stringify!($type), len: size_of::<$type>(), min_len: size_of::<$type>() }
    };
    (($type:ident, ..$field:ident)) => {
        Layout { min_len: offset_of!($type, $field), ..layout!($type) }
    };
}

pub(super) struct Definition {
    number: u32,
    request: Layout,
    reply: Layout,
    /// Whether what follows the core's structs in a legacy `write` goes to the driver.
    driver_data: bool,
    handler: fn(&mut Kernel, &Command) -> Result<()>,
    name: &'static str,
}

impl Definition {
    fn call(&self) -> Call {
        let destroys = ["dealloc", "dereg", "destroy", "detach"].map(|v| self.name.starts_with(v));
        if destroys.contains(&true) { Call::Destroy } else { Call::Command }
    }

    /// How much of the reply is, or comes before, a new handle or descriptor.
    fn handle_len(&self) -> usize {
        let creates = ["get", "alloc", "reg", "create"].map(|verb| self.name.starts_with(verb));
        match self.name {
            "create_flow" => size_of::<ib_uverbs_create_flow_resp>(),
            _ if creates.contains(&true) => size_of::<u32>(),
            _ => 0,
        }
    }
}

macro_rules! commands {
    ($($number:expr => $handler:ident($request:tt) -> $reply:tt $(+ $driver:ident)?;)*) => {
        &[$(Definition {
            number: $number,
            request: layout!($request),
            reply: layout!($reply),
            driver_data: !stringify!($($driver)?).is_empty(),
            handler: Kernel::$handler,
            name: stringify!($handler),
        }),*]
    };
}

pub(super) const fn legacy(number: ib_uverbs_write_cmds) -> u32 {
    number.0
}

pub(super) const fn extended(number: i32) -> u32 {
    number as u32 | EXTENDED
}

type Cmd = ib_uverbs_write_cmds;

/// Each as: number => handler(request) -> reply, and `+ driver` if a driver's part may follow.
const COMMANDS: &[Definition] = commands! {
    legacy(Cmd::IB_USER_VERBS_CMD_GET_CONTEXT)
        => get_context(ib_uverbs_get_context) -> ib_uverbs_get_context_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_QUERY_DEVICE)
        => query_device(ib_uverbs_query_device) -> ib_uverbs_query_device_resp;
    legacy(Cmd::IB_USER_VERBS_CMD_QUERY_PORT)
        => query_port(ib_uverbs_query_port) -> ib_uverbs_query_port_resp;
    legacy(Cmd::IB_USER_VERBS_CMD_ALLOC_PD)
        => alloc_pd(ib_uverbs_alloc_pd) -> ib_uverbs_alloc_pd_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_DEALLOC_PD)
        => dealloc_pd(ib_uverbs_dealloc_pd) -> ();
    legacy(Cmd::IB_USER_VERBS_CMD_REG_MR)
        => reg_mr(ib_uverbs_reg_mr) -> ib_uverbs_reg_mr_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_REREG_MR)
        => rereg_mr(ib_uverbs_rereg_mr) -> ib_uverbs_rereg_mr_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_DEREG_MR)
        => dereg_mr(ib_uverbs_dereg_mr) -> ();
    legacy(Cmd::IB_USER_VERBS_CMD_ALLOC_MW)
        => alloc_mw(ib_uverbs_alloc_mw) -> ib_uverbs_alloc_mw_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_DEALLOC_MW)
        => dealloc_mw(ib_uverbs_dealloc_mw) -> ();
    legacy(Cmd::IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL)
        => create_channel(ib_uverbs_create_comp_channel) -> ib_uverbs_create_comp_channel_resp;
    legacy(Cmd::IB_USER_VERBS_CMD_CREATE_CQ)
        => create_cq(ib_uverbs_create_cq) -> ib_uverbs_create_cq_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_RESIZE_CQ)
        => resize_cq(ib_uverbs_resize_cq) -> ib_uverbs_resize_cq_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_DESTROY_CQ)
        => destroy_cq(ib_uverbs_destroy_cq) -> ib_uverbs_destroy_cq_resp;
    legacy(Cmd::IB_USER_VERBS_CMD_CREATE_QP)
        => create_qp(ib_uverbs_create_qp) -> ib_uverbs_create_qp_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_MODIFY_QP)
        => modify_qp(ib_uverbs_modify_qp) -> ();
    legacy(Cmd::IB_USER_VERBS_CMD_QUERY_QP)
        => query_qp(ib_uverbs_query_qp) -> ib_uverbs_query_qp_resp;
    legacy(Cmd::IB_USER_VERBS_CMD_DESTROY_QP)
        => destroy_qp(ib_uverbs_destroy_qp) -> ib_uverbs_destroy_qp_resp;
    legacy(Cmd::IB_USER_VERBS_CMD_CREATE_SRQ)
        => create_srq(ib_uverbs_create_srq) -> ib_uverbs_create_srq_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_MODIFY_SRQ)
        => modify_srq(ib_uverbs_modify_srq) -> () + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_QUERY_SRQ)
        => query_srq(ib_uverbs_query_srq) -> ib_uverbs_query_srq_resp;
    legacy(Cmd::IB_USER_VERBS_CMD_DESTROY_SRQ)
        => destroy_srq(ib_uverbs_destroy_srq) -> ib_uverbs_destroy_srq_resp;
    legacy(Cmd::IB_USER_VERBS_CMD_CREATE_AH)
        => create_ah(ib_uverbs_create_ah) -> ib_uverbs_create_ah_resp + driver;
    legacy(Cmd::IB_USER_VERBS_CMD_DESTROY_AH)
        => destroy_ah(ib_uverbs_destroy_ah) -> ();
    legacy(Cmd::IB_USER_VERBS_CMD_ATTACH_MCAST)
        => attach_multicast(ib_uverbs_attach_mcast) -> ();
    legacy(Cmd::IB_USER_VERBS_CMD_DETACH_MCAST)
        => detach_multicast(ib_uverbs_detach_mcast) -> ();
    extended(IB_USER_VERBS_EX_CMD_QUERY_DEVICE)
        => query_device_ex(ib_uverbs_ex_query_device) -> (ib_uverbs_ex_query_device_resp, ..odp_caps);
    extended(IB_USER_VERBS_EX_CMD_CREATE_CQ)
        => create_cq_ex(ib_uverbs_ex_create_cq) -> ib_uverbs_ex_create_cq_resp;
    extended(IB_USER_VERBS_EX_CMD_CREATE_QP)
        => create_qp_ex((ib_uverbs_ex_create_qp, ..create_flags)) -> ib_uverbs_ex_create_qp_resp;
    extended(IB_USER_VERBS_EX_CMD_MODIFY_QP)
        => modify_qp_ex((ib_uverbs_ex_modify_qp, ..rate_limit)) -> ib_uverbs_ex_modify_qp_resp;
    extended(IB_USER_VERBS_EX_CMD_CREATE_FLOW)
        => create_flow(ib_uverbs_create_flow) -> ib_uverbs_create_flow_resp;
    extended(IB_USER_VERBS_EX_CMD_DESTROY_FLOW)
        => destroy_flow(ib_uverbs_destroy_flow) -> ();
};

/// The context's own method, as a command that has only the driver's part.
pub(super) const CONTEXT_METHOD: &[Definition] = commands! {
    legacy(Cmd::IB_USER_VERBS_CMD_GET_CONTEXT) => open_context(()) -> () + driver;
};

/// The core's part and the driver's.
pub(super) struct Parts<T>(pub(super) T, pub(super) T);

impl Kernel {
    pub(crate) fn write(&mut self, file: u32, caller: Caller, bytes: &[u8]) -> Result<()> {
        let (header, after_header) = split::<ib_uverbs_cmd_hdr>(bytes)?;
        let definition = self.command(header.command)?;
        let (in_words, out_words) = (usize::from(header.in_words), usize::from(header.out_words));
        let (body, request_len, reply, reply_len);
        if header.command & EXTENDED != 0 {
            let more;
            (more, body) = split::<ib_uverbs_ex_cmd_hdr>(after_header)?;
            let room = (out_words + usize::from(more.provider_out_words)) * 8;
            require((in_words + usize::from(more.provider_in_words)) * 8 == body.len())?;
            require(more.cmd_hdr_reserved == 0 && (more.response == 0) == (room == 0))?;
            (request_len, reply_len) = (in_words * 8, out_words * 8);
            reply = caller.buffer(more.response, room)?;
        } else {
            body = after_header;
            require(in_words * 4 == bytes.len())?;
            let room = if definition.reply.len == 0 { 0 } else { out_words * 4 };
            (request_len, reply_len) = match definition.driver_data {
                true => (definition.request.len.min(body.len()), definition.reply.len.min(room)),
                false => (body.len(), room),
            };
            // A legacy request starts with the address of its reply, if it has one.
            let address = split(body).ok().filter(|_| room != 0).map_or(0, |(address, _)| address);
            reply = caller.buffer(address, room)?;
        }
        let request = Parts(body[..request_len].to_vec(), body[request_len..].to_vec());
        let reply = Parts(reply.part(0, reply_len), reply.part(reply_len, reply.len() - reply_len));
        self.run(definition, file, caller, request, reply)
    }

    pub(crate) fn ioctl(&mut self, file: u32, caller: Caller, request: &mut [u64]) -> Result<()> {
        type Attribute = uverbs_attrs_invoke_write_cmd_attr_ids;
        const NUMBER: u32 = Attribute::UVERBS_ATTR_WRITE_CMD.0;
        const CORE_IN: u32 = Attribute::UVERBS_ATTR_CORE_IN.0;
        const CORE_OUT: u32 = Attribute::UVERBS_ATTR_CORE_OUT.0;

        if !self.config.ioctl {
            return Err(Errno::NOTTY);
        }
        let mut method = Method::parse(caller, request)?;
        require(method.header.driver_id == self.profile.driver_id)?;
        let device = uverbs_default_objects::UVERBS_OBJECT_DEVICE.0;
        if self.config.context_method {
            if method.is(device, uverbs_methods_device::UVERBS_METHOD_GET_CONTEXT.0) {
                return self.context_method(file, caller, &mut method);
            }
            let events = uverbs_default_objects::UVERBS_OBJECT_ASYNC_EVENT.0;
            if method.is(events, uverbs_method_async_event::UVERBS_METHOD_ASYNC_EVENT_ALLOC.0) {
                return self.events_method(file, &mut method);
            }
        }
        let cq = uverbs_default_objects::UVERBS_OBJECT_CQ.0;
        if self.config.cq_method && method.is(cq, uverbs_methods_cq::UVERBS_METHOD_CQ_CREATE.0) {
            return self.cq_method(file, caller, &mut method);
        }
        let region = uverbs_default_objects::UVERBS_OBJECT_MR.0;
        if method.is(region, uverbs_methods_mr::UVERBS_METHOD_ADVISE_MR.0) {
            return self.advise_method(file, &mut method);
        }
        if method.is(region, uverbs_methods_mr::UVERBS_METHOD_REG_DMABUF_MR.0) {
            return self.dmabuf_method(file, caller, &mut method);
        }
        if !method.is(device, uverbs_methods_device::UVERBS_METHOD_INVOKE_WRITE.0) {
            let context = self.files[file].as_mut().ok_or(Errno::PROTONOSUPPORT)?;
            self.faults.admit(Call::Command)?;
            context.driver.method(&mut method)?;
            method.outputs().for_each(|output| self.edit(&output));
            return Ok(());
        }
        method.accept(&[NUMBER, CORE_IN, CORE_OUT, DRIVER_IN, DRIVER_OUT])?;
        let number = u32::try_from(method.constant(NUMBER)?).map_err(|_| Errno::INVAL)?;
        // The attribute that holds the number has the id of that method's list of capability
        // descriptors, and Linux 7.3 reads it as one.
        if self.config.context_method && number == legacy(Cmd::IB_USER_VERBS_CMD_GET_CONTEXT) {
            return Err(Errno::BADF);
        }
        let request = Parts(method.input(CORE_IN)?, method.input(DRIVER_IN)?);
        let reply = Parts(method.output(CORE_OUT)?, method.output(DRIVER_OUT)?);
        self.run(self.command(number)?, file, caller, request, reply)?;
        method.mark_written(CORE_OUT);
        method.mark_written(DRIVER_OUT);
        Ok(())
    }

    /// The command that a user may send under this number.
    fn command(&self, number: u32) -> Result<&'static Definition> {
        let definition = self.definition(number)?;
        if !self.config.cq_commands && definition.name.starts_with("create_cq") {
            return Err(Errno::OPNOTSUPP);
        }
        Ok(definition)
    }

    pub(super) fn definition(&self, number: u32) -> Result<&'static Definition> {
        require(number & !(EXTENDED | IB_USER_VERBS_CMD_COMMAND_MASK as u32) == 0)?;
        let definition = COMMANDS.iter().find(|definition| definition.number == number);
        definition.filter(|found| self.known_len(found.request) > 0).ok_or(Errno::OPNOTSUPP)
    }

    pub(super) fn edit(&mut self, reply: &Memory) {
        if let Some(edit) = self.faults.edit.as_mut().filter(|_| !reply.is_empty()) {
            let mut bytes = reply.to_vec();
            edit(&mut bytes);
            reply.write(0, &bytes);
        }
    }

    fn known_len(&self, layout: Layout) -> usize {
        self.config.known_len(layout.name, layout.len)
    }

    pub(super) fn run(
        &mut self,
        definition: &Definition,
        file: u32,
        caller: Caller,
        Parts(request, driver_request): Parts<Vec<u8>>,
        Parts(reply, driver_reply): Parts<Memory>,
    ) -> Result<()> {
        self.faults.admit(definition.call())?;
        if request.len() < definition.request.min_len || reply.len() < definition.reply.min_len {
            return Err(Errno::NOSPC);
        }
        // A card needs less time for what was posted than a command takes. A thread may not.
        if self.threads > 0 {
            self.step(Timers::Real, &mut Alone);
        }
        // Only a reply that tells its length is ever cut: the others hold handles and descriptors.
        let Layout { len, min_len, .. } = definition.reply;
        let reply_len = if min_len < len { self.known_len(definition.reply) } else { len };
        let known = (self.known_len(definition.request), reply_len);
        let number = definition.number;
        let command =
            Command { number, caller, file, request, reply, driver_request, driver_reply, known };
        if number == ib_uverbs_write_cmds::IB_USER_VERBS_CMD_REG_MR.0 {
            self.checked_access(command.request::<ib_uverbs_reg_mr>()?.access_flags)?;
        }
        self.driver.admit(&command)?;
        (definition.handler)(self, &command)?;
        let skipped = definition.handle_len();
        self.edit(&command.reply.part(skipped, command.reply.len() - skipped));
        self.edit(&command.driver_reply);
        let number = number & !EXTENDED;
        self.nic.note(|| Trace::Command { number, driver_request: command.driver_request });
        self.deliver_events();
        Ok(())
    }
}
