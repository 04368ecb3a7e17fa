//! The RoCE packets that go between two rxe devices.
#![allow(unsafe_code)] // Opens a packet socket.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

const UDP: u8 = 17;
const ROCE_PORT: u16 = 4791;
/// The QP of the connection manager's own messages.
const MANAGER: [u8; 3] = [0, 0, 1];

pub(crate) struct Capture(File);

impl Capture {
    /// Keeps what any of the guest's interfaces receives from now on.
    pub(crate) fn start() -> Self {
        let kind = libc::SOCK_DGRAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        let protocol = (libc::ETH_P_IP as u16).to_be();
        // SAFETY: the call takes no address.
        let socket = unsafe { libc::socket(libc::AF_PACKET, kind, protocol.into()) };
        assert!(socket >= 0, "{}", std::io::Error::last_os_error());
        // SAFETY: the descriptor is new.
        Self(unsafe { File::from_raw_fd(socket) })
    }

    /// The last byte of the source address and the traffic class of each packet over IPv4, but for
    /// the connection manager's.
    pub(crate) fn classes(mut self) -> Vec<(u8, u8)> {
        let (mut packet, mut found) = ([0; 40], Vec::new());
        while let Ok(len) = self.0.read(&mut packet) {
            let (ip, udp, transport) = (&packet[..20], &packet[20..28], &packet[28..]);
            let is_roce =
                (len, ip[0], ip[9]) == (40, 0x45, UDP) && udp[2..4] == ROCE_PORT.to_be_bytes();
            if is_roce && transport[5..8] != MANAGER {
                found.push((ip[15], ip[1]));
            }
        }
        found
    }
}
