use bytemuck::{Pod, bytes_of};
use verbs_card_abi::efa::*;

use super::host::{Host, PAGE, survives};
use crate::{Fault, Model};

type Opcode = efa_admin_aq_opcode;
type Status = efa_admin_aq_completion_status;

const BUFFER: u64 = 0x7000_0000;
const DEPTH: u32 = 32;

struct Driver {
    host: Host,
    /// The pages of the commands, the answers, the CQ, the receive queue and the region.
    pages: [u64; 5],
    called: u32,
    key: u32,
    ah: u16,
    qp: efa_admin_create_qp_resp,
}

fn low(address: u64) -> efa_common_mem_addr {
    efa_common_mem_addr { mem_addr_low: address as u32, mem_addr_high: 0 }
}

impl Driver {
    fn call<Response: Pod>(&mut self, opcode: Opcode, command: &impl Pod) -> Response {
        let (mut bytes, slot) = (bytes_of(command).to_vec(), u64::from(self.called % DEPTH) * 64);
        bytes.resize(64, 0);
        bytes[2] = opcode.0 as u8;
        self.host.write(self.pages[0] + slot, &bytes);
        self.called += 1;
        self.host.store(0, EFA_REGS_AQ_PROD_DB_OFF as u64, &self.called.to_le_bytes());
        self.host.read(self.pages[1] + slot)
    }

    fn status(&mut self, opcode: Opcode, words: [u32; 5]) -> Status {
        efa_admin_aq_completion_status(
            self.call::<efa_admin_acq_common_desc>(opcode, &words).status.into(),
        )
    }

    /// Starts an SRD QP, and registers a page.
    fn connect(mut host: Host) -> Self {
        let pages = [(); 5].map(|()| host.page());
        for (register, value) in [
            (EFA_REGS_AQ_BASE_LO_OFF, pages[0] as u32),
            (EFA_REGS_AQ_CAPS_OFF, 64 << 16 | DEPTH),
            (EFA_REGS_ACQ_BASE_LO_OFF, pages[1] as u32),
            (EFA_REGS_ACQ_CAPS_OFF, 64 << 16 | DEPTH),
        ] {
            host.store(0, register as u64, &value.to_le_bytes());
        }
        let mut driver = Self { host, pages, called: 0, key: 0, ah: 0, qp: Default::default() };
        // The first of each kind has the number 0.
        driver.status(Opcode::EFA_ADMIN_ALLOC_UAR, [0; 5]);
        driver.status(Opcode::EFA_ADMIN_ALLOC_PD, [0; 5]);
        let cq = efa_admin_create_cq_cmd {
            cq_caps_2: 8,
            cq_depth: 16,
            num_sub_cqs: 2,
            cq_ba: low(pages[2]),
            ..Default::default()
        };
        driver.call::<()>(Opcode::EFA_ADMIN_CREATE_CQ, &cq);

        let mut region = efa_admin_reg_mr_cmd {
            mr_length: PAGE,
            flags: 12,
            permissions: 1,
            iova: BUFFER,
            ..Default::default()
        };
        region.pbl.inline_pbl_array_mut()[0] = pages[4];
        driver.key = driver.call::<efa_admin_reg_mr_resp>(Opcode::EFA_ADMIN_REG_MR, &region).l_key;
        let address = efa_admin_create_ah_cmd {
            dest_addr: verbs_sim::hardware::fixed_gid(),
            ..Default::default()
        };
        driver.ah =
            driver.call::<efa_admin_create_ah_resp>(Opcode::EFA_ADMIN_CREATE_AH, &address).ah;

        let qp_alloc_size = efa_admin_qp_alloc_size {
            send_queue_ring_size: 16 * 64,
            send_queue_depth: 16,
            recv_queue_ring_size: 16 * 16,
            recv_queue_depth: 16,
        };
        let qp = efa_admin_create_qp_cmd {
            qp_type: 2,
            rq_base_addr: pages[3],
            qp_alloc_size,
            ..Default::default()
        };
        driver.qp = driver.call(Opcode::EFA_ADMIN_CREATE_QP, &qp);
        for state in 1..=3 {
            driver.status(Opcode::EFA_ADMIN_MODIFY_QP, [0, 1, driver.qp.qp_handle, state, 0]);
        }
        driver
    }

    /// Sends the four bytes at `from` to the region's middle.
    fn send(&mut self, from: u64) {
        let to = BUFFER + PAGE / 2;
        let receive = [to as u32, 0, 4 << 16, 3 << 30 | self.key];
        let mut wqe = [0_u32; 16];
        wqe[..4].copy_from_slice(&[
            0x1c80 << 16,
            1 << 16 | u32::from(self.qp.qp_num),
            0,
            self.ah.into(),
        ]);
        wqe[8..11].copy_from_slice(&[4, self.key, from as u32]);
        self.host.write(self.pages[4], b"ping");
        self.host.write(self.pages[3], bytes_of(&receive));
        self.host.store(4, self.qp.rq_db_offset.into(), &1_u32.to_le_bytes());
        for (offset, word) in (self.qp.llq_descriptors_offset.into()..).step_by(4).zip(wqe) {
            self.host.store(2, offset, &word.to_le_bytes());
        }
        self.host.store(4, self.qp.sq_db_offset.into(), &1_u32.to_le_bytes());
    }

    /// The status of the CQ's nth entry, if it has been written.
    fn completion(&self, nth: u64) -> Option<u8> {
        let [_, _, status, flags]: [u8; 4] = self.host.read(self.pages[2] + 32 * nth);
        (flags & 1 == 1).then_some(status)
    }
}

fn connected() -> Driver {
    let mut driver = Driver::connect(Host::new(Model::Efa, None));
    assert_eq!(driver.host.faults(), []);
    driver
}

#[test]
fn a_message_arrives() {
    let mut driver = connected();
    driver.send(BUFFER);
    assert_eq!([0, 1].map(|nth| driver.completion(nth)), [Some(0); 2]);
    assert_eq!(
        (driver.host.read(driver.pages[4] + PAGE / 2), driver.host.faults()),
        (*b"ping", vec![])
    );
}

#[test]
fn an_access_outside_a_key_fails_its_request() {
    let mut driver = connected();
    driver.send(BUFFER + PAGE - 3);
    assert_eq!((driver.completion(0), driver.host.faults()), (Some(5), vec![Fault::Key]));
}

#[test]
fn bad_commands_get_the_firmwares_errors() {
    let mut driver = connected();
    let qp = driver.qp.qp_handle;
    for (opcode, words, status, fault) in [
        (efa_admin_aq_opcode(0x40), [0; 5], Status::EFA_ADMIN_BAD_OPCODE, Fault::Command),
        (
            Opcode::EFA_ADMIN_QUERY_QP,
            [0, qp + 1, 0, 0, 0],
            Status::EFA_ADMIN_ILLEGAL_PARAMETER,
            Fault::Handle,
        ),
        (
            Opcode::EFA_ADMIN_MODIFY_QP,
            [0, 1, qp, 1, 0],
            Status::EFA_ADMIN_ILLEGAL_PARAMETER,
            Fault::State,
        ),
        (Opcode::EFA_ADMIN_DESTROY_CQ, [0; 5], Status::EFA_ADMIN_RESOURCE_BUSY, Fault::State),
    ] {
        assert_eq!(
            (driver.status(opcode, words), driver.host.faults()),
            (status, vec![fault]),
            "{opcode:?}"
        );
    }
}

#[test]
fn no_damage_crashes_it() {
    survives(Model::Efa, |host| {
        let mut driver = Driver::connect(host);
        driver.send(BUFFER);
        let numbers = [0, driver.qp.qp_handle, driver.key, driver.ah.into()];
        for (opcode, number) in driver.host.commands(&crate::efa::opcodes(), &numbers) {
            driver.status(efa_admin_aq_opcode(opcode), [0, number, number, 0, 0]);
        }
        driver.host.rummage(&[
            (0, 0x10),
            (0, 0x20),
            (0, 0x54),
            (2, 0),
            (4, 0),
            (4, 0x400),
            (4, 0x800),
        ]);
        driver.host
    });
}
