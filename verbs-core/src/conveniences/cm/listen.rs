//! The server's side: listening, and answering requests.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;

use super::event::{Kind, ReadLimits, no_device};
use super::handshake::check_private_data;
use super::id::{Ends, Id};
use super::{Connecting, Established, Params};
use crate::contract::Provider;
use crate::kernel::{DeviceInfo, wait_for};
use crate::objects::{Level, Qp};
use crate::values::kind::Rc;
use crate::values::state::Init;
use crate::values::{Error, ErrorKind, Result};

const LISTEN: &str = "listen";

/// Takes connection requests. Its descriptor is readable while one is waiting.
#[derive(Debug)]
pub struct Listener(Id);

impl Listener {
    /// Listens at `address`. The unspecified address means every device, and port 0 any free port.
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let id = Id::create()?;
        // A backlog of 0 is the largest that the kernel allows.
        id.listen(address, 0).map_err(|error| match error.kind() {
            _ if error.is(Errno::NODEV) || error.is(Errno::ADDRNOTAVAIL) => {
                no_device(LISTEN, address)
            }
            ErrorKind::AddressInUse => error
                .explained(ErrorKind::AddressInUse, format!("{address} is in use"))
                .with_cure("stop the other server, or choose another port"),
            _ => error,
        })?;
        Ok(Self(id))
    }

    /// Where it listens.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        self.0.local_address()
    }

    /// The next request, if one is waiting.
    pub fn try_next(&self) -> Result<Option<Incoming>> {
        while let Some(event) = self.0.next_event()? {
            match event.kind {
                Kind::Request => {
                    let id = self.0.adopt(event.id)?;
                    let private_data = event.private_data;
                    let reads = event.reads;
                    return Ok(Some(Incoming { ends: id.ends()?, id, private_data, reads }));
                }
                Kind::DeviceRemoved => return Err(Error::device_removed(LISTEN)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The next request, or `None` once `timeout` has passed.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Incoming>> {
        wait_for(self.as_fd(), timeout, || self.try_next())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A request to connect. Dropping it rejects it.
#[derive(Debug)]
pub struct Incoming {
    id: Id,
    ends: Ends,
    private_data: Vec<u8>,
    reads: ReadLimits,
}

impl Incoming {
    /// The device on which it arrived.
    pub fn device(&self) -> &DeviceInfo {
        &self.ends.device
    }

    /// The port of that device.
    pub fn port(&self) -> u8 {
        self.ends.port
    }

    /// Who is asking.
    pub fn peer_addr(&self) -> SocketAddr {
        self.ends.peer
    }

    /// What they sent along, perhaps padded with zeroes.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Connects `qp`, which must be on that device and port, and waits for the peer to confirm.
    /// Post its first receives before this.
    pub fn accept<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Established<P, L>> {
        self.start_accept(qp, params)?.wait(params.timeout)
    }

    /// As [`accept`](Self::accept), without waiting.
    pub fn start_accept<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Connecting<P, L>> {
        Connecting::accept(self.id.into(), self.ends, qp, params, self.reads, self.private_data)
    }

    /// Says no, with up to 148 bytes of reason, or 255 on iWARP.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        check_private_data("reject", private_data, &self.ends, 148)?;
        self.id.reject(private_data)
    }
}
