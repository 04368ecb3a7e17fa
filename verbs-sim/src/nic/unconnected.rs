//! Datagrams and Ethernet frames. Nobody acknowledges them, so what cannot be delivered is lost.

use super::offload::{self, Framing};
use super::port::{GRH_LEN, MTU};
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
        let source_qp = alias.unwrap_or(qp_num);
        let mut arrival = Arrival::new(message, request.solicited, source_qp, port, &path);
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

        let returns = path.returns_to(port, &self.own)
            && (port != Port::Ethernet || self.own.macs.contains(&mac));
        let receivers = match path.route {
            Some(route) if to.qp_num == MULTICAST_QP => self.steering.members(route.destination),
            _ if !returns => Vec::new(),
            _ if to.qp_num == GENERAL_QP => Vec::from_iter(self.general_qp(port)),
            _ => vec![to.qp_num],
        };
        let qkey = if to.qkey & OWN_QKEY == 0 { to.qkey } else { own_qkey };
        for receiver in receivers {
            if self.listens(receiver, QpType::Ud, port)
                && self.qps[receiver].attributes.qkey == qkey
            {
                arrival.source_handle = self.handle_for_sender(receiver);
                arrival.management = self.qps[receiver].alias.is_some();
                let _lost = self.receive(receiver, arrival, data);
            }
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
    ) -> Result<(), Failure> {
        let Operation::Segment { header_len, mss } = request.operation else {
            return self.transmit(qp_num, data, request.checksums);
        };
        let (header, payload) = data.split_at(header_len);
        if payload.len() > self.profile.max_tso as usize {
            return Err(Failure::LocalLength);
        }
        let frames = offload::segment(header, payload, mss, self.profile.repeats_ip_id);
        let mut frames = frames.ok_or(Failure::LocalOperation)?;
        frames.iter_mut().try_for_each(|frame| self.transmit(qp_num, frame, request.checksums))
    }

    fn transmit(
        &mut self,
        qp_num: u32,
        frame: &mut [u8],
        checksums: Checksums,
    ) -> Result<(), Failure> {
        if !FRAME_LENS.contains(&frame.len()) {
            return Err(Failure::LocalLength);
        }
        offload::fill_checksums(frame, Framing::Ethernet, checksums);
        if let Some(capture) = &mut self.capture {
            capture.push(frame.to_vec());
        }
        match &mut self.wire {
            Some(wire) => wire.push(Outgoing::Frame(qp_num, frame.to_vec())),
            None => {
                let receivers = self.steering.receivers(frame);
                receivers.into_iter().for_each(|receiver| self.receive_frame(receiver, frame));
            }
        }
        Ok(())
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

    /// The address handle that this QP's domain has for its own port, where all traffic starts.
    pub(super) fn handle_for_sender(&self, qp_num: u32) -> Option<u32> {
        let Qp { user, attributes: QpAttributes { port, .. }, .. } = self.qps[qp_num];
        let own = port.gid(0, false).filter(|_| port == Port::Fabric)?;
        self.addresses.number(user.pd, own.gid)
    }

    pub(super) fn listens(&self, qp_num: u32, kind: QpType, port: Port) -> bool {
        let qp = self.qps.get(qp_num);
        qp.is_some_and(|qp| qp.kind == kind && qp.state.receives() && qp.attributes.port == port)
    }
}
