//! Creating address handles.

use super::Pd;
use crate::contract::Provider;
use crate::values::{Ah, Error, LinkLayer, ObjectKind, Result, Route};

impl<P: Provider> Pd<P> {
    /// Makes an address handle. [`Qp::route_to`](crate::Qp::route_to) gives the usual route.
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
