//! The fuzzers' entries for decoders that are private to verbs-core. Each says how far it got.

use bytemuck::{Pod, bytes_of_mut};

use crate::conveniences::cm::event::Event;
use crate::kernel::netlink::{Attributes, parse};
use crate::values::{Endpoint, Remote};

/// Reads a netlink datagram in every way that verbs-core does, and counts the attributes found.
pub fn netlink(datagram: &[u8]) -> usize {
    fn walk(attributes: Attributes<'_>, within: usize, depth: u32) -> usize {
        let found = (0..32).filter_map(|kind| {
            let len = attributes.bytes(kind)?.len();
            assert!(len < within);
            assert_eq!(attributes.value::<u32>(kind).is_some(), len == 4);
            attributes.text(kind);
            Some(1 + if depth == 0 { 0 } else { walk(attributes.nested(kind)?, len, depth - 1) })
        });
        found.sum()
    }

    let mut answers = Vec::new();
    let _ = parse(datagram, &mut answers);
    assert!(answers.len() <= datagram.len() / 16);
    // The headers of RDMA, of routes and neighbours, and of links.
    let splits = answers.iter().flat_map(|answer| [0, 12, 16].map(|len| answer.split(len)));
    splits.flatten().map(|(_, attributes)| walk(attributes, datagram.len(), 2)).sum()
}

/// Reads what the connection manager and a peer send, and says whether the event was a failure.
pub fn connection_event(bytes: &[u8]) -> bool {
    let _ = crate::kernel::ucma::decode(&padded(bytes)).map(|address| address.to_string());
    let event = Event::decode(&padded(bytes));
    let peer = Endpoint::from_bytes(&padded(&event.private_data));
    assert_eq!(Endpoint::from_bytes(&peer.to_bytes()), peer);
    let remote = padded(&event.private_data);
    assert_eq!(Remote::from_bytes(&remote).to_bytes(), remote);
    let failure = event.failure("connect", ([192, 0, 2, 1], 1).into());
    failure.is_some_and(|error| !error.to_string().is_empty())
}

fn padded<T: Pod>(bytes: &[u8]) -> T {
    let mut value = T::zeroed();
    bytes_of_mut(&mut value).iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    value
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_with;

    /// Mostly small numbers, so that lengths and kinds are often plausible.
    fn inputs(halves: usize) -> impl Iterator<Item = Vec<u8>> {
        let mut random = fastrand::Rng::with_seed(1);
        repeat_with(move || {
            let len = random.usize(..halves);
            let half = |_| match random.u8(..8) {
                0 => random.u16(..),
                1..4 => 0,
                _ => random.u16(..20),
            };
            (0..len).map(half).flat_map(u16::to_ne_bytes).collect()
        })
    }

    #[test]
    fn any_datagram_gives_an_error_or_attributes_within_it() {
        let whole = |mut datagram: Vec<u8>| {
            let len = datagram.len() as u32;
            datagram.iter_mut().zip(len.to_ne_bytes()).for_each(|(to, from)| *to = from);
            datagram
        };
        let datagrams = inputs(60).take(10_000).flat_map(|noise| [noise.clone(), whole(noise)]);
        assert!(datagrams.map(|datagram| super::netlink(&datagram)).sum::<usize>() > 100);
    }

    #[test]
    fn any_event_is_decoded() {
        let events = inputs(200).take(20_000);
        assert!(events.filter(|event| super::connection_event(event)).count() > 100);
    }
}
