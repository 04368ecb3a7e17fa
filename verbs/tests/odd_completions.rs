//! Entries that the simulator never writes: rare syndromes, and ones that make no sense.
#![cfg(all(feature = "mlx4", feature = "mlx5"))]
#![allow(unsafe_code)] // Plays the device, by writing into a CQ's ring.

use rdma_verbs::state::Init;
use rdma_verbs::*;
use verbs_sim::{Config, Simulator, Trace};

const CREATE_CQ: u32 = 18;

/// The places in a 64-byte slot, and the values of its last byte.
struct Format {
    model: &'static str,
    /// Holds the QP's number or, on mlx5, its user index, which is 0 for the first QP.
    key: usize,
    length: usize,
    syndrome: usize,
    received: u8,
    receive_failed: u8,
    unknown: u8,
    with_data: u8,
}

const FORMATS: [Format; 2] = [
    Format {
        model: "sim:mlx4",
        key: 32,
        length: 52,
        syndrome: 59,
        received: 0x01,
        receive_failed: 0x1e,
        unknown: 0x07,
        with_data: 0x21,
    },
    Format {
        model: "sim:mlx5",
        key: 32,
        length: 44,
        syndrome: 55,
        received: 0x20,
        receive_failed: 0xe0,
        unknown: 0x70,
        with_data: 0x24,
    },
];

struct Rig {
    format: &'static Format,
    next_slot: *mut [u8; 64],
    key: u32,
    qp: Qp<kind::Rc, Init>,
    cq: Cq,
    mr: Mr,
}

impl Rig {
    fn new(format: &'static Format, cpu_copies: bool) -> Self {
        let sim =
            Simulator::with_config(Config::new(format.model).unwrap().lockstep(true)).unwrap();
        let device = Device::open(&sim.device_info()).unwrap();
        let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(32).create().unwrap());
        let ring = sim.take_trace().into_iter().find_map(|entry| match entry {
            Trace::Command { number: CREATE_CQ, driver_request } => {
                driver_request.first_chunk().copied()
            }
            _ => None,
        });
        // SAFETY: every receive is of `mr`, which outlives the QP.
        let options: QpOptions = unsafe {
            match device.provider() {
                _ if !cpu_copies => QpOptions::default(),
                Any::Mlx4(_) => mlx4::QpOptions::default().inline_receive(32).into(),
                _ => mlx5::QpOptions::default().scatter_to_cqe().into(),
            }
        };
        let qp = pd.rc_qp(cq.handle()).recv_depth(4).options(options).create().unwrap();
        let key = if matches!(device.provider(), Any::Mlx4(_)) { qp.number() } else { 0 };
        let next_slot = u64::from_ne_bytes(ring.unwrap()) as *mut _;
        Self { format, next_slot, key, qp, cq, mr: pd.alloc_mr(4096).unwrap() }
    }

    fn post(&mut self, wr_id: u64) {
        // SAFETY: the region outlives the QP, and is read only between polls.
        unsafe { self.qp.recv_queue().post(wr_id, &[self.mr.sge(..)]) }.unwrap();
    }

    /// Adds an entry, in the ring's first lap.
    fn complete(&mut self, kind: u8, change: impl FnOnce(&mut [u8; 64])) {
        let mut slot = [0xee; 64];
        slot[self.format.key..][..4].copy_from_slice(&self.key.to_be_bytes());
        slot[self.format.length..][..4].copy_from_slice(&8_u32.to_be_bytes());
        slot[63] = kind;
        change(&mut slot);
        // SAFETY: no test fills the ring, and the device is never stepped.
        unsafe { self.next_slot.write(slot) };
        self.next_slot = self.next_slot.wrapping_add(1);
    }

    fn poll(&mut self) -> Result<Vec<Result<u64, Status>>, PollError> {
        let mut polled = Vec::new();
        self.cq.poll(8, |entry| {
            polled.push(entry.map(|wc| wc.wr_id()).map_err(|failure| failure.status()))
        })?;
        Ok(polled)
    }
}

#[test]
fn every_syndrome_has_its_status() {
    use Status::*;
    let syndromes = [
        (0x01, LocalLength),
        (0x02, LocalQpOperation),
        (0x04, LocalProtection),
        (0x05, Flushed),
        (0x06, WindowBind),
        (0x10, BadResponse),
        (0x11, LocalAccess),
        (0x12, RemoteInvalidRequest),
        (0x13, RemoteAccess),
        (0x14, RemoteOperation),
        (0x15, RetriesExceeded),
        (0x16, RnrRetriesExceeded),
        (0x22, RemoteAborted),
        (0x77, General),
    ];
    for format in &FORMATS {
        let mut rig = Rig::new(format, false);
        for (syndrome, status) in syndromes {
            rig.post(1);
            rig.complete(format.receive_failed, |slot| slot[format.syndrome] = syndrome);
            assert_eq!(rig.poll(), Ok(vec![Err(status)]), "{}", format.model);
        }
    }
}

#[test]
fn an_entry_that_makes_no_sense_is_reported_once_and_retires_nothing() {
    for format in &FORMATS {
        let mut rig = Rig::new(format, false);
        (1..=2).for_each(|wr_id| rig.post(wr_id));
        rig.complete(format.received, |_| ());
        rig.complete(format.received, |slot| slot[format.key + 3] ^= 1);
        rig.complete(format.unknown, |_| ());
        rig.complete(format.received, |_| ());
        assert_eq!(rig.poll(), Ok(vec![Ok(1)]));
        assert_eq!(rig.poll(), Err(PollError::UnknownQp(rig.key ^ 1)));
        assert_eq!(rig.poll(), Err(PollError::UnknownOpcode(format.unknown.into())));
        assert_eq!(rig.poll(), Ok(vec![Ok(2)]));
    }
}

#[test]
fn the_cpu_copies_only_what_the_entry_can_hold_and_only_to_a_posted_receive_that_allows_it() {
    for format in &FORMATS {
        for (cpu_copies, posted, length) in [(false, true, 8), (true, false, 8), (true, true, 33)] {
            let mut rig = Rig::new(format, cpu_copies);
            // Every slot of the receive ring has held a list.
            for wr_id in 0..4 {
                rig.post(wr_id);
                rig.complete(format.received, |_| ());
                assert_eq!(rig.poll(), Ok(vec![Ok(wr_id)]));
            }
            if posted {
                rig.post(9);
            }
            rig.complete(format.with_data, |slot| slot[format.length + 3] = length);
            assert!(matches!(rig.poll().as_deref(), Err(_) | Ok([Err(Status::LocalLength)])));
            let mut bytes = [1; 64];
            rig.mr.read(0, &mut bytes);
            assert_eq!(bytes, [0; 64], "{}", format.model);
        }
    }
}
