//! Datagrams and Ethernet frames. Nobody acknowledges them, so what cannot be delivered is lost.

use super::offload::{self, Framing};
use super::port::{GRH_LEN, MTU};
use super::switch::Sender;
use super::*;

const MULTICAST_QP: u32 = 0xff_ffff;
/// In a WQE's Q_Key: use the QP's own instead.
const OWN_QKEY: u32 = 1 << 31;
/// From a bare header to a jumbo frame with a VLAN tag.
const FRAME_LENS: std::ops::RangeInclusive<usize> = 14..=9018;

/// The number by which peers know the QP for management datagrams.
const GENERAL_QP: u32 = 1;
pub(crate) const MANAGER_LID: u16 = 1;

/// What has left a card's port, for its firmware to pass on.
#[derive(Debug)]
pub enum Outgoing {
    /// An Ethernet frame, and the QP that sent it.
    Frame(u32, Vec<u8>),
    /// A datagram for the subnet administrator, and the QP that sent it.
    Query(u32, Vec<u8>),
}

impl Nic {
    pub(super) fn send_datagram(
        &mut self,
        qp_num: u32,
        request: &Request,
        message: Message,
        data: &mut Vec<u8>,
        peers: &mut dyn Peers,
    ) -> Result<(), Failure> {
        let to = request.datagram.ok_or(Failure::LocalOperation)?;
        let Qp { attributes: QpAttributes { port, qkey: own_qkey, .. }, alias, .. } =
            self.qps[qp_num];
        if data.len() > MTU {
            return Err(Failure::LocalLength);
        }
        let (path, mac) = self.resolve(qp_num, to.way)?;
        if (port, path.lid, to.qp_num) == (Port::InfiniBand, MANAGER_LID, GENERAL_QP)
            && let Some(wire) = &mut self.wire
        {
            wire.push(Outgoing::Query(qp_num, data.clone()));
            return Ok(());
        }
        let sender = self.sender(qp_num, path);
        let source_qp = alias.unwrap_or(qp_num);
        let mut arrival = Arrival { source_qp, ..sender.arrival(message, request.solicited) };
        if port == Port::InfiniBand {
            offload::fill_checksums(data, Framing::IpOverIb, request.checksums);
            arrival.inspection = offload::inspect(data, Framing::IpOverIb);
        }
        let mut header = [0; GRH_LEN];
        if let Some(route) = path.route.filter(|_| port != Port::Fabric) {
            arrival.source = route.source.or_else(|| self.own.gid(port, route.source_index));
            header = route.header(arrival.source.ok_or(Failure::LocalOperation)?, data.len());
            arrival.has_grh = true;
        }
        data.splice(..0, header);

        let qkey = if to.qkey & OWN_QKEY == 0 { to.qkey } else { own_qkey };
        let deliver = |nic: &mut Nic, receivers: Vec<u32>| {
            for receiver in receivers {
                if nic.listens(receiver, QpType::Ud, port)
                    && nic.qps[receiver].attributes.qkey == qkey
                {
                    let source_handle = nic.handle_for(receiver, &sender);
                    let management = nic.qps[receiver].alias.is_some();
                    let arrival = Arrival { source_handle, management, ..arrival };
                    let _lost = nic.receive(receiver, arrival, data);
                }
            }
        };
        if let Some(route) = path.route.filter(|_| to.qp_num == MULTICAST_QP) {
            self.reach_all(peers, port, |nic| {
                deliver(nic, nic.steering.members(route.destination))
            });
        } else if let Some(nic) = self.reach(peers, port, &path)
            && (port != Port::Ethernet || nic.own.macs.contains(&mac))
        {
            let receiver =
                if to.qp_num == GENERAL_QP { nic.general_qp(port) } else { Some(to.qp_num) };
            deliver(nic, Vec::from_iter(receiver));
        }
        Ok(())
    }

    fn general_qp(&self, port: Port) -> Option<u32> {
        let mut qps = self.qps.iter();
        let found = qps.find(|(_, qp)| qp.alias == Some(GENERAL_QP) && qp.attributes.port == port);
        found.map(|(number, _)| number)
    }

    /// Gives a QP the subnet administrator's answer to its query.
    pub(crate) fn answer_query(&mut self, qp_num: u32, answer: &[u8]) {
        if self.listens(qp_num, QpType::Ud, Port::InfiniBand) {
            let path = Path::default();
            let arrival = Arrival {
                source_lid: MANAGER_LID,
                management: self.qps[qp_num].alias.is_some(),
                ..Arrival::new(Message::Send, false, GENERAL_QP, Port::InfiniBand, &path)
            };
            let _lost = self.receive(qp_num, arrival, &[&[0; GRH_LEN], answer].concat());
        }
    }

    pub(super) fn send_frames(
        &mut self,
        qp_num: u32,
        request: &Request,
        data: &mut [u8],
        peers: &mut dyn Peers,
    ) -> Result<(), Failure> {
        let Operation::Segment { header_len, mss } = request.operation else {
            return self.transmit(qp_num, data, request.checksums, peers);
        };
        let (header, payload) = data.split_at(header_len);
        if payload.len() > self.profile.max_tso as usize {
            return Err(Failure::LocalLength);
        }
        let frames = offload::segment(header, payload, mss, self.profile.repeats_ip_id);
        let mut frames = frames.ok_or(Failure::LocalOperation)?;
        frames
            .iter_mut()
            .try_for_each(|frame| self.transmit(qp_num, frame, request.checksums, peers))
    }

    fn transmit(
        &mut self,
        qp_num: u32,
        frame: &mut [u8],
        checksums: Checksums,
        peers: &mut dyn Peers,
    ) -> Result<(), Failure> {
        if !FRAME_LENS.contains(&frame.len()) {
            return Err(Failure::LocalLength);
        }
        offload::fill_checksums(frame, Framing::Ethernet, checksums);
        if !self.own.is_up(Port::Ethernet) {
            return Ok(());
        }
        if let Some(capture) = &mut self.capture {
            capture.push(frame.to_vec());
        }
        match &mut self.wire {
            Some(wire) => wire.push(Outgoing::Frame(qp_num, frame.to_vec())),
            None => self.steer_frame(frame),
        }
        let is_for_all = frame[0] & 1 == 1;
        peers.for_each(&mut |nic| {
            if nic.is_plugged_in(Port::Ethernet)
                && (is_for_all || frame.starts_with(&nic.own.macs[0]))
            {
                nic.steer_frame(frame);
            }
        });
        Ok(())
    }

    fn steer_frame(&mut self, frame: &[u8]) {
        let receivers = self.steering.receivers(frame);
        receivers.into_iter().for_each(|receiver| self.receive_frame(receiver, frame));
    }

    pub(crate) fn receive_frame(&mut self, qp_num: u32, frame: &[u8]) {
        if self.listens(qp_num, QpType::RawPacket, Port::Ethernet) {
            let arrival = Arrival {
                inspection: offload::inspect(frame, Framing::Ethernet),
                ..Arrival::new(Message::Send, false, 0, Port::Ethernet, &Path::default())
            };
            let _lost = self.receive(qp_num, arrival, frame);
        }
    }

    /// The path and the next hop that a datagram of this QP names.
    pub(super) fn resolve(&self, qp_num: u32, way: Way) -> Result<(Path, [u8; 6]), Failure> {
        let number = match way {
            Way::Path(path, mac) => return Ok((path, mac)),
            Way::Handle(number) => number,
        };
        let destination = self.addresses.gid(self.qps[qp_num].user.pd, number);
        let destination = destination.ok_or(Failure::NoAddressHandle)?;
        let route = Some(GlobalRoute { destination, ..GlobalRoute::default() });
        Ok((Path { route, ..Path::default() }, Port::neighbour(destination)))
    }

    /// The address handle that this QP's domain has for the sender's port.
    pub(super) fn handle_for(&self, qp_num: u32, sender: &Sender) -> Option<u32> {
        let Qp { user, attributes: QpAttributes { port, .. }, .. } = self.qps[qp_num];
        self.addresses.number(user.pd, sender.gid.filter(|_| port == Port::Fabric)?)
    }

    pub(super) fn listens(&self, qp_num: u32, kind: QpType, port: Port) -> bool {
        let qp = self.qps.get(qp_num);
        qp.is_some_and(|qp| qp.kind == kind && qp.state.receives() && qp.attributes.port == port)
    }
}
