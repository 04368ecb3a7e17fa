//! Questions about the device, its ports and their P_Keys.

use verbs_abi::Reply;
use verbs_abi::linux::v7_2::*;

use super::{Uverbs, Vendor};
use crate::values::{Addressing, DeviceAttr, Error, ErrorKind, PortAttr, Result};

impl Uverbs {
    /// Queries the device. The driver's part of the reply goes to `vendor`, which a kernel
    /// without the extended query leaves as it is.
    ///
    /// # Errors
    ///
    /// [`BadReply`](crate::ErrorKind::BadReply) if the reply is too short, or the kernel's error,
    /// as [`Error::os`](crate::Error::os) classifies it.
    pub fn query_device(&self, vendor: &mut impl bytemuck::Pod) -> Result<DeviceAttr> {
        let request = ib_uverbs_ex_query_device::default();
        // SAFETY: there is no input that could hold an address.
        let reply = match unsafe { self.execute(request, Vendor::reply(vendor)) } {
            Ok(reply) => Reply::new(reply),
            // Kernels from before extended commands say EINVAL.
            Err(e) if matches!(e.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput) => {
                let base = self.ask(ib_uverbs_query_device::default())?;
                let reply = ib_uverbs_ex_query_device_resp { base, ..Default::default() };
                Reply::with_length(reply, size_of_val(&base))
            }
            Err(error) => return Err(error),
        };
        DeviceAttr::decode(&reply)
            .ok_or_else(|| Error::bad_reply("query the device", "the reply is too short"))
    }

    /// Queries a port.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        let reply = self.ask(ib_uverbs_query_port { port_num: port, ..Default::default() })?;
        Ok(PortAttr::decode(&reply))
    }

    /// Returns how a port addresses its peers. Only the first call asks the kernel.
    ///
    /// # Errors
    ///
    /// The same as [`query_port`](Self::query_port).
    pub fn addressing(&self, port: u8) -> Result<Addressing> {
        self.addressing.get(port, || self.query_port(port))
    }

    pub(crate) fn pkey(&self, port: u8, index: u16) -> Result<u16> {
        const VERB: &str = "read a P_Key";
        let text = self.node.attribute(&format!("ports/{port}/pkeys/{index}"));
        let text = text.map_err(|error| Error::os(VERB, error))?;
        u16::from_str_radix(text.trim().trim_start_matches("0x"), 16)
            .map_err(|_| Error::bad_reply(VERB, format!("sysfs gives {text:?}")))
    }
}
