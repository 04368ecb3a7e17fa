//! What only the kernel's drivers tell of mlx4.
#![allow(unsafe_code)] // Posts at the raw level.

use verbs_core::fields::Timestamp;
use verbs_core::*;
use verbs_mlx4::Mlx4;
use verbs_sim::{Config, Simulator};

fn simulated() -> (Simulator, Device<Mlx4>, Pd<Mlx4>) {
    let sim = Simulator::with_config(Config::new("sim:mlx4").unwrap().lockstep(true)).unwrap();
    let device = Device::open(&sim.device_info()).unwrap();
    let pd = device.alloc_pd().unwrap();
    (sim, device, pd)
}

#[test]
fn a_timestamp_is_right_where_its_low_bits_carry() {
    let (sim, device, pd) = simulated();
    let mut cq = device.cq(4).fields::<Timestamp>().create().unwrap();
    let mut qp = pd.raw_packet_qp(cq.handle()).max_inline(60).create().unwrap().activate().unwrap();
    let mut stamp_after = |ticks| {
        sim.set_clock(ticks);
        qp.send_queue().batch().send_inline(1, &[2; 60]).unwrap();
        sim.step();
        let mut stamp = None;
        cq.poll(1, |done| stamp = Some(done.unwrap().timestamp())).unwrap();
        stamp.unwrap()
    };
    let delay = stamp_after(1) - 1;
    for carry in [1 << 16, 1 << 32, 1 << 48] {
        for ticks in carry - 1..=carry + 1 {
            assert_eq!(stamp_after(ticks - delay), ticks % (1 << 48));
        }
    }
}

#[test]
fn a_frame_has_at_least_17_bytes() {
    let (sim, device, pd) = simulated();
    sim.start_capture();
    let cq = device.cq(4).create().unwrap();
    let mut qp = pd.raw_packet_qp(cq.handle()).max_inline(60).create().unwrap().activate().unwrap();
    let mut send = |len| qp.send_queue().batch().send_inline(1, &[2; 17][..len]);
    assert_eq!([send(16), send(17)], [Err(PostError::FrameTooShort), Ok(())]);
    sim.step();
    assert_eq!((sim.take_frames().len(), sim.violations().len()), (1, 0));
}

#[test]
fn a_region_is_deregistered_only_after_its_window() {
    let (sim, device, pd) = simulated();
    let mut cq = device.cq(4).create().unwrap();
    let qp = || pd.rc_qp(cq.handle()).create().unwrap();
    let (mut qp, _peer) = qp().connect_pair(qp()).unwrap();
    let before = sim.objects();
    let region = pd.alloc_mr_with(64, Access::BIND_WINDOWS).unwrap();
    let mut window = pd.alloc_mw().unwrap();
    let binding = window.binding(&qp, &region, .., Access::REMOTE_READ);
    // SAFETY: there is no buffer.
    unsafe { qp.send_queue().post(Request::bind(1, &binding)) }.unwrap();
    sim.step();
    assert_eq!(cq.poll(1, |done| assert_eq!(done.unwrap().opcode(), Opcode::Bind)), Ok(1));
    drop(region);
    assert_eq!(sim.objects(), before + 2);
    drop(window);
    assert_eq!(sim.objects(), before);
}
