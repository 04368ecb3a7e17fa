//! A buffer that is posted again and again, with parts of changing regions.
#![forbid(unsafe_code)]

use rdma_verbs::PostError;
use rdma_verbs::prelude::*;

use crate::Rig;

/// Each request is checked afresh, whatever its buffer has kept from the last.
#[test]
fn a_buffer_keeps_the_regions_of_its_latest_parts_and_takes_no_wrong_one() {
    for mut rig in Rig::on_each_model() {
        let (mut cq, mut random) = (rig.cq(), fastrand::Rng::with_seed(15));
        let new = || rig.pd.rc_qp(cq.handle()).send_depth(2).recv_depth(1).send_sges(3).create();
        let (mut qp, _peer) = new().unwrap().connect_pair(new().unwrap()).unwrap();
        let target = rig.pd.alloc_mr_with(64, Access::REMOTE_WRITE | Access::REMOTE_READ).unwrap();
        let (other_pd, closed) = (rig.pd.device().alloc_pd().unwrap(), Access::empty());
        const READ_ONLY: usize = 2;
        const FOREIGN: usize = 3;
        let mut regions = [
            rig.pd.region(vec![0; 4], closed),
            rig.pd.region(vec![0; 4], closed),
            rig.pd.read_only_region(vec![READ_ONLY as u8; 4], closed),
            other_pd.region(vec![0; 4], closed),
        ]
        .map(Result::unwrap);

        let mut buffer = rig.pool.take().unwrap();
        for _ in 0..2000 {
            (0..READ_ONLY).for_each(|nth| regions[nth].write(0, &[nth as u8; 4]));
            let chosen =
                Vec::from_iter((0..[1, 1, 1, 2][random.usize(..4)]).map(|_| random.usize(..4)));
            let parts = Vec::from_iter(chosen.iter().map(|&nth| regions[nth].part(..)));
            let (reads, head) = (random.u8(..4) == 0, [0, 0, 3][random.usize(..3)]);
            buffer.set_len(head);
            buffer.fill(9);
            let request = match reads {
                true => Request::read(buffer, head, target.remote()),
                false => Request::write(buffer, target.remote()),
            };
            let posted = qp.send_queue().post(request.with_parts(&parts));
            let fault = chosen.iter().find_map(|&nth| match nth {
                READ_ONLY if reads => Some(PostError::ReadOnly),
                FOREIGN => Some(PostError::ForeignBuffer),
                _ => None,
            });
            assert_eq!(posted.as_ref().err().map(Refused::error), fault, "{chosen:?}");
            if let Err(refused) = posted {
                buffer = refused.into_buffer().unwrap();
                continue;
            }
            assert!(chosen.iter().all(|&nth| regions[nth].as_mut_slice().is_none()));

            rig.sim.step();
            let mut back = None;
            cq.poll(1, |outcome, buffer| back = outcome.ok().map(|_| buffer)).unwrap();
            buffer = back.unwrap();
            if !reads {
                let body = chosen.iter().flat_map(|&nth| [nth as u8; 4]);
                let sent = Vec::from_iter(buffer.iter().copied().chain(body));
                let mut arrived = vec![0; sent.len()];
                target.read(0, &mut arrived);
                assert_eq!(arrived, sent);
            }
            if random.u8(..8) == 0 {
                drop(buffer);
                assert!(regions[..READ_ONLY].iter_mut().all(|it| it.as_mut_slice().is_some()));
                buffer = rig.pool.take().unwrap();
            }
        }
    }
}
