//! Sending one command to the kernel, by ioctl where it has that and by `write` where not.

use std::io;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use rustix::io::Errno;
use verbs_abi::linux::v7_2::{ib_uverbs_write_cmds as Legacy, *};

use super::{Method, Uverbs};
use crate::values::{Error, Result};

/// The driver's own part of a command and of its reply. Either may be empty.
#[derive(Debug, Default)]
pub struct Vendor<'a> {
    pub(super) input: &'a [u8],
    pub(super) output: &'a mut [u8],
}

impl<'a> Vendor<'a> {
    /// Sends `input` and fills `output`. An older kernel leaves the end of `output` as it was.
    pub fn new(input: &'a impl Pod, output: &'a mut impl Pod) -> Self {
        Self { input: bytes_of(input), output: bytes_of_mut(output) }
    }

    /// Sends `input`, and expects nothing.
    pub fn request(input: &'a impl Pod) -> Self {
        Self { input: bytes_of(input), output: &mut [] }
    }

    /// Sends nothing, and fills `output`.
    pub fn reply(output: &'a mut impl Pod) -> Self {
        Self::new(&(), output)
    }

    /// The same parts, for one attempt of several.
    pub(super) fn reborrow(&mut self) -> Vendor<'_> {
        Vendor { input: self.input, output: self.output }
    }
}

/// Ties a request's struct to its number and its reply's struct.
pub(super) trait Command: Pod {
    const NUMBER: u32;
    const VERB: &'static str;
    type Reply: Pod;
}

/// A flow rule with its one specification, which the kernel reads as a single request.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct CreateEthernetFlow {
    pub(super) head: ib_uverbs_create_flow,
    pub(super) spec: ib_uverbs_flow_spec_eth,
}

const _: () = assert!(
    size_of::<CreateEthernetFlow>()
        == size_of::<ib_uverbs_create_flow>() + size_of::<ib_uverbs_flow_spec_eth>()
);
// SAFETY: both fields are `Zeroable`.
unsafe impl Zeroable for CreateEthernetFlow {}
// SAFETY: both fields are `Pod`, and the assertion above rules out padding.
unsafe impl Pod for CreateEthernetFlow {}

macro_rules! commands {
    ($($verb:literal: $number:expr, $request:ty => $reply:ty;)*) => {$(
        impl Command for $request {
            const NUMBER: u32 = $number;
            const VERB: &'static str = $verb;
            type Reply = $reply;
        }
        const _: () = {
            let word = word_size($number);
            assert!(size_of::<$request>() % word == 0 && size_of::<$reply>() % word == 0);
        };
    )*};
}

const fn extended(number: i32) -> u32 {
    IB_USER_VERBS_CMD_FLAG_EXTENDED | number as u32
}

const fn is_extended(number: u32) -> bool {
    number & IB_USER_VERBS_CMD_FLAG_EXTENDED != 0
}

/// The unit in which a `write` header counts lengths.
const fn word_size(number: u32) -> usize {
    if is_extended(number) { 8 } else { 4 }
}

commands! {
    "open the device": Legacy::IB_USER_VERBS_CMD_GET_CONTEXT.0,
        ib_uverbs_get_context => ib_uverbs_get_context_resp;
    "query the device": Legacy::IB_USER_VERBS_CMD_QUERY_DEVICE.0,
        ib_uverbs_query_device => ib_uverbs_query_device_resp;
    "query the device": extended(IB_USER_VERBS_EX_CMD_QUERY_DEVICE),
        ib_uverbs_ex_query_device => ib_uverbs_ex_query_device_resp;
    "query the port": Legacy::IB_USER_VERBS_CMD_QUERY_PORT.0,
        ib_uverbs_query_port => ib_uverbs_query_port_resp;
    "allocate a PD": Legacy::IB_USER_VERBS_CMD_ALLOC_PD.0,
        ib_uverbs_alloc_pd => ib_uverbs_alloc_pd_resp;
    "free a PD": Legacy::IB_USER_VERBS_CMD_DEALLOC_PD.0, ib_uverbs_dealloc_pd => ();
    "register memory": Legacy::IB_USER_VERBS_CMD_REG_MR.0,
        ib_uverbs_reg_mr => ib_uverbs_reg_mr_resp;
    "register memory again": Legacy::IB_USER_VERBS_CMD_REREG_MR.0,
        ib_uverbs_rereg_mr => ib_uverbs_rereg_mr_resp;
    "deregister memory": Legacy::IB_USER_VERBS_CMD_DEREG_MR.0, ib_uverbs_dereg_mr => ();
    "allocate a memory window": Legacy::IB_USER_VERBS_CMD_ALLOC_MW.0,
        ib_uverbs_alloc_mw => ib_uverbs_alloc_mw_resp;
    "free a memory window": Legacy::IB_USER_VERBS_CMD_DEALLOC_MW.0, ib_uverbs_dealloc_mw => ();
    "create an address handle": Legacy::IB_USER_VERBS_CMD_CREATE_AH.0,
        ib_uverbs_create_ah => ib_uverbs_create_ah_resp;
    "destroy an address handle": Legacy::IB_USER_VERBS_CMD_DESTROY_AH.0,
        ib_uverbs_destroy_ah => ();
    "create a completion channel": Legacy::IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL.0,
        ib_uverbs_create_comp_channel => ib_uverbs_create_comp_channel_resp;
    "create a CQ": Legacy::IB_USER_VERBS_CMD_CREATE_CQ.0,
        ib_uverbs_create_cq => ib_uverbs_create_cq_resp;
    "create a CQ with timestamps": extended(IB_USER_VERBS_EX_CMD_CREATE_CQ),
        ib_uverbs_ex_create_cq => ib_uverbs_ex_create_cq_resp;
    "resize a CQ": Legacy::IB_USER_VERBS_CMD_RESIZE_CQ.0,
        ib_uverbs_resize_cq => ib_uverbs_resize_cq_resp;
    "arm a CQ": Legacy::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ.0, ib_uverbs_req_notify_cq => ();
    "destroy a CQ": Legacy::IB_USER_VERBS_CMD_DESTROY_CQ.0,
        ib_uverbs_destroy_cq => ib_uverbs_destroy_cq_resp;
    "create a QP": Legacy::IB_USER_VERBS_CMD_CREATE_QP.0,
        ib_uverbs_create_qp => ib_uverbs_create_qp_resp;
    "query a QP": Legacy::IB_USER_VERBS_CMD_QUERY_QP.0,
        ib_uverbs_query_qp => ib_uverbs_query_qp_resp;
    "change a QP's state": Legacy::IB_USER_VERBS_CMD_MODIFY_QP.0, ib_uverbs_modify_qp => ();
    "change a QP's state": extended(IB_USER_VERBS_EX_CMD_MODIFY_QP),
        ib_uverbs_ex_modify_qp => ib_uverbs_ex_modify_qp_resp;
    "destroy a QP": Legacy::IB_USER_VERBS_CMD_DESTROY_QP.0,
        ib_uverbs_destroy_qp => ib_uverbs_destroy_qp_resp;
    "ring the doorbell": Legacy::IB_USER_VERBS_CMD_POST_SEND.0,
        ib_uverbs_post_send => ib_uverbs_post_send_resp;
    "join a multicast group": Legacy::IB_USER_VERBS_CMD_ATTACH_MCAST.0,
        ib_uverbs_attach_mcast => ();
    "leave a multicast group": Legacy::IB_USER_VERBS_CMD_DETACH_MCAST.0,
        ib_uverbs_detach_mcast => ();
    "add a flow rule": extended(IB_USER_VERBS_EX_CMD_CREATE_FLOW),
        CreateEthernetFlow => ib_uverbs_create_flow_resp;
    "remove a flow rule": extended(IB_USER_VERBS_EX_CMD_DESTROY_FLOW),
        ib_uverbs_destroy_flow => ();
    "create an SRQ": Legacy::IB_USER_VERBS_CMD_CREATE_SRQ.0,
        ib_uverbs_create_srq => ib_uverbs_create_srq_resp;
    "arm an SRQ": Legacy::IB_USER_VERBS_CMD_MODIFY_SRQ.0, ib_uverbs_modify_srq => ();
    "destroy an SRQ": Legacy::IB_USER_VERBS_CMD_DESTROY_SRQ.0,
        ib_uverbs_destroy_srq => ib_uverbs_destroy_srq_resp;
}

/// Room for a whole command, or a whole reply. On the stack, since a doorbell may be a command.
#[repr(C, align(8))]
struct Packet([u8; 1024]);

impl Packet {
    /// The parts one after another, and their total length.
    fn of(parts: &[&[u8]]) -> io::Result<(Self, usize)> {
        let (mut packet, mut end) = (Self([0; size_of::<Self>()]), 0);
        for part in parts {
            let place = packet.0.get_mut(end..end + part.len()).ok_or(Errno::TOOBIG)?;
            place.copy_from_slice(part);
            end += part.len();
        }
        Ok((packet, end))
    }
}

impl Uverbs {
    /// Executes a command that holds no address and has no vendor input.
    pub(super) fn ask<C: Command>(&self, request: C) -> Result<C::Reply> {
        // SAFETY: only registrations and vendor inputs hold addresses; they do not come here.
        unsafe { self.execute(request, Vendor::default()) }
    }

    /// Executes a command. The address of the reply is filled in here.
    ///
    /// # Safety
    ///
    /// Every other address in `request` and `vendor` must be valid for what the command does.
    pub(super) unsafe fn execute<C: Command>(
        &self,
        request: C,
        vendor: Vendor<'_>,
    ) -> Result<C::Reply> {
        // SAFETY: the caller keeps the addresses in `request` and `vendor` valid, which is all that
        // this needs.
        unsafe { self.try_execute(request, vendor) }.map_err(|error| Error::os(C::VERB, error))
    }

    /// As [`execute`](Self::execute), with an error that costs no allocation.
    ///
    /// # Safety
    ///
    /// As for `execute`.
    pub(super) unsafe fn try_execute<C: Command>(
        &self,
        request: C,
        vendor: Vendor<'_>,
    ) -> io::Result<C::Reply> {
        let mut reply = C::Reply::zeroed();
        let input = bytes_of(&request);
        let output = bytes_of_mut(&mut reply);
        // SAFETY: `output` has the reply's size, and the caller keeps the addresses in the inputs
        // valid.
        unsafe { self.send(C::NUMBER, input, output, vendor) }?;
        Ok(reply)
    }

    /// Executes any command, by ioctl where the kernel has that. `number` is an `IB_USER_VERBS_CMD_*`,
    /// or an `IB_USER_VERBS_EX_CMD_*` with the flag for extended commands. Leave the request's
    /// `response` field at 0, and give `&mut ()` for a command that has no reply.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a size is not a whole number of the
    /// command's words, or the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `request` and `vendor` must be valid for what the command does with it, and
    /// `reply` and `vendor` must have room for all that the kernel answers.
    pub unsafe fn command(
        &self,
        verb: &'static str,
        number: u32,
        request: &impl Pod,
        reply: &mut impl Pod,
        vendor: Vendor<'_>,
    ) -> Result<()> {
        let (input, output) = (bytes_of(request), bytes_of_mut(reply));
        let sizes = [input.len(), output.len(), vendor.input.len(), vendor.output.len()];
        let lacks_address = !is_extended(number) && !output.is_empty() && input.len() < 8;
        if lacks_address || sizes.iter().any(|size| size % word_size(number) != 0) {
            return Err(Error::invalid(verb, format!("no command has parts of {sizes:?} bytes")));
        }
        // SAFETY: the caller keeps the addresses valid, and gives room for the reply.
        unsafe { self.send(number, input, output, vendor) }.map_err(|error| Error::os(verb, error))
    }

    /// # Safety
    ///
    /// As for [`execute`](Self::execute).
    unsafe fn send(
        &self,
        number: u32,
        input: &[u8],
        output: &mut [u8],
        vendor: Vendor<'_>,
    ) -> io::Result<()> {
        // SAFETY: the two have the same contract.
        unsafe {
            match self.has_ioctl {
                true => self.invoke(number, input, output, vendor),
                false => self.write(number, input, output, vendor),
            }
        }
    }

    /// Whether the kernel takes commands by ioctl. One that does finds an empty command too short.
    pub(super) fn probe_ioctl(&self) -> bool {
        let number = ib_uverbs_query_device::NUMBER;
        // SAFETY: there is no address.
        let answer = unsafe { self.invoke(number, &[], &mut [], Vendor::default()) };
        answer.is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::NOSPC))
    }

    /// # Safety
    ///
    /// As for [`execute`](Self::execute).
    unsafe fn invoke(
        &self,
        number: u32,
        input: &[u8],
        output: &mut [u8],
        vendor: Vendor<'_>,
    ) -> io::Result<()> {
        use uverbs_attrs_invoke_write_cmd_attr_ids as Attr;
        let number = u64::from(number);
        let mut method = Method::new(
            uverbs_default_objects::UVERBS_OBJECT_DEVICE.0,
            uverbs_methods_device::UVERBS_METHOD_INVOKE_WRITE.0,
        );
        method
            .input(Attr::UVERBS_ATTR_WRITE_CMD.0, bytes_of(&number))
            .input(Attr::UVERBS_ATTR_CORE_IN.0, input)
            .output(Attr::UVERBS_ATTR_CORE_OUT.0, output)
            .vendor(vendor);
        // SAFETY: the method borrows its buffers, and the caller keeps the addresses in the inputs
        // valid.
        unsafe { method.run(self) }
    }

    /// # Safety
    ///
    /// As for [`execute`](Self::execute).
    unsafe fn write(
        &self,
        number: u32,
        input: &[u8],
        output: &mut [u8],
        vendor: Vendor<'_>,
    ) -> io::Result<()> {
        // The kernel writes the driver's reply straight after the core's.
        let (mut reply, reply_len) = Packet::of(&[output, vendor.output])?;
        let response = if reply_len == 0 { 0 } else { reply.0.as_mut_ptr() as u64 };
        let words = |bytes: usize| (bytes / word_size(number)) as u16;

        let mut header = ib_uverbs_cmd_hdr { command: number, ..Default::default() };
        let (command, len) = if is_extended(number) {
            header.in_words = words(input.len());
            header.out_words = words(output.len());
            let extension = ib_uverbs_ex_cmd_hdr {
                response,
                provider_in_words: words(vendor.input.len()),
                provider_out_words: words(vendor.output.len()),
                ..Default::default()
            };
            Packet::of(&[bytes_of(&header), bytes_of(&extension), input, vendor.input])?
        } else {
            header.in_words = words(size_of_val(&header) + input.len() + vendor.input.len());
            header.out_words = words(reply_len);
            // A legacy request that has a reply starts with the reply's address.
            let address = if output.is_empty() { &[] } else { bytes_of(&response) };
            Packet::of(&[bytes_of(&header), address, &input[address.len()..], vendor.input])?
        };
        // SAFETY: `reply` is as long as the header says, and the caller keeps the other addresses
        // valid.
        unsafe { self.transport.write(&command.0[..len]) }?;

        let (core, driver) = reply.0[..reply_len].split_at(output.len());
        output.copy_from_slice(core);
        vendor.output.copy_from_slice(driver);
        Ok(())
    }
}
