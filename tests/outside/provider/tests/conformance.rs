use rdma_verbs::{Access, Device, Payload, QpOptions, Request};
use verbs_conformance::{Options, Outcome};
use verbs_echo::Echo;

fn conforms<P: verbs_core::Provider>(device: &verbs_core::Device<P>) {
    let summary = verbs_conformance::run(device, &Options::default(), |case, outcome| {
        if *outcome != Outcome::Passed {
            println!("{case}: {outcome:?}");
        }
    });
    // The rest are skipped, for what the card lacks. A skip can hide a fault, so count.
    assert!(summary.failed == 0 && summary.passed >= 41, "{summary}");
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
