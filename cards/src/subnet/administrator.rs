//! As much of a subnet administrator as the connection manager and IPoIB need: paths, and
//! multicast groups.

use std::collections::BTreeMap;

use verbs_sim::hardware::{fixed_gid, lid_and_mask_count};

use super::*;
use crate::board::Board;

const CLASS: u8 = 0x03;
const DELETE: u8 = 0x15;
const CLASS_PORT_INFO: u16 = 0x01;
const PATH: u16 = 0x35;
const MEMBERSHIP: u16 = 0x38;
const NO_RESOURCES: u16 = 0x0100;
const NO_RECORDS: u16 = 0x0300;

/// The mask of the record's fields that a query gives.
const GIVEN: usize = 48;
const RECORD: usize = 56;

// Each with the selector "exactly" in its top bits.
const MTU_2048: u64 = 0x84;
const MTU_4096: u64 = 0x85;
const RATE_40: u64 = 0x87;
const LIFETIME: u64 = 0x80 | SUBNET_TIMEOUT as u64;

const MULTICAST_LIDS: std::ops::Range<u16> = 0xc000..0xffff;
/// The Q_Key that subnet managers give the groups of IPoIB.
const IP_QKEY: u64 = 0x0b1b;

#[derive(Default)]
pub(crate) struct Administrator {
    /// The LID and the Q_Key of each multicast group.
    groups: BTreeMap<[u8; 16], (u16, u64)>,
}

impl Administrator {
    /// Answers what a QP has sent to the subnet manager's port.
    pub(crate) fn serve(&mut self, board: &mut Board, qp_num: u32, query: &[u8]) {
        if let Some(answer) = self.answer(query) {
            board.engine.answer_query(qp_num, &answer);
        }
    }

    /// The answer to a datagram, if it is a request to this class.
    fn answer(&mut self, query: &[u8]) -> Option<[u8; MAD_LEN]> {
        let mut mad = Mad(*query.first_chunk()?);
        if mad.class() != CLASS || mad.method() & RESPONSE != 0 {
            return None;
        }
        let (request, given) = ((mad.method(), mad.attribute()), get_be(&mad.0, GIVEN, 8));
        let record = &mut mad.0[RECORD..];
        let status = match request {
            (GET, CLASS_PORT_INFO) => {
                put_be(record, &[(0, 1, 1), (1, 1, 2), (7, 1, SUBNET_TIMEOUT.into())]);
                Ok(())
            }
            (GET, PATH) => find_path(record),
            (SET, MEMBERSHIP) => self.join(record, given),
            (DELETE, MEMBERSHIP) => self.leave(record),
            _ => Err(BAD_METHOD_OR_ATTRIBUTE),
        };
        Some(mad.answer(status))
    }

    fn join(&mut self, record: &mut [u8], given: u64) -> Result<(), u16> {
        const QKEY_IS_GIVEN: u64 = 1 << 2;
        let mut gid = gid_at(record, 0);
        let (lid, qkey) = match self.groups.get(&gid) {
            Some(&group) => group,
            None => {
                let is_free = |lid: &u16| self.groups.values().all(|group| group.0 != *lid);
                let lid = { MULTICAST_LIDS }.find(is_free).ok_or(NO_RESOURCES)?;
                if gid == [0; 16] {
                    // The administrator names the group.
                    put_be(&mut gid, &[(0, 4, 0xff12_a01b), (14, 2, lid.into())]);
                }
                let qkey = if given & QKEY_IS_GIVEN == 0 { IP_QKEY } else { get_be(record, 32, 4) };
                *self.groups.entry(gid).or_insert((lid, qkey))
            }
        };
        record[..16].copy_from_slice(&gid);
        put_be(record, &[(32, 4, qkey), (36, 2, lid.into()), (38, 1, MTU_2048)]);
        put_be(record, &[(40, 2, DEFAULT_PKEY.into()), (42, 1, RATE_40), (43, 1, LIFETIME)]);
        Ok(())
    }

    /// The subnet has one port, so a group ends when that leaves it.
    fn leave(&mut self, record: &[u8]) -> Result<(), u16> {
        self.groups.remove(&gid_at(record, 0)).map(drop).ok_or(NO_RECORDS)
    }
}

/// The only path leads from the port to itself.
fn find_path(record: &mut [u8]) -> Result<(), u16> {
    const REVERSIBLE: u64 = 0x80;
    let lid = lid_and_mask_count().0.into();
    if gid_at(record, 8) != fixed_gid() {
        return Err(NO_RECORDS);
    }
    record[24..40].copy_from_slice(&fixed_gid());
    put_be(record, &[(40, 2, lid), (42, 2, lid), (44, 4, 0), (49, 1, REVERSIBLE)]);
    put_be(
        record,
        &[(50, 2, DEFAULT_PKEY.into()), (54, 1, MTU_4096), (55, 1, RATE_40), (56, 1, LIFETIME)],
    );
    Ok(())
}

fn gid_at(record: &[u8], offset: usize) -> [u8; 16] {
    std::array::from_fn(|nth| record[offset + nth])
}
