//! The examples `key_value` and `striped_transfer`, each between processes.

use std::fs;
use std::net::IpAddr;

use crate::machine::*;

/// Waits until the file `name` in /run has `text`, and returns all that it has.
fn wait_for(name: &str, text: &str) -> String {
    let read = || fs::read_to_string(format!("/run/{name}")).ok();
    eventually(&format!("{text:?} in {name}"), || read().filter(|it| it.contains(text)))
}

/// Two clients do their work while a third is killed, and then a fourth comes.
pub(crate) fn key_value(ip: IpAddr) {
    let address = fresh_address(ip);
    let server = start(&format!("echo $$ >server; exec \"$KEY_VALUE\" serve {address} >served"));
    wait_for("served", &format!("serving on {address}"));
    let visit = |count| format!("\"$KEY_VALUE\" visit {address} {count}");
    let doomed = start(&format!("echo $$ >doomed; exec {}", visit(u32::MAX)));
    for client in [start(&visit(16)), start(&visit(16))] {
        assert_says(&client.succeeds(), &["stored and checked 16 values"]);
    }
    run("kill -KILL $(cat doomed)");
    doomed.dies();
    wait_for("served", "and 0 are left");
    assert_says(&run(&visit(16)), &["stored and checked 16 values"]);
    run("kill -KILL $(cat server)");
    server.dies();
}

/// Runs `midway` once both rails are connected, and returns what the sender has printed.
pub(crate) fn striped_transfer(ips: [IpAddr; 2], midway: &str) -> String {
    let port = fresh_port();
    let receiver = start(&format!("\"$STRIPED_TRANSFER\" receive 0.0.0.0:{port} >received"));
    wait_for("received", &format!(":{port}"));
    let [first, second] = ips.map(|ip| format!("{ip}:{port}"));
    // The reader comes before every other process, so it stops the sender at once.
    let reader = format!(
        "while read -r line; do case $line in {second}\\ is*) read -r pid <sender; kill -STOP $pid; \
         {midway}; kill -CONT $pid;; esac; echo $line; done"
    );
    let sender = start(&format!(
        "sh -c 'echo $$ >sender; exec \"$STRIPED_TRANSFER\" send 12 {first} {second}' | chrt -f 1 sh -c '{reader}' >sent"
    ));
    let _ = (sender.succeeds(), receiver.succeeds());
    wait_for("received", "received 12582912 bytes, and the checksum agrees");
    wait_for("sent", "sent 12582912 bytes, and the checksum agrees")
}

#[test]
fn key_value_serves_clients_that_come_go_and_die() {
    key_value(guest_devices()[0].1);
}

#[test]
fn striped_transfer_survives_the_loss_of_a_link() {
    let _spare = spare_rxe("rail", "10.12.0.1");
    let ips = [guest_devices()[0].1, [10, 12, 0, 1].into()];
    // In 5.10 the kernel never returns from closing a connection whose rxe has lost its link.
    let survives = kernel() >= [6, 1];
    let printed = striped_transfer(ips, if survives { "ip link set railnet down" } else { "true" });
    assert_says(&printed, &["through rxe0", "through rail", "10.12.0.1"]);
    assert_eq!(printed.contains("will be sent again"), survives, "{printed}");
}
