//! What the two kernels say of the device and its ports.

use serde_json::Value;

use super::*;

/// What of a value of `verbs info --json` must be the same for both.
fn comparable(card: &Card, key: &str, value: &Value) -> Value {
    type Flags = verbs_abi::linux::v7_2::ib_uverbs_device_cap_flags;
    type Port = verbs_abi::linux::v7_2::ib_uverbs_query_port_cap_flags;
    match (key, &card.name[..]) {
        // The guest has one CPU, and so one vector.
        ("name" | "hca_id" | "simulated" | "ports" | "gids" | "num_comp_vectors", _) => Value::Null,
        // These are the machine's, and its traffic's.
        ("pci_address" | "numa_node" | "counters" | "hw_counters", _) => Value::Null,
        // An mlx5 function has one port. The simulator has one of each kind in a device.
        ("phys_port_cnt" | "port", "mlx5" | "mlx5-ib")
        | ("tso" | "checksum_offload", "mlx5-ib") => Value::Null,
        // The simulated mlx5 has it only when asked, which a name cannot do.
        ("odp", "mlx5" | "mlx5-ib") => Value::Null,
        // The card claims XRC only because Linux 6.1 does not load without it.
        ("device_cap_flags" | "device_cap_flags_ex", name @ ("mlx5" | "mlx5-ib")) => {
            let ethernet =
                Flags::IB_UVERBS_DEVICE_RAW_IP_CSUM | Flags::IB_UVERBS_DEVICE_MANAGED_FLOW_STEERING;
            let ignored = Flags::IB_UVERBS_DEVICE_XRC
                | if name == "mlx5" { Flags::empty() } else { ethernet };
            (value.as_u64().unwrap() & !ignored.bits()).into()
        }
        // The simulated mlx4 has no interface, so its GIDs are not said to come from one.
        ("port_cap_flags", "mlx4") => {
            (value.as_u64().unwrap() & !u64::from(Port::IB_UVERBS_PCF_IP_BASED_GIDS.bits())).into()
        }
        // The simulator plays the newest driver. That of Linux 6.1 does not pass on RDMA write.
        ("max_rdma_write", "efa") if kernel() <= [6, 1] => Value::Null,
        // That of mlx5 reports the most blocks in a ring, of which a request may take four.
        ("max_qp_wr", "mlx5" | "mlx5-ib") if kernel() <= [6, 1] => Value::Null,
        _ => value.clone(),
    }
}

fn differences(card: &Card, real: &Value, simulated: &Value) -> Vec<String> {
    let (real, simulated) = (real.as_object().unwrap(), simulated.as_object().unwrap());
    assert!(real.keys().eq(simulated.keys()) && real.len() > 10);
    let differs = |(key, value): &(&String, &Value)| {
        comparable(card, key, value) != comparable(card, key, &simulated[*key])
    };
    real.iter()
        .filter(differs)
        .map(|(key, value)| format!("{key}: {value}, simulated {}", simulated[key]))
        .collect()
}

#[test]
fn capabilities_are_the_same() {
    let card = Card::get();
    let info = |name: &str| {
        let mut report: Value =
            serde_json::from_str(&run(&format!("verbs info -d {name} --json"))).unwrap();
        report["devices"][0].take()
    };
    let (real, simulated) = (info(&card.device()), info(&format!("sim:{}", card.vendor)));
    let mut found = differences(&card, &real, &simulated);
    let (with_paging, _) = simulator(&card, card.ports[0]);
    let device = rdma_verbs::Device::open(&with_paging.device_info()).unwrap();
    assert_eq!(card.open().attr().odp, device.attr().odp);
    for &port in &card.ports {
        let nth = |number: u8| usize::from(number) - 1;
        let (real, simulated) =
            (&real["ports"][nth(port.number)], &simulated["ports"][nth(simulator(&card, port).1)]);
        found.extend(
            differences(&card, real, simulated).iter().map(|line| format!("{}: {line}", port.name)),
        );
        let gids = |port: &Value| {
            let entries = port["gids"].as_array().unwrap().iter();
            Vec::from_iter(
                entries
                    .map(|entry| format!("{} {} {}", entry["index"], entry["gid"], entry["type"])),
            )
        };
        // The simulated mlx4 has no interface with an IPv4 address.
        if !gids(real).starts_with(&gids(simulated)) {
            found.push(format!(
                "{}: GIDs {:?}, simulated {:?}",
                port.name,
                gids(real),
                gids(simulated)
            ));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}
