//! Holds the simulator's kernel to the real one. Both drive the same model of the card.

mod capabilities;
mod errors;
mod tamper;

use rdma_verbs::LinkLayer;

use super::*;

/// The simulator of a card, and its port that has the link layer of `port`.
fn simulator(card: &Card, port: Port) -> (verbs_sim::Simulator, u8) {
    let link_layer = card.open().port(port.number).unwrap().link_layer;
    let config = verbs_sim::Config::new(&format!("sim:{}", card.vendor)).unwrap();
    let config = config.on_demand_paging(card.vendor == "mlx5");
    let simulator = verbs_sim::Simulator::with_config(config).unwrap();
    (simulator, if link_layer == LinkLayer::Ethernet { 2 } else { 1 })
}
