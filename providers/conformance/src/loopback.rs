//! Connecting two QPs of one process, on any kind of device.

use std::net::SocketAddr;

use verbs_core::kind::Rc;
use verbs_core::level::{Level, Raw};
use verbs_core::state::{Init, Ready};
use verbs_core::{Device, Error, ErrorKind, Provider, Qp, Result, Tuning, cm};

use crate::rig::PATIENCE;

const VERB: &str = "connect two local QPs";

/// A connected QP, and its connection if the connection manager made it.
pub type ConnectedQp<P, L = Raw> = (Qp<P, Rc, Ready, L>, Option<cm::Connection>);

/// Connects two QPs of one device to each other. On iWARP that takes the connection manager, and
/// `a` is the active side, which must be the first to send, and only the numbers of reads in
/// `tuning` apply.
pub fn connect_locally<P: Provider, L: Level>(
    a: Qp<P, Rc, Init, L>,
    b: Qp<P, Rc, Init, L>,
    tuning: &Tuning,
) -> Result<[ConnectedQp<P, L>; 2]> {
    connect_each(a, b, [tuning; 2])
}

/// Does the same with a tuning for each.
pub(crate) fn connect_each<P: Provider, L: Level>(
    a: Qp<P, Rc, Init, L>,
    b: Qp<P, Rc, Init, L>,
    [for_a, for_b]: [&Tuning; 2],
) -> Result<[ConnectedQp<P, L>; 2]> {
    if !a.device().is_iwarp() {
        let (to_a, to_b) = (a.endpoint()?, b.endpoint()?);
        return Ok([(a.connect_with(&to_b, for_a)?, None), (b.connect_with(&to_a, for_b)?, None)]);
    }
    let (listener, target) = meeting_point(a.device())?;
    // Timers and retries are TCP's there.
    let params = |tuning: &Tuning| {
        let mut params = cm::Params::default();
        params.tuning.max_reads = tuning.max_reads;
        params.tuning.max_reads_served = tuning.max_reads_served;
        params
    };
    let active = target.start_connect(a, &params(for_a))?;
    let incoming = listener.wait(Some(PATIENCE))?;
    let incoming = incoming
        .ok_or_else(|| Error::new(ErrorKind::TimedOut, VERB, "the request did not arrive"))?;
    let passive = incoming.start_accept(b, &params(for_b))?;
    let ends = [active.wait(Some(PATIENCE))?, passive.wait(Some(PATIENCE))?];
    Ok(ends.map(|(qp, connection)| (qp, Some(connection))))
}

/// A listener at one of this machine's addresses that leads to the device.
fn meeting_point<P: Provider>(device: &Device<P>) -> Result<(cm::Listener, cm::Target)> {
    let interfaces = if_addrs::get_if_addrs().map_err(|error| Error::os(VERB, error))?;
    for interface in interfaces.iter().filter(|interface| !interface.is_loopback()) {
        let listener = match cm::Listener::bind(SocketAddr::new(interface.ip(), 0)) {
            Err(error) if matches!(error.kind(), ErrorKind::NoDevice | ErrorKind::InvalidInput) => {
                continue;
            }
            bound => bound?,
        };
        let target = cm::resolve(listener.local_addr()?, PATIENCE)?;
        if target.device().name() == device.name() {
            return Ok((listener, target));
        }
    }
    let cause = format!("the interface of {} has no IP address", device.name());
    Err(Error::new(ErrorKind::NoGid, VERB, cause).with_cure("give it one with `ip addr add`"))
}
