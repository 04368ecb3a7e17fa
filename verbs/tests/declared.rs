//! What a provider does not declare is absent or refused, however the provider is reached.
#![cfg(all(feature = "efa", feature = "mlx5"))]
#![allow(unsafe_code)] // Posting requests that name no memory, and a provider.

use std::sync::Arc;

use rdma_verbs::efa::{Efa, Srd};
use rdma_verbs::mlx5::Mlx5;
use verbs_core::fields::{PathBits, Selection, Sl, SrcQp};
use verbs_core::provider::*;
use verbs_core::*;
use verbs_sim::Simulator;

fn efa_has_no_service_level_or_path_bits<P: Provider>(provider: &str) {
    let simulator = Simulator::new("sim:efa").unwrap();
    let device = Device::<P>::open(&simulator.device_info().with_provider(provider)).unwrap();
    let pd = device.alloc_pd().unwrap();
    let mut cq = device.cq(256).fields::<(SrcQp, Sl, PathBits)>().create().unwrap();
    assert_eq!(cq.available_fields(), WcFlags::SRC_QP);
    let mut qp = pd.datagram_qp::<Srd, _>(cq.handle(), 7).create().unwrap().activate().unwrap();
    let ah = pd.create_ah(&qp.route_to(&qp.endpoint().unwrap().address).unwrap()).unwrap();
    let to = Destination { ah: &ah, qp_num: qp.number(), qkey: 7 };
    let send = Request::send(2, &[]).to(to);

    // SAFETY: no request names memory, and `ah` outlives them.
    unsafe {
        for (request, error) in [
            (send.fenced(), PostError::Unsupported),
            (Request::send_with_invalidate(2, &[], 1).to(to), PostError::Unsupported),
            (Request::send(2, &[]), PostError::WrongDestination),
        ] {
            assert_eq!(qp.send_queue().post(request), Err(error));
            assert_eq!(qp.send_queue().batch().post(request), Err(error));
            assert_eq!(qp.send_queue().post_all([request]).unwrap_err().error, error);
        }
        for _ in 0..2 {
            qp.recv_queue().post(1, &[]).unwrap();
            qp.send_queue().post(send).unwrap();
        }
    }
    simulator.step();
    let mut slots = [Slot::default(); 2];
    assert_eq!(cq.poll_into(&mut slots), Ok(2));
    let mut all = Vec::from_iter(slots.iter().map(|slot| *slot.get().unwrap()));
    cq.poll(2, |entry| all.push(*entry.unwrap())).unwrap();
    all.retain(|wc| wc.opcode().is_recv());
    let senders = Vec::from_iter(all.iter().map(|wc| (wc.src_qp(), wc.sl(), wc.path_bits())));
    assert_eq!(senders, [(Some(qp.number()), None, None); 2]);
}

#[test]
fn efa_named_inlined_and_registered() {
    rdma_verbs::register::<Efa>("outsider");
    efa_has_no_service_level_or_path_bits::<Efa>("efa");
    efa_has_no_service_level_or_path_bits::<rdma_verbs::Any>("efa");
    efa_has_no_service_level_or_path_bits::<rdma_verbs::Any>("outsider");
}

/// mlx5, declaring less than it has. Its queues would do anything that reached them.
#[derive(Debug)]
struct Modest<T>(T);

impl SendEngine for Modest<<Mlx5 as Provider>::SendQueue> {
    fn profile(&self, _: QpType) -> SendProfile {
        SendProfile::new(Operations::WRITE, SendFlags::SIGNALED)
    }

    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        // SAFETY: the caller keeps the same contract for this queue.
        unsafe { self.0.post(qp_type, request) }
    }

    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        // SAFETY: `last` came from this queue's latest post.
        unsafe { self.0.ring(last) }
    }
}

impl CqEngine for Modest<<Mlx5 as Provider>::Cq> {
    fn fields(&self) -> WcFlags {
        WcFlags::STANDARD
    }

    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        self.0.poll(fields, max, deliver)
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        self.0.purge(qp_num, gone);
    }
}

impl Control for Modest<Mlx5> {
    fn name(&self) -> &'static str {
        "modest"
    }

    unsafe fn uverbs(&self) -> Result<&Uverbs> {
        // SAFETY: the caller keeps the same contract for this channel.
        unsafe { self.0.uverbs() }
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        self.0.query_device()
    }

    fn alloc_pd(&self) -> Result<PdId> {
        self.0.alloc_pd()
    }

    fn qp_profile(&self, qp_type: QpType) -> Option<QpProfile> {
        let mut profile = QpProfile::standard(qp_type);
        profile.attributes -= QpAttributes::QKEY;
        profile.zero_copy_from = Some(16);
        Some(profile)
    }
}

// SAFETY: it passes each call on to mlx5, with only what that made.
unsafe impl Provider for Modest<Mlx5> {
    type Cq = Modest<<Mlx5 as Provider>::Cq>;
    type CqLink = <Mlx5 as Provider>::CqLink;
    type SendQueue = Modest<<Mlx5 as Provider>::SendQueue>;
    type RecvQueue = <Mlx5 as Provider>::RecvQueue;
    type Srq = <Mlx5 as Provider>::Srq;
    type SrqLink = <Mlx5 as Provider>::SrqLink;
    type CqOptions = ();
    type QpOptions = ();

    fn claims(info: &DeviceInfo) -> bool {
        Mlx5::claims(info)
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        Mlx5::open(info).map(Self)
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.clone()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, (): &()) -> Result<NewCq<Self::Cq, Self::CqLink>> {
        Ok(self.0.create_cq(spec, &Default::default())?.map(Modest, |link| link))
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Self::CqLink, Self::SrqLink>,
        (): &(),
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>> {
        Ok(self.0.create_qp(spec, links, &Default::default())?.map(Modest, |recv| recv))
    }
}

fn gets_only_what_it_declares<P: Provider>() {
    let simulator = Simulator::new("sim:mlx5").unwrap();
    let device = Device::<P>::open(&simulator.device_info().with_provider("modest")).unwrap();
    let refused = device.cq(8).wc_flags(WcFlags::TIMESTAMP).create().unwrap_err();
    assert_eq!(refused.to_string(), "cannot create a CQ: its completions lack timestamp");

    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(512).safe().create().unwrap());
    let refused = pd.ud_qp(cq.handle(), 7).create().unwrap_err();
    assert!(refused.to_string().ends_with("UD QPs have no QKEY attribute"), "{refused}");

    let qp = || pd.rc_qp(cq.handle()).create().unwrap();
    let ((mut qp, _peer), mut pool) = (qp().connect_pair(qp()).unwrap(), pd.pool(8, 16).unwrap());
    let target = pd.alloc_mr_with(16, Access::REMOTE_WRITE).unwrap();
    let mut write =
        |len| safe::Request::write(pool.copy(&[0; 16][..len]).unwrap(), target.remote());
    let requests = [write(16), write(15).unsignaled(), write(16).unsignaled(), write(1).fenced()];
    let requests = requests.into_iter().chain([safe::Request::send(pool.take().unwrap())]);
    let errors = requests.map(|request| qp.send_queue().post(request).err().map(|it| it.error()));
    let no = Some(PostError::Unsupported);
    assert_eq!(Vec::from_iter(errors), [None, None, no, no, no]);
    assert_eq!(simulator.violations(), []);
}

#[test]
fn a_provider_is_held_to_its_declarations() {
    rdma_verbs::register::<Modest<Mlx5>>("modest");
    gets_only_what_it_declares::<Modest<Mlx5>>();
    gets_only_what_it_declares::<rdma_verbs::Any>();
}
