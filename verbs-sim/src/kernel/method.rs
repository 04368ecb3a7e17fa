//! An ioctl request: a header and its attributes.

use bytemuck::Pod;
use rustix::io::{Errno, Result};
use rustix::param::page_size;

use super::require;
use crate::memory::{Caller, Memory};
use crate::uapi::*;

/// A call of an ioctl method.
#[derive(Debug)]
pub struct Method<'a> {
    caller: Caller,
    pub(crate) header: ib_uverbs_ioctl_hdr,
    /// A copy, since the caller's need not be aligned: on i686 a `u64` is aligned to 4.
    attributes: Vec<ib_uverbs_attr>,
    /// The caller's, which get the copy's changes at the end.
    originals: &'a mut [u8],
}

impl Drop for Method<'_> {
    fn drop(&mut self) {
        self.originals.copy_from_slice(bytemuck::cast_slice(&self.attributes));
    }
}

impl<'a> Method<'a> {
    pub(super) fn parse(caller: Caller, request: &'a mut [u64]) -> Result<Self> {
        let request: &mut [u8] = bytemuck::cast_slice_mut(request);
        let (header, _) = super::command::split::<ib_uverbs_ioctl_hdr>(request)?;
        let len = usize::from(header.length);
        let attributes_len = usize::from(header.num_attrs) * size_of::<ib_uverbs_attr>();
        require(len <= page_size() && len == size_of_val(&header) + attributes_len)?;
        if header.reserved1 != 0 || header.reserved2 != 0 {
            return Err(Errno::PROTONOSUPPORT);
        }
        let originals = request.get_mut(size_of_val(&header)..len).ok_or(Errno::FAULT)?;
        let attributes = originals.chunks(size_of::<ib_uverbs_attr>());
        let attributes = attributes.map(bytemuck::pod_read_unaligned).collect();
        Ok(Self { caller, header, attributes, originals })
    }

    /// Whether it is this method of this object.
    pub fn is(&self, object: u32, method: u32) -> bool {
        (object, method) == (self.header.object_id.into(), self.header.method_id.into())
    }

    /// Checks the attributes against those that the method takes.
    pub fn accept(&self, known: &[u32]) -> Result<()> {
        for (nth, attribute) in self.attributes.iter().enumerate() {
            if known.contains(&attribute.attr_id.into()) {
                let repeated =
                    self.attributes[..nth].iter().any(|a| a.attr_id == attribute.attr_id);
                require(!repeated && *attribute.attr_data.reserved() == 0)?;
            } else if u32::from(attribute.flags) & UVERBS_ATTR_F_MANDATORY as u32 != 0 {
                return Err(Errno::PROTONOSUPPORT);
            }
        }
        Ok(())
    }

    /// An input's bytes; none if it is absent. Up to 8 travel in the attribute itself.
    pub fn input(&mut self, id: u32) -> Result<Vec<u8>> {
        let caller = self.caller;
        let Some(attribute) = self.attribute(id) else { return Ok(Vec::new()) };
        let (data, len) = (*attribute.data(), usize::from(attribute.len));
        match data.to_ne_bytes().get(..len) {
            Some(inline) => Ok(inline.to_vec()),
            None => Ok(caller.buffer(data, len)?.to_vec()),
        }
    }

    /// A mandatory input that selects among constants.
    pub fn constant(&mut self, id: u32) -> Result<u64> {
        self.value(id)
    }

    /// A mandatory input of fixed size.
    pub(super) fn value<T: Pod>(&mut self, id: u32) -> Result<T> {
        bytemuck::try_pod_read_unaligned(&self.input(id)?).map_err(|_| Errno::INVAL)
    }

    /// Optional flags, which may come in four bytes or in eight.
    pub(super) fn flags(&mut self, id: u32) -> Result<u64> {
        match self.attribute(id).map(|attribute| attribute.len) {
            None => Ok(0),
            Some(4) => self.value::<u32>(id).map(u64::from),
            Some(_) => self.value(id),
        }
    }

    /// An optional file descriptor.
    pub(super) fn descriptor(&mut self, id: u32) -> Result<Option<i32>> {
        if self.attribute(id).is_none() {
            return Ok(None);
        }
        let fd = i32::try_from(self.handle(id)?.cast_signed()).map_err(|_| Errno::INVAL)?;
        if fd < 0 { Err(Errno::BADF) } else { Ok(Some(fd)) }
    }

    /// An output's buffer; empty if it is absent.
    pub fn output(&mut self, id: u32) -> Result<Memory> {
        let caller = self.caller;
        let Some(attribute) = self.attribute(id) else { return Ok(Memory::default()) };
        caller.buffer(*attribute.data(), attribute.len.into())
    }

    /// Writes a mandatory output of fixed size.
    pub fn answer(&mut self, id: u32, bytes: &[u8]) -> Result<()> {
        let buffer = self.output(id)?;
        require(buffer.len() == bytes.len())?;
        buffer.write(0, bytes);
        self.mark_written(id);
        Ok(())
    }

    /// The place of a mandatory object handle.
    pub fn handle(&mut self, id: u32) -> Result<&mut u64> {
        let attribute = self.attribute(id).filter(|attribute| attribute.len == 0);
        attribute.map(ib_uverbs_attr::data_mut).ok_or(Errno::INVAL)
    }

    /// The buffers that have been [answered](Self::answer) in.
    pub(super) fn outputs(&self) -> impl Iterator<Item = Memory> {
        let written = UVERBS_ATTR_F_VALID_OUTPUT as u16;
        let outputs = self.attributes.iter().filter(move |a| a.flags & written != 0);
        outputs.flat_map(|output| self.caller.buffer(*output.data(), output.len.into()))
    }

    pub(super) fn mark_written(&mut self, id: u32) {
        if let Some(attribute) = self.attribute(id) {
            attribute.flags |= UVERBS_ATTR_F_VALID_OUTPUT as u16;
        }
    }

    fn attribute(&mut self, id: u32) -> Option<&mut ib_uverbs_attr> {
        self.attributes.iter_mut().find(|attribute| u32::from(attribute.attr_id) == id)
    }
}
