//! Address handles.

use std::sync::Arc;

use crate::object::Object;
use crate::provider::{AddressVector, ObjectKind};
use crate::{Error, LinkLayer, ObjectId, Pd, Provider, Result, Route};

/// A route, made ready for datagrams.
#[derive(Clone, Debug)]
pub struct Ah {
    vector: AddressVector,
    /// The handle's own object, or the PD where the kernel keeps none.
    pub(crate) object: Arc<Object>,
    pub(crate) pd: ObjectId,
}

impl Ah {
    /// For providers: what they made of the route.
    #[inline]
    pub fn vector(&self) -> &AddressVector {
        &self.vector
    }
}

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
