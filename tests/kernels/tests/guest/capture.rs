//! The RoCE packets that cross an interface.
#![allow(unsafe_code)] // Opens a packet socket.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;

const UDP: u8 = 17;
const ROCE_PORT: u16 = 4791;
/// The QP of the connection manager's own messages.
const MANAGER: [u8; 3] = [0, 0, 1];

pub(crate) struct Capture(File);

impl Capture {
    /// Keeps what passes `interface` in either direction from now on.
    pub(crate) fn start(interface: &str) -> Self {
        let index = fs::read_to_string(format!("/sys/class/net/{interface}/ifindex")).unwrap();
        let kind = libc::SOCK_DGRAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        // SAFETY: zeroes are a valid address, the call is told its size, and the descriptor is new.
        unsafe {
            let mut address: libc::sockaddr_ll = std::mem::zeroed();
            address.sll_family = libc::AF_PACKET as u16;
            address.sll_protocol = (libc::ETH_P_ALL as u16).to_be();
            address.sll_ifindex = index.trim().parse().unwrap();
            let socket = libc::socket(libc::AF_PACKET, kind, 0);
            let size = size_of_val(&address) as u32;
            assert_eq!(libc::bind(socket, (&raw const address).cast(), size), 0);
            Self(File::from_raw_fd(socket))
        }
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
