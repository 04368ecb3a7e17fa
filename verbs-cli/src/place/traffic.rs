//! The options that say what packets are like, and whether a port can honour them.

use anyhow::{Result, bail, ensure};
use clap::value_parser;
use rdma_verbs::{Device, LinkLayer, Mtu, PortAttr, Tuning};

use crate::{Usage, size};

const FULL_MEMBER: u16 = 0x8000;

#[derive(clap::Args, Clone, Copy, Default)]
pub(crate) struct Traffic {
    /// The path MTU, from 256 to 4K
    #[arg(short, long, value_name = "BYTES", value_parser = mtu)]
    pub(crate) mtu: Option<Mtu>,
    /// The service level, or VLAN priority
    #[arg(short = 'l', long, default_value_t = 0, value_parser = value_parser!(u8).range(..=15))]
    pub(crate) sl: u8,
    /// The traffic class: DSCP and ECN, such as 104 or 0x68
    #[arg(long, alias = "tclass", value_name = "CLASS", default_value_t = 0, value_parser = number::<u8>)]
    pub(crate) traffic_class: u8,
    /// The partition's key, such as 0x8001 [default: the port's first]
    #[arg(long, value_name = "KEY", value_parser = number::<u16>)]
    pub(crate) pkey: Option<u16>,
}

fn mtu(text: &str) -> Result<Mtu, String> {
    let mtu = size::within(1, u32::MAX)(text).ok().and_then(Mtu::from_bytes);
    mtu.ok_or_else(|| "an MTU is 256, 512, 1K, 2K or 4K".into())
}

fn number<T: TryFrom<u32>>(text: &str) -> Result<T, String> {
    let number = size::number(text).and_then(|number| number.try_into().ok());
    number.ok_or_else(|| format!("{text:?} is not a number of {} bits", 8 * size_of::<T>()))
}

impl Traffic {
    pub(crate) fn tuning(&self) -> Tuning {
        Tuning::default().sl(self.sl).traffic_class(self.traffic_class)
    }

    /// Refuses what would have no effect on a port.
    pub(super) fn check(&self, device: &Device, port: &PortAttr) -> Result<()> {
        let refuse = |flag: &str, why: &str| bail!(Usage(format!("{flag} does not apply: {why}")));
        if device.is_iwarp() && self.mtu.is_some() {
            return refuse("-m", "on iWARP, TCP chooses the MTU");
        }
        if device.is_iwarp() && self.pkey.is_some() {
            return refuse("--pkey", "iWARP has no partitions");
        }
        if port.link_layer == LinkLayer::Other {
            let given = [
                ("-m", self.mtu.is_some()),
                ("--sl", self.sl != 0),
                ("--traffic-class", self.traffic_class != 0),
            ];
            if let Some((flag, _)) = given.iter().find(|(_, given)| *given) {
                return refuse(flag, &format!("{} chooses its own routes", device.name()));
            }
        }
        let (mtu, most) = (self.mtu.map_or(0, Mtu::bytes), port.active_mtu.bytes());
        ensure!(mtu <= most, Usage(format!("an MTU of {mtu} exceeds the port's, of {most}")));
        Ok(())
    }

    /// Where the partition is in a port's table. A key without the top bit also finds full membership.
    pub(super) fn pkey_index(&self, device: &Device, port: u8, attr: &PortAttr) -> Result<u16> {
        let Some(wanted) = self.pkey else { return Ok(0) };
        let table = (0..attr.pkey_table_len).map(|index| device.pkey(port, index));
        let table = table.collect::<Result<Vec<_>, _>>()?;
        let is_valid = |key: &u16| key & !FULL_MEMBER != 0;
        let find = |wanted| table.iter().position(|key| *key == wanted && is_valid(key));
        if let Some(index) = find(wanted).or_else(|| find(wanted | FULL_MEMBER)) {
            return Ok(index as u16);
        }
        let keys: Vec<_> =
            table.into_iter().filter(is_valid).map(|key| format!("{key:#06x}")).collect();
        bail!(Usage(format!(
            "port {port} of {} is not in partition {wanted:#06x}; its keys are {}",
            device.name(),
            keys.join(", ")
        )))
    }
}
