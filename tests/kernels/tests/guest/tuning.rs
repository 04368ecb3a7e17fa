//! Each field of `Tuning` reaches the kernel's QP, or is refused.
#![allow(unsafe_code)] // Asks the kernel what the library does not.

use rdma_verbs::cm::*;
use rdma_verbs::provider::Vendor;
use rdma_verbs::*;
use verbs_abi::linux::v7_2::*;

use crate::connections::equip;
use crate::machine::*;

fn attributes(qp: &Qp) -> ib_uverbs_query_qp_resp {
    const EVERY_FIELD: u32 = (1 << 21) - 1;
    let qp_handle = qp.kernel_object().handle().unwrap();
    let request = ib_uverbs_query_qp { qp_handle, attr_mask: EVERY_FIELD, ..Default::default() };
    let (number, mut reply) =
        (ib_uverbs_write_cmds::IB_USER_VERBS_CMD_QUERY_QP.0, Default::default());
    // SAFETY: a query changes nothing, and holds no address.
    unsafe {
        qp.device().uverbs().unwrap().command(
            "query",
            number,
            &request,
            &mut reply,
            Vendor::default(),
        )
    }
    .unwrap();
    reply
}

#[track_caller]
fn assert_has(qp: &Qp, tuning: &Tuning) {
    let it = attributes(qp);
    let found =
        (Tuning::default().ack_timeout(it.timeout).retries(it.retry_cnt).rnr_retries(it.rnr_retry))
            .rnr_timer(it.min_rnr_timer)
            .max_reads(it.max_rd_atomic)
            .max_reads_served(it.max_dest_rd_atomic)
            .traffic_class(it.dest.traffic_class)
            .flow_label(it.dest.flow_label);
    // rxe has no use for a service level, and does not keep it.
    assert_eq!(found, tuning.clone().sl(0));
}

fn unusual() -> [Tuning; 2] {
    let first = Tuning::default().ack_timeout(10).retries(1).rnr_retries(2).rnr_timer(3);
    let second = Tuning::default().ack_timeout(20).retries(4).rnr_retries(5).rnr_timer(6);
    [
        first.max_reads(2).max_reads_served(8).traffic_class(106).flow_label(0x1_2345).sl(3),
        second.max_reads(8).max_reads_served(2).traffic_class(40).flow_label(0x5_4321),
    ]
}

fn params(tuning: &Tuning) -> Params {
    let mut params = Params::default();
    params.tuning = tuning.clone();
    params
}

fn connect(ip: std::net::IpAddr, [ours, theirs]: [&Tuning; 2]) -> [(Qp, Connection); 2] {
    let listener = Listener::bind(fresh_address(ip)).unwrap();
    let target = resolve(listener.local_addr().unwrap(), PATIENCE).unwrap();
    let (client, server) = (equip(target.device()), equip(target.device()));
    std::thread::scope(|scope| {
        let active = scope.spawn(|| target.connect(client.0, &params(ours)).unwrap());
        let incoming = listener.wait(Some(PATIENCE)).unwrap().unwrap();
        let passive = incoming.accept(server.0, &params(theirs)).unwrap();
        [active.join().unwrap(), passive]
    })
}

#[test]
fn on_roce_each_end_gets_what_it_asked_for() {
    let (ip, [ours, theirs]) = (guest_devices()[0].1, unusual());
    let [client, server] = connect(ip, [&ours, &theirs]);
    assert_has(&client.0, &ours);
    assert_has(&server.0, &theirs);
    let [_client, server] = connect(ip, [&ours, &Tuning::default()]);
    assert_eq!(attributes(&server.0).dest.traffic_class, 106, "the path has the client's class");

    let info = find_device("rxe0").unwrap();
    let (a, b) = (equip(&info), equip(&info));
    let (to_a, to_b) = (a.0.endpoint().unwrap(), b.0.endpoint().unwrap());
    assert_has(&a.0.connect_with(&to_b, &ours).unwrap(), &ours);
    let mut route = b.0.route_to(&to_a.address).unwrap();
    route.global.as_mut().unwrap().flow_label = 5;
    let error = b.0.connect_with(&to_a, &Tuning::default().hop_limit(5));
    let error = assert_fails(error, ErrorKind::Unsupported, &["hop_limit", "ip route"]);
    let qp: Qp<kind::Rc, state::Init> = error.recover().unwrap();
    let qp = qp.connect_with(&to_a, &Tuning::default().route(route)).unwrap();
    assert_eq!(attributes(&qp).dest.flow_label, 5);
}

#[test]
fn what_cannot_take_effect_is_refused_by_name() {
    let usual = Tuning::default;
    for (device, ip) in guest_devices() {
        let mut refused = vec![
            ("route", usual().route(Route::new(1, 0, None))),
            ("hop_limit", usual().hop_limit(1)),
        ];
        if device == "siw0" {
            refused.extend([
                ("ack_timeout", usual().ack_timeout(10)),
                ("retries", usual().retries(1)),
                ("rnr_retries", usual().rnr_retries(1)),
                ("rnr_timer", usual().rnr_timer(1)),
                ("sl", usual().sl(1)),
                ("traffic_class", usual().traffic_class(106)),
                ("flow_label", usual().flow_label(1)),
            ]);
        }
        for (field, tuning) in refused {
            let target = resolve(fresh_address(ip), PATIENCE).unwrap();
            let (qp, _cq, _inbox) = equip(target.device());
            assert_fails(
                target.start_connect(qp, &params(&tuning)),
                ErrorKind::Unsupported,
                &[field, "default"],
            );
        }
    }
}
