//! Creating address handles.

use super::Pd;
use crate::contract::Provider;
use crate::values::{Ah, Error, ErrorKind, ObjectKind, Result, Route};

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
        self.device().check_route("create an address handle", route)?;
        let new = self.object.control().create_ah(self.id, route);
        let new = new.map_err(|error| self.explain_ah(route, error))?;
        let own = new.handle.map(|handle| self.object.child(ObjectKind::Ah, handle, Vec::new()));
        let object = own.unwrap_or_else(|| self.object.clone());
        Ok(Ah { vector: new.vector, object, pd: self.name })
    }

    /// The kernel gives the same errno for a GID that has gone as for any other wrong field.
    fn explain_ah(&self, route: &Route, error: Error) -> Error {
        let is_in_table = |index: u8| {
            let table = self.device().gids(route.port);
            table.map_or(true, |table| table.iter().any(|entry| entry.index == index.into()))
        };
        match route.global.map(|global| global.source_index) {
            Some(index) if !error.is_shortage() && !is_in_table(index) => error
                .explained(
                    ErrorKind::NoGid,
                    format!("port {} has no GID at index {index}", route.port),
                )
                .with_cure("its address has gone or moved, so find the route again"),
            _ => self.object.confirm(error),
        }
    }
}
