//! The kernel refuses what Linux refuses, with the same error.

use bytemuck::bytes_of;
use rustix::io::{Errno, Result};
use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::ibv_qp_attr_mask as Mask;
use verbs_core::transport::Protection;
use verbs_sim::{Config, Simulator};

use crate::rig::{Cmd, Rig, ask, write};

fn mlx4() -> Rig {
    Rig::new(Config::new("sim:mlx4").unwrap())
}

#[test]
fn an_unknown_model_or_setting_is_named() {
    let error = Simulator::new("sim:mlx6").unwrap_err().to_string();
    assert!(Simulator::NAMES.iter().all(|name| error.contains(name)), "{error}");
    for config in [
        Config::new("sim:mlx4").unwrap().abi_version(3).cqe_size(64),
        Config::new("sim:mlx5").unwrap().cqe_version(2),
    ] {
        assert!(matches!(
            Simulator::with_config(config),
            Err(verbs_sim::Error::Unsupported { .. })
        ));
    }
}

#[test]
fn sizes_and_unknown_input_are_checked() {
    let rig = mlx4();
    let query = |request: &[u8], room| {
        write(&*rig.node, Cmd::IB_USER_VERBS_CMD_QUERY_PORT, request, &mut [0; 64][..room])
    };
    let port = |number| [number, 0, 0, 0, 0, 0, 0, 0];
    assert_eq!(query(&port(1), 40), Ok(()));
    assert_eq!(query(&port(3), 40), Err(Errno::INVAL));
    assert_eq!(query(&port(1), 36), Err(Errno::NOSPC));
    assert_eq!(query(&port(1)[..4], 40), Err(Errno::NOSPC));
    assert_eq!(query(&[port(1), port(0)].concat(), 40), Ok(()));
    assert_eq!(query(&[port(1), port(1)].concat(), 40), Err(Errno::OPNOTSUPP));
    assert_eq!(
        write(&*rig.node, Cmd::IB_USER_VERBS_CMD_PEEK_CQ, &[], &mut []),
        Err(Errno::OPNOTSUPP)
    );
}

#[test]
fn commands_need_one_context() {
    let rig = mlx4();
    let again: Result<u64> = ask(&*rig.node, Cmd::IB_USER_VERBS_CMD_GET_CONTEXT, 0_u64, &[]);
    let fresh = rig.sim.device_info().node().open().unwrap();
    let early: Result<u64> = ask(&*fresh, Cmd::IB_USER_VERBS_CMD_ALLOC_PD, 0_u64, &[]);
    assert_eq!([again, early], [Err(Errno::INVAL); 2]);
}

#[test]
fn a_handle_must_exist_be_of_its_kind_and_have_no_children() {
    let rig = mlx4();
    let free_pd = |handle: u32| {
        write(&*rig.node, Cmd::IB_USER_VERBS_CMD_DEALLOC_PD, bytes_of(&handle), &mut [])
    };
    assert_eq!(free_pd(99), Err(Errno::NOENT));
    assert_eq!(free_pd(rig.cq), Err(Errno::INVAL));
    assert_eq!(free_pd(rig.pd), Err(Errno::BUSY));
    let request = ib_uverbs_destroy_qp { qp_handle: rig.qp.qp_handle, ..Default::default() };
    assert_eq!(ask(&*rig.node, Cmd::IB_USER_VERBS_CMD_DESTROY_QP, request, &[]), Ok(0_u32));
    assert_eq!(free_pd(rig.pd), Ok(()));
}

#[test]
fn a_region_must_be_mapped_and_have_sensible_rights() {
    type Access = ib_uverbs_access_flags;
    let rig = mlx4();
    let register = |start, length, access_flags| -> Result<()> {
        let request = ib_uverbs_reg_mr {
            start,
            hca_va: start,
            length,
            pd_handle: rig.pd,
            access_flags,
            ..Default::default()
        };
        ask(&*rig.node, Cmd::IB_USER_VERBS_CMD_REG_MR, request, &[])
    };
    let start = rig.sends.0.start().as_ptr() as u64;
    assert_eq!(register(start, 8, Access::IB_UVERBS_ACCESS_RELAXED_ORDERING), Ok(()));
    assert_eq!(register(start, 0, Access::empty()), Err(Errno::INVAL));
    assert_eq!(register(start, 8, Access::IB_UVERBS_ACCESS_REMOTE_WRITE), Err(Errno::INVAL));
    assert_eq!(register(8, 8, Access::empty()), Err(Errno::FAULT));
}

#[test]
fn a_state_change_takes_exactly_its_attributes() {
    let rig = mlx4();
    let needed = Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_QKEY;
    assert_eq!(rig.modify(2, Mask::empty()), Err(Errno::INVAL), "INIT is skipped");
    assert_eq!(rig.modify(6, Mask::empty()), Err(Errno::INVAL), "RESET cannot fail");
    assert_eq!(rig.modify(1, needed - Mask::IBV_QP_QKEY), Err(Errno::INVAL));
    assert_eq!(rig.modify(1, needed | Mask::IBV_QP_ACCESS_FLAGS), Err(Errno::INVAL));
    assert_eq!(rig.modify(1, needed), Ok(()));
}

#[test]
fn only_the_driver_s_pages_can_be_mapped() {
    let rig = Rig::new(Config::new("sim:mlx4").unwrap().blueflame(false));
    let map = |number, protection| rig.page(number, protection).map(drop);
    assert_eq!(map(0, Protection::Write), Ok(()));
    assert_eq!(map(1, Protection::Write), Err(Errno::INVAL));
    assert_eq!(map(2, Protection::Write), Err(Errno::INVAL));
    assert_eq!(map(3, Protection::Read), Ok(()));
    assert_eq!(map(3, Protection::ReadWrite), Err(Errno::PERM));
}

#[test]
fn raw_packets_need_their_capability() {
    let rig = Rig::new(Config::new("sim:mlx4").unwrap().net_raw(false));
    let qp_type = ib_uverbs_qp_type::IB_UVERBS_QPT_RAW_PACKET.0 as u8;
    let request = ib_uverbs_create_qp { qp_type, ..Default::default() };
    assert_eq!(
        ask::<()>(&*rig.node, Cmd::IB_USER_VERBS_CMD_CREATE_QP, request, &[]),
        Err(Errno::PERM)
    );
}
