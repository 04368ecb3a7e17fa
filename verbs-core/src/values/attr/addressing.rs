//! What never changes of a port, asked once.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::values::{LinkLayer, PortAttr, Result, lock};

/// How a port addresses its peers. A driver that changes this registers a new device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Addressing {
    /// Its link layer.
    pub link_layer: LinkLayer,
    /// Whether every packet needs a global routing header.
    pub grh_required: bool,
    /// Whether its GIDs are IP addresses.
    pub ip_based_gids: bool,
}

#[derive(Debug, Default)]
pub(crate) struct AddressingByPort(Mutex<HashMap<u8, Addressing>>);

impl AddressingByPort {
    pub(crate) fn get(
        &self,
        port: u8,
        query: impl FnOnce() -> Result<PortAttr>,
    ) -> Result<Addressing> {
        if let Some(&known) = lock(&self.0).get(&port) {
            return Ok(known);
        }
        let PortAttr { link_layer, grh_required, ip_based_gids, .. } = query()?;
        Ok(*lock(&self.0).entry(port).or_insert(Addressing {
            link_layer,
            grh_required,
            ip_based_gids,
        }))
    }
}
