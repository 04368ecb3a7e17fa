//! The timeouts, retry counts and priorities of a connection.

use super::{DeviceAttr, Error, LinkLayer, Result, Route, at_most};

const CONNECT: &str = "connect a QP";

/// The timeouts, retry counts and priorities of a connection. Start from the default, and change
/// its fields or call the methods of the same names.
///
/// # Examples
///
/// ```
/// use verbs_core::Tuning;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let cq = device.cq(256).create()?;
/// # let qp = pd.rc_qp(cq.handle()).create()?;
/// # let peer = qp.endpoint()?;
/// let tuning = Tuning::default().ack_timeout(18).rnr_retries(0).max_reads(16);
/// let qp = qp.connect_with(&peer, &tuning)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// How long to wait for an acknowledgement, as 4.096 µs × 2^n with n up to 31. 0 means for
    /// ever. The default is 14, or 67 ms. C calls it `timeout`.
    pub ack_timeout: u8,
    /// How often to resend when no acknowledgement comes: up to 7, which is the default. C calls it
    /// `retry_cnt`.
    pub retries: u8,
    /// How often to resend to a peer that has no receive posted. 7, the default, means for ever. C
    /// calls it `rnr_retry`.
    pub rnr_retries: u8,
    /// How long the peer should wait before it resends when we have no receive posted, in
    /// InfiniBand's code of up to 31. The default is 12, or 0.64 ms. C calls it `min_rnr_timer`.
    pub rnr_timer: u8,
    /// How many reads and atomics may be outstanding in each direction. Both ends should agree. The
    /// default is 4, or the device's limit if that is lower. C has `max_rd_atomic` and
    /// `max_dest_rd_atomic`.
    pub max_reads: Option<u8>,
    /// How many reads and atomics the peer may have outstanding, if that differs from `max_reads`,
    /// which then counts only our own. C calls it `max_dest_rd_atomic`.
    pub max_reads_served: Option<u8>,
    /// The service level, or VLAN priority: up to 15. The default is 0.
    pub sl: u8,
    /// DSCP and ECN. The default is 0. An InfiniBand packet has it only if it is routed by GID.
    pub traffic_class: u8,
    /// The most routers that an InfiniBand packet may pass. It needs a route by GID, which allows 64
    /// by default. It is refused on RoCE, where Linux gives a QP the hop limit of its IP route.
    pub hop_limit: Option<u8>,
    /// The flow label, of 20 bits, by which switches and RoCE v2's UDP source port choose among
    /// paths. It needs a route by GID.
    pub flow_label: Option<u32>,
    /// The whole route, in place of the one that leads to the peer's endpoint. The four fields
    /// above change it only where they differ from their defaults. On RoCE the kernel replaces its
    /// hop limit.
    pub route: Option<Route>,
}

/// How many reads and atomics may be outstanding.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reads {
    /// The peer's.
    pub(crate) served: u8,
    /// Our own.
    pub(crate) issued: u8,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            ack_timeout: 14,
            retries: 7,
            rnr_retries: 7,
            rnr_timer: 12,
            max_reads: None,
            max_reads_served: None,
            sl: 0,
            traffic_class: 0,
            hop_limit: None,
            flow_label: None,
            route: None,
        }
    }
}

macro_rules! setters {
    ($type:ty: $($field:ident),*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(self, value: $type) -> Self {
            Self { $field: value.into(), ..self }
        }
    )*};
}

impl Tuning {
    setters!(u8: ack_timeout, retries, rnr_retries, rnr_timer, max_reads, max_reads_served);
    setters!(u8: sl, traffic_class, hop_limit);
    setters!(u32: flow_label);
    setters!(Route: route);

    /// Checks every field, and gives the numbers of reads.
    pub(crate) fn check(&self, device: &DeviceAttr) -> Result<Reads> {
        for (name, value, limit) in [
            ("ack_timeout", self.ack_timeout.into(), 31),
            ("retries", self.retries.into(), 7),
            ("rnr_retries", self.rnr_retries.into(), 7),
            ("rnr_timer", self.rnr_timer.into(), 31),
            ("sl", self.sl.into(), 15),
            ("flow_label", self.flow_label.unwrap_or(0), (1 << 20) - 1),
        ] {
            if value > limit {
                let cause = format!("{name} is {value}, and goes up to {limit}");
                return Err(Error::invalid(CONNECT, cause));
            }
        }
        let usual = device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).min(4) as u8;
        let issued = self.max_reads.unwrap_or(usual);
        let served = self.max_reads_served.unwrap_or(issued);
        at_most(CONNECT, "reads at a time", issued.into(), device.max_qp_init_rd_atom)?;
        at_most(CONNECT, "reads of the peer's at a time", served.into(), device.max_qp_rd_atom)?;
        Ok(Reads { served, issued })
    }

    pub(crate) fn check_hop_limit(&self, verb: &'static str, link: LinkLayer) -> Result<()> {
        if self.hop_limit.is_none() || link != LinkLayer::Ethernet {
            return Ok(());
        }
        Err(Error::unsupported(verb, "hop_limit cannot be set: Linux takes that of the IP route")
            .with_cure("leave it at its default, and use `ip route change ... hoplimit`"))
    }

    /// Changes a route by those fields that differ from their defaults.
    pub(crate) fn adjust(&self, mut route: Route) -> Result<Route> {
        let unless_zero = |value, otherwise| if value == 0 { otherwise } else { value };
        route.sl = unless_zero(self.sl, route.sl);
        if let Some(global) = &mut route.global {
            global.traffic_class = unless_zero(self.traffic_class, global.traffic_class);
            global.hop_limit = self.hop_limit.unwrap_or(global.hop_limit);
            global.flow_label = self.flow_label.unwrap_or(global.flow_label);
        } else if self.hop_limit.is_some() || self.flow_label.is_some() {
            let cause = "a route by LID alone has no hop limit and no flow label";
            return Err(Error::invalid(CONNECT, cause)
                .with_cure("have both ends give their `global_endpoint`"));
        }
        route.check(CONNECT).map(|()| route)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::{Gid, GlobalRoute};

    #[test]
    fn a_route_changes_only_in_the_fields_that_are_set() {
        let global = GlobalRoute { traffic_class: 8, ..GlobalRoute::new(0, Gid::default()) };
        let route = Route { sl: 2, ..Route::new(1, 5, Some(global)) };
        assert_eq!(Tuning::default().adjust(route).unwrap(), route);

        let tuning = Tuning::default().hop_limit(3).flow_label(0xabcde);
        let global = Some(GlobalRoute { hop_limit: 3, flow_label: 0xabcde, ..global });
        assert_eq!(tuning.adjust(route).unwrap(), Route { global, ..route });
    }
}
