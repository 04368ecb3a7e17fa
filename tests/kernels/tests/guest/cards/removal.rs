//! A card that goes away under traffic.

use std::sync::mpsc;
use std::time::Instant;

use rdma_verbs::*;

use super::*;

/// Sends datagrams to itself while `remove` runs, until it learns that the card is gone. Then it
/// drops everything.
fn under_traffic(card: &Card, remove: &str) {
    let (device, remove) = (card.open(), remove.to_owned());
    // efa's driver takes nothing from a program: it waits until the last has closed the device.
    let is_patient = card.is_efa();
    let (ended, end) = mpsc::channel();
    thread::spawn(move || {
        let (pd, mut cq) = (device.alloc_pd().unwrap(), device.cq(256).safe().create().unwrap());
        let mut qp = pd.ud_qp(cq.handle(), 1).create().unwrap().activate().unwrap();
        let ah = pd.create_ah(&qp.route_to(&qp.endpoint().unwrap().address).unwrap()).unwrap();
        let (to, mut pool) =
            (Destination { ah: &ah, qp_num: qp.number(), qkey: 1 }, pd.pool(32, 64).unwrap());
        let (mut arrived, mut removal, started) = (0, None, Instant::now());
        let mut errors = loop {
            if let (Ok(room), Ok(message)) = (pool.take(), pool.copy(b"ping")) {
                let _full = (
                    qp.recv_queue().post(room),
                    qp.send_queue().post(safe::Request::send(message).to(to)),
                );
            }
            cq.poll(32, |outcome, _| arrived += usize::from(outcome.is_ok())).unwrap();
            if arrived > 20 && removal.is_none() {
                removal = Some(start(&remove));
            }
            let check = if is_patient {
                Device::open(device.info()).map(drop)
            } else {
                qp.state().map(drop)
            };
            if let Err(error) = check {
                break vec![error];
            }
            assert!(
                started.elapsed() < 3 * PATIENCE,
                "the device is still there after {arrived} completions"
            );
        };
        // The doorbell pages may be gone, and a post must still come back.
        if let Ok(message) = pool.copy(b"late") {
            let _ = qp.send_queue().post(safe::Request::send(message).to(to));
        }
        if !is_patient {
            errors.extend([device.alloc_pd().unwrap_err(), device.cq(1).create().unwrap_err()]);
        }
        drop((qp, ah, pool, cq, pd, device));
        removal.unwrap().succeeds();
        ended.send(errors).unwrap();
    });
    for error in end.recv_timeout(5 * PATIENCE).expect("a call or a drop hangs, or has failed") {
        assert_eq!(error.kind(), ErrorKind::DeviceRemoved, "{error}");
    }
    assert_fails(open(&card.device()), ErrorKind::NoDevice, &[]);
    // The kernel may take a program's regions before its QPs, and those before its doorbells.
    card.expect_violations(&["key", "handle"]);
}

fn pci_folder(card: &Card) -> String {
    run(&format!("realpath /sys/class/infiniband/{}/device", card.device())).trim().into()
}

#[test]
fn its_driver_is_unbound() {
    let card = Card::get();
    let function = pci_folder(&card);
    under_traffic(&card, &format!("basename {function} >{function}/driver/unbind"));
    card.unload();
}

/// This is the kernel's half of a hot unplug. QEMU 11.1 aborts in its own, when it ejects the device.
#[test]
fn it_is_unplugged() {
    let card = Card::get();
    let function = pci_folder(&card);
    under_traffic(&card, &format!("echo 1 >{function}/remove"));
    assert!(!fs::exists(&function).unwrap());
    card.unload();
    run("echo 1 >/sys/bus/pci/rescan");
    assert!(fs::exists(function).unwrap());
}
