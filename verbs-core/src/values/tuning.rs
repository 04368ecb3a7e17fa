//! The timeouts, retry counts and priorities of a connection.

use super::{DeviceAttr, Error, Result, at_most};

const CONNECT: &str = "connect a QP";

/// The finer points of a connection. Start from the default, and change its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// How long to wait for an acknowledgement: 4.096 µs × 2^n, up to 31; 0 is for ever.
    /// The default is 14, or 67 ms.
    pub ack_timeout: u8,
    /// How often to resend when none comes: up to 7, the default.
    pub retries: u8,
    /// How often to resend to a peer that has no receive posted. 7, the default, is for ever.
    pub rnr_retries: u8,
    /// How long such a peer should wait for us, in InfiniBand's code: up to 31.
    /// The default is 12, or 0.64 ms.
    pub rnr_timer: u8,
    /// How many reads and atomics may be under way in each direction. Both ends should agree.
    /// The default is 4, or the device's limit if that is lower.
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

impl Tuning {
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
