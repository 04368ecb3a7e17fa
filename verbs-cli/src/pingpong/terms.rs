//! What the stock protocol does not carry, and two ends of ours tell each other after it.

use anyhow::{Result, ensure};
use rdma_verbs::Mtu;
use serde_json::{Value, json};

use super::Args;
use crate::place::Site;

pub(super) struct Terms {
    transport: String,
    size: u64,
    pub(super) count: u64,
    /// The MTU that its QPs are connected with.
    pub(super) mtu: Mtu,
    /// The largest MTU that it can use.
    most: Mtu,
    /// Whether the user has chosen the MTU.
    is_fixed: bool,
}

impl Terms {
    pub(super) fn new(args: &Args, site: &Site) -> Self {
        let (chosen, port) = (args.traffic.mtu, site.attr.active_mtu);
        let usual = Mtu::from_bytes(1024).map_or(port, |stock| stock.min(port));
        Self {
            transport: args.qp_type().to_string(),
            size: args.size() as u64,
            count: args.count,
            mtu: chosen.unwrap_or(usual),
            most: chosen.unwrap_or(port),
            is_fixed: chosen.is_some(),
        }
    }

    /// The MTU for a game with `theirs`, or why there can be none.
    pub(super) fn agree(&self, theirs: &Self) -> Result<Mtu> {
        let (here, there) = (&self.transport, &theirs.transport);
        ensure!(here == there, "this end uses {here}, and the other {there}");
        let (here, there) = (self.size, theirs.size);
        ensure!(
            here == there,
            "messages have {here} bytes here and {there} there; give both ends the same -s"
        );
        let mtu = if self.mtu == theirs.mtu { self.mtu } else { self.most.min(theirs.most) };
        let allows = |terms: &Self| !terms.is_fixed || terms.mtu == mtu;
        let spelt = |terms: &Self| {
            format!("{}{}", if terms.is_fixed { "" } else { "at most " }, terms.most.bytes())
        };
        ensure!(
            allows(self) && allows(theirs),
            "the MTU is {} here and {} there; give both ends the same -m, or neither any",
            spelt(self),
            spelt(theirs)
        );
        Ok(mtu)
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "transport": self.transport, "size": self.size, "count": self.count,
            "mtu": self.mtu.bytes(), "most": self.most.bytes(), "fixed": self.is_fixed,
        })
    }

    pub(super) fn from_json(terms: &Value) -> Option<Self> {
        let mtu = |key: &str| Mtu::from_bytes(terms[key].as_u64()?.try_into().ok()?);
        Some(Self {
            transport: terms["transport"].as_str()?.replace(char::is_control, " "),
            size: terms["size"].as_u64()?,
            count: terms["count"].as_u64()?,
            mtu: mtu("mtu")?,
            most: mtu("most")?,
            is_fixed: terms["fixed"].as_bool()?,
        })
    }
}

#[test]
fn both_ends_come_to_the_same_mtu_or_to_none() {
    let terms = |(mtu, most, fixed): (u32, u32, bool)| {
        let terms = json!({
            "transport": "RC", "size": 1, "count": 1, "mtu": mtu, "most": most, "fixed": fixed,
        });
        Terms::from_json(&terms).unwrap()
    };
    for (a, b, agreed) in [
        ((1024, 4096, false), (1024, 2048, false), Some(1024)),
        ((1024, 4096, false), (512, 512, false), Some(512)),
        ((1024, 4096, false), (2048, 2048, true), Some(2048)),
        ((1024, 1024, false), (2048, 2048, true), None),
        ((256, 256, true), (512, 512, true), None),
    ] {
        for (ours, theirs) in [(a, b), (b, a)] {
            assert_eq!(terms(ours).agree(&terms(theirs)).ok().map(Mtu::bytes), agreed);
        }
    }
}
