//! The dynamically connected transport (DC): its two kinds of QP, and what each is declared to have.

use verbs_core::kind::{Initiator, Kind, Target, Unconnected};
use verbs_core::provider::{Operations, QpAttributes, QpProfile, SendFlags, SendProfile};
use verbs_core::{Access, QpType};

/// A DC initiator: a QP that sends, writes, reads and does atomics as an RC QP does, but whose
/// requests each name a [`Dct`]. Their `qkey` is that target's key.
///
/// It corresponds to `MLX5DV_DCTYPE_DCI` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::safe::Request;
/// use verbs_core::{Access, Destination};
/// use verbs_mlx5::{Dci, Dct};
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).safe().create()?;
/// # let mut pool = pd.pool(2, 4096)?;
/// const KEY: u32 = 0x5eed;
/// let srq = pd.srq(16).create_safe(cq.handle())?;
/// let target = pd.target_qp::<Dct, _>(cq.handle(), KEY).safe_srq(srq.handle()).listen()?;
/// let inbox = pd.alloc_region(4096, Access::REMOTE_WRITE)?;
///
/// let mut initiator = pd.initiator_qp::<Dci, _>(cq.handle()).create()?.activate()?;
/// let peer = target.endpoint()?;
/// let ah = pd.create_ah(&initiator.route_to(&peer.address)?)?;
/// let to = Destination { ah: &ah, qp_num: peer.qp_num, qkey: KEY };
/// initiator.send_queue().post(Request::write(pool.copy(b"hello")?, inbox.remote()).to(to))?;
/// # simulator.step();
/// assert_eq!(cq.poll(16, |outcome, _buffer| assert!(outcome.is_ok()))?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[doc(alias = "MLX5DV_DCTYPE_DCI")]
pub enum Dci {}

impl Kind for Dci {
    const TYPE: QpType = QpType::Driver("DCI");
}

impl Unconnected for Dci {}
impl Initiator for Dci {}

/// A DC target: a QP that serves every [`Dci`] that gives its key. It cannot be flushed or reset.
///
/// It corresponds to `MLX5DV_DCTYPE_DCT` in C.
#[derive(Debug)]
#[doc(alias = "MLX5DV_DCTYPE_DCT")]
pub enum Dct {}

impl Kind for Dct {
    const TYPE: QpType = QpType::Driver("DCT");
}

impl Target for Dct {}

/// The requests of an initiator, or of a target, which has none.
#[inline(always)]
pub(crate) fn send_profile(is_initiator: bool) -> SendProfile {
    let operations = if is_initiator {
        Operations::TRANSFERS | Operations::ATOMICS
    } else {
        Operations::empty()
    };
    let flags = SendFlags::SIGNALED | SendFlags::FENCE | SendFlags::SOLICITED;
    SendProfile::new(operations, flags).addressed(true)
}

/// Gives `None` for a type that is not DC.
pub(crate) fn qp_profile(qp_type: QpType) -> Option<QpProfile> {
    use QpAttributes as Has;
    let both = Has::PORT | Has::PKEY_INDEX | Has::ROUTE | Has::MTU;
    let retries = Has::ACK_TIMEOUT | Has::RETRIES | Has::RNR_RETRIES;
    let mut profile = QpProfile::standard(QpType::Rc);
    if qp_type == Dci::TYPE {
        profile.attributes = both | retries | Has::SEND_PSN | Has::MAX_READS_ISSUED;
        profile.peer_access = Access::empty();
    } else if qp_type == Dct::TYPE {
        profile.attributes = both | Has::ACCESS | Has::RNR_TIMER;
    } else {
        return None;
    }
    Some(profile)
}
