//! Calls that applications make now and then, beside those of rdma-core, each on a simulated device
//! of its own.
#![allow(unsafe_code)] // Calls C with objects that outlive the calls, and posts at the raw level.

mod sides;

use std::ffi::c_int;
use std::mem::offset_of;

use verbs_abi::rdma_core::v65::*;
use verbs_core::*;
use verbs_mlx4::Mlx4;
use verbs_mlx5::Mlx5;
use verbs_sim::Trace;

use sides::*;

// From applications.c and inline.c, and from the library.
unsafe extern "C" {
    fn stock_looped_qp(pd: Object, cq: Object, lid: u16, cap: &ibv_qp_cap) -> Object;
    fn stock_write_slices(
        qp: Object,
        address: u64,
        rkey: u32,
        slices: *const ibv_data_buf,
        slice_count: usize,
        count: u32,
        abandons: bool,
    ) -> c_int;
    fn stock_poll_cq(cq: Object, max: c_int, wc: &mut ibv_wc) -> c_int;
    fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
    fn ibv_init_ah_from_wc(
        context: Object,
        port: u8,
        wc: &mut ibv_wc,
        header: *const u8,
        route: &mut ibv_ah_attr,
    ) -> c_int;
}

/// The commands since the last call, each with the driver's part of it.
fn commands<P: Provider>(side: &Side<P>) -> Vec<(u32, Vec<u8>)> {
    let commands = side.sim.take_trace().into_iter().filter_map(|entry| match entry {
        Trace::Command { number, driver_request } => Some((number, driver_request)),
        _ => None,
    });
    commands.collect()
}

/// One test, because the library's list of devices must not change while it is being read.
#[test]
fn they_do_what_rdma_core_does() -> Result<()> {
    slices_and_abandoned_batches_give_the_same_wqes()?;
    ece_sends_the_same_commands()?;
    registering_again_sends_the_same_commands::<Mlx4>("sim:mlx4")?;
    registering_again_sends_the_same_commands::<Mlx5>("sim:mlx5")?;
    the_way_back_is_the_same::<Mlx4>("sim:mlx4")?;
    the_way_back_is_the_same::<Mlx5>("sim:mlx5")
}

/// Of our models' libraries, only mlx5's has these calls on a connection.
fn slices_and_abandoned_batches_give_the_same_wqes() -> Result<()> {
    const INLINE: u32 = 160;
    let (mut ours, stock) = sides::<Mlx5>("sim:mlx5")?;
    let qp = ours.pd.rc_qp(ours.cq.handle()).send_depth(8).recv_depth(1).max_inline(INLINE);
    let qp = qp.create()?;
    let itself = qp.endpoint()?;
    let (mut qp, cq) = (qp.connect(&itself)?, pointer(&stock.cq));
    let cap = ibv_qp_cap { max_send_wr: 8, max_inline_data: INLINE, ..Default::default() };
    // SAFETY: the parents outlive the QP, which is destroyed below.
    let theirs = unsafe { stock_looped_qp(pointer(&stock.pd), cq, itself.address.lid, &cap) };
    assert!(!theirs.is_null(), "{}", std::io::Error::last_os_error());

    let mut random = fastrand::Rng::with_seed(15);
    for _ in 0..2000 {
        let piece = |random: &mut fastrand::Rng| vec![random.u8(..); random.usize(..=40)];
        let pieces = Vec::from_iter((0..random.usize(..=4)).map(|_| piece(&mut random)));
        let (count, abandons) = (random.u32(1..=3), random.u8(..4) == 0);
        let (slices, to) = (Vec::from_iter(pieces.iter().map(Vec::as_slice)), ours.mr.remote());
        let to = to.offset(random.u64(..2048));
        if abandons {
            let (mut draft, whole) = (qp.send_queue().draft(), pieces.concat());
            (0..count)
                .try_for_each(|_| draft.add(Request::write(0, Payload::Inline(&whole), to)))?;
        } else {
            let mut batch = qp.send_queue().batch();
            for _ in 0..count {
                // SAFETY: the request has no address handle.
                unsafe { batch.post_inline(Request::write(0, &[], to), &slices) }?;
            }
        }
        let of_c =
            |it: &&[u8]| ibv_data_buf { addr: it.as_ptr().cast_mut().cast(), length: it.len() };
        let list = Vec::from_iter(slices.iter().map(of_c));
        // SAFETY: the QP is live, and the slices outlive the call.
        let errno = unsafe {
            stock_write_slices(theirs, to.addr, to.rkey, list.as_ptr(), list.len(), count, abandons)
        };
        let (mut found, mut expected) = (ours.step(), stock.step());
        // Neither writes the padding after the data, and stock leaves the immediate value's word too.
        let used = size_of::<(mlx5_wqe_ctrl_seg, mlx5_wqe_raddr_seg)>() + 4 + pieces.concat().len();
        for wqe in found.0.iter_mut().chain(&mut expected.0) {
            wqe.iter_mut().skip(used).for_each(|byte| *byte = 0);
            wqe[offset_of!(mlx5_wqe_ctrl_seg, imm)..][..4].fill(0);
        }
        let posted = if abandons { 0 } else { count as usize };
        assert_eq!((errno, found.0.len(), &found.0), (0, posted, &expected.0), "{pieces:?}");
        assert!(found.1 == expected.1, "the regions differ after {pieces:?}");
        assert_eq!(ours.cq.poll(4, |outcome| assert!(outcome.is_ok()))?, posted);
        for _ in 0..posted {
            // SAFETY: the CQ is live, and there is room for one entry.
            assert_eq!(unsafe { stock_poll_cq(cq, 1, &mut ibv_wc::default()) }, 1);
        }
    }
    // SAFETY: it is not used again.
    assert_eq!(unsafe { ibv_destroy_qp(theirs.cast()) }, 0);
    assert_eq!(ours.sim.violations(), []);
    Ok(())
}

fn ece_sends_the_same_commands() -> Result<()> {
    /// What is offered, what is accepted, and the driver's parts of the commands that connect.
    fn negotiate<P: Provider>(side: &Side<P>) -> Result<(Ece, Ece, Vec<Vec<u8>>)> {
        let qp = side.pd.rc_qp(side.cq.handle()).create()?;
        let (offer, itself) = (qp.ece()?, qp.endpoint()?);
        commands(side);
        qp.set_ece(offer)?;
        let accepted = qp.connect(&itself)?.ece()?;
        let parts = commands(side).into_iter().map(|(_, part)| part);
        Ok((offer, accepted, parts.filter(|part| !part.is_empty()).collect()))
    }
    let (ours, stock) = sides::<Mlx5>("sim:mlx5")?;
    let found = negotiate(&ours)?;
    assert!(found.1.options != 0 && found.2.iter().flatten().any(|&byte| byte != 0), "{found:?}");
    assert_eq!(found, negotiate(&stock)?);
    Ok(())
}

/// The region is opened to peers, and then moved to another PD.
fn registering_again_sends_the_same_commands<P: Provider>(model: &str) -> Result<()> {
    /// The commands of one change, and the keys after it.
    type Change = (Vec<(u32, Vec<u8>)>, [u32; 2]);
    fn change<P: Provider>(side: &Side<P>) -> Result<Vec<Change>> {
        let (other_pd, mut mr) = (side.pd.device().alloc_pd()?, side.pd.alloc_mr(SIZE)?);
        commands(side);
        let mut step = |pd: &Pd<P>| {
            pd.reregister(&mut mr, Access::REMOTE)?;
            Ok((commands(side), [mr.lkey(), mr.remote().rkey]))
        };
        [&side.pd, &other_pd].map(&mut step).into_iter().collect()
    }
    let (ours, stock) = sides::<P>(model)?;
    let found = change(&ours)?;
    assert!(found.iter().all(|(commands, _)| commands.len() == 1), "{found:?}");
    assert_eq!(found, change(&stock)?, "{model}");
    Ok(())
}

/// A datagram goes to each GID of both ports, and on InfiniBand also to the LID alone.
fn the_way_back_is_the_same<P: Provider>(model: &str) -> Result<()> {
    let (mut ours, stock) = sides::<P>(model)?;
    let (context, mut compared) = (stock.pd.device().library_pointer().unwrap().as_ptr(), 0);
    for port in 1..=2 {
        let mut qp = ours.pd.ud_qp(ours.cq.handle(), 7).port(port).create()?.activate()?;
        let (device, lid) = (ours.pd.device(), qp.endpoint()?.address.lid);
        let global = |entry: GidEntry| {
            let mut global = GlobalRoute::new(entry.index as u8, entry.gid);
            (global.traffic_class, global.flow_label) = (104, 0xa_bcde);
            Some(global)
        };
        for global in device.gids(port)?.into_iter().map(global).chain((lid != 0).then_some(None)) {
            let mut route = Route::new(port, lid, global);
            route.sl = if lid == 0 { 0 } else { 5 };
            let to = Destination { ah: &ours.pd.create_ah(&route)?, qp_num: qp.number(), qkey: 7 };
            // SAFETY: the region is read only after the receive has completed.
            unsafe {
                qp.recv_queue().post(0, &[ours.mr.sge(..)])?;
                qp.send_queue().post(Request::send(0, &[]).to(to))?;
            }
            let (received, mut done) = (ours.step().1, Vec::new());
            ours.cq.poll(2, |outcome| done.push(*outcome.unwrap()))?;
            let wc = done.iter().find(|wc| wc.opcode().is_recv()).unwrap();
            let found = qp.sender_of(wc, &received)?.route;

            let mut of_c = ibv_wc {
                slid: wc.slid().unwrap_or(0),
                sl: wc.sl().unwrap_or(0),
                dlid_path_bits: wc.path_bits().unwrap_or(0),
                ..Default::default()
            };
            of_c.wc_flags.set(ibv_wc_flags::IBV_WC_GRH, wc.has_grh());
            let mut it = ibv_ah_attr::default();
            // SAFETY: the context is open, and the buffer starts with a whole header.
            let errno = unsafe {
                ibv_init_ah_from_wc(context, port, &mut of_c, received.as_ptr(), &mut it)
            };
            assert_eq!(errno, 0, "{model} {route:?}");
            // The hop limit is left out: stock answers with the question's, or with 255.
            let header = (it.is_global != 0).then(|| {
                let mut header = GlobalRoute::new(it.grh.sgid_index, Gid(*it.grh.dgid.raw()));
                (header.traffic_class, header.flow_label) =
                    (it.grh.traffic_class, it.grh.flow_label);
                header
            });
            let mut expected = Route::new(it.port_num, it.dlid, header);
            (expected.sl, expected.path_bits) = (it.sl, it.src_path_bits);
            assert_eq!(found, expected, "{model} {route:?}");
            compared += 1;
        }
    }
    assert!(compared >= 4, "only {compared} routes were compared");
    Ok(())
}
