//! A call that refuses an argument destroys nothing, and says what will help.
#![forbid(unsafe_code)]

use rdma_verbs::prelude::*;
use rdma_verbs::{Error, ErrorKind, QpState};

use crate::{DEPTH, Rig};

type NewQp = Qp<kind::Rc, state::Init>;

#[test]
fn a_qp_survives_a_stored_route_whose_source_gid_has_gone() {
    for rig in Rig::on_each_model() {
        let cq = rig.cq();
        let qp = rig.pd.rc_qp(cq.handle()).port(2).send_depth(4).recv_depth(4).create().unwrap();
        let ourselves = qp.endpoint().unwrap();
        let mut stale = qp.route_to(&ourselves.address).unwrap();
        stale.global.as_mut().unwrap().source_index = 7;
        let error = qp.connect_with(&ourselves, &Tuning::default().route(stale)).unwrap_err();
        assert!(error.kind() == ErrorKind::NoGid && error.to_string().contains("gone"), "{error}");
        let qp = error.recover::<NewQp>().unwrap().connect(&ourselves).unwrap();
        assert_eq!(qp.state().unwrap(), QpState::Ready);
    }
}

#[test]
fn a_qp_survives_each_wrong_argument_with_its_receives() {
    for mut rig in Rig::on_each_model() {
        let (mut cq, mut other) = (rig.cq(), rig.cq());
        let mut qp = rig.pd.rc_qp(cq.handle()).send_depth(4).recv_depth(4).create().unwrap();
        qp.recv_queue().post(rig.pool.take().unwrap().with_wr_id(7)).unwrap();
        let ourselves = qp.endpoint().unwrap();
        let mut too_wide = ourselves;
        too_wide.psn = 1 << 24;
        let mut elsewhere = qp.route_to(&ourselves.address).unwrap();
        elsewhere.port = 9;
        let usual = Tuning::default;
        for (peer, tuning) in [
            (too_wide, usual()),
            (ourselves, usual().retries(8)),
            (ourselves, usual().max_reads_served(255)),
            (ourselves, usual().flow_label(1 << 20)),
            (ourselves, usual().hop_limit(3)),
            (ourselves, usual().route(elsewhere)),
        ] {
            let error = qp.connect_with(&peer, &tuning).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
            assert!(error.recover::<Qp>().is_none(), "it has not become ready");
            qp = error.recover::<NewQp>().unwrap();
            assert!(error.recover::<NewQp>().is_none());
        }
        let qp = qp.ready_to_receive(&ourselves, &usual()).unwrap();
        let error = qp.ready_to_send(&usual().ack_timeout(32)).unwrap_err();
        let qp = error.recover::<Qp<kind::Rc, state::Receiving>>().unwrap();
        let error = qp.ready_to_send(&usual()).unwrap().reset(&mut other).unwrap_err();
        let mut qp: Qp = error.recover().unwrap();
        assert_eq!(qp.state().unwrap(), QpState::Ready);

        qp.send_queue().post(Request::send(rig.pool.copy(b"intact").unwrap())).unwrap();
        rig.sim.step();
        let mut received = Vec::new();
        cq.poll(2, |outcome, buffer| received.push((outcome.unwrap().wr_id(), buffer.to_vec())))
            .unwrap();
        assert!(received.contains(&(7, b"intact".into())), "{received:?}");
    }
}

#[test]
fn a_reset_draws_another_psn_unless_one_was_set_and_ends_a_flushers_right() {
    for rig in Rig::on_each_model() {
        let mut cq = rig.cq();
        let builder = || rig.pd.rc_qp(cq.handle()).send_depth(4).recv_depth(4);
        for (mut qp, distinct) in
            [(builder(), 4), (builder().psn(5), 1)].map(|(it, n)| (it.create().unwrap(), n))
        {
            let mut psns = std::collections::HashSet::new();
            for _ in 0..4 {
                psns.insert(qp.endpoint().unwrap().psn);
                let flusher = qp.flusher();
                assert!(flusher.flush().unwrap());
                qp = qp.reset(&mut cq).unwrap();
                assert!(!flusher.flush().unwrap());
            }
            assert_eq!((psns.len(), qp.state().unwrap()), (distinct, QpState::Init));
        }
    }
}

#[test]
fn a_full_queue_advises_polling_only_if_that_can_help() {
    for mut rig in Rig::on_each_model() {
        for (signaled, kind, advice) in [
            (None, ErrorKind::InvalidInput, "no completion will free"),
            (Some(0), ErrorKind::Busy, "poll its CQ"),
            (Some(DEPTH - 1), ErrorKind::Busy, "poll its CQ"),
        ] {
            let cq = rig.cq();
            let (mut qp, _peer) = rig.pair([cq.handle(), cq.handle()]);
            let mut post = |nth| {
                let write = Request::write(rig.pool.take().unwrap(), rig.target.remote());
                // A refused request leaves no trace of having been unsignaled.
                let refused = Request::read(rig.pool.take().unwrap(), 0, rig.target.remote());
                assert!(qp.send_queue().post(refused.inline().unsignaled()).is_err());
                qp.send_queue().post(if Some(nth) == signaled { write } else { write.unsignaled() })
            };
            (0..DEPTH).for_each(|nth| post(nth).unwrap());
            let error = Error::from(post(DEPTH).unwrap_err());
            assert!(error.kind() == kind && error.to_string().contains(advice), "{error}");
        }
    }
}

#[test]
fn memory_that_cannot_be_registered_is_given_back() {
    for rig in Rig::on_each_model() {
        let error = rig.pd.read_only_region(vec![1_u8, 2], Access::REMOTE_WRITE).unwrap_err();
        assert_eq!(error.recover(), Some(vec![1_u8, 2]));
        assert_eq!(
            rig.pd.region(Vec::<u8>::new(), Access::empty()).unwrap_err().recover(),
            Some(Vec::<u8>::new())
        );
        let error = rig
            .pd
            .region([3_u8; 9], Access::empty())
            .unwrap()
            .into_memory::<Vec<u8>>()
            .unwrap_err();
        assert_eq!(error.recover::<Region>().unwrap().into_memory::<[u8; 9]>().unwrap(), [3; 9]);
        assert_eq!(
            rig.pd.pool_with(1, 1, Access::REMOTE_READ).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}
