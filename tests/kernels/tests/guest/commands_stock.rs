//! The other stock ping-pongs, and the flags of the stock programs, against our commands.

use crate::commands::{FIRST, serve};
use crate::interoperation::{on_rdma, on_tcp, play};
use crate::machine::*;

#[test]
fn pingpong_plays_each_stock_program_in_both_roles() {
    for (stock, ours) in [
        ("ibv_uc_pingpong -g 1 -c -s 3000 -m 256 -l 2 -r 3", "--uc -c -s 3000 -m 256 -l 2 -r 3"),
        ("ibv_ud_pingpong -g 1 -c -s 0x100 -l 2 -r 3 -i 1", "--ud -s 0x100 -l 2 -r 3 -i 1"),
        ("ibv_srq_pingpong -g 1 -c", "-q 16"),
        ("ibv_srq_pingpong -g 1 -q 1 -s 1 -m 512 -r 2", "-q 1 -s 1 -m 512"),
    ] {
        let [stock, ours] = [stock.into(), format!("verbs pingpong {ours}")]
            .map(|command: String| format!("{command} -d rxe0 -e -n 40"));
        let [our_server, stock_client] =
            play(&format!("{ours} --listen"), &format!("{stock} localhost"), on_tcp);
        let [stock_server, our_client] = play(&stock, &format!("{ours} localhost"), on_tcp);
        for (ours, stock) in [(our_server, stock_client), (our_client, stock_server)] {
            assert_says(&ours, &["\n40 messages verified"]);
            assert_says(&stock, &["40 iters"]);
            assert!(!stock.contains("invalid data"), "{stock}");
        }
    }
}

#[test]
fn a_server_says_what_a_stock_client_lacks() {
    for (ours, stock, says) in [
        ("", "ibv_rc_pingpong", "start it with -g"),
        ("", "ibv_srq_pingpong -g 1", "give -q at both ends"),
        ("-q 3", "ibv_srq_pingpong -g 1", "3 QPs here and 16 there"),
    ] {
        let (server, port) = serve(&format!("verbs pingpong -d rxe0 -e {ours} --listen"), on_tcp);
        // ibv_srq_pingpong may wait for ever once its server has gone.
        let client = start(&format!("{stock} -d rxe0 -e 127.0.0.1 -p {port} & echo $! >pid; wait"));
        assert_says(&server.exits(1), &[says]);
        run("kill $(cat pid) || :");
        client.succeeds();
    }
}

#[test]
fn long_rping_plays_the_stock_program_with_its_flags() {
    for (device, ip) in guest_devices() {
        // The stock program cannot connect a QP of its own making on iWARP.
        let own_qp = if device == "rxe0" { "-q" } else { "" };
        let [ours, _] = play(
            &format!("{FIRST} verbs rping --listen -n 3"),
            &format!("rping -c -I {ip} -a {ip} -V -d -C 3 -S 65535 {own_qp}"),
            on_rdma,
        );
        assert_says(&ours, &["3 pings served"]);

        let stock = format!("{FIRST} rping -s -P -a {ip} -S 65535 {own_qp}");
        let (server, port) = serve(&format!("{stock} -p $PORT & echo $! >pid; wait; :"), on_rdma);
        for size in [1, 65535] {
            let client = format!("verbs rping -I {ip} {ip} -C 3 -S {size} -p {port}");
            assert_says(&run(&client), &["3 pings verified"]);
        }
        run("kill $(cat pid)");
        server.succeeds();
    }
}
