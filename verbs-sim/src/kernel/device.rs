//! Opening a context, and what the device and its ports say of themselves.

use std::net::Ipv6Addr;
use std::os::fd::IntoRawFd;

use rustix::io::{Errno, Result};
use verbs_abi::Be64;

use super::events::Mailbox;
use super::handles::Handles;
use super::{Command, Context, Kernel, require};
use crate::nic::{MAX_MESSAGE, MAX_OBJECTS, MTU, OwnAddresses, Port, SUBNET_TIMEOUT};
use crate::uapi::*;

pub(super) const COMPLETION_VECTORS: u32 = 2;
const GUID: u64 = 0x0200_0000_0000_0000;

/// What the shared NIC makes true of every model, for a driver to complete.
pub(crate) fn common_attributes(
    more_flags: ib_uverbs_device_cap_flags,
) -> ib_uverbs_ex_query_device_resp {
    type Flags = ib_uverbs_device_cap_flags;
    let flags = more_flags
        | Flags::IB_UVERBS_DEVICE_CHANGE_PHY_PORT
        | Flags::IB_UVERBS_DEVICE_PORT_ACTIVE_EVENT
        | Flags::IB_UVERBS_DEVICE_SYS_IMAGE_GUID
        | Flags::IB_UVERBS_DEVICE_RC_RNR_NAK_GEN
        | Flags::IB_UVERBS_DEVICE_MEM_WINDOW
        | Flags::IB_UVERBS_DEVICE_MEM_WINDOW_TYPE_2B
        | Flags::IB_UVERBS_DEVICE_MEM_MGT_EXTENSIONS
        | Flags::IB_UVERBS_DEVICE_RAW_IP_CSUM
        | Flags::IB_UVERBS_DEVICE_MANAGED_FLOW_STEERING;
    let base = ib_uverbs_query_device_resp {
        node_guid: Be64::new(GUID),
        sys_image_guid: Be64::new(GUID),
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        device_cap_flags: flags.bits() as u32,
        max_qp: MAX_OBJECTS,
        max_cq: MAX_OBJECTS,
        max_cqe: (1 << 22) - 1,
        max_pd: MAX_OBJECTS,
        max_srq: MAX_OBJECTS,
        max_mr: 1 << 19,
        max_mw: 1 << 19,
        max_ah: i32::MAX as u32,
        max_qp_rd_atom: 16,
        max_qp_init_rd_atom: 16,
        max_res_rd_atom: 16 * MAX_OBJECTS,
        atomic_cap: crate::verbs::ibv_atomic_cap::IBV_ATOMIC_HCA.0,
        max_mcast_grp: 8192,
        max_mcast_qp_attach: 240,
        max_total_mcast_qp_attach: 8192 * 240,
        max_pkeys: 128,
        local_ca_ack_delay: 15,
        phys_port_cnt: 2,
        ..Default::default()
    };
    ib_uverbs_ex_query_device_resp { base, device_cap_flags_ex: flags, ..Default::default() }
}

impl Kernel {
    /// Gives the device the GUID and the addresses of a fabric's host.
    pub(crate) fn join_fabric(&mut self, name: String, number: u16, lid: u16) {
        let guid = GUID | u64::from(number) << 8;
        let device = &mut self.profile.attributes.base;
        (device.node_guid, device.sys_image_guid) = (Be64::new(guid), Be64::new(guid));
        self.nic.own = OwnAddresses::on_fabric(&self.profile, number, lid);
        self.name = name;
    }

    pub(super) fn get_context(&mut self, command: &Command) -> Result<()> {
        command.request::<ib_uverbs_get_context>()?;
        self.open_context(command)?;
        command.reply(ib_uverbs_get_context_resp {
            async_fd: self.claim_events(command.file)?,
            num_comp_vectors: COMPLETION_VECTORS,
            ..Default::default()
        })
    }

    pub(super) fn open_context(&mut self, command: &Command) -> Result<()> {
        require(self.files[command.file].is_none())?;
        let driver = self.driver.open_context(command)?;
        let (mut mailbox, theirs) = Mailbox::new()?;
        mailbox.hold(rustix::io::fcntl_dupfd_cloexec(&theirs, 0)?);
        let (async_events, unclaimed_events) = (self.mailboxes.insert(mailbox)?, Some(theirs));
        self.files[command.file] =
            Some(Context { driver, handles: Handles::new(), async_events, unclaimed_events });
        Ok(())
    }

    /// Gives the user the descriptor for asynchronous events. A context has only one.
    pub(super) fn claim_events(&mut self, file: u32) -> Result<u32> {
        let context = self.files[file].as_mut().ok_or(Errno::INVAL)?;
        Ok(context.unclaimed_events.take().ok_or(Errno::OPNOTSUPP)?.into_raw_fd() as u32)
    }

    pub(super) fn query_device(&mut self, command: &Command) -> Result<()> {
        self.context(command.file)?;
        command.request::<ib_uverbs_query_device>()?;
        command.reply(self.profile.attributes.base)
    }

    pub(super) fn query_device_ex(&mut self, command: &Command) -> Result<()> {
        self.context(command.file)?;
        let request: ib_uverbs_ex_query_device = command.request()?;
        require(request.comp_mask == 0 && request.reserved == 0)?;
        let response_length = command.reply_len();
        let reply = ib_uverbs_ex_query_device_resp { response_length, ..self.profile.attributes };
        let driver_len = self.driver.query_device(command)?;
        command.reply(reply)?;
        if self.config.poison_replies {
            command.poison_beyond(driver_len);
        }
        Ok(())
    }

    pub(super) fn query_port(&mut self, command: &Command) -> Result<()> {
        const DOWN: u8 = 1;
        const ACTIVE: u8 = 4;
        const POLLING: u8 = 2;
        const LINK_UP: u8 = 5;
        const MTU_4096: u8 = 5;
        type Abilities = ib_uverbs_query_port_cap_flags;

        self.context(command.file)?;
        let request: ib_uverbs_query_port = command.request()?;
        let port = self.profile.port(request.port_num)?;
        let ethernet = port == Port::Ethernet;
        let (state, phys_state) =
            if self.nic.own.is_up(port) { (ACTIVE, LINK_UP) } else { (DOWN, POLLING) };
        let mut flags = ib_uverbs_query_port_flags::empty();
        flags.set(ib_uverbs_query_port_flags::IB_UVERBS_QPF_GRH_REQUIRED, ethernet);
        command.reply(ib_uverbs_query_port_resp {
            state,
            phys_state,
            max_mtu: MTU_4096,
            active_mtu: MTU_4096,
            max_msg_sz: if port == Port::Fabric { MTU } else { MAX_MESSAGE } as u32,
            gid_tbl_len: port.gid_table_len().into(),
            pkey_tbl_len: self.pkey_table_len(port),
            port_cap_flags: match port {
                Port::Fabric => Abilities::empty(),
                // With this flag the stock mlx4 provider asks the host's routes for a peer's MAC.
                Port::Ethernet if self.profile.ipv4_gids => {
                    Abilities::IB_UVERBS_PCF_CM_SUP | Abilities::IB_UVERBS_PCF_IP_BASED_GIDS
                }
                Port::InfiniBand | Port::Ethernet => Abilities::IB_UVERBS_PCF_CM_SUP,
            },
            subnet_timeout: if port == Port::InfiniBand { SUBNET_TIMEOUT } else { 0 },
            lid: self.nic.own.lid(port),
            // efa's driver says so, although it has no LIDs.
            lmc: if port == Port::Fabric { 1 } else { port.lmc() },
            sm_lid: (port == Port::InfiniBand).into(),
            max_vl_num: if ethernet { self.profile.ethernet_lanes } else { 1 },
            // Four lanes of 10 Gb/s, or of 25.
            active_width: 2,
            active_speed: if port == Port::Fabric { 32 } else { 4 },
            link_layer: match port {
                Port::Fabric => 0,
                Port::InfiniBand => 1,
                Port::Ethernet => 2,
            },
            flags,
            ..Default::default()
        })
    }

    fn pkey_table_len(&self, port: Port) -> u16 {
        if port == Port::InfiniBand { self.profile.attributes.base.max_pkeys.max(1) } else { 1 }
    }

    /// A file of the device's folder in sysfs.
    pub(crate) fn attribute(&self, path: &str) -> Result<String> {
        let device = &self.profile.attributes.base;
        let groups = |groups: &[u16]| {
            Vec::from_iter(groups.iter().map(|group| format!("{group:04x}"))).join(":")
        };
        let (port, file) = match Vec::from_iter(path.split('/'))[..] {
            ["node_type"] if self.profile.ports == [Port::Fabric] => {
                return Ok("7: unspecified".into());
            }
            ["node_type"] => return Ok("1: CA".into()),
            ["node_guid" | "sys_image_guid"] => {
                return Ok(groups(
                    &Ipv6Addr::from_bits(device.node_guid.get().into()).segments()[4..],
                ));
            }
            ["device", "modalias"] => {
                let (vendor, part) = (self.profile.pci_vendor, device.vendor_part_id);
                return Ok(format!("pci:v{vendor:08X}d{part:08X}sv00000000sd00000000bc02sc80i00"));
            }
            ["ports", port, ref file @ ..] => {
                (port.parse().ok().and_then(|port| self.profile.port(port).ok()), file.to_vec())
            }
            _ => return Err(Errno::NOENT),
        };
        let port = port.ok_or(Errno::NOENT)?;
        let gid = |index: &str| {
            let index = index.parse().ok().filter(|&index| index < port.gid_table_len());
            index.map(|index| self.nic.own.gid(port, index)).ok_or(Errno::NOENT)
        };
        Ok(match file[..] {
            ["pkeys", "0"] => "0xffff".into(),
            ["pkeys", index]
                if index.parse().is_ok_and(|index: u16| index < self.pkey_table_len(port)) =>
            {
                "0x0000".into()
            }
            ["link_layer"] if port == Port::Ethernet => "Ethernet".into(),
            ["link_layer"] if port == Port::Fabric => "Unknown".into(),
            ["link_layer"] => "InfiniBand".into(),
            ["gids", index] => {
                let gid = gid(index)?.map_or([0; 16], |entry| entry.gid);
                groups(&Ipv6Addr::from(gid).segments())
            }
            ["gid_attrs", "types", index] => match gid(index)?.ok_or(Errno::INVAL)?.roce_v2 {
                true => "RoCE v2".into(),
                false => "IB/RoCE v1".into(),
            },
            _ => return Err(Errno::NOENT),
        })
    }
}
