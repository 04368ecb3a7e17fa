//! The control path. What is left out here is `Unsupported`.

use verbs_core::provider::*;
use verbs_core::transport::Mapping;
use verbs_core::*;

use crate::card::Region;
use crate::{Echo, abi};

impl Control for Echo {
    fn name(&self) -> &'static str {
        "echo"
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        let mut attr = DeviceAttr::default();
        (attr.ports, attr.max_mr_size, attr.max_cqe) = (1, u64::MAX, 1 << 16);
        (attr.max_qp_wr, attr.max_sge) = (1 << 14, abi::ECHO_MAX_SGE as u32);
        (attr.max_qp_rd_atom, attr.max_qp_init_rd_atom) = (16, 16);
        Ok(attr)
    }

    fn query_port(&self, _: u8) -> Result<PortAttr> {
        let mut attr = PortAttr::default();
        (attr.state, attr.lid, attr.max_msg_size) = (PortState::Active, 1, i32::MAX as u32);
        Ok(attr)
    }

    fn dma_memory(&self, size: usize) -> Result<Mapping> {
        Mapping::private(size, true).map_err(|error| Error::os("allocate memory", error))
    }

    fn alloc_pd(&self) -> Result<PdId> {
        Ok(PdId::new(self.card.lock().next_handle(), 0))
    }

    fn register(&self, spec: &MrSpec<'_>) -> Result<Keys> {
        let MrSource::Memory(start) = spec.source() else {
            return Err(Error::unsupported("register memory", "the card takes no dma-buf"));
        };
        let start = start.expose_provenance() as u64;
        let span = start..start + spec.size() as u64;
        let key =
            self.card.lock().register(Region { pd: spec.pd().handle, span, access: spec.access() });
        Ok(Keys::new(key, key, key))
    }

    fn modify_qp(&self, qp: u32, change: &QpChange) -> Result<()> {
        self.card.lock().modify_qp(qp, change);
        Ok(())
    }

    fn qp_state(&self, qp: u32) -> Result<QpState> {
        Ok(self.card.lock().qp(qp).state)
    }

    unsafe fn destroy(&self, _: ObjectKind, handle: u32) -> Result<()> {
        self.card.lock().destroy(handle);
        Ok(())
    }
}
