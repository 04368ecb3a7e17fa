//! Commands on CQs.

use std::os::fd::AsRawFd;

use bytemuck::{bytes_of, bytes_of_mut};
use verbs_abi::linux::v7_2::*;

use super::{Method, Uverbs, Vendor};
use crate::values::{CqSpec, Error, Result, WcFlags};

impl Uverbs {
    /// Creates a CQ with room for `cqe` entries, by the ioctl method where the kernel has it.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `vendor` must stay valid until the CQ is destroyed.
    pub unsafe fn create_cq(
        &self,
        spec: &CqSpec<'_>,
        cqe: u32,
        mut vendor: Vendor<'_>,
    ) -> Result<ib_uverbs_create_cq_resp> {
        let mut request = ib_uverbs_ex_create_cq {
            user_handle: spec.id.raw(),
            cqe,
            comp_vector: spec.vector,
            comp_channel: spec.channel.map_or(-1, |channel| channel.as_raw_fd()),
            ..Default::default()
        };
        request.flags.set(
            ib_uverbs_ex_create_cq_flags::IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION,
            spec.fields.contains(WcFlags::TIMESTAMP),
        );
        // The method comes first: on Linux 7.2, efa has neither of the commands.
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        match unsafe { self.create_cq_by_method(&request, vendor.reborrow()) } {
            // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
            Err(error) if self.lacks_method(&error) => unsafe {
                self.create_cq_by_command(request, vendor)
            },
            made => made,
        }
    }

    /// # Safety
    ///
    /// As for [`create_cq`](Self::create_cq).
    unsafe fn create_cq_by_method(
        &self,
        request: &ib_uverbs_ex_create_cq,
        vendor: Vendor<'_>,
    ) -> Result<ib_uverbs_create_cq_resp> {
        use uverbs_attrs_create_cq_cmd_attr_ids as Attr;
        const VERB: &str = "create a CQ";
        const HANDLE: u32 = Attr::UVERBS_ATTR_CREATE_CQ_HANDLE.0;
        let mut cqe = 0;
        let mut method = Method::new(
            uverbs_default_objects::UVERBS_OBJECT_CQ.0,
            uverbs_methods_cq::UVERBS_METHOD_CQ_CREATE.0,
        );
        // With no file named for its asynchronous events, they go to the context's first.
        method
            .object(HANDLE, 0)
            .input(Attr::UVERBS_ATTR_CREATE_CQ_CQE.0, bytes_of(&request.cqe))
            .input(Attr::UVERBS_ATTR_CREATE_CQ_USER_HANDLE.0, bytes_of(&request.user_handle))
            .input(Attr::UVERBS_ATTR_CREATE_CQ_COMP_VECTOR.0, bytes_of(&request.comp_vector))
            .input(Attr::UVERBS_ATTR_CREATE_CQ_FLAGS.0, bytes_of(&request.flags))
            .output(Attr::UVERBS_ATTR_CREATE_CQ_RESP_CQE.0, bytes_of_mut(&mut cqe))
            .vendor(vendor);
        if let Ok(channel) = u32::try_from(request.comp_channel) {
            method.object(Attr::UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL.0, channel);
        }
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        unsafe { method.call(self, VERB) }?;
        let cq_handle = method.handle(HANDLE).ok_or_else(|| Error::bad_reply(VERB, "no handle"))?;
        Ok(ib_uverbs_create_cq_resp { cq_handle, cqe, ..Default::default() })
    }

    /// # Safety
    ///
    /// As for [`create_cq`](Self::create_cq).
    unsafe fn create_cq_by_command(
        &self,
        request: ib_uverbs_ex_create_cq,
        vendor: Vendor<'_>,
    ) -> Result<ib_uverbs_create_cq_resp> {
        // The oldest kernels lack the extended command, and the legacy one has no flags.
        if !request.flags.is_empty() {
            // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
            return unsafe { self.execute(request, vendor) }.map(|reply| reply.base);
        }
        let ib_uverbs_ex_create_cq { user_handle, cqe, comp_vector, comp_channel, .. } = request;
        let request = ib_uverbs_create_cq {
            user_handle,
            cqe,
            comp_vector,
            comp_channel,
            ..Default::default()
        };
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        unsafe { self.execute(request, vendor) }
    }

    /// Resizes a CQ, and returns how many entries it now holds.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `vendor` must stay valid until the CQ is destroyed or resized again.
    pub unsafe fn resize_cq(&self, cq_handle: u32, cqe: u32, vendor: Vendor<'_>) -> Result<u32> {
        let request = ib_uverbs_resize_cq { cq_handle, cqe, ..Default::default() };
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        Ok(unsafe { self.execute(request, vendor) }?.cqe)
    }

    /// Arms a CQ whose driver has no doorbell for that.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn arm_cq(&self, cq_handle: u32, solicited_only: bool) -> Result<()> {
        self.ask(ib_uverbs_req_notify_cq { cq_handle, solicited_only: solicited_only.into() })
    }
}
