//! `verbs info`. Where `ibv_devinfo -v` prints the same fact, the key is the same.

use std::process::ExitCode;

use anyhow::Result;
use rdma_verbs::{Any, AtomicCap, Device, GidType, LinkLayer, OdpCaps, QpType};
use serde_json::{Value, json};

use crate::opened::{DEFAULT_SIMULATOR, Opened};
use crate::say;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The device, such as mlx5_0 or sim:mlx4 [default: every real one, else sim:mlx4]
    #[arg(short, long, alias = "ib-dev")]
    device: Option<String>,
    /// Print {"devices": [...]}
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let real = rdma_verbs::try_devices()?;
    let described: Vec<Value> = if args.device.is_some() || real.is_empty() {
        vec![describe(&Opened::named(args.device.as_deref().unwrap_or(DEFAULT_SIMULATOR))?)?]
    } else {
        let each = |info: &rdma_verbs::DeviceInfo| {
            let described = Opened::real(info).and_then(|opened| describe(&opened));
            described
                .unwrap_or_else(|error| json!({ "name": info.name(), "error": error.to_string() }))
        };
        real.iter().map(each).collect()
    };
    if args.json {
        say!("{:#}", json!({ "devices": described }));
    } else {
        described.iter().try_for_each(|device| print(device, 0))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(Opened { device, simulator }: &Opened) -> Result<Value> {
    let attr = device.attr();
    let [major, minor, patch] = attr.firmware;
    let guid = |guid: u64| {
        [48, 32, 16, 0].map(|shift| format!("{:04x}", (guid >> shift) as u16)).join(":")
    };
    let names =
        |types: &mut dyn Iterator<Item = QpType>| types.map(|t| t.to_string()).collect::<Vec<_>>();
    let mut described = json!({
        "name": device.name(),
        "provider": device.provider_name(),
        "simulated": simulator.is_some(),
        "transport": match device.port(1)?.link_layer {
            _ if device.is_iwarp() => "iWARP",
            LinkLayer::Other => "unspecified",
            _ => "InfiniBand",
        },
        "abi_version": device.info().abi_version(),
        "fw_ver": format!("{major}.{minor}.{patch}"),
        "node_guid": guid(attr.node_guid),
        "sys_image_guid": guid(attr.sys_image_guid),
        "atomic_cap": match attr.atomics {
            AtomicCap::Device => "device",
            AtomicCap::Global => "global",
            _ => "none",
        },
        "num_comp_vectors": device.completion_vectors(),
        "pci_address": device.info().pci_address()?.map(|address| address.to_string()),
        "numa_node": device.info().numa_node()?,
    });
    macro_rules! numbers {
        ($($key:ident $(= $value:expr)?),*) => {$(
            described[stringify!($key)] = numbers!(@value $key $($value)?).into();
        )*};
        (@value $key:ident) => { attr.$key };
        (@value $key:ident $value:expr) => { $value };
    }
    numbers!(
        vendor_id,
        vendor_part_id,
        hw_ver = attr.hw_version,
        phys_port_cnt = attr.ports,
        device_cap_flags = attr.flags.bits() as u32,
        device_cap_flags_ex = attr.flags.bits(),
        max_mr_size,
        page_size_cap = attr.page_sizes,
        max_qp,
        max_qp_wr,
        max_sge,
        max_sge_rd,
        max_cq,
        max_cqe,
        max_mr,
        max_mw,
        max_pd,
        max_ah,
        max_qp_rd_atom,
        max_qp_init_rd_atom,
        max_res_rd_atom,
        max_mcast_grp,
        max_mcast_qp_attach,
        max_total_mcast_qp_attach,
        max_srq,
        max_srq_wr,
        max_srq_sge,
        max_pkeys,
        local_ca_ack_delay,
        timestamp_mask,
        hca_core_clock
    );
    described["checksum_offload"] =
        names(&mut QpType::ALL.iter().copied().filter(|&t| attr.offloads_checksums(t))).into();
    described["tso"] = attr
        .tso
        .map(|tso| json!({ "max_tso": tso.max_tso, "qp_types": names(&mut tso.qp_types.iter()) }))
        .into();
    described["odp"] = attr.odp.map(describe_paging).into();
    if let Any::Mlx4(mlx4) = device.provider() {
        described["max_inl_recv_sz"] = mlx4.max_inline_receive().into();
    }
    if let Any::Efa(efa) = device.provider() {
        described["max_rq_wr"] = attr.max_recv_wr.into();
        described["max_rq_sge"] = attr.max_recv_sge.into();
        described["max_rdma_read"] = efa.max_read().into();
        described["max_rdma_write"] = efa.max_write().into();
    }
    let time_of_day = device.clock().and_then(|clock| clock.wall_time(clock.now()?));
    described["wall_clock"] = time_of_day.is_ok().into();
    described["ports"] =
        (1..=attr.ports).map(|port| describe_port(device, port)).collect::<Result<_>>()?;
    Ok(described)
}

/// The operations of each transport that may name memory that is paged on demand.
fn describe_paging(caps: OdpCaps) -> Value {
    let of = |qp_type| {
        Vec::from_iter(caps.operations(qp_type).iter_names().map(|(name, _)| name.to_lowercase()))
    };
    json!({ "rc": of(QpType::Rc), "uc": of(QpType::Uc), "ud": of(QpType::Ud) })
}

fn describe_port(device: &Device, port: u8) -> Result<Value> {
    let attr = device.port(port)?;
    let gids = device.gids(port)?.into_iter().map(|entry| {
        let kind = match entry.gid_type {
            GidType::RoceV1 => "RoCE v1",
            GidType::RoceV2 => "RoCE v2",
            _ => "InfiniBand",
        };
        json!({ "index": entry.index, "gid": entry.gid.to_string(), "type": kind, "interface": entry.interface })
    });
    let pkeys =
        (0..attr.pkey_table_len).filter_map(|index| Some((index, device.pkey(port, index).ok()?)));
    let pkeys = pkeys
        .filter(|(_, pkey)| pkey & 0x7fff != 0)
        .map(|(index, pkey)| json!({ "index": index, "pkey": pkey }));
    let counters = device.counters(port)?;
    Ok(json!({
        "port": port,
        "state": attr.state.to_string(),
        "link_layer": match attr.link_layer {
            LinkLayer::InfiniBand => "InfiniBand",
            LinkLayer::Ethernet => "Ethernet",
            _ => "Unspecified",
        },
        "max_mtu": attr.max_mtu.bytes(),
        "active_mtu": attr.active_mtu.bytes(),
        "max_msg_sz": attr.max_msg_size,
        "port_lid": attr.lid,
        "port_lmc": attr.lmc,
        "sm_lid": attr.sm_lid,
        "sm_sl": attr.sm_sl,
        "subnet_timeout": attr.subnet_timeout,
        "port_cap_flags": attr.capability_mask,
        "bad_pkey_cntr": attr.bad_pkey_count,
        "qkey_viol_cntr": attr.qkey_violation_count,
        "max_vl_num": attr.max_vl_num,
        "active_width": attr.active_width,
        "active_speed": attr.active_speed,
        "rate": device.rate(port)?.map(|rate| rate.gigabits_per_second()),
        "phys_state": attr.phys_state,
        "gid_tbl_len": attr.gid_table_len,
        "pkey_tbl_len": attr.pkey_table_len,
        "gids": gids.collect::<Value>(),
        "pkeys": pkeys.collect::<Value>(),
        "counters": counters.standard,
        "hw_counters": counters.driver,
    }))
}

/// An object as indented lines, under its first member.
fn print(object: &Value, depth: usize) -> Result<()> {
    for (at, (key, value)) in object.as_object().into_iter().flatten().enumerate() {
        let indent = 2 * (depth + usize::from(at != 0));
        match (key.as_str(), value) {
            ("ports", Value::Array(ports)) => {
                ports.iter().try_for_each(|port| print(port, depth + 1))?
            }
            ("gids" | "pkeys", Value::Array(entries)) => {
                for entry in entries {
                    let label = format!("{}[{}]:", key.trim_end_matches('s'), entry["index"]);
                    let rest = entry
                        .as_object()
                        .into_iter()
                        .flatten()
                        .skip(1)
                        .filter(|(_, value)| !value.is_null());
                    let rest: Vec<_> = rest.map(|(key, value)| text(key, value)).collect();
                    say!("{:indent$}{label:1$} {2}", "", 30 - indent, rest.join(", "));
                }
            }
            ("counters" | "hw_counters", Value::Object(counters)) if !counters.is_empty() => {
                say!("{:indent$}{key}:", "");
                for (name, count) in counters {
                    say!("{:indent$}  {1:2$} {count}", "", format!("{name}:"), 36);
                }
            }
            _ => say!("{:indent$}{1:2$} {3}", "", format!("{key}:"), 30 - indent, text(key, value)),
        }
    }
    Ok(())
}

fn text(key: &str, value: &Value) -> String {
    let bits = ["flags", "mask", "_cap", "vendor_id", "hw_ver", "max_mr_size"]
        .iter()
        .any(|part| key.contains(part));
    let joined =
        |parts: Vec<String>| if parts.is_empty() { "none".into() } else { parts.join(", ") };
    match (value, value.as_u64()) {
        (_, Some(number)) if bits || key == "pkey" => format!("{number:#x}"),
        (_, Some(khz)) if key == "hca_core_clock" => format!("{khz} kHz"),
        (Value::Number(rate), _) if key == "rate" => {
            format!("{} Gb/s", rate.as_f64().unwrap_or(0.0))
        }
        (Value::Null, _) => "none".into(),
        (Value::String(text), _) => text.clone(),
        (Value::Array(items), _) => joined(items.iter().map(|item| text(key, item)).collect()),
        (Value::Object(members), _) => joined(
            members.iter().map(|(key, value)| format!("{key} {}", text(key, value))).collect(),
        ),
        (other, _) => other.to_string(),
    }
}
