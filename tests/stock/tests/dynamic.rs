//! mlx5's dynamic connections beside those of mlx5dv, each on a simulated device of its own.
//!
//! Both get the same seeded requests, on a region that has the same iova. The WQEs and the region's
//! bytes must be equal.
#![allow(unsafe_code)] // Calls C with objects that outlive the calls, and posts at the raw level.

mod sides;

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr::null_mut;

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::*;
use verbs_mlx5::{Dci, Dct, Mlx5};

use sides::*;

// From dynamic.c and inline.c, and from the library.
unsafe extern "C" {
    fn stock_dct(pd: Object, cq: Object, srq: Object, port: u8, key: u64) -> *mut ibv_qp;
    fn stock_dci(pd: Object, cq: Object, port: u8, cap: &ibv_qp_cap) -> *mut ibv_qp;
    fn stock_post_dc(qp: *mut ibv_qp, wr: &ibv_send_wr, ah: Object, target: u32, key: u64)
    -> c_int;
    fn stock_post_recv(qp: Object, srq: Object, wr: &ibv_recv_wr, bad: &mut Object) -> c_int;
    fn stock_poll_cq(cq: Object, max: c_int, wc: &mut ibv_wc) -> c_int;
    fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
}

const KEY: u32 = 0x8765_4321;
const DEPTH: u32 = 8;
const SGES: u32 = 4;
const INLINE: u32 = 150;
const REQUESTS: usize = 5000;

/// A target's SRQ, and the way to it.
fn equip<P: Provider>(side: &Side<P>, port: u8) -> Result<(Srq<P>, Ah)> {
    let device = side.pd.device();
    let mut global = GlobalRoute::new(0, device.gids(port)?[0].gid);
    global.flow_label = 0x1_2345;
    let ah = side.pd.create_ah(&Route::new(port, device.port(port)?.lid, Some(global)))?;
    Ok((side.pd.srq(4).create(side.cq.handle())?, ah))
}

/// A request that both sides can post.
#[derive(Debug)]
struct Plan {
    opcode: ibv_wr_opcode,
    sges: Vec<Sge>,
    inline: Option<Vec<u8>>,
    remote: Remote,
    operands: [u64; 2],
    fenced: bool,
}

type Op = ibv_wr_opcode;

impl Plan {
    fn draw(random: &mut fastrand::Rng, mr: &Mr) -> Self {
        let carrying = [
            Op::IBV_WR_SEND,
            Op::IBV_WR_SEND_WITH_IMM,
            Op::IBV_WR_RDMA_WRITE,
            Op::IBV_WR_RDMA_WRITE_WITH_IMM,
        ];
        let atomics = [Op::IBV_WR_ATOMIC_FETCH_AND_ADD, Op::IBV_WR_ATOMIC_CMP_AND_SWP];
        let opcode =
            random.choice([&carrying[..], &atomics, &[Op::IBV_WR_RDMA_READ]].concat()).unwrap();
        let lengths = match atomics.contains(&opcode) {
            true => vec![8],
            false => Vec::from_iter((0..random.u32(..=SGES)).map(|_| random.usize(..200))),
        };
        let part = |len| (random.usize(..1024), len);
        let sges = lengths.into_iter().map(part).map(|(at, len)| mr.sge(at..at + len)).collect();
        let is_inline = carrying.contains(&opcode) && random.bool();
        Self {
            opcode,
            sges,
            inline: is_inline.then(|| vec![random.u8(..); random.usize(..=INLINE as usize)]),
            remote: mr.remote().offset(8 * random.u64(..256)),
            operands: [random.u64(..), random.u64(..)],
            fenced: random.bool(),
        }
    }

    fn needs_receive(&self) -> bool {
        [Op::IBV_WR_SEND, Op::IBV_WR_SEND_WITH_IMM, Op::IBV_WR_RDMA_WRITE_WITH_IMM]
            .contains(&self.opcode)
    }

    fn ours(&self) -> Request<'_> {
        let &Self { remote, operands: [first, second], .. } = self;
        let payload = self.inline.as_deref().map_or(Payload::Gather(&self.sges), Payload::Inline);
        let request = match self.opcode {
            Op::IBV_WR_SEND => Request::send(0, payload),
            Op::IBV_WR_SEND_WITH_IMM => Request::send_with_imm(0, payload, first as u32),
            Op::IBV_WR_RDMA_WRITE => Request::write(0, payload, remote),
            Op::IBV_WR_RDMA_WRITE_WITH_IMM => {
                Request::write_with_imm(0, payload, remote, first as u32)
            }
            Op::IBV_WR_RDMA_READ => Request::read(0, &self.sges, remote),
            Op::IBV_WR_ATOMIC_FETCH_AND_ADD => Request::fetch_add(0, &self.sges[0], remote, first),
            _ => Request::compare_swap(0, &self.sges[0], remote, first, second),
        };
        if self.fenced { request.fenced() } else { request }
    }

    fn post_on_stock(&self, initiator: *mut ibv_qp, ah: &Ah, target: u32) {
        let inline = self
            .inline
            .as_ref()
            .map(|it| [Sge { addr: it.as_ptr() as u64, len: it.len() as u32, lkey: 0 }]);
        let sges = inline.as_ref().map_or(&self.sges[..], |one| one);
        let mut wr = ibv_send_wr {
            opcode: self.opcode,
            sg_list: sges.as_ptr().cast_mut().cast(),
            num_sge: sges.len() as i32,
            send_flags: ibv_send_flags::IBV_SEND_SIGNALED,
            ..Default::default()
        };
        wr.send_flags.set(ibv_send_flags::IBV_SEND_FENCE, self.fenced);
        wr.send_flags.set(ibv_send_flags::IBV_SEND_INLINE, inline.is_some());
        *wr.imm_data_mut() = Be32::new(self.operands[0] as u32);
        let atomic = wr.wr.atomic_mut();
        (atomic.remote_addr, atomic.rkey) = (self.remote.addr, self.remote.rkey);
        [atomic.compare_add, atomic.swap] = self.operands;
        // SAFETY: the QP and the handle are live, and the list outlives the call.
        assert_eq!(unsafe { stock_post_dc(initiator, &wr, pointer(ah), target, KEY.into()) }, 0);
    }
}

fn compare(port: u8) -> Result<()> {
    let (mut ours, stock) = sides::<Mlx5>("sim:mlx5")?;
    let ((mut our_srq, our_ah), (stock_srq, stock_ah)) =
        (equip(&ours, port)?, equip(&stock, port)?);

    let target = ours.pd.target_qp::<Dct, _>(ours.cq.handle(), KEY).port(port);
    let target = target.srq(our_srq.handle()).listen()?;
    let initiator = ours.pd.initiator_qp::<Dci, _>(ours.cq.handle()).port(port).send_depth(DEPTH);
    let mut initiator = initiator.send_sges(SGES).max_inline(INLINE).create()?.activate()?;
    let (pd, cq, srq) = (pointer(&stock.pd), pointer(&stock.cq), pointer(&stock_srq));
    let cap = ibv_qp_cap {
        max_send_wr: DEPTH,
        max_send_sge: SGES,
        max_inline_data: INLINE,
        ..Default::default()
    };
    // SAFETY: the parents outlive both QPs, which are destroyed below.
    let [dct, dci] =
        unsafe { [stock_dct(pd, cq, srq, port, KEY.into()), stock_dci(pd, cq, port, &cap)] };
    assert!(!dct.is_null() && !dci.is_null(), "{}", std::io::Error::last_os_error());
    // SAFETY: it was made just now.
    assert_eq!(unsafe { (*dct).qp_num }, target.number());

    let (mut random, inbox) = (fastrand::Rng::with_seed(port.into()), [ours.mr.sge(3072..)]);
    let receive =
        ibv_recv_wr { sg_list: inbox.as_ptr().cast_mut().cast(), num_sge: 1, ..Default::default() };
    for _ in 0..REQUESTS {
        let plan = Plan::draw(&mut random, &ours.mr);
        let to = Destination { ah: &our_ah, qp_num: target.number(), qkey: KEY };
        // SAFETY: the regions are read only between steps, and the SRQ is live.
        unsafe {
            if plan.needs_receive() {
                our_srq.post(0, &inbox)?;
                let mut bad = null_mut();
                assert_eq!(stock_post_recv(null_mut(), srq, &receive, &mut bad), 0);
            }
            initiator.send_queue().post(plan.ours().to(to))?;
        }
        plan.post_on_stock(dci, &stock_ah, target.number());
        let (found, mut expected) = (ours.step(), stock.step());
        // Without an immediate value, mlx5dv leaves that word as the ring had it.
        if ![Op::IBV_WR_SEND_WITH_IMM, Op::IBV_WR_RDMA_WRITE_WITH_IMM].contains(&plan.opcode) {
            expected.0[0][offset_of!(mlx5_wqe_ctrl_seg, imm)..][..4].fill(0);
        }
        assert_eq!((found.0.len(), &found.0), (1, &expected.0), "{plan:?}");
        assert!(found.1 == expected.1, "the regions differ after {plan:?}");

        let completions = 1 + usize::from(plan.needs_receive());
        assert_eq!(
            ours.cq.poll(4, |outcome| assert!(outcome.is_ok(), "{outcome:?}"))?,
            completions
        );
        for _ in 0..completions {
            let mut wc = ibv_wc::default();
            // SAFETY: the CQ is live, and there is room for one entry.
            assert_eq!(unsafe { stock_poll_cq(cq, 1, &mut wc) }, 1);
            assert_eq!(wc.status, ibv_wc_status::IBV_WC_SUCCESS);
        }
    }
    // SAFETY: neither is used again.
    assert_eq!(unsafe { [ibv_destroy_qp(dci), ibv_destroy_qp(dct)] }, [0, 0]);
    assert_eq!([ours.sim.violations(), stock.sim.violations()], [[], []]);
    Ok(())
}

/// One test, because the library's list of devices must not change while it is being read.
#[test]
fn wqes_are_the_same_on_both_link_layers() -> Result<()> {
    (1..=2).try_for_each(compare)
}
