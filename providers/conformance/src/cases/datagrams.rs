//! Unreliable datagrams.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use verbs_core::kind::Ud;
use verbs_core::*;

use crate::rig::*;
use crate::verdict::*;

pub(super) const QKEY: u32 = 0x1234_5678;
/// Every datagram's buffer starts with room for a global routing header.
pub(super) const GRH: usize = 40;
/// Every device has room for so many bytes in a request.
pub(super) const INLINE: u32 = 32;

pub(super) fn end<P: Provider>(rig: &Rig<'_, P>) -> Check<End<P, Ud>> {
    let cq = rig.cq()?;
    let qp = rig.placed(rig.pd.ud_qp(cq.handle(), QKEY)).max_inline(INLINE).create().or_skip()?;
    rig.end(qp.activate()?, cq)
}

pub(super) fn way<P: Provider>(rig: &Rig<'_, P>, from: &End<P, Ud>, to: &End<P, Ud>) -> Check<Ah> {
    Ok(rig.pd.create_ah(&from.qp.route_to(&to.qp.endpoint()?.address)?)?)
}

pub(super) fn expect_datagram<P: Provider>(
    end: &mut End<P, Ud>,
    id: u64,
    bytes: &[u8],
) -> Check<Done> {
    let done = end.expect(id, Opcode::Recv)?;
    check_eq!(done.byte_len(), Some((GRH + bytes.len()) as u32));
    holds(&end.mr, GRH, bytes)?;
    Ok(done)
}

pub(super) fn unicast<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = (end(rig)?, end(rig)?);
    let ah = way(rig, &a, &b)?;
    let to = Destination { ah: &ah, qp_num: b.qp.number(), qkey: QKEY };
    let has_headers = rig.device.port(rig.options.port)?.link_layer != LinkLayer::Other;
    let routed = has_headers && a.qp.endpoint()?.address.gid.is_some();
    for id in 0..150 {
        let bytes = pattern(id, 1 + id as usize);
        b.receive_at(id, 0..1024)?;
        let from = a.stage(0, &bytes);
        let payload = if bytes.len() <= INLINE as usize {
            Payload::Inline(&bytes)
        } else {
            Payload::from(&from)
        };
        let imm = (id % 3 == 0).then_some(id as u32);
        a.post(
            imm.map_or(Request::send(id, payload), |imm| Request::send_with_imm(id, payload, imm))
                .to(to),
        )?;
        a.expect(id, Opcode::Send)?;
        let done = expect_datagram(&mut b, id, &bytes)?;
        check_eq!((done.src_qp(), done.imm()), (Some(a.qp.number()), imm));
        check_eq!(done.has_grh(), routed);
    }
    check_eq!(a.post(Request::send(0, &[])), Err(PostError::WrongDestination));
    check_eq!(a.post(Request::write(0, &[], b.mr.remote()).to(to)), Err(PostError::Unsupported));
    Ok(())
}

pub(super) fn wrong_qkey<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = (end(rig)?, end(rig)?);
    let ah = way(rig, &a, &b)?;
    b.receive_at(1, 0..1024)?;
    for (qkey, bytes) in [(QKEY ^ 1, b"wrong"), (QKEY, b"right")] {
        a.post(Request::send(2, Payload::Inline(bytes)).to(Destination {
            ah: &ah,
            qp_num: b.qp.number(),
            qkey,
        }))?;
        a.expect(2, Opcode::Send)?;
    }
    expect_datagram(&mut b, 1, b"right").map(drop)
}

pub(super) fn multicast<P: Provider>(rig: &Rig<'_, P>) -> Check {
    skip_if(rig.device.attr().max_mcast_grp == 0, "the device has no multicast")?;
    let (mut a, mut members) = (end(rig)?, [end(rig)?, end(rig)?]);
    let port = rig.device.port(rig.options.port)?;
    let own = rig.device.select_gid(rig.options.port, &rig.options.gid)?;
    // Groups that no router forwards.
    let group = if own.gid.ip().is_ipv4() { "224.0.0.254" } else { "ff12::be:ef" };
    let gid = Gid::from(group.parse::<IpAddr>()?);
    let lid = if port.link_layer == LinkLayer::InfiniBand { 0xc001 } else { 0 };
    let [first, second] = members.each_ref().map(|member| member.qp.join_multicast(gid, lid));
    let (_first, second) = (first?, second?);
    // Only a QP's last membership takes it out of the group.
    drop(members[0].qp.join_multicast(gid, lid)?);
    let other_lid = members[0].qp.join_multicast(gid, lid + 1);
    check_eq!(other_lid.err().map(|error| error.kind()), Some(ErrorKind::InvalidInput));
    // A software device gets a copy of its own packets only if the host is in the group too.
    let host = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let is_the_hosts = own.interface.as_ref().is_some_and(|name| !name.starts_with("sim:"));
    if let (IpAddr::V4(group), IpAddr::V4(own), true) = (gid.ip(), own.gid.ip(), is_the_hosts) {
        host.join_multicast_v4(&group, &own)?;
    }

    let ah = rig.pd.create_ah(&a.qp.route_to(&Address { lid, gid: Some(gid) })?)?;
    let to = Destination { ah: &ah, qp_num: Destination::MULTICAST_QP, qkey: QKEY };
    members
        .iter_mut()
        .try_for_each(|member| (1..=2).try_for_each(|id| member.receive_at(id, 0..1024)))?;
    a.post(Request::send(1, Payload::Inline(b"both")).to(to))?;
    members.iter_mut().try_for_each(|member| expect_datagram(member, 1, b"both").map(drop))?;
    drop(second);
    a.post(Request::send(2, Payload::Inline(b"one")).to(to))?;
    expect_datagram(&mut members[0], 2, b"one")?;
    expect_quiet(&mut members[1].cq)
}

/// The receiver knows nothing of the sender but what the datagram brought, from each of its GIDs.
pub(super) fn answer<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = (end(rig)?, end(rig)?);
    let usual = b.qp.endpoint()?.address;
    let mut addresses = vec![usual];
    let is_routable = |ip: IpAddr| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let gids = rig.device.gids(rig.options.port)?.into_iter().filter(|it| it.drawback().is_none());
    let gids = gids.filter(|it| it.gid_type == GidType::InfiniBand || is_routable(it.gid.ip()));
    if rig.options.gid == GidChoice::Best {
        addresses.extend(gids.take(4).map(|it| Address { gid: Some(it.gid), ..usual }));
    }
    for (id, address) in (0..).zip(addresses) {
        let ah = rig.pd.create_ah(&a.qp.route_to(&address)?)?;
        let (question, reply) = (pattern(id, 20), pattern(!id, 30));
        a.receive_at(id, 0..1024)?;
        b.receive_at(id, 0..1024)?;
        let to = Destination { ah: &ah, qp_num: b.qp.number(), qkey: QKEY };
        a.post(Request::send(id, Payload::Inline(&question)).to(to))?;
        a.expect(id, Opcode::Send)?;

        let done = expect_datagram(&mut b, id, &question)?;
        let sender = b.qp.sender_of(&done, &bytes_at(&b.mr, 0, Sender::HEADER)).or_skip()?;
        check_eq!(sender.route.global.is_some(), address.gid.is_some());
        let ah = rig.pd.create_ah(&sender.route)?;
        let to = Destination { ah: &ah, qp_num: sender.qp_num, qkey: QKEY };
        b.post(Request::send(id, Payload::Inline(&reply)).to(to))?;
        b.expect(id, Opcode::Send)?;

        let done = expect_datagram(&mut a, id, &reply)?;
        let sender = a.qp.sender_of(&done, &bytes_at(&a.mr, 0, Sender::HEADER))?;
        check_eq!(sender.route.global.map(|it| it.destination), address.gid);
    }
    Ok(())
}
