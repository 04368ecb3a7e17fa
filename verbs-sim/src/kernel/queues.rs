//! Completion queues and shared receive queues.

use rustix::io::Result;

use super::device::COMPLETION_VECTORS;
use super::events::EventsRead;
use super::handles::{Kind, Object};
use super::{Command, Kernel, require};
use crate::driver::{NewCq, NewSrq};
use crate::nic::{Cq, Source, Srq};
use crate::uapi::*;
use crate::verbs::ibv_srq_attr_mask;

impl Kernel {
    pub(super) fn create_cq(&mut self, command: &Command) -> Result<()> {
        let ib_uverbs_create_cq { user_handle, cqe, comp_vector, comp_channel, .. } =
            command.request()?;
        let request = ib_uverbs_ex_create_cq {
            user_handle,
            cqe,
            comp_vector,
            comp_channel,
            ..Default::default()
        };
        self.make_cq(command, request)
    }

    pub(super) fn create_cq_ex(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_ex_create_cq = command.request()?;
        require(request.comp_mask == 0 && request.reserved == 0)?;
        self.make_cq(command, request)
    }

    fn make_cq(&mut self, command: &Command, request: ib_uverbs_ex_create_cq) -> Result<()> {
        type Flags = ib_uverbs_ex_create_cq_flags;
        let known = Flags::IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION
            | Flags::IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;
        require(request.comp_vector < COMPLETION_VECTORS && known.contains(request.flags))?;
        let fd = Some(request.comp_channel).filter(|&fd| fd >= 0);
        let channel = fd.map(|fd| self.channel(command, fd)).transpose()?;
        let entries = self.cq_entries(request.cqe)?;
        let mut cq = NewCq {
            number: self.nic.cqs.vacancy(|_| true)?,
            asked: request.cqe,
            entries,
            granted: entries - 1,
            timestamps: request.flags.contains(Flags::IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION),
            ignore_overrun: request.flags.contains(Flags::IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN),
        };
        let ring = self.context(command.file)?.driver.create_cq(command, &mut cq)?;
        self.nic.cqs.put(cq.number, Cq::new(ring, cq.entries, cq.ignore_overrun));
        self.listen(command, Source::Cq(cq.number), request.user_handle, channel)?;
        let cq_handle = self.handles(command)?.add(Kind::Cq, cq.number, &[])?;
        command.reply(ib_uverbs_ex_create_cq_resp {
            base: ib_uverbs_create_cq_resp { cq_handle, cqe: cq.granted, ..Default::default() },
            comp_mask: 0,
            response_length: command.reply_len(),
        })
    }

    fn cq_entries(&self, wanted: u32) -> Result<u32> {
        require((1..=self.profile.attributes.base.max_cqe).contains(&wanted))?;
        Ok((wanted + 1).next_power_of_two())
    }

    pub(super) fn resize_cq(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_resize_cq = command.request()?;
        let number = self.handles(command)?.get(Kind::Cq, request.cq_handle)?;
        let entries = self.cq_entries(request.cqe)?;
        self.nic.cqs[number].resize(command, entries)?;
        command.reply(ib_uverbs_resize_cq_resp { cqe: entries - 1, ..Default::default() })
    }

    pub(super) fn destroy_cq(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_destroy_cq = command.request()?;
        let read = self.destroy_source(command, Kind::Cq, Source::Cq, request.cq_handle)?;
        command.reply(ib_uverbs_destroy_cq_resp {
            comp_events_reported: read.completions,
            async_events_reported: read.async_events,
        })
    }

    pub(super) fn create_srq(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_create_srq = command.request()?;
        let pd = self.handles(command)?.get(Kind::Pd, request.pd_handle)?;
        let limits = &self.profile.attributes.base;
        require(request.max_wr <= limits.max_srq_wr && request.max_sge <= limits.max_srq_sge)?;
        let number = self.nic.srqs.vacancy(|_| true)?;
        let (entries, max_sge) = ((request.max_wr + 1).next_power_of_two(), request.max_sge);
        let driver = &mut self.context(command.file)?.driver;
        let ring = driver.create_srq(command, &NewSrq { number, entries, max_sge })?;
        let max_wr = entries - 1;
        self.nic.srqs.put(number, Srq { pd, ring, max_wr, max_sge, limit: 0 });
        self.listen(command, Source::Srq(number), request.user_handle, None)?;
        let srq_handle = self.handles(command)?.add(Kind::Srq, number, &[request.pd_handle])?;
        command.reply(ib_uverbs_create_srq_resp {
            srq_handle,
            max_wr,
            max_sge,
            ..Default::default()
        })
    }

    pub(super) fn modify_srq(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_modify_srq = command.request()?;
        let number = self.handles(command)?.get(Kind::Srq, request.srq_handle)?;
        let mask = ibv_srq_attr_mask::from_bits_retain(request.attr_mask);
        require(!mask.contains(ibv_srq_attr_mask::IBV_SRQ_MAX_WR))?;
        if mask.contains(ibv_srq_attr_mask::IBV_SRQ_LIMIT) {
            let srq = &mut self.nic.srqs[number];
            require(request.srq_limit <= srq.max_wr)?;
            srq.limit = request.srq_limit;
        }
        Ok(())
    }

    pub(super) fn query_srq(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_query_srq = command.request()?;
        let number = self.handles(command)?.get(Kind::Srq, request.srq_handle)?;
        let Srq { max_wr, max_sge, limit: srq_limit, .. } = self.nic.srqs[number];
        command.reply(ib_uverbs_query_srq_resp { max_wr, max_sge, srq_limit, reserved: 0 })
    }

    pub(super) fn destroy_srq(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_destroy_srq = command.request()?;
        let read = self.destroy_source(command, Kind::Srq, Source::Srq, request.srq_handle)?;
        command.reply(ib_uverbs_destroy_srq_resp { events_reported: read.async_events })
    }

    /// Destroys an object that has events.
    pub(super) fn destroy_source(
        &mut self,
        command: &Command,
        kind: Kind,
        source: fn(u32) -> Source,
        handle: u32,
    ) -> Result<EventsRead> {
        let number = self.handles(command)?.remove(kind, handle)?;
        let read = self.stop_listening(source(number));
        self.release(Object(kind, number));
        Ok(read)
    }
}
