//! Which device, port and GID a command uses: those that the user names, and otherwise those that
//! work and that the kernel's routing to the peer implies.

mod routing;
mod site;
mod traffic;

use std::rc::Rc;

use anyhow::{Result, bail, ensure};

pub(crate) use self::routing::Toward;
pub(crate) use self::site::Site;
pub(crate) use self::traffic::Traffic;
use crate::hosts::Role;
use crate::opened::{DEFAULT_SIMULATOR, Opened};
use crate::{Usage, complain};

/// The options that say where on a device traffic goes.
#[derive(clap::Args)]
pub(crate) struct Place {
    /// The device, such as mlx5_0 or sim:mlx4 [default: the one that leads to the peer, else the
    /// first usable one, else sim:mlx4]
    #[arg(short, long, alias = "ib-dev")]
    pub(crate) device: Option<String>,
    /// The device's port. Without this, another is taken if it alone works or leads to the peer
    /// [default: 1]
    #[arg(short, long)]
    ib_port: Option<u8>,
    /// The index of the GID to send from [default: the one that leads to the peer, else the best;
    /// none on InfiniBand]
    #[arg(short, long, alias = "gid-idx")]
    pub(crate) gid_index: Option<u32>,
}

impl Place {
    /// Whether the user's words allow this port of this device.
    pub(crate) fn admits(&self, device: &str, port: u8) -> bool {
        self.device.as_deref().is_none_or(|named| named == device)
            && self.ib_port.is_none_or(|named| named == port)
    }

    /// The active ports that the user's words allow and that `suits` accepts. It says which it passes
    /// over. With no peer to route to, it stops at the first.
    pub(crate) fn survey(
        &self,
        role: &Role,
        traffic: &Traffic,
        suits: impl Fn(&Site) -> Result<()>,
    ) -> Result<Sites> {
        let (mut usable, mut unusable) = (Vec::new(), Vec::new());
        'devices: for opened in self.open(role)? {
            let ports = self.ib_port.map_or(1..=opened.device.attr().ports, |port| port..=port);
            for port in ports {
                let site = Site::new(opened.clone(), port, self.gid_index, traffic);
                match site.and_then(|site| suits(&site).map(|()| site)) {
                    Ok(site) => usable.push(site),
                    Err(error) if crate::is_out_of_descriptors(&error) => return Err(error),
                    Err(error) => unusable.push((name_of(&opened, port), error)),
                }
                if !usable.is_empty() && !role.is_remote() {
                    break 'devices;
                }
            }
        }
        Sites::among(usable, unusable)
    }

    /// The named device, or each that opens, or else a simulated one if that will do.
    fn open(&self, role: &Role) -> Result<Vec<Rc<Opened>>> {
        if let Some(name) = &self.device {
            let opened = Opened::named(name)?;
            if opened.simulator.is_some() && role.is_remote() {
                bail!(Usage("a simulated device reaches no other process; name a real one".into()));
            }
            return Ok(vec![opened.into()]);
        }
        let (mut opened, mut closed) = (Vec::new(), Vec::new());
        for info in rdma_verbs::try_devices()? {
            match Opened::real(&info) {
                Ok(device) => opened.push(Rc::new(device)),
                Err(error) if crate::is_out_of_descriptors(&error) => return Err(error),
                Err(error) => closed.push((info, error)),
            }
        }
        if opened.is_empty() && role.is_remote() {
            ensure!(!closed.is_empty(), Usage(NO_DEVICE.into()));
            return Err(crate::foremost(closed.into_iter().map(|(_, error)| error).collect()));
        }
        for (info, error) in closed {
            complain!("passing over {}: {error}", info.name());
        }
        if opened.is_empty() {
            opened.push(Opened::named(DEFAULT_SIMULATOR)?.into());
        }
        Ok(opened)
    }
}

const NO_DEVICE: &str = "this machine has no RDMA device, and a simulated one reaches no other \
    process; load its driver, or make a software one with `rdma link add rxe0 type rxe netdev INTERFACE`";

/// The ports that a command can use, in the order of their names. There is at least one.
pub(crate) struct Sites(Vec<Site>);

fn name_of(opened: &Opened, port: u8) -> String {
    format!("port {port} of {}", opened.device.name())
}

impl Sites {
    /// Says why each unusable port is passed over, and fails as the first did if none is usable.
    fn among(usable: Vec<Site>, mut unusable: Vec<(String, anyhow::Error)>) -> Result<Self> {
        let verdict = (usable.is_empty() && !unusable.is_empty()).then(|| unusable.remove(0).1);
        for (port, error) in unusable {
            complain!("passing over {port}: {error:#}");
        }
        ensure!(verdict.is_some() || !usable.is_empty(), "the device has no port");
        verdict.map_or(Ok(Self(usable)), Err)
    }

    pub(crate) fn all(&self) -> &[Site] {
        &self.0
    }

    /// The place for both ends.
    pub(crate) fn first(mut self) -> Site {
        self.0.swap_remove(0).sending(None)
    }

    /// The place that leads to a peer, or the first if none is known to.
    pub(crate) fn toward(mut self, peer: &Toward) -> Result<Site> {
        if let Some(is_iwarp) = peer.is_iwarp {
            self.0.retain(|site| site.device().is_iwarp() == is_iwarp);
            ensure!(!self.0.is_empty(), "only one of the two devices speaks iWARP");
        }
        // A link may have gone down or been renumbered while a server waited.
        let (mut usable, mut unusable) = (Vec::new(), Vec::new());
        for site in &self.0 {
            match site.afresh() {
                Ok(site) => usable.push(site),
                Err(error) => unusable.push((name_of(&site.opened, site.port), error)),
            }
        }
        let Self(mut sites) = Self::among(usable, unusable)?;
        let chosen = if sites.len() > 1 { peer.choose(&sites) } else { None };
        Ok(sites.swap_remove(chosen.unwrap_or(0)).sending(Some(peer)))
    }
}
