//! What only efa has, on its model. The conformance suite covers the rest.
#![allow(unsafe_code)] // Posting. Each region and handle outlives its requests.

use verbs_core::*;
use verbs_efa::{Efa, Srd, ah_number};
use verbs_sim::{Config, Efa as Model, Simulator};

const QKEY: u32 = 7;

struct Rig {
    sim: Simulator,
    pd: Pd<Efa>,
    cq: Cq<Efa>,
    mr: Mr,
    ah: Ah,
    route: Route,
}

impl Rig {
    fn new(model: Model) -> Self {
        let sim = Simulator::with_config(Config::with_driver("sim:efa", model)).unwrap();
        let device = Device::open(&sim.device_info()).unwrap();
        let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(900).create().unwrap());
        let qp = pd.ud_qp(cq.handle(), QKEY).create().unwrap();
        let route = qp.route_to(&qp.endpoint().unwrap().address).unwrap();
        let (mr, ah) = (pd.alloc_mr(4096).unwrap(), pd.create_ah(&route).unwrap());
        Self { sim, pd, cq, mr, ah, route }
    }

    fn qp_in(&self, pd: &Pd<Efa>) -> Qp<Efa, Srd> {
        let builder = pd.datagram_qp(self.cq.handle(), QKEY).send_depth(256).recv_depth(256);
        builder.create().unwrap().activate().unwrap()
    }

    fn qp(&self) -> Qp<Efa, Srd> {
        self.qp_in(&self.pd)
    }

    fn to(&self, qp: &QpHandle) -> Destination<'_> {
        Destination { ah: &self.ah, qp_num: qp.number(), qkey: QKEY }
    }

    fn receive(&self, qp: &mut Qp<Efa, Srd>, ids: std::ops::Range<u64>) {
        // SAFETY: each region and address handle outlives its requests.
        ids.for_each(|id| unsafe { qp.recv_queue().post(id, &[self.mr.sge(..)]) }.unwrap());
    }

    /// Lets the device work, and takes every completion.
    fn poll(&mut self) -> Vec<Result<Completion<fields::Standard>, Failure>> {
        self.sim.step();
        assert_eq!(self.sim.violations(), []);
        let mut polled = Vec::new();
        self.cq.poll(usize::MAX, |entry| polled.push(entry.copied())).unwrap();
        polled
    }

    fn sends(&mut self) -> Vec<u64> {
        let done = self.poll().into_iter().map(Result::unwrap);
        done.filter(|wc| !wc.opcode().is_recv()).map(|wc| wc.wr_id()).collect()
    }
}

fn post(qp: &mut Qp<Efa, Srd>, request: Request<'_>) -> Result<(), PostError> {
    // SAFETY: each region and address handle outlives its requests.
    unsafe { qp.send_queue().post(request) }
}

#[test]
fn sends_complete_out_of_order_and_each_once() {
    let mut rig = Rig::new(Model::default());
    let (mut a, mut b) = (rig.qp(), rig.qp());
    rig.receive(&mut b, 0..200);
    (0..200).for_each(|id| post(&mut a, Request::send(id, &[]).to(rig.to(&b))).unwrap());
    let mut sends = rig.sends();
    assert!(!sends.is_sorted());
    sends.sort_unstable();
    assert_eq!(sends, Vec::from_iter(0..200));
}

/// The waiting request keeps its id while every other is used many times over.
#[test]
fn a_request_that_waits_holds_up_no_other() {
    let mut rig = Rig::new(Model::default());
    let (mut a, mut ready, mut late) = (rig.qp(), rig.qp(), rig.qp());
    post(&mut a, Request::send(!0, &[]).to(rig.to(&late))).unwrap();
    for id in 0..1000 {
        rig.receive(&mut ready, 0..1);
        post(&mut a, Request::send(id, &[]).to(rig.to(&ready))).unwrap();
        assert_eq!(rig.sends(), [id]);
    }
    rig.receive(&mut late, 0..1);
    assert_eq!(rig.sends(), [!0]);
}

/// The model checks at each step how many WQEs it has not been told of.
#[test]
fn a_long_batch_rings_as_often_as_the_device_needs() {
    let rig = Rig::new(Model::default());
    for depth in [16, 256] {
        let builder = rig.pd.datagram_qp::<Srd, _>(rig.cq.handle(), QKEY).send_depth(depth);
        let mut a = builder.create().unwrap().activate().unwrap();
        let to = rig.to(&a);
        let mut batch = a.send_queue().batch();
        for id in 0..depth.into() {
            // SAFETY: each region and address handle outlives its requests.
            unsafe { batch.post(Request::send(id, &[]).to(to)) }.unwrap();
            rig.sim.step();
        }
        assert_eq!(rig.sim.violations(), []);
    }
}

#[test]
fn a_busy_ring_of_a_cq_does_not_starve_the_others() {
    let mut rig = Rig::new(Model::default().sub_cqs(3));
    // Purges the QP that the rig made, while there is nothing to keep.
    rig.poll();
    let mut qps = [rig.qp(), rig.qp(), rig.qp()];
    let nobody = Destination { qp_num: 1, ..rig.to(&qps[0]) };
    for (qp, count) in qps.iter_mut().zip([256, 0, 256]) {
        (0..count).for_each(|id| post(qp, Request::send(id, &[]).to(nobody)).unwrap());
    }
    let polled = Vec::from_iter(rig.poll().iter().map(|entry| entry.unwrap_err().qp_num()));
    assert_eq!(polled.len(), 512);
    assert!(polled.chunk_by(u32::eq).all(|run| run.len() <= 32), "{polled:?}");
}

#[test]
fn a_receive_names_the_handle_for_its_sender_and_a_read_needs_one() {
    let mut rig = Rig::new(Model::default());
    let other = rig.pd.device().alloc_pd().unwrap();
    let open = other.alloc_mr_with(4096, Access::LOCAL_WRITE | Access::REMOTE_READ).unwrap();
    let (mut a, mut b) = (rig.qp(), rig.qp_in(&other));
    let mut exchange = |rig: &mut Rig| {
        // SAFETY: each region and address handle outlives its requests.
        unsafe { b.recv_queue().post(1, &[open.sge(..)]) }.unwrap();
        post(&mut a, Request::send(2, &[]).to(rig.to(&b))).unwrap();
        let sender = rig.poll().into_iter().find_map(|entry| entry.unwrap().slid());
        post(&mut a, Request::read(3, &[rig.mr.sge(..8)], open.remote()).to(rig.to(&b))).unwrap();
        (sender, rig.poll()[0].err().map(|failure| failure.status()))
    };
    assert_eq!(exchange(&mut rig), (Some(0xffff), Some(Status::RemoteOperation)));
    let back = other.create_ah(&rig.route).unwrap();
    assert_eq!(exchange(&mut rig), (Some(ah_number(&back)), None));
}

#[test]
fn what_the_device_lacks_is_refused_by_name() {
    let rig = Rig::new(Model::default().reads(false).writes(false).events(false));
    let (device, mut qp) = (rig.pd.device(), rig.qp());
    assert_eq!((device.provider().max_read(), device.provider().max_write()), (None, None));
    let (word, place, to) = (rig.mr.sge(..8), rig.mr.remote(), rig.to(&qp));
    assert_eq!(post(&mut qp, Request::read(1, &[word], place).to(to)), Err(PostError::Unsupported));
    assert_eq!(post(&mut qp, Request::write(1, &word, place).to(to)), Err(PostError::Unsupported));

    let channel = device.completion_channel().unwrap();
    let errors = [
        (device.cq(8).channel(&channel).create().err(), "no completion events"),
        (rig.pd.alloc_mr_with(8, Access::REMOTE_READ).err(), "lacks REMOTE_READ"),
        (rig.pd.rc_qp(rig.cq.handle()).create().err(), "no RC QPs"),
        (device.cq(8).create().unwrap().resize(99).err(), "fixed size"),
    ];
    for (error, cause) in errors {
        let error = error.unwrap();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_transfer_has_one_registered_buffer_of_limited_length() {
    let rig = Rig::new(Model::default());
    let (mut qp, word, place) = (rig.qp(), rig.mr.sge(..8), rig.mr.remote());
    let huge = Sge { len: rig.pd.device().provider().max_write().unwrap() + 1, ..word };
    for (payload, error) in [
        (Payload::Inline(b"short"), PostError::Unsupported),
        (Payload::Gather(&[word; 2]), PostError::TooManySges),
        (Payload::Gather(&[huge]), PostError::MessageTooLong),
    ] {
        let request = Request::write(1, payload, place).to(rig.to(&qp));
        assert_eq!(post(&mut qp, request), Err(error));
    }
}

#[test]
fn receive_queues_have_limits_of_their_own() {
    let rig = Rig::new(Model::default());
    let qp = || rig.pd.ud_qp(rig.cq.handle(), QKEY);
    assert_eq!(qp().recv_depth(1 << 15).create().unwrap().caps().max_recv_wr, 1 << 15);
    assert_eq!(qp().recv_depth(10).recv_sges(3).create().unwrap().caps().max_recv_wr, 10);
    for too_much in [
        qp().send_depth(1 << 15),
        qp().send_sges(3),
        qp().max_inline(33),
        qp().recv_depth(1 << 15).recv_sges(2),
    ] {
        assert_eq!(too_much.create().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

/// The model looks at the register only when it steps, and so sees the purge's store alone.
#[test]
fn a_purge_leaves_a_cq_armed() -> Result<()> {
    let mut rig = Rig::new(Model::default());
    let mut channel = rig.pd.device().completion_channel()?;
    rig.cq = rig.pd.device().cq(2048).channel(&channel).create()?;
    let [mut leaving, mut staying] = [rig.qp(), rig.qp()];
    let send_to_itself = |rig: &Rig, qp: &mut Qp<Efa, Srd>| {
        rig.receive(qp, 0..1);
        post(qp, Request::send(1, &[]).to(rig.to(qp))).map(|()| rig.sim.step())
    };
    send_to_itself(&rig, &mut leaving)?;
    drop(leaving);
    rig.cq.arm()?;
    assert_eq!((rig.cq.poll(0, |_| ())?, channel.try_next()?), (0, None));
    send_to_itself(&rig, &mut staying)?;
    assert_eq!(channel.try_next()?, Some(rig.cq.id()));
    Ok(())
}
