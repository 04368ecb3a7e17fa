//! Scenarios in the kernel's own commands, with the result of each and every event.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rdma_verbs::transport::ManagerFile;

use super::end::{PATIENCE, eventually};
use super::ucma::{Party, in_words};
use {Act::*, Who::*};

#[derive(Clone, Copy, Debug)]
enum Who {
    Listener,
    Client,
    /// The identifier that came with the listener's last request.
    Server,
}

#[derive(Clone, Copy, Debug)]
enum Act {
    /// At the listener's port, of its address or of all.
    Listen,
    ListenOnAll,
    ResolveAddress,
    ResolveRoute,
    /// With so many bytes of private data.
    Connect(u8),
    Accept(u8),
    Reject(u8),
    Confirm,
    Disconnect,
    Destroy,
    /// Closes the file, as the end of a process does.
    Exit,
    /// Asks for the attributes of a QP's state: 1 is INIT, 2 RTR and 3 RTS.
    Attributes(u32),
    /// Waits until the attributes are refused, which is the only sign that a client has given up.
    AwaitWithdrawal,
    /// Waits for an event, and reads it.
    Read,
    /// Says whether the descriptor becomes readable, waiting long only if it should.
    Look,
}

type Step = (Who, Act, &'static str);

const ROUTED: &[Step] = &[
    (Client, ResolveAddress, "ok"),
    (Client, Read, "ADDR_RESOLVED"),
    (Client, ResolveRoute, "ok"),
    (Client, Read, "ROUTE_RESOLVED"),
];
const REQUESTED: &[Step] = &[
    (Client, Connect(5), "ok"),
    (Listener, Read, "CONNECT_REQUEST, 5 of 56 bytes, reads 3/4, retries 6/5"),
];
const ACCEPTED: &[Step] = &[
    (Server, Accept(9), "ok"),
    (Client, Read, "CONNECT_RESPONSE, 9 of 196 bytes, reads 1/2, retries 0/4"),
];
const CONFIRMED: &[Step] = &[(Client, Confirm, "ok"), (Server, Read, "ESTABLISHED")];
const DECLINED: &str = "REJECTED 28, 0 of 148 bytes";

#[rustfmt::skip]
const SCENARIOS: &[(&str, &[&[Step]])] = &[
    ("the client disconnects", &[ROUTED, REQUESTED, ACCEPTED, CONFIRMED, &[
        (Client, Disconnect, "ok"),
        (Server, Read, "DISCONNECTED"),
        (Client, Look, "quiet"),
        (Server, Disconnect, "ok"),
        (Client, Read, "DISCONNECTED"),
        (Client, Disconnect, "ok"),
        (Client, Read, "TIMEWAIT_EXIT"),
        (Server, Read, "TIMEWAIT_EXIT"),
        (Client, Destroy, "5 read"),
        (Client, Disconnect, "ENOENT"),
    ]]),
    ("the server disconnects", &[ROUTED, REQUESTED, ACCEPTED, CONFIRMED, &[
        (Server, Disconnect, "ok"),
        (Client, Read, "DISCONNECTED"),
        (Client, Attributes(3), "EINVAL"),
        (Client, Exit, "ok"),
        (Server, Read, "DISCONNECTED"),
    ]]),
    ("the client's process ends", &[ROUTED, REQUESTED, ACCEPTED, CONFIRMED, &[
        (Client, Exit, "ok"),
        (Server, Read, "DISCONNECTED"),
        (Server, Disconnect, "ok"),
    ]]),
    ("the server's process ends", &[ROUTED, REQUESTED, ACCEPTED, CONFIRMED, &[
        (Listener, Exit, "ok"),
        (Client, Look, "quiet"),
        (Server, Exit, "ok"),
        (Client, Read, "DISCONNECTED"),
    ]]),
    ("the QPs get their attributes", &[ROUTED, &[
        (Client, Attributes(1), "mask 0x39, access 0x0"),
    ], REQUESTED, &[
        (Client, Attributes(1), "mask 0x39, access 0xe"),
        (Client, Attributes(2), "EINVAL"),
        (Server, Attributes(1), "mask 0x39, access 0xe"),
        (Server, Attributes(2), "mask 0x129181, serves 3, global 1"),
        (Server, Attributes(3), "mask 0x12e01, issues 4, retries 6/5"),
    ], ACCEPTED, &[
        (Client, Attributes(2), "mask 0x129181, serves 1, global 1"),
        (Client, Attributes(3), "mask 0x12e01, issues 2, retries 6/4"),
        (Server, Attributes(3), "mask 0x12e01, issues 1, retries 6/5"),
    ]]),
    ("the server rejects with data", &[ROUTED, REQUESTED, &[
        (Server, Reject(149), "EINVAL"),
        (Server, Reject(148), "ok"),
        (Client, Read, "REJECTED 28, 148 of 148 bytes"),
        (Server, Reject(0), "EINVAL"),
        (Client, Disconnect, "ok"),
    ]]),
    ("nobody listens", &[ROUTED, &[
        (Listener, Exit, "ok"),
        (Client, Connect(0), "ok"),
        (Client, Read, "REJECTED 8, 0 of 148 bytes"),
    ]]),
    ("the request is dropped", &[ROUTED, REQUESTED, &[
        (Server, Destroy, "0 read"),
        (Client, Read, DECLINED),
    ]]),
    ("the listener goes with a request unread", &[ROUTED, &[
        (Client, Connect(0), "ok"),
        (Listener, Look, "readable"),
        (Listener, Destroy, "0 read"),
        (Listener, Look, "quiet"),
        (Client, Read, DECLINED),
    ]]),
    ("the client gives up before the accept", &[ROUTED, REQUESTED, &[
        (Client, Exit, "ok"),
        (Server, AwaitWithdrawal, "EINVAL"),
        (Server, Accept(0), "EINVAL"),
        (Server, Reject(0), "EINVAL"),
        (Server, Look, "quiet"),
    ]]),
    ("the client gives up after the accept", &[ROUTED, REQUESTED, ACCEPTED, &[
        (Client, Exit, "ok"),
        (Server, Read, DECLINED),
    ]]),
    ("the server gives up after the accept", &[ROUTED, REQUESTED, ACCEPTED, &[
        (Server, Disconnect, "ok"),
        (Client, Look, "quiet"),
        (Server, Exit, "ok"),
        (Client, Read, DECLINED),
        (Client, Confirm, "EINVAL"),
    ]]),
    ("the private data is too long", &[ROUTED, &[
        (Client, Connect(57), "EINVAL"),
        (Client, Connect(56), "ok"),
        (Listener, Read, "CONNECT_REQUEST, 56 of 56 bytes, reads 3/4, retries 6/5"),
        (Server, Accept(197), "EINVAL"),
        (Client, Read, DECLINED),
    ]]),
    ("the commands come out of order", &[&[
        (Client, ResolveRoute, "EINVAL"),
        (Client, Connect(0), "EINVAL"),
        (Client, Attributes(1), "EINVAL"),
    ], ROUTED, &[
        (Client, ResolveRoute, "EINVAL"),
        (Client, Disconnect, "EINVAL"),
        (Client, Confirm, "EINVAL"),
        (Client, Reject(0), "EINVAL"),
    ]]),
    ("the address is in use", &[&[
        (Client, Listen, "EADDRINUSE"),
        (Client, ListenOnAll, "EADDRNOTAVAIL"),
        (Listener, Exit, "ok"),
        (Client, Listen, "ok"),
    ]]),
];

type Open<'a> = &'a dyn Fn() -> Box<dyn ManagerFile>;

/// `ip` is that of a RoCE device, which plays both ends.
pub(crate) fn play_all(ip: IpAddr, open: Open) {
    let differences = SCENARIOS.iter().filter_map(|(name, steps)| {
        let mut stage = Stage::new(ip, open);
        steps.concat().into_iter().find_map(|(who, act, expected)| {
            let got = stage.play(who, act, expected);
            (got != expected).then(|| format!("{name}: {who:?} {act:?} gave {got}, not {expected}"))
        })
    });
    assert_eq!(Vec::from_iter(differences), [""; 0]);
}

struct Stage<'a> {
    open: Open<'a>,
    address: SocketAddr,
    parties: [Option<Party>; 3],
}

impl<'a> Stage<'a> {
    fn new(ip: IpAddr, open: Open<'a>) -> Self {
        let listener = Party::new(open());
        listener.listen((ip, 0).into()).unwrap();
        let address = (ip, listener.port()).into();
        Self { open, address, parties: [Some(listener), Some(Party::new(open())), None] }
    }

    fn play(&mut self, who: Who, act: Act, expected: &str) -> String {
        let party = self.parties[who as usize].as_ref().unwrap();
        in_words(match act {
            Listen => party.listen(self.address),
            ListenOnAll => party.listen(([0; 4], self.address.port()).into()),
            ResolveAddress => party.resolve_address(self.address),
            ResolveRoute => party.resolve_route(),
            Connect(len) => party.connect(len),
            Accept(len) => party.accept(Some(len)),
            Confirm => party.accept(None),
            Reject(len) => party.reject(len),
            Disconnect => party.disconnect(),
            Destroy => party.destroy(),
            Attributes(state) => party.qp_attributes(state),
            AwaitWithdrawal => Err(eventually(|| party.qp_attributes(2).err())),
            Exit => {
                self.parties[who as usize] = None;
                Ok("ok".into())
            }
            Look => {
                let patience =
                    if expected == "quiet" { Duration::from_millis(50) } else { PATIENCE };
                Ok(if party.is_readable(patience) { "readable" } else { "quiet" }.into())
            }
            Read if !party.is_readable(PATIENCE) => Ok("nothing".into()),
            Read => {
                let (words, id) = party.event().unwrap();
                if words.starts_with("CONNECT_REQUEST") {
                    self.parties[Server as usize] = Some(Party::adopt((self.open)(), party, id));
                }
                Ok(words)
            }
        })
    }
}
