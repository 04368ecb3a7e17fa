//! The management agent of a port, which the driver asks through its firmware.

use verbs_sim::hardware::{MANAGER_LID, fixed_gid, gid_table_len, lid_and_mask_count};
use verbs_sim::model::{Port, Profile};

use super::*;

const SUBNET: u8 = 0x01;
const SUBNET_DIRECTED: u8 = 0x81;
const PERFORMANCE: u8 = 0x04;
const DATA: usize = 64;

// The attributes of the subnet management class.
const NODE_DESCRIPTION: u16 = 0x10;
const NODE_INFO: u16 = 0x11;
const GUID_INFO: u16 = 0x14;
const PORT_INFO: u16 = 0x15;
const PKEY_TABLE: u16 = 0x16;
const SL_TO_VL_TABLE: u16 = 0x17;
const VENDORS_PORT_INFO: u16 = 0xff90;

pub(crate) const DESCRIPTION: &str = "verbs card";

/// The GUID of the InfiniBand port, which ends its GID.
pub(crate) fn port_guid() -> u64 {
    get_be(&fixed_gid(), 8, 8)
}

/// Answers a query about a node with so many ports. Nothing can be set.
pub(crate) fn answer(profile: &Profile, ports: u8, query: [u8; MAD_LEN]) -> [u8; MAD_LEN] {
    let mut mad = Mad(query);
    let (attribute, modifier) = (mad.attribute(), mad.modifier());
    mad.0[DATA..2 * DATA].fill(0);
    let status = match (mad.class(), mad.method()) {
        (SUBNET | SUBNET_DIRECTED, GET) => {
            describe(profile, ports, attribute, modifier, &mut mad.0[DATA..])
        }
        // The port counts nothing.
        (PERFORMANCE, GET) => Ok(()),
        _ => Err(BAD_METHOD_OR_ATTRIBUTE),
    };
    mad.answer(status)
}

fn describe(
    profile: &Profile,
    ports: u8,
    attribute: u16,
    block: u32,
    data: &mut [u8],
) -> Result<(), u16> {
    let (device, (lid, mask_count)) = (&profile.attributes.base, lid_and_mask_count());
    match attribute {
        NODE_DESCRIPTION => data[..DESCRIPTION.len()].copy_from_slice(DESCRIPTION.as_bytes()),
        NODE_INFO => put_be(
            data,
            &[
                (0, 3, 0x01_01_01), // The versions, and a channel adapter.
                (3, 1, ports.into()),
                (4, 8, device.sys_image_guid.get()),
                (12, 8, device.node_guid.get()),
                (20, 8, port_guid()),
                (28, 2, PKEYS.into()),
                (30, 2, device.vendor_part_id.into()),
                (32, 4, device.hw_ver.into()),
                (36, 1, 1),
                (37, 3, device.vendor_id.into()),
            ],
        ),
        PORT_INFO => put_be(
            data,
            &[
                (8, 8, get_be(&fixed_gid(), 0, 8)),
                (16, 2, lid.into()),
                (18, 2, MANAGER_LID.into()),
                (20, 4, SPEAKS_CM.into()),
                (29, 3, 0x02_02_02), // Four lanes are enabled, supported and active.
                (32, 1, 0x44),       // It can do 10 Gb/s a lane, and is active.
                (33, 1, 0x52),       // The link is up, and polls when it goes down.
                (34, 1, mask_count.into()),
                (35, 1, 0x44), // That speed is active and enabled.
                (36, 1, 0x50), // The MTU is 4096.
                (37, 1, 0x10), // It has one virtual lane.
                (41, 1, 0x05), // Its greatest MTU is 4096.
                (43, 1, 0x10),
                (50, 1, gid_table_len(Port::InfiniBand).into()),
                (51, 1, SUBNET_TIMEOUT.into()),
            ],
        ),
        GUID_INFO if block == 0 => put_be(data, &[(0, 8, port_guid())]),
        PKEY_TABLE if block == 0 => put_be(data, &[(0, 2, DEFAULT_PKEY.into())]),
        GUID_INFO | PKEY_TABLE | SL_TO_VL_TABLE | VENDORS_PORT_INFO => {}
        _ => return Err(BAD_METHOD_OR_ATTRIBUTE),
    }
    Ok(())
}
