//! What differs between RC, UC and UD.

use anyhow::{Result, bail};
use rdma_verbs::kind::{Kind, Rc, Uc, Ud};
use rdma_verbs::state::Init;
use rdma_verbs::{Endpoint, Established, Qp, QpBuilder};

use super::Args;
use super::player::{Kit, Player, QKEY};
use crate::place::Site;

/// An end that does not know its peer yet.
pub(super) struct Seat<K> {
    pub(super) qp: Qp<K, Init>,
    kit: Kit,
}

impl<K: Transport> Seat<K> {
    pub(super) fn new(site: &Site, args: &Args) -> Result<Self> {
        let kit = Kit::new(site.device(), args)?;
        let mut qp = site.place(K::builder(&kit)).recv_depth(args.rx_depth).create()?;
        (0..args.rx_depth).try_for_each(|_| kit.post_receive(qp.recv_queue()))?;
        Ok(Self { qp, kit })
    }
}

pub(super) trait Transport: Kind + Sized {
    fn builder(kit: &Kit) -> QpBuilder<Self>;
    fn meet(seat: Seat<Self>, site: &Site, peer: &Endpoint) -> Result<Player<Self>>;

    fn meet_locally([a, b]: [Seat<Self>; 2], site: &Site) -> Result<[Player<Self>; 2]> {
        let (to_a, to_b) = (a.qp.endpoint()?, b.qp.endpoint()?);
        Ok([Self::meet(a, site, &to_b)?, Self::meet(b, site, &to_a)?])
    }

    /// Meets through the connection manager, as iWARP must.
    fn meet_through(
        _: Seat<Self>,
        _: impl FnOnce(Qp<Rc, Init>) -> Result<Established>,
    ) -> Result<Player<Self>> {
        bail!("iWARP has no {} QPs", Self::TYPE)
    }
}

impl Transport for Rc {
    fn builder(kit: &Kit) -> QpBuilder<Rc> {
        kit.pd.rc_qp(kit.cq.handle())
    }

    fn meet(Seat { qp, kit }: Seat<Rc>, site: &Site, peer: &Endpoint) -> Result<Player<Rc>> {
        Ok(Player::new(site.connect(qp, peer, &site.traffic.tuning())?, kit))
    }

    fn meet_locally([a, b]: [Seat<Rc>; 2], site: &Site) -> Result<[Player<Rc>; 2]> {
        let [to_b, to_a] = site.connect_pair([a.qp, b.qp], &site.traffic.tuning())?;
        Ok([(to_b, a.kit), (to_a, b.kit)]
            .map(|((qp, connection), kit)| Player::new(qp, kit).keeping(connection)))
    }

    fn meet_through(
        Seat { qp, kit }: Seat<Rc>,
        connect: impl FnOnce(Qp<Rc, Init>) -> Result<Established>,
    ) -> Result<Player<Rc>> {
        let (qp, connection) = connect(qp)?;
        Ok(Player::new(qp, kit).keeping(Some(connection)))
    }
}

impl Transport for Uc {
    fn builder(kit: &Kit) -> QpBuilder<Uc> {
        kit.pd.uc_qp(kit.cq.handle())
    }

    fn meet(Seat { qp, kit }: Seat<Uc>, site: &Site, peer: &Endpoint) -> Result<Player<Uc>> {
        Ok(Player::new(site.connect(qp, peer, &site.traffic.tuning())?, kit))
    }
}

impl Transport for Ud {
    fn builder(kit: &Kit) -> QpBuilder<Ud> {
        kit.pd.ud_qp(kit.cq.handle(), QKEY)
    }

    fn meet(Seat { qp, kit }: Seat<Ud>, site: &Site, peer: &Endpoint) -> Result<Player<Ud>> {
        let ah = site.address(&kit.pd, &qp, &peer.address)?;
        Ok(Player::new(qp.activate()?, kit).addressing(ah, peer.qp_num))
    }
}
