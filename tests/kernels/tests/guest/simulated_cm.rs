//! Linux's connection manager on rxe, in the scenarios that the simulator's must pass too.
#![allow(unsafe_code)] // Passes bare commands to the kernel.

#[path = "../../../../verbs/tests/fabric/scenarios/mod.rs"]
mod scenarios;

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd};

use rdma_verbs::transport::ManagerFile;

const RXE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

#[derive(Debug)]
struct Node(File);

impl ManagerFile for Node {
    unsafe fn write(&self, command: &[u8]) -> io::Result<()> {
        (&self.0).write_all(command)
    }
}

impl AsFd for Node {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[test]
fn linux_gives_the_events_and_errnos_that_the_simulator_gives() {
    let open = || File::options().read(true).write(true).open("/dev/infiniband/rdma_cm").unwrap();
    scenarios::commands::play_all(RXE, &|| Box::new(Node(open())));
}

#[test]
fn a_program_gets_the_outcomes_that_it_gets_on_the_simulator() {
    scenarios::outcomes::play_all(RXE, [192, 0, 2, 77].into());
}
