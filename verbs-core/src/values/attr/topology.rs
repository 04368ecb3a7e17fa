//! Where a device sits in its machine, how fast its ports are, and what they have counted.

use std::collections::BTreeMap;
use std::fmt;

use super::PortAttr;

/// The address of a PCI function. It is displayed as Linux names it, such as `0000:3b:00.1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct PciAddress {
    /// The domain, or segment.
    pub domain: u32,
    /// The bus.
    pub bus: u8,
    /// The slot on that bus.
    pub device: u8,
    /// The function of that slot's card.
    pub function: u8,
}

impl PciAddress {
    /// Gives `None` for the name of a device on another bus.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (domain, rest) = name.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            device: byte(device)?,
            function: byte(function)?,
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        f.pad(&format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
    }
}

/// The nominal rate of a link, over all its lanes. It is displayed as `100 Gb/s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate {
    megabits: u32,
}

impl Rate {
    /// Returns the rate in bits per second.
    pub fn bits_per_second(self) -> u64 {
        u64::from(self.megabits) * 1_000_000
    }

    /// Returns the rate in gigabits per second.
    pub fn gigabits_per_second(self) -> f64 {
        f64::from(self.megabits) / 1000.0
    }

    /// Reads a line of sysfs, such as `2.5 Gb/sec (1X SDR)`.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let gigabits: f64 = line.split_once(" Gb/sec")?.0.parse().ok()?;
        (gigabits > 0.0).then_some(Self { megabits: (gigabits * 1000.0) as u32 })
    }

    /// Each code has one bit set. Lanes of more than 100 Gb/s have no bit in a byte.
    pub(crate) fn of_lanes(port: &PortAttr) -> Option<Self> {
        const LANES: [u32; 5] = [1, 4, 8, 12, 2];
        const MEGABITS: [u32; 8] = [2500, 5000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
        let by_bit = |table: &[u32], code: u8| {
            table.get(code.trailing_zeros() as usize).copied().filter(|_| code.is_power_of_two())
        };
        let megabits = by_bit(&LANES, port.active_width)? * by_bit(&MEGABITS, port.active_speed)?;
        Some(Self { megabits })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} Gb/s", self.gigabits_per_second()))
    }
}

/// What a port has counted, under the kernel's names. Either set may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortCounters {
    /// InfiniBand's counters, such as `port_xmit_packets`, which sysfs has in `counters`.
    /// `port_xmit_data` and `port_rcv_data` count in units of four bytes.
    pub standard: BTreeMap<String, u64>,
    /// The driver's own, such as mlx5's `out_of_buffer`, which sysfs has in `hw_counters`.
    pub driver: BTreeMap<String, u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pci_address_is_told_from_other_names() {
        for name in ["0000:3b:00.1", "10000:e1:1f.7"] {
            assert_eq!(PciAddress::parse(name).unwrap().to_string(), name);
        }
        assert_eq!(PciAddress::parse("0000:3b:00.1").map(|it| it.bus), Some(0x3b));
        for name in ["mlx5_core.sf.2", "virtio0", "1-1:1.0", ""] {
            assert_eq!(PciAddress::parse(name), None, "{name}");
        }
    }

    #[test]
    fn a_rate_comes_from_sysfs_or_from_the_lanes() {
        let read = |line| Rate::parse(line).map(|rate| rate.to_string());
        assert_eq!(read("2.5 Gb/sec (1X SDR)\n").unwrap(), "2.5 Gb/s");
        assert_eq!(read("800 Gb/sec (4X XDR)\n").unwrap(), "800 Gb/s");
        assert_eq!((read("0 Gb/sec"), read("fast")), (None, None));

        let of = |active_width, active_speed| {
            let port = PortAttr { active_width, active_speed, ..PortAttr::default() };
            Rate::of_lanes(&port).map(Rate::bits_per_second)
        };
        assert_eq!((of(2, 16), of(16, 64)), (Some(56_000_000_000), Some(100_000_000_000)));
        assert_eq!((of(0, 1), of(2, 0), of(3, 1), of(32, 1)), (None, None, None, None));
    }
}
