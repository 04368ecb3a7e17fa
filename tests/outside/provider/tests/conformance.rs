use rdma_verbs::{Access, Device, Payload, QpOptions, Request};
use verbs_conformance::{Options, Outcome};
use verbs_echo::Echo;

/// The cases, or the starts of their names, that need what the card lacks.
const SKIPPED: &[&str] = &[
    "messages/unreliable",
    "remote/atomics",
    "remote/window",
    "queues/resize",
    "events/",
    "shared/",
    "datagrams/",
    "srd/",
    "offloads/",
    "owned/atomics",
    "owned/datagrams",
    "owned/tso",
    "memory/iova",
    "memory/dmabuf",
    "memory/new_",
    "memory/on_demand",
    "futures/",
    "setup/ece",
    "routes/",
    "way_out/",
    "dc/",
];

fn conforms<P: verbs_core::Provider>(device: &verbs_core::Device<P>) {
    verbs_conformance::run(device, &Options::default(), |case, outcome| {
        // A skip can hide a fault, so each one must be expected.
        match SKIPPED.iter().any(|start| case.starts_with(start)) {
            true => assert!(matches!(outcome, Outcome::Skipped(_)), "{case}: {outcome:?}"),
            false => assert_eq!(*outcome, Outcome::Passed, "{case}"),
        }
    });
}

#[test]
fn it_conforms_by_itself() {
    conforms(&verbs_core::Device::<Echo>::open(&verbs_echo::device_info()).unwrap());
}

#[test]
fn it_conforms_behind_rdma_verbs() {
    rdma_verbs::register::<Echo>("echo");
    conforms(&Device::open(&verbs_echo::device_info()).unwrap());
}

#[test]
fn an_application_has_its_extras() -> Result<(), Box<dyn std::error::Error>> {
    rdma_verbs::register::<Echo>("echo");
    let device = Device::open(&verbs_echo::device_info())?;
    let (pd, mut cq) = (device.alloc_pd()?, device.cq(8).create()?);
    let options = QpOptions::new(verbs_echo::QpOptions { signal_all: true });
    let qp = pd.rc_qp(cq.handle()).options(options).create()?;
    let echo: &Echo = device.provider().downcast_ref().ok_or("another provider has it")?;

    let (mut qp, _peer) = qp.connect_pair(pd.rc_qp(cq.handle()).create()?)?;
    let target = pd.alloc_mr_with(5, Access::REMOTE_WRITE)?;
    let write = Request::write(1, Payload::Inline(b"hello"), target.remote()).unsignaled();
    // SAFETY: the payload is inline.
    unsafe { qp.send_queue().post(write) }?;
    assert_eq!((cq.poll(8, |entry| assert!(entry.is_ok()))?, echo.doorbells()), (1, 1));
    Ok(())
}
