//! What a program asks before it connects.

use verbs_core::*;

use crate::rig::*;
use crate::verdict::*;

/// The answers agree with each other, and are absent only where the device has no such thing.
pub(super) fn topology<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (device, port) = (rig.device, rig.options.port);
    let (info, attr) = (device.info(), device.port(port)?);
    let is_on_pci = info.node().attribute("device/modalias").is_ok_and(|it| it.starts_with("pci:"));
    check_eq!(info.pci_address()?.is_some(), is_on_pci);
    if let Some(node) = info.numa_node()? {
        check_eq!(info.node().attribute("device/numa_node")?.trim().to_owned(), node.to_string());
    }
    let rate = device.rate(port)?;
    check!(rate.is_some() || attr.active_width == 0, "a port that has lanes has no rate");

    let names = |counters: PortCounters| {
        Vec::from_iter(counters.standard.into_keys().chain(counters.driver.into_keys()))
    };
    let listed = names(device.counters(port)?);
    check!(!listed.iter().any(|name| name == "lifespan"), "a setting is among the counters");
    check_eq!(&names(device.counters(port)?), &listed);
    let kind = |error: Error| error.kind();
    check_eq!(device.counters(0).map_err(kind), Err(ErrorKind::InvalidInput));
    check_eq!(device.rate(0).map_err(kind), Err(ErrorKind::InvalidInput));

    if attr.link_layer == LinkLayer::Ethernet && info.device_file().is_some() {
        let best = device.select_gid(port, &rig.options.gid)?;
        let interface = best.interface.ok_or_else(|| failure("the GID has no interface"))?;
        let chosen = device.select_gid(port, &GidChoice::Interface(interface.clone()))?;
        check_eq!(chosen.interface, Some(interface));
    }
    Ok(())
}

/// Two QPs agree on options that both offer, and then carry a message.
pub(super) fn ece<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let cqs = [rig.cq()?, rig.cq()?];
    let [a, b] = cqs.each_ref().map(|cq| rig.rc_qp(cq.handle()).create());
    let (a, b) = (a.or_skip()?, b?);
    let offer = a.ece().or_skip()?;
    let foreign = b.set_ece(Ece { vendor_id: offer.vendor_id + 1, ..offer });
    check_eq!(foreign.map_err(|error| error.kind()), Err(ErrorKind::InvalidInput));
    b.set_ece(offer).or_skip()?;
    let (of_a, of_b) = (a.endpoint()?, b.endpoint()?);
    let b = b.connect(&of_a)?;
    let answer = b.ece()?;
    check_eq!(answer, offer);
    a.set_ece(answer)?;
    let a = a.connect(&of_b)?;
    check_eq!(a.ece()?, answer);
    let [first, second] = cqs;
    exchange(&mut rig.end(a, first)?, &mut rig.end(b, second)?, 1, 100).map(drop)
}
