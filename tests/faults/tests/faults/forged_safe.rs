//! The safe level under corrupt completions. A buffer must have one owner at a time.

use std::collections::{HashMap, HashSet};
use std::iter;

use verbs_core::safe::{Buffer, Pool, Refused, Request};
use verbs_faults::{Hardware, Service};

use crate::forged::{Life, QPS, STEPS};

const BUFFERS: usize = 48;
const CAPACITY: usize = 96;

/// Who has each buffer, by its address. One that is lent may also go back to its pool unseen.
struct Owners {
    pool: Pool,
    lent: HashMap<*const u8, u64>,
    held: Vec<Buffer>,
    serial: u64,
}

impl Owners {
    fn assert_not_held(&self, buffer: &Buffer) {
        assert!(self.held.iter().all(|held| held.as_ptr() != buffer.as_ptr()), "it has two owners");
    }

    fn lend(&mut self, post: impl FnOnce(Buffer) -> Result<(), Refused>) {
        let Some(buffer) = self.pool.take().ok().or_else(|| self.held.pop()) else { return };
        self.assert_not_held(&buffer);
        let address = buffer.as_ptr();
        self.lent.remove(&address);
        self.serial += 1;
        match post(buffer.with_wr_id(self.serial)) {
            Ok(()) => drop(self.lent.insert(address, self.serial)),
            Err(refused) => assert_eq!(refused.into_buffer().unwrap().as_ptr(), address),
        }
    }

    fn take_back(&mut self, wr_id: u64, buffer: Buffer) {
        assert!(buffer.len() <= CAPACITY && buffer.capacity() == CAPACITY, "{buffer:?}");
        assert_eq!(self.lent.remove(&buffer.as_ptr()), Some(wr_id), "it came back twice");
        self.assert_not_held(&buffer);
        self.held.push(buffer);
        if self.held.len() > BUFFERS / 4 {
            self.held.remove(0);
        }
    }
}

pub(crate) fn live<P: Hardware, K: Service>(mut life: Life<'_, P>) {
    let (pd, device) = (life.pd.clone(), life.pd.device().clone());
    let mut cq = device.cq(200).safe().create().unwrap();
    let pool = pd.pool(BUFFERS, CAPACITY).unwrap();
    let mut owners = Owners { pool, lent: HashMap::new(), held: Vec::new(), serial: 0 };

    let handle = cq.handle();
    let new_qp = |random: &mut fastrand::Rng| {
        let builder = K::builder(&pd, handle.clone()).max_inline(32);
        let builder = builder.send_depth(random.u32(1..12)).recv_depth(random.u32(1..12));
        K::looped(builder.create().unwrap()).ok()
    };
    let mut qps = Vec::from_iter((0..QPS).map(|_| new_qp(&mut life.random)));
    let first = qps[0].as_ref().unwrap();
    let ah = pd.create_ah(&first.route_to(&first.endpoint().unwrap().address).unwrap()).unwrap();

    for _ in 0..STEPS {
        let nth = life.random.usize(..QPS);
        let qp = qps[nth].as_mut().unwrap();
        match life.random.u8(..100) {
            0..24 => owners.lend(|buffer| qp.recv_queue().post(buffer)),
            24..48 => {
                let (quiet, to) = (life.random.u8(..4) == 0, K::destination(&ah, qp));
                owners.lend(|mut buffer| {
                    buffer.set_len(life.random.usize(..=32));
                    let mut request = match life.random.u8(..3) {
                        0 => Request::read(buffer, 24, life.target.remote()),
                        1 => Request::send(buffer).inline(),
                        _ => Request::send(buffer),
                    };
                    request = if quiet { request.unsignaled() } else { request };
                    qp.send_queue().post(to.into_iter().fold(request, Request::to))
                });
            }
            48..64 => life.sim.step(),
            64 => {
                qps[nth] = K::looped(qps[nth].take().unwrap().reset(&mut cq).unwrap()).ok();
            }
            65 => {
                qps[nth] = new_qp(&mut life.random);
            }
            _ => {
                life.forge(cq.capacity());
                life.drain(|max| {
                    cq.poll(max, |entry, buffer| {
                        let wr_id = entry.map_or_else(|failure| failure.wr_id(), |wc| wc.wr_id());
                        owners.take_back(wr_id, buffer);
                    })
                });
            }
        }
    }

    drop((qps, cq, owners.held));
    let left = Vec::from_iter(iter::from_fn(|| owners.pool.take().ok()).take(BUFFERS + 1));
    let distinct = HashSet::<_>::from_iter(left.iter().map(|buffer| buffer.as_ptr()));
    assert_eq!((left.len(), distinct.len()), (BUFFERS, BUFFERS));
}
