//! `perf`, `pingpong` and `rping` do the same with hosts, devices, MTUs and a peer that dies.

use std::collections::BTreeSet;

use crate::capture::Capture;
use crate::interoperation::{on_rdma, on_tcp, play};
use crate::machine::*;

/// siw overlooks a message that arrives before its accept has returned.
pub(crate) const FIRST: &str = "chrt --fifo 1";

/// A command, what its client adds for a short run, and what that client then says.
struct Command {
    both: &'static str,
    client: &'static str,
    says: &'static str,
    is_listening: fn(u16) -> bool,
}

const PERF: Command = Command {
    both: "verbs perf",
    client: "-o send -s 3K -n 2 --only latency",
    says: "3072",
    is_listening: on_tcp,
};
const PINGPONG: Command = Command {
    both: "verbs pingpong -e -s 3K -n 2",
    client: "",
    says: "2 messages verified",
    is_listening: on_tcp,
};
const RPING: Command = Command {
    both: "verbs rping",
    client: "-s 3K -n 2",
    says: "2 pings verified",
    is_listening: on_rdma,
};
const ALL: [Command; 3] = [PERF, PINGPONG, RPING];

impl Command {
    /// What the server and the client print in a run that succeeds.
    #[track_caller]
    fn play(&self, server: &str, client: &str) -> [String; 2] {
        let Self { both, client: short, .. } = self;
        let (server, client) = (format!("{both} {server}"), format!("{both} {short} {client}"));
        let printed = play(&server, &client, self.is_listening);
        assert_says(&printed[1], &[self.says]);
        printed
    }
}

/// Starts a server, whose script may also name its port as `$PORT`.
pub(crate) fn serve(script: &str, is_listening: fn(u16) -> bool) -> (Running, u16) {
    let port = fresh_port();
    let server = start(&format!("PORT={port}; {script} -p {port}"));
    eventually("the server's start", || is_listening(port).then_some(()));
    (server, port)
}

/// The rxe devices `left`, at 10.7.0.1, and `right`, at 10.7.0.2, on the two ends of one link.
fn linked_pair(left_mtu: u32, right_mtu: u32) -> Undo {
    run(&format!(
        "ip link add leftnet mtu {left_mtu} type veth peer name rightnet mtu {right_mtu}
         for end in left:1 right:2; do
             name=${{end%:*}}
             echo 1 >/proc/sys/net/ipv4/conf/${{name}}net/accept_local
             ip addr add 10.7.0.${{end#*:}}/24 dev ${{name}}net; ip link set ${{name}}net up
         done
         rdma link add left type rxe netdev leftnet; rdma link add right type rxe netdev rightnet
         until [ $(rdma link | grep -cE '(left|right)/1 state ACTIVE') = 2 ]; do sleep 0.1; done"
    ));
    Undo("rdma link delete left; rdma link delete right; ip link delete leftnet".into())
}

#[test]
fn the_address_chooses_the_device_and_the_gid() {
    let _spare = spare_rxe("spare", "10.5.0.1");
    run("ip addr add 10.6.0.1/24 dev sparenet");
    for command in ALL {
        for printed in command.play("--listen", "10.6.0.1") {
            let gid = if command.both == RPING.both { "" } else { "GID 10.6.0.1 at" };
            assert_says(&printed, &[" spare", gid]);
        }
        for (device, ip) in guest_devices().into_iter().skip(1) {
            for printed in command.play("--listen", &ip.to_string()) {
                assert_says(&printed, &[device]);
            }
        }
    }
    let ip = guest_devices()[0].1;
    for role in ["--listen", ""] {
        let printed = start(&format!("verbs rping -d spare {role} {ip}")).exits(2);
        assert_says(&printed, &["port 1 of rxe0, which -d or -i rules out"]);
    }
}

#[test]
fn a_server_sends_from_an_address_that_came_while_it_waited() {
    for Command { both, client, says, is_listening } in ALL {
        let _spare = spare_rxe("spare", "10.5.0.1");
        let (server, port) = serve(&format!("{both} -d spare --listen"), is_listening);
        run("ip addr del 10.5.0.1/24 dev sparenet; ip addr add fd00:5::1/64 dev sparenet nodad
             ip addr add 10.6.0.1/24 dev sparenet
             until grep -qs ffff:0a06:0001 /sys/class/infiniband/spare/ports/1/gids/*; do sleep 0.1; done");
        assert_says(&run(&format!("{both} {client} 10.6.0.1 -p {port}")), &[says]);
        assert!(!server.exits(0).contains("lacks the address"));
    }
}

#[test]
fn long_a_server_takes_both_families_and_a_client_tries_each_address_of_a_name() {
    let _spare = spare_rxe("spare", "10.5.0.1");
    let _undo = Undo("echo 0 >/proc/sys/net/ipv6/bindv6only; umount /etc/hosts".into());
    run("ip addr add fd00:5::1/64 dev sparenet nodad; ip addr add fe80::5/64 dev sparenet nodad
         printf 'fd00:5::1 both\\n10.5.0.1 both\\n' >hosts; mount --bind hosts /etc/hosts
         echo 1 >/proc/sys/net/ipv6/bindv6only");
    for command in ALL {
        command.play("--listen", "10.5.0.1");
        command.play("--listen 10.5.0.1", "both");
        let [server, _] = command.play("--listen both", "[fd00:5::1]");
        assert_says(&server, &["listening at [fd00:5::1]:", "listening at 10.5.0.1:"]);
        assert_says(
            &command.play("--listen fe80::5%sparenet", "[fe80::5%sparenet]")[1],
            &["fe80::5"],
        );
    }
}

#[test]
fn a_port_that_is_down_or_has_no_address_is_passed_over() {
    let _spares = [spare_rxe("asleep", "10.5.0.1"), spare_rxe("bare", "10.6.0.1")];
    run("ip link set asleepnet down; ip addr flush dev barenet
         until rdma link | grep -q 'asleep/1 state DOWN'; do sleep 0.1; done");
    let words = ["passing over port 1 of asleep", "is down", "bare has no usable GID"];
    for command in [
        "verbs perf -s 8 -n 1 -o send --only latency",
        "verbs pingpong -n 1",
        "verbs selftest messages/inline",
    ] {
        assert_says(&run(command), &[&words[..], &["device: rxe0"]].concat());
    }
    for Command { both, .. } in ALL {
        for (device, cure) in [("asleep", "ip link set"), ("bare", "ip addr add")] {
            assert_says(&start(&format!("{both} -d {device} --listen")).exits(1), &[cure]);
        }
    }
}

#[test]
fn running_out_of_descriptors_never_leads_to_the_simulator() {
    let ip = guest_devices()[0].1;
    let clients = ["perf", "pingpong", "rping"].map(|command| format!("{command} {ip} -p 9"));
    let alone = ["devices", "info", "pingpong", "perf", "rping --listen localhost"];
    for command in clients.iter().map(String::as_str).chain(alone) {
        let printed = start(&format!("prlimit --nofile=3 verbs {command}")).exits(1);
        assert_says(&printed, &["Too many open files", "ulimit -n"]);
    }
    for limit in 4..=5 {
        for command in ["pingpong -e", "perf --listen"] {
            let printed = start(&format!("prlimit --nofile={limit} verbs {command}")).exits(1);
            assert_says(&printed, &["Too many open files", "ulimit -n"]);
        }
    }
}

#[test]
fn each_ends_traffic_class_is_on_the_wire() {
    let _pair = linked_pair(4200, 4200);
    for (command, flags) in [(PERF, ""), (PINGPONG, ""), (PINGPONG, "--ud"), (RPING, "")] {
        let capture = Capture::start();
        command.play(
            &format!("{flags} --traffic-class 104 -d right --listen 10.7.0.2"),
            &format!("{flags} --traffic-class 40 -d left 10.7.0.2"),
        );
        let seen = BTreeSet::from_iter(capture.classes());
        assert_eq!(seen, [(1, 40), (2, 104)].into(), "{} {flags}", command.both);
    }
}

#[test]
fn ports_with_different_mtus_work_or_the_mtu_is_named() {
    let _pair = linked_pair(700, 4200);
    for command in [PERF, PINGPONG] {
        command.play("-d left --listen", "-d right 10.7.0.1");
        command.play("-d right --listen", "-d left 10.7.0.2");
    }
    assert_says(&RPING.play("--listen 10.7.0.2", "-d left 10.7.0.2")[1], &["through left"]);

    let (server, port) = serve("verbs pingpong -d left -e --listen", on_tcp);
    let client = start(&format!("verbs pingpong -d right -e -m 2K 10.7.0.1 -p {port}"));
    assert_says(&client.exits(1), &["the MTU is 2048 here and at most 512 there"]);
    assert_says(&server.exits(1), &["the MTU is at most 512 here and 2048 there"]);

    let (server, port) = serve("verbs rping --listen 10.7.0.1", on_rdma);
    let client = start(&format!("verbs rping -d right -s 3K 10.7.0.1 -p {port}"));
    for printed in [client.exits(1), server.exits(1)] {
        assert_says(&printed, &["an MTU of 4096, and the server's port has 512"]);
    }
}

#[test]
fn two_ping_pongs_name_the_setting_in_which_they_differ() {
    for (options, status, says) in [
        ("-s 1K", 1, "the same -s"),
        ("--uc", 1, "UC"),
        ("-n 2", 0, "left after 2 of 1000 messages"),
    ] {
        let (server, port) = serve("verbs pingpong -d rxe0 -e --listen", on_tcp);
        start(&format!("verbs pingpong -d rxe0 -e {options} 127.0.0.1 -p {port}")).exits(status);
        assert_says(&server.exits(1), &[says]);
    }
}

#[test]
fn long_a_client_says_that_its_server_has_died() {
    for (_, ip) in guest_devices() {
        for (both, long, is_listening) in [
            ("verbs perf", "-o send -s 8 -n 10000000", on_tcp as fn(_) -> _),
            ("verbs pingpong -e -n 10000000", "", on_tcp),
            ("verbs rping", "-n 10000000", on_rdma),
        ] {
            let script = format!("{both} --listen -p $PORT & echo $! >pid; wait; :");
            let (server, port) = serve(&script, is_listening);
            let client = start(&format!("rm -f out; {both} {long} {ip} -p {port} >out"));
            run("until grep -qsE 'OPERATION|poll variant|connected to' out; do sleep 0.05; done
                 kill -KILL $(cat pid); rm out");
            assert_says(&client.exits(1), &["the other end left"]);
            server.succeeds();
        }
    }
}

#[test]
fn an_unknown_host_gives_each_command_its_released_status() {
    for (command, status) in [("perf", 1), ("pingpong", 1), ("rping", 2)] {
        let printed = start(&format!("verbs {command} nowhere..invalid")).exits(status);
        assert_says(&printed, &["not an address or a known host"]);
    }
}
