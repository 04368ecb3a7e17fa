//! Two simulated devices that are alike: one under our provider, and one under rdma-core's. The
//! stock side has its objects from the libibverbs provider, and C is called on their pointers.

use std::ffi::c_void;

use verbs_core::*;
use verbs_libibverbs::Libibverbs;
use verbs_sim::{Config, Simulator, Trace};

pub(crate) type Object = *mut c_void;

pub(crate) const SIZE: usize = 4096;

/// What both sides make in the same way. Their regions have the same iova.
pub(crate) struct Side<P: Provider> {
    pub(crate) sim: Simulator,
    pub(crate) pd: Pd<P>,
    pub(crate) cq: Cq<P>,
    pub(crate) mr: Mr,
}

impl<P: Provider> Side<P> {
    fn new(sim: Simulator, info: &DeviceInfo) -> Result<Self> {
        let device = Device::<P>::open(info)?;
        let (pd, cq) = (device.alloc_pd()?, device.cq(64).create()?);
        let mut mr =
            pd.mr(SIZE, Access::REMOTE | Access::RELAXED_ORDERING).iova(1 << 32).alloc()?;
        mr.write(0, &Vec::from_iter((0..SIZE).map(|at| (at % 251) as u8)));
        sim.take_trace();
        Ok(Self { sim, pd, cq, mr })
    }

    /// Lets the device work, and returns the WQEs that it took up and the region's bytes.
    pub(crate) fn step(&self) -> (Vec<Vec<u8>>, Vec<u8>) {
        self.sim.step();
        let wqes = self.sim.take_trace().into_iter().filter_map(|entry| match entry {
            Trace::Send { wqe, .. } => Some(wqe),
            _ => None,
        });
        let mut bytes = vec![0; SIZE];
        self.mr.read(0, &mut bytes);
        (wqes.collect(), bytes)
    }
}

pub(crate) fn sides<P: Provider>(model: &str) -> Result<(Side<P>, Side<Libibverbs>)> {
    let config = Config::new(model).unwrap().lockstep(true);
    let [first, second] = [(); 2].map(|()| Simulator::with_config(config.clone()).unwrap());
    let (info, name) = (second.device_info(), verbs_preload::install(second.clone()));
    // SAFETY: only the name differs.
    let info =
        unsafe { DeviceInfo::new(name, info.driver_id(), info.abi_version(), info.node().clone()) };
    Ok((Side::new(first.clone(), &first.device_info())?, Side::new(second, &info)?))
}

pub(crate) fn pointer(object: &impl AsKernelObject) -> Object {
    object.kernel_object().library_pointer().unwrap().as_ptr()
}
