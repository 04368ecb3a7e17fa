//! The ioctl interface: a method of an object, with its arguments as attributes.

use std::io;
use std::marker::PhantomData;

use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use rustix::io::Errno;
use verbs_abi::linux::v7_2::{
    UVERBS_ATTR_F_MANDATORY, UVERBS_ATTR_UHW_IN, UVERBS_ATTR_UHW_OUT, ib_uverbs_attr,
    ib_uverbs_ioctl_hdr,
};

use super::{Uverbs, Vendor};
use crate::values::{Error, Result};

const MAX_ATTRIBUTES: usize = 16;
const HEADER: usize = size_of::<ib_uverbs_ioctl_hdr>();
const WORDS: usize = (HEADER + MAX_ATTRIBUTES * size_of::<ib_uverbs_attr>()) / 8;

/// A call of an ioctl method, which borrows its arguments until it is made.
/// It holds at most 16 attributes of at most 65,535 bytes each.
#[derive(Debug)]
pub struct Method<'a> {
    object: u16,
    method: u16,
    attributes: [ib_uverbs_attr; MAX_ATTRIBUTES],
    count: usize,
    too_big: bool,
    arguments: PhantomData<&'a mut [u8]>,
}

impl<'a> Method<'a> {
    /// A call with no attributes yet.
    pub fn new(object: u32, method: u32) -> Self {
        Self {
            object: object as u16,
            method: method as u16,
            attributes: Default::default(),
            count: 0,
            too_big: false,
            arguments: PhantomData,
        }
    }

    /// Passes `bytes`, unless there are none.
    pub fn input(&mut self, id: u32, bytes: &'a [u8]) -> &mut Self {
        let mut inline = [0; 8];
        let data = match inline.get_mut(..bytes.len()) {
            Some([]) => return self,
            Some(place) => {
                place.copy_from_slice(bytes);
                u64::from_ne_bytes(inline)
            }
            None => bytes.as_ptr() as u64,
        };
        self.push(id, bytes.len(), data)
    }

    /// Has the kernel fill `bytes`, unless there are none.
    pub fn output(&mut self, id: u32, bytes: &'a mut [u8]) -> &mut Self {
        if bytes.is_empty() { self } else { self.push(id, bytes.len(), bytes.as_mut_ptr() as u64) }
    }

    /// Passes the driver's own parts.
    pub(super) fn vendor(&mut self, vendor: Vendor<'a>) -> &mut Self {
        self.input(UVERBS_ATTR_UHW_IN as u32, vendor.input)
            .output(UVERBS_ATTR_UHW_OUT as u32, vendor.output)
    }

    /// Names an existing object, or with handle 0 makes room for a new one's handle.
    pub fn object(&mut self, id: u32, handle: u32) -> &mut Self {
        self.push(id, 0, handle.into())
    }

    /// The handle that the call left in attribute `id`.
    pub fn handle(&self, id: u32) -> Option<u32> {
        let found = self.attributes[..self.count].iter().find(|a| u32::from(a.attr_id) == id)?;
        u32::try_from(*found.data()).ok()
    }

    /// Makes the call. `verb` names it in an error, and should read well after "cannot".
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the kernel lacks the method or the ioctl
    /// interface, [`Os`](crate::ErrorKind::Os) if the attributes are too many or too long, or the
    /// kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address within an input must be valid for what the method does with it.
    pub unsafe fn call(&mut self, kernel: &Uverbs, verb: &'static str) -> Result<()> {
        if !kernel.has_ioctl {
            return Err(Error::unsupported(verb, "the kernel has no ioctl interface for verbs"));
        }
        // SAFETY: the caller keeps the addresses within the inputs valid, which is all that this
        // needs.
        unsafe { self.run(kernel) }.map_err(|error| Error::os(verb, error))
    }

    /// # Safety
    ///
    /// As for [`call`](Self::call).
    pub(super) unsafe fn run(&mut self, kernel: &Uverbs) -> io::Result<()> {
        if self.too_big {
            return Err(Errno::TOOBIG.into());
        }
        let attributes: &mut [u8] = cast_slice_mut(&mut self.attributes[..self.count]);
        let end = HEADER + attributes.len();
        let header = ib_uverbs_ioctl_hdr {
            length: end as u16,
            object_id: self.object,
            method_id: self.method,
            num_attrs: self.count as u16,
            driver_id: kernel.driver_id,
            ..Default::default()
        };
        let mut request = [0_u64; WORDS];
        let bytes: &mut [u8] = cast_slice_mut(&mut request);
        bytes[..HEADER].copy_from_slice(bytes_of(&header));
        bytes[HEADER..end].copy_from_slice(attributes);
        // SAFETY: the length is that of the request, `'a` keeps each attribute's bytes borrowed,
        // and the caller keeps the addresses within them valid.
        unsafe { kernel.transport.ioctl(&mut request[..end / 8]) }?;
        attributes.copy_from_slice(&cast_slice(&request)[HEADER..end]);
        Ok(())
    }

    fn push(&mut self, id: u32, len: usize, data: u64) -> &mut Self {
        match (self.attributes.get_mut(self.count), u16::try_from(len)) {
            (Some(attribute), Ok(len)) => {
                attribute.attr_id = id as u16;
                attribute.len = len;
                attribute.flags = UVERBS_ATTR_F_MANDATORY as u16;
                *attribute.data_mut() = data;
                self.count += 1;
            }
            _ => self.too_big = true,
        }
        self
    }
}
