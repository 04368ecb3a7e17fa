//! The timeouts, retry counts and priorities of a connection.

use super::{DeviceAttr, Error, Result, at_most};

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
    /// The service level, or VLAN priority: up to 15. The default is 0.
    pub sl: u8,
    /// DSCP and ECN. The default is 0.
    pub traffic_class: u8,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            ack_timeout: 14,
            retries: 7,
            rnr_retries: 7,
            rnr_timer: 12,
            max_reads: None,
            sl: 0,
            traffic_class: 0,
        }
    }
}

macro_rules! setters {
    ($($field:ident),*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(self, value: u8) -> Self {
            Self { $field: value.into(), ..self }
        }
    )*};
}

impl Tuning {
    setters!(ack_timeout, retries, rnr_retries, rnr_timer, max_reads, sl, traffic_class);

    /// Checks every field, and gives the number of reads.
    pub(crate) fn check(&self, device: &DeviceAttr) -> Result<u8> {
        for (name, value, limit) in [
            ("ack_timeout", self.ack_timeout, 31),
            ("retries", self.retries, 7),
            ("rnr_retries", self.rnr_retries, 7),
            ("rnr_timer", self.rnr_timer, 31),
            ("sl", self.sl, 15),
        ] {
            if value > limit {
                return Err(Error::invalid(
                    CONNECT,
                    format!("{name} is {value}, and goes up to {limit}"),
                ));
            }
        }
        let limit = device.max_qp_rd_atom.min(device.max_qp_init_rd_atom);
        let reads = self.max_reads.unwrap_or(limit.min(4) as u8);
        at_most(CONNECT, "reads at a time", reads.into(), limit)?;
        Ok(reads)
    }
}
