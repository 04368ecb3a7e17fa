//! The hardware providers and their kinds of QP, made to look alike.
#![allow(unsafe_code)] // Every test posts addresses of this process, as the copying options need.

use verbs_core::kind::{Kind, Rc, Ud};
use verbs_core::level::Level;
use verbs_core::state::{Init, Ready};
use verbs_core::{Ah, CqHandle, Destination, Pd, Provider, Qp, QpBuilder, QpHandle, Result};
use verbs_efa::{Efa, Srd};
use verbs_mlx4::Mlx4;
use verbs_mlx5::Mlx5;
use verbs_sim::{Config, Simulator};

const QKEY: u32 = 7;

/// A provider that has a model.
pub trait Hardware: Provider {
    /// Its reliable kind of QP.
    type Reliable: Service;

    /// Devices and kernels that take it down different paths. The first is the newest.
    fn configs() -> Vec<Config>;

    /// Options with which the poller copies short messages, if it has any.
    fn copying(_with_srq: bool) -> Self::QpOptions {
        Default::default()
    }

    /// Options for longer entries, if it has any.
    fn wide() -> Self::CqOptions {
        Default::default()
    }
}

/// A device with guard pages.
pub fn simulate(config: &Config) -> Simulator {
    Simulator::with_config(config.clone().guard_pages(true)).expect("the model has these settings")
}

fn model(name: &str) -> Config {
    Config::new(name).expect("it is built in")
}

impl Hardware for Mlx4 {
    type Reliable = Rc;

    fn configs() -> Vec<Config> {
        vec![model("sim:mlx4"), model("sim:mlx4").ioctl(false).abi_version(3).cqe_size(32)]
    }

    fn copying(with_srq: bool) -> Self::QpOptions {
        // SAFETY: every test posts addresses of this process, which it keeps.
        unsafe { Self::QpOptions::default().inline_receive(if with_srq { 0 } else { 64 }) }
    }
}

impl Hardware for Mlx5 {
    type Reliable = Rc;

    fn configs() -> Vec<Config> {
        let newest = model("sim:mlx5");
        vec![newest.clone(), newest.clone().ioctl(false).cqe_version(0), newest.high_uars(true)]
    }

    fn copying(_: bool) -> Self::QpOptions {
        // SAFETY: every test posts addresses of this process, which it keeps.
        unsafe { Self::QpOptions::default().scatter_responses_to_cqe() }
    }

    fn wide() -> Self::CqOptions {
        Self::CqOptions::default().wide_entries()
    }
}

impl Hardware for Efa {
    type Reliable = Srd;

    fn configs() -> Vec<Config> {
        let old = verbs_sim::Efa::default().sub_cqs(1).events(false).writes(false);
        vec![model("sim:efa").cq_commands(false), Config::with_driver("sim:efa", old).ioctl(false)]
    }
}

/// A kind of QP that sends to one peer, by connection or by address.
pub trait Service: Kind + Sized {
    /// Whether each request names its destination.
    const ADDRESSED: bool;

    /// Starts on one.
    fn builder<P: Provider, L: Level>(pd: &Pd<P>, cq: CqHandle<P, L>) -> QpBuilder<P, Self, L>;

    /// Makes it ready to send to `peer`.
    fn start<P: Provider, L: Level>(
        qp: Qp<P, Self, Init, L>,
        peer: &verbs_core::Endpoint,
    ) -> Result<Qp<P, Self, Ready, L>>;

    /// Makes it ready to send to itself.
    fn looped<P: Provider, L: Level>(qp: Qp<P, Self, Init, L>) -> Result<Qp<P, Self, Ready, L>> {
        let own = qp.endpoint()?;
        Self::start(qp, &own)
    }

    /// What a request for `peer` must name.
    fn destination<'a>(ah: &'a Ah, peer: &QpHandle) -> Option<Destination<'a>> {
        Self::ADDRESSED.then_some(Destination { ah, qp_num: peer.number(), qkey: QKEY })
    }
}

impl Service for Rc {
    const ADDRESSED: bool = false;

    fn builder<P: Provider, L: Level>(pd: &Pd<P>, cq: CqHandle<P, L>) -> QpBuilder<P, Self, L> {
        pd.rc_qp(cq)
    }

    fn start<P: Provider, L: Level>(
        qp: Qp<P, Self, Init, L>,
        peer: &verbs_core::Endpoint,
    ) -> Result<Qp<P, Self, Ready, L>> {
        qp.connect(peer)
    }
}

macro_rules! datagrams {
    ($($kind:ty),*) => {$(
        impl Service for $kind {
            const ADDRESSED: bool = true;

            fn builder<P: Provider, L: Level>(pd: &Pd<P>, cq: CqHandle<P, L>) -> QpBuilder<P, Self, L> {
                pd.datagram_qp(cq, QKEY)
            }

            fn start<P: Provider, L: Level>(
                qp: Qp<P, Self, Init, L>,
                _: &verbs_core::Endpoint,
            ) -> Result<Qp<P, Self, Ready, L>> {
                qp.activate()
            }
        }
    )*};
}

datagrams!(Ud, Srd);
