//! The same set-up calls, each with one field wrong, must end alike in both kernels.

use std::mem::offset_of;

use rdma_verbs::*;
use verbs_abi::linux::v7_2::{ib_uverbs_write_cmds as Write, *};
use verbs_abi::rdma_core::v65::ibv_qp_attr_mask as Mask;

use super::tamper::{Change, Command, outcome};
use super::{Card, Port, simulator};
use crate::machine::kernel;

const NO_HANDLE: u64 = 0x7777;
const CORE: u32 = uverbs_attrs_invoke_write_cmd_attr_ids::UVERBS_ATTR_CORE_IN.0;
const DRIVER: u32 = UVERBS_ATTR_UHW_IN as u32;

/// Calls on a device and one of its ports.
type Calls = fn(&Device, u8) -> Result<()>;

struct Probe {
    name: String,
    calls: Calls,
    change: Change,
}

fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

/// For each command: the calls that send it, how many such commands come first, and the values to
/// try in each field of an attribute's struct.
macro_rules! probes {
    ($($calls:ident, $command:expr, $skip:literal, $attribute:expr, $type:ty {
        $($($field:ident).+: [$($value:expr),+],)+
    })+) => {
        Vec::from_iter([$($({
            let len = size_of_field(|it: &$type| &it.$($field).+);
            let (command, offset) = ($command, offset_of!($type, $($field).+));
            let field = concat!(stringify!($type), $(".", stringify!($field)),+);
            Vec::from([$($value as u64),+].map(|value| Probe {
                name: format!("{}, command {}: {field} = {value:#x}", stringify!($calls), $skip + 1),
                calls: $calls,
                change: Change {
                    command,
                    skip: $skip,
                    attribute: $attribute,
                    offset,
                    bytes: value.to_le_bytes()[..len].to_vec(),
                },
            }))
        }),+),+].into_iter().flatten())
    };
}

/// An attribute that is one number.
struct Scalar {
    value: u32,
}

/// One that is a wider number.
struct Wide {
    value: u64,
}

fn write(command: ib_uverbs_write_cmds) -> Command {
    Command::Write(command.0)
}

fn memory(device: &Device, _: u8) -> Result<()> {
    let pd = device.alloc_pd()?;
    pd.alloc_mr(8192).map(drop)
}

fn dmabuf(device: &Device, _: u8) -> Result<()> {
    let dmabuf = verbs_conformance::exporter::from_heap(0x4000).unwrap();
    device.alloc_pd()?.register_dmabuf(dmabuf, 0x1000, 0x2000, Access::LOCAL_WRITE).map(drop)
}

fn window(device: &Device, _: u8) -> Result<()> {
    device.alloc_pd()?.alloc_mw().map(drop)
}

fn port(device: &Device, port: u8) -> Result<()> {
    device.port(port).map(drop)
}

fn cq(device: &Device, _: u8) -> Result<()> {
    device.cq(16).create()?.resize(1000)
}

fn srq(device: &Device, _: u8) -> Result<()> {
    device.alloc_pd()?.srq(15).create(device.cq(16).create()?.handle())?.handle().arm(4)
}

fn datagrams(device: &Device, port: u8) -> Result<()> {
    let (pd, cq) = (device.alloc_pd()?, device.cq(256).create()?);
    let qp = pd.ud_qp(cq.handle(), 1).port(port).create()?.activate()?;
    qp.state()?;
    pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?;
    qp.join_multicast(
        Gid(std::net::Ipv6Addr::new(0xff12, 0x401b, 0, 0, 0, 0, 0, 1).octets()),
        0xc001,
    )
    .map(drop)
}

fn connection(device: &Device, port: u8) -> Result<()> {
    let (pd, cq) = (device.alloc_pd()?, device.cq(256).create()?);
    let qp = pd.rc_qp(cq.handle()).port(port).create()?;
    let itself = qp.endpoint()?;
    qp.connect(&itself).map(drop)
}

fn frames(device: &Device, port: u8) -> Result<()> {
    let (pd, cq) = (device.alloc_pd()?, device.cq(256).create()?);
    let qp = pd.raw_packet_qp(cq.handle()).port(port).create()?.activate()?;
    qp.add_flow(&FlowRule::to_mac([2, 0, 0, 0, 0, 9])).map(drop)
}

fn for_every_card() -> Vec<Probe> {
    type Cq = uverbs_attrs_create_cq_cmd_attr_ids;
    let create_cq = Command::Method(
        uverbs_default_objects::UVERBS_OBJECT_CQ.0,
        uverbs_methods_cq::UVERBS_METHOD_CQ_CREATE.0,
    );
    let (create_qp, modify_qp) =
        (write(Write::IB_USER_VERBS_CMD_CREATE_QP), write(Write::IB_USER_VERBS_CMD_MODIFY_QP));
    let to_init =
        (Mask::IBV_QP_STATE | Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_QKEY)
            .bits();
    probes! {
        port, write(Write::IB_USER_VERBS_CMD_QUERY_PORT), 0, CORE, ib_uverbs_query_port {
            port_num: [0, 3, 255],
        }
        memory, write(Write::IB_USER_VERBS_CMD_REG_MR), 0, CORE, ib_uverbs_reg_mr {
            pd_handle: [NO_HANDLE],
            start: [0x1000, 1, u64::MAX - 0xfff],
            hca_va: [0, 1],
            length: [0, 1, 1_u64 << 30],
            access_flags: [0, 2, 3, 5, 8, 9, 0x11, 0x21, 0x41, 0x81, 1 << 12, 1 << 20 | 1, 1 << 29 | 1, 1 << 30],
        }
        memory, write(Write::IB_USER_VERBS_CMD_DEREG_MR), 0, CORE, ib_uverbs_dereg_mr {
            mr_handle: [NO_HANDLE],
        }
        memory, write(Write::IB_USER_VERBS_CMD_DEALLOC_PD), 0, CORE, ib_uverbs_dealloc_pd {
            pd_handle: [NO_HANDLE],
        }
        cq, create_cq, 0, Cq::UVERBS_ATTR_CREATE_CQ_CQE.0, Scalar {
            value: [0, 1, 1 << 23, u32::MAX],
        }
        cq, create_cq, 0, Cq::UVERBS_ATTR_CREATE_CQ_COMP_VECTOR.0, Scalar {
            value: [0, 1000],
        }
        datagrams, create_qp, 0, CORE, ib_uverbs_create_qp {
            pd_handle: [NO_HANDLE],
            send_cq_handle: [NO_HANDLE],
            recv_cq_handle: [NO_HANDLE],
            is_srq: [1],
            qp_type: [0, 1, 5, 10, 77],
            max_send_wr: [1 << 20],
            max_recv_wr: [1 << 20],
            max_send_sge: [1000],
            max_recv_sge: [1000],
            max_inline_data: [1 << 16],
            sq_sig_all: [1],
        }
        datagrams, modify_qp, 0, CORE, ib_uverbs_modify_qp {
            qp_handle: [NO_HANDLE],
            qp_state: [0, 2, 3, 6, 7, 200],
            port_num: [0, 3],
            pkey_index: [1, 200],
            qkey: [0, 1_u32 << 31],
            attr_mask: [0, 1, to_init & !Mask::IBV_QP_QKEY.bits(), to_init | Mask::IBV_QP_PATH_MTU.bits(), to_init | 1 << 30],
        }
        datagrams, modify_qp, 1, CORE, ib_uverbs_modify_qp {
            qp_state: [0, 1, 3, 4, 5, 6],
            attr_mask: [0, 1 | Mask::IBV_QP_QKEY.bits(), 1 | Mask::IBV_QP_CUR_STATE.bits()],
        }
        datagrams, modify_qp, 2, CORE, ib_uverbs_modify_qp {
            qp_state: [1, 2, 4],
            sq_psn: [u32::MAX],
            attr_mask: [1],
        }
        datagrams, write(Write::IB_USER_VERBS_CMD_QUERY_QP), 0, CORE, ib_uverbs_query_qp {
            qp_handle: [NO_HANDLE],
            attr_mask: [0, Mask::IBV_QP_CAP.bits(), Mask::IBV_QP_AV.bits()],
        }
        datagrams, write(Write::IB_USER_VERBS_CMD_DESTROY_QP), 0, CORE, ib_uverbs_destroy_qp {
            qp_handle: [NO_HANDLE],
        }
        datagrams, write(Write::IB_USER_VERBS_CMD_DESTROY_CQ), 0, CORE, ib_uverbs_destroy_cq {
            cq_handle: [NO_HANDLE],
        }
    }
}

fn for_dmabufs() -> Vec<Probe> {
    type Attribute = uverbs_attrs_reg_dmabuf_mr_cmd_attr_ids;
    /// It is open, and no dma-buf.
    const STANDARD_OUTPUT: u32 = 1;
    let register = Command::Method(
        uverbs_default_objects::UVERBS_OBJECT_MR.0,
        uverbs_methods_mr::UVERBS_METHOD_REG_DMABUF_MR.0,
    );
    probes! {
        dmabuf, register, 0, Attribute::UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE.0, Wide {
            value: [NO_HANDLE],
        }
        dmabuf, register, 0, Attribute::UVERBS_ATTR_REG_DMABUF_MR_OFFSET.0, Wide {
            value: [0, 1, 0x2000, 0x3000, u64::MAX - 0xfff],
        }
        dmabuf, register, 0, Attribute::UVERBS_ATTR_REG_DMABUF_MR_LENGTH.0, Wide {
            value: [0, 1, 0x3000, 0x3001, u64::MAX],
        }
        dmabuf, register, 0, Attribute::UVERBS_ATTR_REG_DMABUF_MR_IOVA.0, Wide {
            value: [0, 1, 1_u64 << 63],
        }
        dmabuf, register, 0, Attribute::UVERBS_ATTR_REG_DMABUF_MR_FD.0, Scalar {
            value: [STANDARD_OUTPUT, 1000, u32::MAX],
        }
        dmabuf, register, 0, Attribute::UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS.0, Scalar {
            value: [0, 2, 3, 5, 8, 9, 0x11, 0x21, 0x41, 0x81, 0x101, 1 << 20 | 1, 1 << 21 | 1],
        }
    }
}

fn for_mellanox() -> Vec<Probe> {
    let modify_qp = write(Write::IB_USER_VERBS_CMD_MODIFY_QP);
    probes! {
        window, write(Write::IB_USER_VERBS_CMD_ALLOC_MW), 0, CORE, ib_uverbs_alloc_mw {
            pd_handle: [NO_HANDLE],
            mw_type: [0, 1, 3],
        }
        cq, write(Write::IB_USER_VERBS_CMD_RESIZE_CQ), 0, CORE, ib_uverbs_resize_cq {
            cq_handle: [NO_HANDLE],
            cqe: [0, 100, 1 << 23],
        }
        srq, write(Write::IB_USER_VERBS_CMD_CREATE_SRQ), 0, CORE, ib_uverbs_create_srq {
            pd_handle: [NO_HANDLE],
            max_wr: [1, 1 << 20],
            max_sge: [0, 1000],
        }
        srq, write(Write::IB_USER_VERBS_CMD_MODIFY_SRQ), 0, CORE, ib_uverbs_modify_srq {
            srq_handle: [NO_HANDLE],
            attr_mask: [0, 1, 3, 4],
            srq_limit: [0, 1 << 20],
        }
        datagrams, write(Write::IB_USER_VERBS_CMD_ATTACH_MCAST), 0, CORE, ib_uverbs_attach_mcast {
            qp_handle: [NO_HANDLE],
            mlid: [0, 4, 0xffff],
        }
        datagrams, write(Write::IB_USER_VERBS_CMD_DETACH_MCAST), 0, CORE, ib_uverbs_detach_mcast {
            mlid: [0xc002],
        }
        connection, modify_qp, 0, CORE, ib_uverbs_modify_qp {
            qp_access_flags: [0, 0x1f, 1 << 30],
        }
        connection, modify_qp, 1, CORE, ib_uverbs_modify_qp {
            path_mtu: [0, 1, 6],
            max_dest_rd_atomic: [0, 17, 255],
            min_rnr_timer: [255],
            dest_qp_num: [0, u32::MAX],
            rq_psn: [u32::MAX],
            dest.port_num: [0, 3],
            dest.is_global: [0, 1],
            dest.sgid_index: [7, 200],
            dest.sl: [15, 255],
            dest.static_rate: [1, 2, 26],
            dest.dlid: [0],
        }
        connection, modify_qp, 2, CORE, ib_uverbs_modify_qp {
            max_rd_atomic: [0, 17, 255],
            timeout: [0, 255],
            retry_cnt: [255],
            rnr_retry: [255],
        }
    }
}

fn for_vendor(vendor: &str) -> Vec<Probe> {
    let create_cq = Command::Method(
        uverbs_default_objects::UVERBS_OBJECT_CQ.0,
        uverbs_methods_cq::UVERBS_METHOD_CQ_CREATE.0,
    );
    let create_qp = write(Write::IB_USER_VERBS_CMD_CREATE_QP);
    match vendor {
        "mlx5" => probes! {
            cq, create_cq, 0, DRIVER, mlx5_ib_create_cq {
                buf_addr: [0x1000],
                db_addr: [0x1000],
                cqe_size: [0, 32],
                cqe_comp_en: [1],
                flags: [0x80],
                reserved0: [1],
            }
            connection, create_qp, 0, DRIVER, mlx5_ib_create_qp {
                buf_addr: [0x1000],
                db_addr: [0x1000],
                sq_wqe_count: [3, 1 << 20],
                rq_wqe_shift: [40],
                flags: [1 << 30],
                uidx: [1 << 24],
            }
        },
        "mlx4" => probes! {
            cq, create_cq, 0, DRIVER, mlx4_ib_create_cq {
                buf_addr: [0x1000],
                db_addr: [0x1000],
            }
            connection, create_qp, 0, DRIVER, mlx4_ib_create_qp {
                buf_addr: [0x1000],
                db_addr: [0x1000],
                log_sq_bb_count: [20, 200],
                log_sq_stride: [5, 11],
                inl_recv_sz: [1 << 16],
            }
            connection, create_qp, 0, CORE, ib_uverbs_create_qp {
                qp_type: [9],
            }
        },
        _ => probes! {
            cq, create_cq, 0, DRIVER, efa_ibv_create_cq {
                comp_mask: [1],
                cq_entry_size: [0, 8],
                num_sub_cqs: [0, 3],
            }
            datagrams, create_qp, 0, DRIVER, efa_ibv_create_qp {
                comp_mask: [1],
                sq_ring_size: [64, 1 << 30],
                rq_ring_size: [48],
            }
            datagrams, write(Write::IB_USER_VERBS_CMD_CREATE_AH), 0, CORE, ib_uverbs_create_ah {
                pd_handle: [NO_HANDLE],
                attr.port_num: [0, 2],
                attr.is_global: [0],
                attr.grh.sgid_index: [1],
            }
        },
    }
}

fn for_ethernet() -> Vec<Probe> {
    let create_flow =
        Command::Write(IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_FLOW as u32);
    probes! {
        frames, create_flow, 0, CORE, ib_uverbs_create_flow {
            comp_mask: [1],
            qp_handle: [NO_HANDLE],
            flow_attr.priority: [3, 100, 0x1000],
            flow_attr.num_of_specs: [0, 2, 200],
            flow_attr.size: [4, 0x1000],
            flow_attr.port: [0, 3],
            flow_attr.flags: [1 << 10],
        }
    }
}

/// The simulator plays the newest kernel, and Linux 6.1 answers a few probes otherwise.
fn is_an_old_kernels_answer(card: &Card, probe: &str, errno: i32) -> bool {
    // It says `EINVAL` to these, for `EOPNOTSUPP`.
    const PROBES: [&str; 3] = [
        "ib_uverbs_reg_mr.access_flags = 0x41",
        "efa_ibv_create_cq.comp_mask = 0x1",
        "efa_ibv_create_qp.comp_mask = 0x1",
    ];
    let has_other_errno = errno == libc::EINVAL && PROBES.iter().any(|end| probe.ends_with(end));
    let makes_empty_cq =
        errno == 0 && card.vendor == "mlx5" && probe == "cq, command 1: Scalar.value = 0x0";
    let lacks_rdma_write = errno == libc::EOPNOTSUPP
        && card.is_efa()
        && probe.ends_with("ib_uverbs_reg_mr.access_flags = 0x3");
    kernel() <= [6, 1] && (has_other_errno || makes_empty_cq || lacks_rdma_write)
}

fn differences(card: &Card, port: Port) -> Vec<String> {
    let mut probes = for_every_card();
    probes.extend(for_vendor(&card.vendor));
    probes.extend(for_mellanox().into_iter().filter(|_| !card.is_efa()));
    // Debian's Linux 6.1 has no heap to take a dma-buf from.
    probes.extend(for_dmabufs().into_iter().filter(|_| kernel() > [6, 1]));
    probes.extend(for_ethernet().into_iter().filter(|_| port.is_roce()));
    let (real, count) = (find_device(&card.device()).unwrap(), probes.len());
    let mut refused = 0;
    let differing = probes.into_iter().filter_map(|Probe { name, calls, change }| {
        let (simulator, simulated_port) = simulator(card, port);
        let [real, simulated] = [(&real, port.number), (&simulator.device_info(), simulated_port)]
            .map(|(device, port)| outcome(device, &change, |device| drop(calls(device, port))));
        let [real, simulated] =
            [real, simulated].map(|errno| errno.unwrap_or_else(|| panic!("{name} was not sent")));
        refused += usize::from(real != 0);
        (real != simulated && !is_an_old_kernels_answer(card, &name, real))
            .then(|| format!("{} {name}: errno {real}, simulated {simulated}", port.name))
    });
    let differing = differing.collect();
    println!("{}: {count} changed commands, of which the real kernel refused {refused}", port.name);
    differing
}

#[test]
fn bad_set_up_calls_end_alike() {
    let card = Card::get();
    let found = Vec::from_iter(card.ports.iter().flat_map(|&port| differences(&card, port)));
    // Some get as far as the firmware, and the drivers log what that refuses.
    card.expect_violations(&["command", "state"]);
    card.warnings();
    assert!(found.is_empty(), "{found:#?}");
}
