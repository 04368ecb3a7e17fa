//! Calls that the library lacks, made through its way out.
#![allow(unsafe_code)]

use bytemuck::{bytes_of, bytes_of_mut};
use rdma_verbs::provider::{Method, Vendor};
use rdma_verbs::{AsKernelObject, Device, Error, QpHandle, Result};
use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::ibv_qp_attr_mask;

const UAR: u32 = mlx5_ib_objects::MLX5_IB_OBJECT_UAR.0;

/// A doorbell page of mlx5's, as a program that rings doorbells from a GPU allocates.
pub struct Uar {
    device: Device,
    pub handle: u32,
    pub page_id: u32,
}

impl Uar {
    pub fn new(device: &Device) -> Result<Self> {
        type Attr = mlx5_ib_uar_alloc_attrs;
        const VERB: &str = "allocate a UAR";
        let kind = u64::from(mlx5_ib_uapi_uar_alloc_type::MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC.0);
        let (mut offset, mut size, mut page_id) = (0_u64, 0_u32, 0_u32);
        let mut method = Method::new(UAR, mlx5_ib_uar_obj_methods::MLX5_IB_METHOD_UAR_OBJ_ALLOC.0);
        method
            .object(Attr::MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE.0, 0)
            .input(Attr::MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE.0, bytes_of(&kind))
            .output(Attr::MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET.0, bytes_of_mut(&mut offset))
            .output(Attr::MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH.0, bytes_of_mut(&mut size))
            .output(Attr::MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID.0, bytes_of_mut(&mut page_id));
        // SAFETY: it touches no object of the library's, and no input holds an address.
        unsafe { method.call(device.uverbs()?, VERB) }?;
        let handle = method.handle(Attr::MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE.0);
        let handle = handle.ok_or_else(|| Error::bad_reply(VERB, "no handle"))?;
        Ok(Self { device: device.clone(), handle, page_id })
    }
}

impl Drop for Uar {
    fn drop(&mut self) {
        let mut method =
            Method::new(UAR, mlx5_ib_uar_obj_methods::MLX5_IB_METHOD_UAR_OBJ_DESTROY.0);
        method.object(
            mlx5_ib_uar_obj_destroy_attrs::MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE.0,
            self.handle,
        );
        // SAFETY: the object is ours, and there is no input.
        unsafe { method.call(self.device.uverbs().unwrap(), "free a UAR") }.unwrap();
    }
}

/// The number of the QP that `qp` is connected to.
pub fn peer_of(device: &Device, qp: &QpHandle) -> Result<u32> {
    const VERB: &str = "query a QP";
    let qp_handle =
        qp.kernel_object().handle().ok_or_else(|| Error::unsupported(VERB, "no handle"))?;
    let attr_mask = ibv_qp_attr_mask::IBV_QP_DEST_QPN.bits();
    let request = ib_uverbs_query_qp { qp_handle, attr_mask, ..Default::default() };
    let mut reply = ib_uverbs_query_qp_resp::default();
    let number = ib_uverbs_write_cmds::IB_USER_VERBS_CMD_QUERY_QP.0;
    // SAFETY: a query changes nothing, and holds no address.
    unsafe { device.uverbs()?.command(VERB, number, &request, &mut reply, Vendor::default()) }?;
    Ok(reply.dest_qp_num)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn an_object_of_our_own_takes_its_place_in_the_order_of_drops() -> Result<()> {
        let sim = verbs_sim::Simulator::new("sim:mlx5").unwrap();
        let device = Device::open(&sim.device_info())?;
        let (pd, mut cq) = (device.alloc_pd()?, device.cq(256).create()?);
        let (a, b) =
            pd.rc_qp(cq.handle()).create()?.connect_pair(pd.rc_qp(cq.handle()).create()?)?;
        assert_eq!((peer_of(&device, &a)?, peer_of(&device, &b)?), (b.number(), a.number()));

        let (uar, other) = (Arc::new(Uar::new(&device)?), Uar::new(&device)?);
        assert_ne!((uar.handle, uar.page_id), (other.handle, other.page_id));
        let (is_alive, qp) = (Arc::downgrade(&uar), a.kernel_object());
        qp.keep(uar);
        drop((a, b, pd, device));
        cq.poll(0, |_| ())?;
        assert!(is_alive.upgrade().is_some(), "the QP exists for as long as we hold it");
        drop(qp);
        assert!(is_alive.upgrade().is_none());
        assert_eq!(sim.violations(), []);
        Ok(())
    }
}
