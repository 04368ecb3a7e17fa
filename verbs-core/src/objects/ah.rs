//! Creating address handles.

use super::Pd;
use crate::contract::Provider;
use crate::values::{Ah, Error, LinkLayer, ObjectKind, Result, Route};

impl<P: Provider> Pd<P> {
    /// Creates an address handle for sending datagrams. [`Qp::route_to`](crate::Qp::route_to) gives
    /// the usual route.
    ///
    /// It corresponds to `ibv_create_ah` in C.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the port needs a GID and the route has
    /// none, [`NoGid`](crate::ErrorKind::NoGid) if the source GID is gone,
    /// [`Unreachable`](crate::ErrorKind::Unreachable) if the peer's MAC address cannot be found,
    /// and [`Unsupported`](crate::ErrorKind::Unsupported) if the provider has no datagrams.
    #[doc(alias = "ibv_create_ah")]
    pub fn create_ah(&self, route: &Route) -> Result<Ah> {
        let port = self.device().addressing(route.port)?;
        if route.global.is_none() && (port.grh_required || port.link_layer == LinkLayer::Ethernet) {
            let cause = format!("port {} takes only routes with a GID", route.port);
            return Err(Error::invalid("create an address handle", cause));
        }
        let new = self.object.control().create_ah(self.id, route)?;
        let own = new.handle.map(|handle| self.object.child(ObjectKind::Ah, handle, Vec::new()));
        let object = own.unwrap_or_else(|| self.object.clone());
        Ok(Ah { vector: new.vector, object, pd: self.name })
    }
}
