//! Choosing the GID that a QP sends from, and the route to a peer.
//!
//! An address can move to another index of its table, or go, whenever a link flaps. So the table is
//! read afresh each time, and a QP remembers only which address its peer was told.

use super::Qp;
use crate::contract::Provider;
use crate::objects::{Device, Level};
use crate::values::kind::Kind;
use crate::values::{
    Address, Endpoint, Error, ErrorKind, Gid, GidChoice, GidEntry, GlobalRoute, LinkLayer,
    PortAttr, Result, Route, lock,
};

const FIND: &str = "find a route";

impl<P: Provider, K: Kind, S, L: Level> Qp<P, K, S, L> {
    /// Returns what a peer needs to connect to this QP. On InfiniBand it has no GID, unless the
    /// port needs one or one was chosen.
    ///
    /// The QP keeps to that GID until it is reset, or the port has lost the address.
    ///
    /// # Errors
    ///
    /// [`PortDown`](crate::ErrorKind::PortDown) if the port is not active, and
    /// [`NoGid`](crate::ErrorKind::NoGid) if it has no suitable GID.
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.describe(false, None)
    }

    /// Does the same as [`endpoint`](Self::endpoint), but always includes a GID. Answer with this
    /// if the peer's endpoint has a GID: its port may refuse packets without one, as that of a
    /// virtual function does.
    ///
    /// # Errors
    ///
    /// The same as [`endpoint`](Self::endpoint).
    pub fn global_endpoint(&self) -> Result<Endpoint> {
        self.describe(true, None)
    }

    /// Does the same as [`endpoint`](Self::endpoint), for a peer whose address is known. It has a GID
    /// if the peer's has: on RoCE, the one from which the kernel's routing reaches the peer, as far
    /// as the QP's [`GidChoice`] allows. The QP then uses that GID in place of an earlier one.
    ///
    /// # Errors
    ///
    /// The same as [`endpoint`](Self::endpoint).
    pub fn endpoint_for(&self, peer: &Address) -> Result<Endpoint> {
        self.describe(peer.gid.is_some(), peer.gid)
    }

    /// Returns the route from this QP's port to `peer`, for
    /// [`Pd::create_ah`](crate::Pd::create_ah). Its source is chosen as for
    /// [`endpoint_for`](Self::endpoint_for), so one QP can answer both IPv4 and IPv6 peers. A route
    /// names its source by index, so find it again after a link has flapped.
    ///
    /// # Errors
    ///
    /// [`PortDown`](crate::ErrorKind::PortDown) if the port is not active.
    /// [`NoGid`](crate::ErrorKind::NoGid) if the route needs a GID that either end lacks, or if we
    /// have none of the peer's IP version.
    pub fn route_to(&self, peer: &Address) -> Result<Route> {
        self.send.route_to(peer)
    }

    fn describe(&self, with_gid: bool, peer: Option<Gid>) -> Result<Endpoint> {
        let shared = &self.send.qp;
        let port = self.device().active_port("describe a QP to its peer", self.port)?;
        let routes_globally = !routes_by_lid(&port) || shared.settings.gid != GidChoice::Best;
        let mut identity = lock(&shared.identity);
        let mut gid = None;
        if with_gid || routes_globally {
            let table = shared.device.gids(self.port)?;
            let told = identity.source.as_ref().filter(|_| peer.is_none());
            let source = match told.and_then(|told| find_again(&table, told)) {
                Some(source) => source.clone(),
                None => shared.device.choose_gid(self.port, &table, &shared.settings.gid, peer)?,
            };
            gid = Some(identity.source.insert(source).gid);
        }
        let endpoint = Endpoint::new(Address { lid: port.lid, gid }, self.number, identity.psn);
        Ok(Endpoint { mtu: Some(port.active_mtu), ..endpoint })
    }

    /// The route of a connection, which must start from the GID that the peer was told.
    pub(super) fn connection_route(&self, port: &PortAttr, peer: &Address) -> Result<Route> {
        let shared = &self.send.qp;
        route(self.port, port, peer, |destination| {
            let table = shared.device.gids(self.port)?;
            let mut identity = lock(&shared.identity);
            let Some(told) = &identity.source else {
                let choice = &shared.settings.gid;
                let chosen =
                    shared.device.choose_gid(self.port, &table, choice, Some(destination))?;
                return Ok(identity.source.insert(chosen).clone());
            };
            find_again(&table, told).cloned().ok_or_else(|| {
                let cause = format!("the peer was told {}, which has gone since", told.gid.ip());
                Error::new(ErrorKind::NoGid, FIND, cause).with_cure("exchange endpoints again")
            })
        })
    }
}

impl<P: Provider, K: Kind, L: Level> super::SendQueue<P, K, L> {
    /// Does the same as [`Qp::route_to`], for a QP that has been split.
    ///
    /// # Errors
    ///
    /// The same as [`Qp::route_to`].
    pub fn route_to(&self, peer: &Address) -> Result<Route> {
        let (device, number) = (&self.qp.device, self.qp().port);
        route(number, &device.active_port(FIND, number)?, peer, |destination| {
            device.choose_gid(
                number,
                &device.gids(number)?,
                &self.qp.settings.gid,
                Some(destination),
            )
        })
    }
}

/// A route from a port to itself. A QP that has many peers takes only the source from it.
pub(super) fn own_route<P: Provider>(
    device: &Device<P>,
    number: u8,
    port: &PortAttr,
    choice: &GidChoice,
) -> Result<Route> {
    if routes_by_lid(port) && *choice == GidChoice::Best {
        return Ok(Route::new(number, port.lid, None));
    }
    let source = device.select_gid(number, choice)?;
    route(number, port, &Address { lid: port.lid, gid: Some(source.gid) }, |_| Ok(source))
}

fn routes_by_lid(port: &PortAttr) -> bool {
    port.link_layer != LinkLayer::Ethernet && !port.grh_required
}

fn find_again<'t>(table: &'t [GidEntry], told: &GidEntry) -> Option<&'t GidEntry> {
    let alike = table.iter().filter(|it| (it.gid, it.gid_type) == (told.gid, told.gid_type));
    alike.min_by_key(|it| (it.interface != told.interface, it.index != told.index))
}

fn route(
    number: u8,
    port: &PortAttr,
    peer: &Address,
    source: impl FnOnce(Gid) -> Result<GidEntry>,
) -> Result<Route> {
    let Some(destination) = peer.gid else {
        if port.link_layer == LinkLayer::InfiniBand && !port.grh_required {
            return Ok(Route::new(number, peer.lid, None));
        }
        let cause = format!("port {number} routes by GID, and the peer gave none");
        return Err(Error::new(ErrorKind::NoGid, FIND, cause)
            .with_cure("have the peer choose a GID, or give its `global_endpoint`"));
    };
    let GidEntry { gid, index, .. } = source(destination)?;
    if gid.ip().is_ipv4() != destination.ip().is_ipv4() {
        let cause = format!("our GID {gid} and the peer's {destination} differ in IP version");
        return Err(
            Error::new(ErrorKind::NoGid, FIND, cause).with_cure("choose alike GIDs at both ends")
        );
    }
    let index = u8::try_from(index).map_err(|_| {
        Error::new(ErrorKind::NoGid, FIND, format!("a route cannot name GID index {index}"))
    })?;
    Ok(Route::new(number, peer.lid, Some(GlobalRoute::new(index, destination))))
}
