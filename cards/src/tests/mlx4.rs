use bytemuck::bytes_of;
use verbs_card_abi::mlx4::*;
use verbs_card_abi::{Be16, Be32, Be64};

use super::host::{Host, PAGE, survives};
use crate::command::put_be;
use crate::{Fault, Model};

const BUFFER: u64 = 0x7000_0000;
const UAR: u32 = 130;
const CQ: u32 = 0x80;
const QP: u32 = 0x48;
const KEY: u32 = 5 << 8;
/// The ICM is one page: the translations, and from here on the keys.
const KEYS: u64 = 0x800;

struct Driver {
    host: Host,
    mailbox: u64,
    /// The pages of the EQ, the CQ, the QP and the region, in the order of their translations.
    pages: [u64; 5],
    records: u64,
}

impl Driver {
    fn call(&mut self, opcode: i32, number: u32, mailbox: &[u8]) -> u8 {
        self.host.write(self.mailbox, mailbox);
        let mut words = [0; 28];
        put_be(&mut words, &[(0, 8, self.mailbox), (8, 4, number.into()), (12, 8, self.mailbox)]);
        put_be(&mut words, &[(24, 4, 3 << 22 | opcode as u64)]);
        for (offset, word) in (MLX4_HCR_BASE as u64..).step_by(4).zip(words.chunks(4)) {
            self.host.store(0, offset, word);
        }
        let mut status = [0; 4];
        self.host.card.read(0, MLX4_HCR_BASE as u64 + 24, &mut status);
        status[0]
    }

    /// Connects a QP to itself, and registers two pages.
    fn connect(mut host: Host) -> Self {
        let ([mailbox, icm, records], pages) =
            ([(); 3].map(|()| host.page()), [(); 5].map(|()| host.page()));
        host.write(icm, pages.map(|page| (page | 1).to_be_bytes()).as_flattened());
        let mut driver = Self { host, mailbox, pages, records };
        driver.call(MLX4_CMD_MAP_ICM, 1, [0, icm].map(u64::to_be_bytes).as_flattened());
        let mut layout = [0; 0x200];
        put_be(
            &mut layout,
            &[(0xf0, 8, KEYS), (0xfb, 1, 4), (0xd3, 1, 8), (0xd7, 1, 4), (0xdb, 1, 5)],
        );
        driver.call(MLX4_CMD_INIT_HCA, 0, &layout);

        let list = |nth: u32| Be32::new(8 * nth);
        driver.call(
            MLX4_CMD_SW2HW_EQ,
            4,
            bytes_of(&mlx4_eq_context { log_eq_size: 4, ..Default::default() }),
        );
        let cq = mlx4_cq_context {
            logsize_usrpage: Be32::new(4 << 24 | UAR),
            comp_eqn: 4,
            mtt_base_addr_l: list(1),
            db_rec_addr: Be64::new(records + 64),
            ..Default::default()
        };
        driver.call(MLX4_CMD_SW2HW_CQ, CQ, bytes_of(&cq));

        let mut region = mlx4_mpt_entry::default();
        region.set_flags(Be32::new((MLX4_MPT_FLAG_REGION | MLX4_PERM_LOCAL_WRITE) as u32));
        region.set_key(Be32::new(KEY >> 8));
        region.set_start(Be64::new(BUFFER));
        region.set_length(Be64::new(2 * PAGE));
        region.set_mtt_addr(Be64::new(8 * 3));
        region.set_entity_size(Be32::new(12));
        driver.call(MLX4_CMD_SW2HW_MPT, KEY >> 8, bytes_of(&region));

        // Four sends of 64 bytes, none of them handed over, and then four receives.
        driver.host.write(pages[2], &[0xff; 4 * 64]);
        let context = mlx4_qp_context {
            mtu_msgmax: 3 << 5,
            sq_size_stride: 0x80 | 2 << 3 | 2,
            rq_size_stride: 2 << 3,
            usr_page: Be32::new(UAR),
            remote_qpn: Be32::new(QP),
            pri_path: mlx4_qp_path { rlid: Be16::new(4), ..Default::default() },
            cqn_send: Be32::new(CQ),
            cqn_recv: Be32::new(CQ),
            db_rec_addr: Be64::new(records),
            mtt_base_addr_l: list(2),
            ..Default::default()
        };
        for opcode in [MLX4_CMD_RST2INIT_QP, MLX4_CMD_INIT2RTR_QP, MLX4_CMD_RTR2RTS_QP] {
            driver.call(opcode, QP, &[&[0; 8], bytes_of(&context)].concat());
        }
        driver
    }

    /// Sends the four bytes at `from` to the two at either side of the region's middle.
    fn send(&mut self, from: u64, page: u32) {
        let (mut receive, mut wqe) = ([0; 16], [0; 32]);
        put_be(&mut receive, &[(0, 4, 4), (4, 4, KEY.into()), (8, 8, BUFFER + PAGE - 2)]);
        put_be(
            &mut wqe,
            &[
                (3, 1, 0x0a),
                (7, 1, 2),
                (11, 1, 0x0c),
                (16, 4, 4),
                (20, 4, KEY.into()),
                (24, 8, from),
            ],
        );
        self.host.write(self.pages[3], b"ping");
        self.host.write(self.pages[2] + 4 * 64, &receive);
        self.host.write(self.records, &1_u32.to_be_bytes());
        self.host.write(self.pages[2], &wqe);
        self.host.store(2, u64::from(page) * PAGE + 0x14, &(QP << 8).to_be_bytes());
    }

    /// The last byte and the syndrome of the CQ's nth entry.
    fn completion(&self, nth: u64) -> (u8, u8) {
        let entry: [u8; 32] = self.host.read(self.pages[1] + 32 * nth);
        (entry[31], entry[27])
    }
}

fn connected() -> Driver {
    let mut driver = Driver::connect(Host::new(Model::Mlx4, None));
    assert_eq!(driver.host.faults(), []);
    driver
}

#[test]
fn a_message_crosses_two_pages_that_lie_apart() {
    let mut driver = connected();
    driver.send(BUFFER, UAR);
    assert_eq!([0, 1].map(|nth| driver.completion(nth)), [(0x01, 0), (0x4a, 0)]);
    let halves: [[u8; 2]; 2] =
        [driver.pages[3] + PAGE - 2, driver.pages[4]].map(|at| driver.host.read(at));
    assert_eq!((halves.as_flattened(), driver.host.faults()), (&b"ping"[..], vec![]));
}

#[test]
fn an_access_outside_a_key_fails_its_request() {
    let mut driver = connected();
    driver.send(BUFFER - 1, UAR);
    assert_eq!((driver.completion(0), driver.host.faults()), ((0x5e, 4), vec![Fault::Key]));
}

#[test]
fn a_request_waits_for_a_doorbell_on_its_own_uar() {
    let mut driver = connected();
    driver.send(BUFFER, UAR + 1);
    assert_eq!((driver.completion(0), driver.host.faults()), ((0xcc, 0xcc), vec![Fault::Ring]));
}

#[test]
fn bad_commands_get_the_firmwares_errors() {
    let mut driver = connected();
    for (opcode, number, status, fault) in [
        (MLX4_CMD_SUSPEND_QP, QP, 0x02, Fault::Command),
        (MLX4_CMD_QUERY_PORT, 3, 0x03, Fault::Command),
        (MLX4_CMD_QUERY_QP, QP + 1, 0x05, Fault::Handle),
        (MLX4_CMD_HW2SW_CQ, CQ, 0x06, Fault::State),
        (MLX4_CMD_INIT_HCA, 0, 0x09, Fault::State),
        (MLX4_CMD_INIT2RTR_QP, QP, 0x10, Fault::State),
    ] {
        assert_eq!(
            (driver.call(opcode, number, &[]), driver.host.faults()),
            (status, vec![fault]),
            "{opcode:#x}"
        );
    }
}

#[test]
fn no_damage_crashes_it() {
    survives(Model::Mlx4, |host| {
        let mut driver = Driver::connect(host);
        driver.host.store(
            2,
            u64::from(UAR) * PAGE + 0x20,
            &(u64::from(0x12 << 24 | CQ) << 32).to_be_bytes(),
        );
        driver.send(BUFFER, UAR);
        for (opcode, number) in
            driver.host.commands(&crate::mlx4::opcodes(), &[QP, CQ, KEY >> 8, 1, 2, 4])
        {
            // The mailbox still holds the last one's input or output.
            driver.call(opcode as i32, number, &[]);
        }
        driver.send(BUFFER, UAR);
        let blueflame = (1024 + u64::from(UAR)) * PAGE;
        driver.host.rummage(&[
            (0, MLX4_HCR_BASE as u64 + 12),
            (0, 0x3078),
            (2, 0x82_014),
            (2, blueflame),
        ]);
        driver.host
    });
}
