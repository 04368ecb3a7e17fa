//! One question to the kernel over netlink, and its answers.

use std::io;
use std::os::fd::OwnedFd;

use linux_raw_sys::netlink::{NLMSG_DONE, NLMSG_ERROR, nlmsghdr};
use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NetlinkHeader, NlasIterator,
};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The payload of one answer.
#[derive(Debug)]
pub(crate) struct Message(Vec<u8>);

impl Message {
    /// The `len` bytes that the family puts first, and the attributes after them.
    pub(crate) fn split(&self, len: usize) -> Option<(&[u8], Attributes<'_>)> {
        self.0.split_at_checked(len).map(|(head, rest)| (head, Attributes(rest)))
    }

    pub(crate) fn attributes(&self) -> Attributes<'_> {
        Attributes(&self.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    pub(crate) fn bytes(self, kind: u32) -> Option<&'a [u8]> {
        let mut attributes = NlasIterator::new(self.0).ok()?;
        Some(attributes.find(|attribute| u32::from(attribute.kind_bare()) == kind)?.value())
    }

    pub(crate) fn nested(self, kind: u32) -> Option<Self> {
        self.bytes(kind).map(Self)
    }

    pub(crate) fn value<T: bytemuck::Pod>(self, kind: u32) -> Option<T> {
        bytemuck::try_pod_read_unaligned(self.bytes(kind)?).ok()
    }

    pub(crate) fn text(self, kind: u32) -> Option<String> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.bytes(kind)?).ok()?;
        Some(text.to_string_lossy().into_owned())
    }
}

/// A netlink socket.
#[derive(Debug)]
pub(crate) struct Netlink(OwnedFd);

impl Netlink {
    /// `None` is the routing family.
    pub(crate) fn open(family: Option<Protocol>) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC;
        Ok(Self(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, family)?))
    }

    /// Asks for one object. `head` is the family's fixed header.
    pub(crate) fn get(
        &self,
        kind: u16,
        head: &[u8],
        attributes: &[(u32, &[u8])],
    ) -> io::Result<Message> {
        self.send(kind, NLM_F_REQUEST, head, attributes)?;
        let mut answers = Vec::new();
        self.receive(&mut answers)?;
        answers.pop().ok_or_else(|| Errno::NOMSG.into())
    }

    /// Asks for every object of a kind.
    pub(crate) fn dump(&self, kind: u16, head: &[u8]) -> io::Result<Vec<Message>> {
        self.send(kind, NLM_F_REQUEST | NLM_F_DUMP, head, &[])?;
        let mut answers = Vec::new();
        while !self.receive(&mut answers)? {}
        Ok(answers)
    }

    fn send(
        &self,
        kind: u16,
        flags: u16,
        head: &[u8],
        attributes: &[(u32, &[u8])],
    ) -> io::Result<()> {
        let attributes: Vec<_> = attributes
            .iter()
            .map(|&(kind, value)| DefaultNla::new(kind as u16, value.into()))
            .collect();
        let mut header = NetlinkHeader::default();
        header.message_type = kind;
        header.flags = flags;
        let mut packet = Vec::new();
        let mut payload = head.to_vec();
        attributes.emit(&mut payload).map_err(io::Error::other)?;
        header.length = (size_of::<nlmsghdr>() + payload.len()) as u32;
        header.emit(&mut packet).map_err(io::Error::other)?;
        packet.extend(payload);
        retry_on_intr(|| net::send(&self.0, &packet, SendFlags::empty()))?;
        Ok(())
    }

    /// Reads one datagram, and says whether it ended a dump.
    fn receive(&self, answers: &mut Vec<Message>) -> io::Result<bool> {
        // The kernel fills a datagram of a dump up to 32 KiB at most.
        let mut datagram = vec![0; 32 << 10];
        let (len, _) = retry_on_intr(|| net::recv(&self.0, &mut datagram[..], RecvFlags::empty()))?;
        parse(&datagram[..len], answers)
    }
}

pub(crate) fn parse(mut datagram: &[u8], answers: &mut Vec<Message>) -> io::Result<bool> {
    while !datagram.is_empty() {
        let message = NetlinkBuffer::new(datagram).map_err(|_| Errno::BADMSG)?;
        if let NLMSG_ERROR | NLMSG_DONE = message.message_type().into() {
            let code = message.payload().first_chunk().map_or(0, |&code| i32::from_ne_bytes(code));
            return match code {
                0.. => Ok(true),
                _ => Err(io::Error::from_raw_os_error(code.saturating_neg())),
            };
        }
        answers.push(Message(message.payload().into()));
        let next = (message.length() as usize).next_multiple_of(4);
        datagram = datagram.get(next..).unwrap_or_default();
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_datagrams_give_an_error_or_attributes_within_them() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut found = 0;
        for _ in 0..20_000 {
            // Small numbers, so that lengths and kinds are often plausible.
            let words = random.u16(..24);
            let mut datagram: Vec<u8> =
                (0..words * 2).flat_map(|_| random.u16(..12).to_ne_bytes()).collect();
            if let Some(length) = datagram.first_chunk_mut() {
                *length = random.u32(..=u32::from(words) * 4 + 4).to_ne_bytes();
            }
            let mut answers = Vec::new();
            let _ = parse(&datagram, &mut answers);
            for value in answers.iter().filter_map(|answer| answer.attributes().bytes(4)) {
                assert!(value.len() < datagram.len());
                found += 1;
            }
        }
        assert!(found > 10, "the inputs never got as far as an attribute");
    }
}
