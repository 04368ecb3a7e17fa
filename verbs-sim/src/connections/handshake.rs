//! The messages by which two ends connect and part.

use std::time::Duration;

use rustix::io::{Errno, Result};

use super::Connections;
use super::addressing::Place;
use super::events::{Event, Kind};
use super::identifier::{Identifier, Offer, Phase};
use crate::kernel::{Kernel, require};

/// Linux sends a message 16 times, and waits 4.3 s for each answer.
const PATIENCE: Duration = Duration::from_millis(16 * 4295);
const LINGERING: Duration = Duration::from_millis(537);

/// The room for private data. A message always carries all of it.
const REQUEST_ROOM: usize = 56;
const REPLY_ROOM: usize = 196;
const REJECTION_ROOM: usize = 148;

/// InfiniBand's reasons for a rejection.
const GAVE_UP: u8 = 4;
const NO_LISTENER: u8 = 8;
pub(super) const DECLINED: u8 = 28;

pub(super) enum Message {
    Request(Vec<u8>),
    Reply(Vec<u8>),
    Confirmation,
    Rejection(u8, Vec<u8>),
    Disconnect,
    Farewell,
}

fn padded(data: &[u8], room: usize) -> Result<Vec<u8>> {
    require(data.len() <= room)?;
    let mut padded = data.to_vec();
    padded.resize(room, 0);
    Ok(padded)
}

fn bare_rejection(reason: u8) -> Message {
    Message::Rejection(reason, vec![0; REJECTION_ROOM])
}

/// It differs between connections, so that a QP that is used again ignores its earlier peer.
fn first_psn(number: u32) -> u32 {
    number.wrapping_mul(0x9e37_79b9) >> 8
}

impl Connections {
    pub(super) fn connect(
        &mut self,
        hosts: &[Kernel],
        number: u32,
        offer: Offer,
        data: &[u8],
    ) -> Result<()> {
        let id = self.id(number);
        require(id.phase == Phase::Routed)?;
        let request = Message::Request(padded(data, REQUEST_ROOM)?);
        id.ours = Offer { first_psn: first_psn(number), ..offer };
        self.enter(number, Phase::RequestSent, Some(PATIENCE));
        self.send(hosts, number, request);
        Ok(())
    }

    /// An acceptance that fails rejects the request.
    pub(super) fn accept(
        &mut self,
        hosts: &[Kernel],
        number: u32,
        offer: Offer,
        data: &[u8],
    ) -> Result<()> {
        let id = self.id(number);
        let (Phase::RequestReceived, Ok(data)) = (id.phase, padded(data, REPLY_ROOM)) else {
            return self.reject(hosts, number, DECLINED, &[]).and(Err(Errno::INVAL));
        };
        id.ours = Offer { first_psn: id.ours.first_psn, retries: id.ours.retries, ..offer };
        self.enter(number, Phase::ReplySent, Some(PATIENCE));
        self.send(hosts, number, Message::Reply(data));
        Ok(())
    }

    pub(super) fn confirm(&mut self, hosts: &[Kernel], number: u32) -> Result<()> {
        if self.ids[&number].phase != Phase::ReplyReceived {
            return self.reject(hosts, number, DECLINED, &[]).and(Err(Errno::INVAL));
        }
        self.enter(number, Phase::Established, None);
        self.send(hosts, number, Message::Confirmation);
        Ok(())
    }

    pub(super) fn reject(
        &mut self,
        hosts: &[Kernel],
        number: u32,
        reason: u8,
        data: &[u8],
    ) -> Result<()> {
        require((Phase::RequestSent..Phase::Established).contains(&self.ids[&number].phase))?;
        let rejection = Message::Rejection(reason, padded(data, REJECTION_ROOM)?);
        self.enter(number, Phase::Ended, None);
        self.send(hosts, number, rejection);
        Ok(())
    }

    pub(super) fn disconnect(&mut self, hosts: &[Kernel], number: u32) -> Result<()> {
        let (next, patience, message) = match self.ids[&number].phase {
            Phase::Established => (Phase::DisconnectSent, PATIENCE, Message::Disconnect),
            Phase::DisconnectReceived => (Phase::Lingering, LINGERING, Message::Farewell),
            phase => return require(phase >= Phase::RequestSent),
        };
        self.enter(number, next, Some(patience));
        self.send(hosts, number, message);
        Ok(())
    }

    /// Sends, once, what the kernel does for an identifier that is being destroyed.
    pub(super) fn take_leave(&mut self, hosts: &[Kernel], number: u32) {
        let message = match self.ids[&number].phase {
            Phase::RequestSent => bare_rejection(GAVE_UP),
            Phase::RequestReceived | Phase::ReplySent | Phase::ReplyReceived => {
                bare_rejection(DECLINED)
            }
            Phase::Established => Message::Disconnect,
            Phase::DisconnectReceived => Message::Farewell,
            _ => return,
        };
        self.enter(number, Phase::Ended, None);
        self.send(hosts, number, message);
    }

    pub(super) fn time_out(&mut self, number: u32) {
        let late = |kind| Event::failed(kind, Errno::TIMEDOUT);
        let (next, event) = match self.ids[&number].phase {
            Phase::Resolving => (Phase::Bound, late(Kind::AddressError)),
            Phase::DisconnectSent => (Phase::Lingering, late(Kind::Disconnected)),
            Phase::Lingering => (Phase::Ended, Event::new(Kind::LingeringOver)),
            _ => (Phase::Ended, late(Kind::Unreachable)),
        };
        self.enter(number, next, (next == Phase::Lingering).then_some(LINGERING));
        self.report(number, event);
    }

    /// Delivers a message, or keeps it to be sent again.
    pub(super) fn send(&mut self, hosts: &[Kernel], from: u32, message: Message) {
        let Identifier { local, peer, remote, .. } = self.ids[&from];
        let ends = Place::answering(hosts, local.ip()).zip(Place::answering(hosts, peer.ip()));
        let listener =
            matches!(message, Message::Request(_)).then(|| self.listener_at(peer)).flatten();
        let Some((source, place)) = ends.filter(|_| !listener.is_some_and(|it| self.is_full(it)))
        else {
            self.id(from).unsent = Some(message);
            self.waiting.insert(from);
            return;
        };
        let remote = remote.filter(|remote| self.ids.contains_key(remote));
        match (message, listener, remote) {
            (Message::Request(data), Some(listener), _) => {
                self.pass_request(from, listener, place, source.lid(hosts), data);
            }
            (Message::Request(_), None, _) => self.receive(from, from, bare_rejection(NO_LISTENER)),
            // A kernel answers for a connection that it no longer has.
            (Message::Disconnect, _, to)
                if to.is_none_or(|to| self.ids[&to].phase >= Phase::Lingering) =>
            {
                self.receive(from, from, Message::Farewell);
            }
            (message, _, Some(to)) => self.receive(to, from, message),
            (_, _, None) => {}
        }
    }

    fn is_full(&self, listener: u32) -> bool {
        let Identifier { file, backlog, .. } = self.ids[&listener];
        self.files[&file].count_for(listener) >= backlog
    }

    /// Makes the server's end, and tells the listener.
    fn pass_request(
        &mut self,
        from: u32,
        listener: u32,
        place: Place,
        peer_lid: u16,
        private_data: Vec<u8>,
    ) {
        let Identifier { local, peer, traffic_class, ours: offer, .. } = self.ids[&from];
        let Identifier { file, owner, .. } = self.ids[&listener];
        let id = self.create(Identifier {
            phase: Phase::RequestReceived,
            local: peer,
            peer: local,
            place: Some(place),
            traffic_class,
            peer_lid,
            remote: Some(from),
            ..Identifier::new(file, 0)
        });
        let server = self.id(id);
        server.hear(offer);
        (server.ours.first_psn, server.ours.retries) = (first_psn(id), offer.retries);
        self.id(from).remote = Some(id);
        let event = Event {
            addressee: listener,
            owner,
            id,
            offer,
            private_data,
            ..Event::new(Kind::Request)
        };
        self.inbox(file).push(event);
    }

    /// A message that does not suit the phase is ignored.
    fn receive(&mut self, to: u32, from: u32, message: Message) {
        use Phase::*;
        let (next, event) = match (message, self.ids[&to].phase) {
            (Message::Reply(private_data), RequestSent) => {
                let offer = Offer { retries: 0, ..self.ids[&from].ours };
                self.id(to).hear(offer);
                (ReplyReceived, Event { offer, private_data, ..Event::new(Kind::Response) })
            }
            (Message::Confirmation, ReplySent) => (Established, Event::new(Kind::Established)),
            (Message::Rejection(reason, private_data), phase)
                if (RequestSent..=DisconnectSent).contains(&phase) =>
            {
                (Ended, Event { status: reason.into(), private_data, ..Event::new(Kind::Rejected) })
            }
            (Message::Disconnect, ReplySent | Established | DisconnectSent) => {
                (DisconnectReceived, Event::new(Kind::Disconnected))
            }
            (Message::Farewell, DisconnectSent) => (Lingering, Event::new(Kind::Disconnected)),
            (Message::Farewell, DisconnectReceived) => {
                return self.enter(to, Lingering, Some(LINGERING));
            }
            _ => return,
        };
        self.enter(to, next, (next == Lingering).then_some(LINGERING));
        self.report(to, event);
    }
}
