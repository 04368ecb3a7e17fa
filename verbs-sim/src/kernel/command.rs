//! A command, whichever way it came: the core's and the driver's part of request and reply.

use bytemuck::Pod;
use rustix::io::{Errno, Result};

use crate::memory::{Caller, Memory};

const POISON: u8 = 0xa5;

/// A command that the kernel is carrying out.
#[derive(Debug)]
pub struct Command {
    pub(super) number: u32,
    pub(crate) caller: Caller,
    pub(super) file: u32,
    pub(super) request: Vec<u8>,
    pub(super) reply: Memory,
    pub(crate) driver_request: Vec<u8>,
    pub(super) driver_reply: Memory,
    /// How much of the request's and the reply's struct this kernel knows.
    pub(super) known: (usize, usize),
}

impl Command {
    /// Its number, with the flag that marks an extended command.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The way to the memory that it names.
    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// The part of the request that is meant for the driver.
    pub fn driver_bytes(&self) -> &[u8] {
        &self.driver_request
    }

    /// The core's request. What is missing reads as zero, and what is unknown must be zero.
    pub fn request<T: Pod>(&self) -> Result<T> {
        extensible(&self.request, self.known.0)
    }

    /// The start of a request that has more after it.
    pub(crate) fn request_head<T: Pod>(&self) -> Result<T> {
        split(&self.request).map(|(head, _)| head)
    }

    /// What an extended reply gives as its `response_length`.
    pub(super) fn reply_len(&self) -> u32 {
        self.known.1.min(self.reply.len()) as u32
    }

    /// Writes as much of the core's reply as there is room for, and zeroes any room left.
    pub(super) fn reply<T: Pod>(&self, reply: T) -> Result<()> {
        let bytes = bytemuck::bytes_of(&reply);
        self.reply.fill(0);
        self.reply.write(0, &bytes[..bytes.len().min(self.reply_len() as usize)]);
        Ok(())
    }

    /// Overwrites what follows each reply. A reply of no bytes has no length to go by, and stays.
    pub(super) fn poison_beyond(&self, driver_len: usize) {
        for (buffer, len) in
            [(&self.reply, self.reply_len() as usize), (&self.driver_reply, driver_len)]
        {
            if len > 0 {
                buffer.part(len, buffer.len() - len).fill(POISON);
            }
        }
    }

    /// A driver's request of fixed size. Linux would read past the end of a shorter one.
    pub fn driver_request<T: Pod>(&self) -> Result<T> {
        let bytes = self.driver_request.get(..size_of::<T>()).ok_or(Errno::FAULT)?;
        Ok(bytemuck::pod_read_unaligned(bytes))
    }

    /// How many bytes the driver may reply with.
    pub fn driver_reply_room(&self) -> usize {
        self.driver_reply.len()
    }

    /// Writes the driver's reply. Linux would write past the end of a shorter buffer.
    pub fn driver_reply(&self, reply: &[u8]) -> Result<()> {
        if reply.len() > self.driver_reply.len() {
            return Err(Errno::FAULT);
        }
        self.driver_reply.write(0, reply);
        Ok(())
    }

    /// Writes as much of the driver's reply as there is room for, and gives that length.
    pub fn driver_reply_up_to<T: Pod>(&self, reply: &T) -> Result<usize> {
        let len = size_of::<T>().min(self.driver_reply_room());
        self.driver_reply(&bytemuck::bytes_of(reply)[..len]).map(|()| len)
    }
}

/// Reads a struct that has grown over time, of which the first `known` bytes are understood.
pub fn extensible<T: Pod>(bytes: &[u8], known: usize) -> Result<T> {
    let (known, unknown) = bytes.split_at(bytes.len().min(known).min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        return Err(Errno::OPNOTSUPP);
    }
    let mut value = T::zeroed();
    bytemuck::bytes_of_mut(&mut value)[..known.len()].copy_from_slice(known);
    Ok(value)
}

/// Splits a struct off the front of `bytes`.
pub(super) fn split<T: Pod>(bytes: &[u8]) -> Result<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>()).ok_or(Errno::INVAL)?;
    Ok((bytemuck::pod_read_unaligned(head), rest))
}
