use bytemuck::{Pod, bytes_of};
use verbs_card_abi::mlx5::*;
use verbs_card_abi::{Be32, Be64};

use super::host::{Host, PAGE, survives};
use crate::command::put_be;
use crate::{Fault, Model};

const BUFFER: u64 = 0x7000_0000;
const SEND: u64 = 0x0a;
const UMR: u64 = 0x25;

struct Driver {
    host: Host,
    queue: u64,
    blocks: u64,
}

/// A QP that is connected to itself, with a region of two pages.
struct Connection {
    uar: u32,
    pd: u32,
    cq: u32,
    qp: u32,
    key: u32,
    ring: u64,
    records: u64,
    entries: u64,
    pages: [u64; 2],
}

impl Driver {
    fn new(mut host: Host) -> Self {
        let (queue, blocks) = (host.page(), host.page());
        host.store(0, 0x14, &(queue as u32).to_be_bytes());
        Self { host, queue, blocks }
    }

    /// Gives the status, and the word in which a new object's number comes.
    fn call(&mut self, opcode: u32, input: &impl Pod, tail: &[u64]) -> (u32, u32) {
        let mut bytes = bytes_of(input).to_vec();
        put_be(&mut bytes, &[(0, 2, opcode.into())]);
        bytes.extend(tail.iter().flat_map(|word| word.to_be_bytes()));
        for (nth, part) in (0..).zip(bytes[16..].chunks(512)) {
            let at = self.blocks + 1024 * u64::from(nth);
            let mut block = mlx5_cmd_prot_block {
                next: Be64::new(at + 1024),
                block_num: Be32::new(nth),
                ..Default::default()
            };
            block.data[..part.len()].copy_from_slice(part);
            self.host.write(at, bytes_of(&block));
        }
        let entry = mlx5_cmd_layout {
            r#type: MLX5_PCI_CMD_XPORT as u8,
            inlen: Be32::new(bytes.len() as u32),
            in_ptr: Be64::new(self.blocks),
            r#in: bytemuck::pod_read_unaligned(&bytes[..16]),
            outlen: Be32::new(16),
            status_own: 1,
            ..Default::default()
        };
        self.host.write(self.queue, bytes_of(&entry));
        self.host.store(0, 0x18, &1_u32.to_be_bytes());
        let output = self.host.read::<mlx5_cmd_layout>(self.queue).out;
        (output[0].get() >> 24, output[2].get())
    }

    fn simple(&mut self, opcode: u32, number: u32) -> (u32, u32) {
        self.call(opcode, destroy_qp_in::default().set_qpn(number), &[])
    }

    fn connect(&mut self) -> Connection {
        self.simple(MLX5_CMD_OP_ENABLE_HCA, 0);
        self.simple(MLX5_CMD_OP_INIT_HCA, 0);
        let (uar, pd) =
            (self.simple(MLX5_CMD_OP_ALLOC_UAR, 0).1, self.simple(MLX5_CMD_OP_ALLOC_PD, 0).1);
        let [events, entries, ring, records, first, second] = [(); 6].map(|()| self.host.page());

        let mut input = create_eq_in::default();
        input.eq_context_entry_mut().set_log_eq_size(4).set_uar_page(uar).set_intr(1);
        input.event_bitmask_mut().fill(0xff);
        let eq = self.call(MLX5_CMD_OP_CREATE_EQ, &input, &[events]).1;

        let mut input = create_cq_in::default();
        input
            .cq_context_mut()
            .set_log_cq_size(4)
            .set_uar_page(uar)
            .set_c_eqn_or_apu_element(eq)
            .set_dbr_addr(records + 64);
        let cq = self.call(MLX5_CMD_OP_CREATE_CQ, &input, &[entries]).1;

        let mut input = create_mkey_in::default();
        let context = input.memory_key_mkey_entry_mut();
        context
            .set_access_mode_1_0(MLX5_MKC_ACCESS_MODE_MTT)
            .set_pd(pd)
            .set_lw(1)
            .set_umr_en(1)
            .set_mkey_7_0(7);
        context
            .set_start_addr(BUFFER)
            .set_len(2 * PAGE)
            .set_log_page_size(12)
            .set_translations_octword_size(1);
        let key = self.call(MLX5_CMD_OP_CREATE_MKEY, &input, &[first, second]).1 << 8 | 7;

        let mut input = create_qp_in::default();
        let context = input.qpc_mut();
        context
            .set_pd(pd)
            .set_cqn_snd(cq)
            .set_cqn_rcv(cq)
            .set_uar_page(uar)
            .set_dbr_addr(records)
            .set_fre(1);
        context.set_log_rq_size(2).set_log_sq_size(3).set_mtu(MLX5_QPC_MTU_1K_BYTES);
        let qp = self.call(MLX5_CMD_OP_CREATE_QP, &input, &[ring]).1;

        let mut change = rst2init_qp_in::default();
        *change.set_qpn(qp).qpc_mut() = *input.qpc();
        change.qpc_mut().set_remote_qpn(qp).primary_address_path_mut().set_rlid(4);
        for opcode in [MLX5_CMD_OP_RST2INIT_QP, MLX5_CMD_OP_INIT2RTR_QP, MLX5_CMD_OP_RTR2RTS_QP] {
            self.call(opcode, &change, &[]);
        }
        Connection { uar, pd, cq, qp, key, ring, records, entries, pages: [first, second] }
    }

    /// Posts a WQE at a block of the send queue, and rings on the UAR `page`.
    fn post(&mut self, to: &Connection, block: u64, opcode: u64, body: &[u8], page: u32) {
        let mut wqe = [&[0; 16], body].concat();
        let size = wqe.len() as u64 / 16;
        put_be(
            &mut wqe,
            &[(1, 2, block), (3, 1, opcode), (4, 3, to.qp.into()), (7, 1, size), (11, 1, 8)],
        );
        put_be(&mut wqe, &[(12, 4, to.key.into())]);
        self.host.write(to.ring + 64 + 64 * block, &wqe);
        self.host.write(to.records + 4, &((block + size.div_ceil(4)) as u32).to_be_bytes());
        self.host.store(0, u64::from(page) * PAGE + 0x800, &wqe[..8]);
    }

    /// Sends the four bytes at `from` to the two at either side of the region's middle.
    fn send(&mut self, to: &Connection, from: u64, page: u32) {
        let buffer = |address| {
            let mut segment = [0; 16];
            put_be(&mut segment, &[(0, 4, 4), (4, 4, to.key.into()), (8, 8, address)]);
            segment
        };
        self.host.write(to.pages[0], b"ping");
        self.host.write(to.ring, &buffer(BUFFER + PAGE - 2));
        self.host.write(to.records, &1_u32.to_be_bytes());
        self.post(to, 0, SEND, &buffer(from), page);
    }

    /// The opcode and the syndrome of a CQ's nth entry.
    fn completion(&self, of: &Connection, nth: u64) -> (u8, u8) {
        let entry: [u8; 64] = self.host.read(of.entries + 64 * nth);
        (entry[63] >> 4, if entry[63] >> 4 > 4 { entry[55] } else { 0 })
    }
}

fn connected() -> (Driver, Connection) {
    let mut driver = Driver::new(Host::new(Model::Mlx5InfiniBand, None));
    let connection = driver.connect();
    assert_eq!(driver.host.faults(), []);
    (driver, connection)
}

#[test]
fn a_message_crosses_two_pages_that_lie_apart() {
    let (mut driver, it) = connected();
    driver.send(&it, BUFFER, it.uar);
    assert_eq!([0, 1].map(|nth| driver.completion(&it, nth)), [(2, 0), (0, 0)]);
    let halves: [[u8; 2]; 2] = [it.pages[0] + PAGE - 2, it.pages[1]].map(|at| driver.host.read(at));
    assert_eq!((halves.as_flattened(), driver.host.faults()), (&b"ping"[..], vec![]));
}

#[test]
fn an_access_outside_a_key_fails_its_request() {
    let (mut driver, it) = connected();
    driver.send(&it, BUFFER + 2 * PAGE - 3, it.uar);
    assert_eq!((driver.completion(&it, 0), driver.host.faults()), ((13, 4), vec![Fault::Key]));
}

#[test]
fn a_doorbell_on_another_uar_fails_its_qp() {
    let (mut driver, it) = connected();
    let other = driver.simple(MLX5_CMD_OP_ALLOC_UAR, 0).1;
    driver.send(&it, BUFFER, other);
    assert_eq!((driver.completion(&it, 0), driver.host.faults()), ((13, 5), vec![Fault::Ring]));
}

#[test]
fn bad_commands_get_the_firmwares_errors() {
    let (mut driver, it) = connected();
    let mut again = rst2init_qp_in::default();
    again.set_qpn(it.qp);
    assert_eq!(driver.call(MLX5_CMD_OP_RST2INIT_QP, &again, &[]).0, MLX5_CMD_STAT_BAD_QP_STATE_ERR);
    assert_eq!(driver.host.faults(), [Fault::State]);
    for (opcode, number, status, fault) in [
        (MLX5_CMD_OP_CREATE_XRQ, 0, MLX5_CMD_STAT_BAD_OP_ERR, Fault::Command),
        (MLX5_CMD_OP_CREATE_QP, 0, MLX5_CMD_STAT_BAD_INP_LEN_ERR, Fault::Command),
        (MLX5_CMD_OP_DESTROY_QP, it.qp + 1, MLX5_CMD_STAT_BAD_RES_ERR, Fault::Handle),
        (MLX5_CMD_OP_DESTROY_CQ, it.cq, MLX5_CMD_STAT_BAD_RES_STATE_ERR, Fault::State),
        (MLX5_CMD_OP_DEALLOC_PD, it.pd, MLX5_CMD_STAT_BAD_RES_STATE_ERR, Fault::State),
    ] {
        assert_eq!(
            (driver.simple(opcode, number).0, driver.host.faults()),
            (status, vec![fault]),
            "{opcode:#x}"
        );
    }
    driver.simple(MLX5_CMD_OP_TEARDOWN_HCA, 0);
    assert_eq!(driver.simple(MLX5_CMD_OP_ALLOC_PD, 0).0, MLX5_CMD_STAT_BAD_SYS_STATE_ERR);
}

/// Everything that the driver of the tests above can do, and the commands that it does not use.
fn script(host: Host) -> Host {
    let mut driver = Driver::new(host);
    let it = driver.connect();
    driver.host.store(0, u64::from(it.uar) * PAGE + 0x20, &u64::from(it.cq).to_be_bytes());
    driver.send(&it, BUFFER, it.uar);

    // Gives the region a new list of pages, inline.
    let mut remap = [0; 48 + 64 + 64];
    put_be(
        &mut remap,
        &[(0, 1, 0x80), (4, 2, 4), (8, 8, 0x43), (64, 8, BUFFER), (72, 8, PAGE), (107, 1, 12)],
    );
    put_be(&mut remap, &[(112, 8, it.pages[1])]);
    driver.post(&it, 1, UMR, &remap, it.uar);

    let mut resize = modify_cq_in::default();
    resize.set_op_mod(MLX5_CQ_OPMOD_RESIZE).set_cqn(it.cq).cq_context_mut().set_log_cq_size(5);
    let entries = driver.host.page();
    driver.call(MLX5_CMD_OP_MODIFY_CQ, &resize, &[entries]);
    frames(&mut driver, &it);

    // Every command, with one input in which the objects' numbers are where most have theirs.
    for (opcode, number) in driver.host.commands(&crate::mlx5::opcodes(), &[it.qp, it.cq, it.pd]) {
        driver.call(opcode, rst2init_qp_in::default().set_qpn(number), &[it.ring]);
    }
    for opcode in
        [MLX5_CMD_OP_QUERY_QP, MLX5_CMD_OP_2ERR_QP, MLX5_CMD_OP_2RST_QP, MLX5_CMD_OP_DESTROY_QP]
    {
        driver.simple(opcode, it.qp);
    }
    driver.host.rummage(&[(0, 0x10), (0, 0x1000), (0, 0x10_020), (0, 0x10_800)]);
    driver.host
}

/// Sends a frame from an SQ to an RQ, by a flow rule that takes all.
fn frames(driver: &mut Driver, it: &Connection) {
    let domain = driver.simple(MLX5_CMD_OP_ALLOC_TRANSPORT_DOMAIN, 0).1;
    let [sends, receives, records] = [(); 3].map(|()| driver.host.page());
    let queue = |queue: &mut wq, stride| {
        queue.set_wq_type(MLX5_WQ_TYPE_CYCLIC).set_log_wq_sz(2).set_log_wq_stride(stride);
        queue.set_pd(it.pd).set_uar_page(it.uar).set_dbr_addr(records);
    };
    let mut input = create_tis_in::default();
    input.ctx_mut().set_transport_domain(domain);
    let tis = driver.call(MLX5_CMD_OP_CREATE_TIS, &input, &[]).1;
    let mut input = create_sq_in::default();
    queue(input.ctx_mut().set_cqn(it.cq).set_tis_lst_sz(1).set_tis_num_0(tis).wq_mut(), 6);
    let sq = driver.call(MLX5_CMD_OP_CREATE_SQ, &input, &[sends]).1;
    let mut input = create_rq_in::default();
    queue(input.ctx_mut().set_cqn(it.cq).wq_mut(), 4);
    let rq = driver.call(MLX5_CMD_OP_CREATE_RQ, &input, &[receives]).1;
    let (mut start_sq, mut start_rq) = (modify_sq_in::default(), modify_rq_in::default());
    start_sq.set_sqn(sq).ctx_mut().set_state(MLX5_SQC_STATE_RDY);
    start_rq.set_rqn(rq).ctx_mut().set_state(MLX5_RQC_STATE_RDY);
    driver.call(MLX5_CMD_OP_MODIFY_SQ, &start_sq, &[]);
    driver.call(MLX5_CMD_OP_MODIFY_RQ, &start_rq, &[]);

    let mut input = create_tir_in::default();
    input.ctx_mut().set_inline_rqn(rq).set_transport_domain(domain).set_self_lb_block(3);
    let tir = driver.call(MLX5_CMD_OP_CREATE_TIR, &input, &[]).1;
    let table = driver.call(MLX5_CMD_OP_CREATE_FLOW_TABLE, &create_flow_table_in::default(), &[]).1;
    driver.call(
        MLX5_CMD_OP_SET_FLOW_TABLE_ROOT,
        set_flow_table_root_in::default().set_table_id(table),
        &[],
    );
    let group = driver
        .call(
            MLX5_CMD_OP_CREATE_FLOW_GROUP,
            create_flow_group_in::default().set_table_id(table),
            &[],
        )
        .1;
    let mut input = set_fte_in::default();
    input.set_table_id(table).flow_context_mut().set_group_id(group).set_destination_list_size(1);
    let destination = u64::from(MLX5_IFC_FLOW_DESTINATION_TYPE_TIR << 24 | tir) << 32;
    driver.call(MLX5_CMD_OP_SET_FLOW_TABLE_ENTRY, &input, &[destination]);

    let (mut buffer, mut wqe) = ([0; 16], [0; 48]);
    put_be(&mut buffer, &[(0, 4, 64), (4, 4, it.key.into()), (8, 8, BUFFER)]);
    put_be(&mut wqe, &[(3, 1, SEND), (4, 3, sq.into()), (7, 1, 3), (28, 2, 18), (30, 6, 0xf00d)]);
    driver.host.write(receives, &buffer);
    driver.host.write(sends, &wqe);
    driver.host.write(records, &(1_u64 << 32 | 1).to_be_bytes());
    driver.host.store(0, u64::from(it.uar) * PAGE + 0x800, &wqe[..8]);
}

#[test]
fn a_frame_comes_back_by_a_flow_rule() {
    let mut driver = Driver::new(Host::new(Model::Mlx5Roce, None));
    let it = driver.connect();
    frames(&mut driver, &it);
    assert_eq!((driver.completion(&it, 0), driver.host.faults()), ((2, 0), vec![]));
    assert_eq!(driver.host.read::<[u8; 6]>(it.pages[0]), [0, 0, 0, 0, 0xf0, 0x0d]);
}

#[test]
fn no_damage_crashes_it() {
    survives(Model::Mlx5Roce, script);
    survives(Model::Mlx5InfiniBand, script);
}
