//! Long streams of numbered messages, with the poster, the poller and the device on three threads.
//!
//! No hook moves a counter. The shipped queues start 65,536 short of 2^32, and CQs 2^24 short of
//! it, while the device sees 0. So each wraps in 32 bits when the device's count first wraps.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use verbs_core::kind::Ud;
use verbs_core::*;
use verbs_faults::{Hardware, Service, simulate};
use verbs_sim::Config;

const RECEIVES: u64 = 2000;
const SLOT: usize = 192;
/// Of these, the longest that the QP holds inline takes up several blocks of its ring.
const LENS: [usize; 5] = [8, 8, 16, 32, 104];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Variant {
    Plain,
    Srq,
    Copying,
    /// The device is free to reorder.
    Shuffled,
}

/// The numbers that have come, of which each must come once.
#[derive(Default)]
struct Seen {
    below: u64,
    early: BTreeSet<u64>,
    overtakes: u64,
}

impl Seen {
    fn add(&mut self, number: u64) {
        if number != self.below {
            assert!(number > self.below && self.early.insert(number), "{number} came twice");
            self.overtakes += 1;
            return;
        }
        self.below += 1;
        while self.early.remove(&self.below) {
            self.below += 1;
        }
    }
}

/// Yields, unless nothing has happened for so long that something is lost.
struct Patience(Instant);

impl Patience {
    fn wait(&mut self, progress: bool, at: u64) {
        if progress {
            self.0 = Instant::now();
        } else {
            assert!(self.0.elapsed() < Duration::from_secs(60), "stuck at message {at}");
            thread::yield_now();
        }
    }
}

fn stream<P: Hardware, K: Service>(config: &Config, variant: Variant, messages: u64) {
    let sim = simulate(config);
    let pd = Device::<P>::open(&sim.device_info()).unwrap().alloc_pd().unwrap();
    let mut cq = pd.device().cq(4000).create().unwrap();
    let mr = pd.alloc_mr(RECEIVES as usize * SLOT).unwrap();
    let mut srq =
        (variant == Variant::Srq).then(|| pd.srq(RECEIVES as u32).create(cq.handle()).unwrap());
    let sender = |inline| K::builder(&pd, cq.handle()).send_depth(500).max_inline(inline).create();
    let sender = sender(104).or_else(|_| sender(32)).unwrap();
    let options = if variant == Variant::Copying { P::copying(false) } else { Default::default() };
    let receiver = K::builder(&pd, cq.handle()).recv_depth(RECEIVES as u32).options(options);
    let receiver = srq.iter().map(Srq::handle).fold(receiver, QpBuilder::srq).create().unwrap();
    let (here, there) = (sender.endpoint().unwrap(), receiver.endpoint().unwrap());
    let mut sender = K::start(sender, &there).unwrap();
    let mut receiver = K::start(receiver, &here).unwrap();
    let ah = pd.create_ah(&sender.route_to(&there.address).unwrap()).unwrap();

    let (to, caps) = (K::destination(&ah, &receiver), *sender.caps());
    let len_of =
        |number: u64| LENS[number as usize % LENS.len()].min(caps.max_inline_data as usize);
    // With in-order completion, two in three sends are unsignaled.
    let period = if caps.in_order { 3 } else { 1 };
    let header = if K::TYPE == QpType::Ud { 40 } else { 0 };
    let place = |wr_id: u64| (wr_id % RECEIVES) as usize * SLOT;
    let mut receive = |wr_id| {
        let sges = [mr.sge(place(wr_id)..place(wr_id) + SLOT)];
        // SAFETY: the region outlives the device's thread, and is read only by copy.
        let posted = unsafe {
            match &mut srq {
                Some(srq) => srq.post(wr_id, &sges),
                None => receiver.recv_queue().post(wr_id, &sges),
            }
        };
        posted.unwrap();
    };
    (0..RECEIVES).for_each(&mut receive);
    // A datagram that finds no receive is dropped, so the poster keeps within this.
    let credit = AtomicU64::new(RECEIVES);
    let [mut sends, mut receives, mut arrivals] = <[Seen; 3]>::default();

    let running = sim.spawn();
    thread::scope(|threads| {
        threads.spawn(|| {
            let (mut next, mut patience) = (0, Patience(Instant::now()));
            while next < messages {
                let (first, mut batch) = (next, sender.send_queue().batch());
                let end = messages.min(credit.load(Ordering::Acquire)).min(next + 1 + next % 23);
                while next < end {
                    let words = [next.to_ne_bytes(); 13];
                    let payload = Payload::Inline(&words.as_flattened()[..len_of(next)]);
                    let request = Request::send_with_imm(next, payload, next as u32);
                    let request = if next % period == 0 { request } else { request.unsignaled() };
                    // SAFETY: the data is inline, and the handle outlives the device's thread.
                    match unsafe { batch.post(to.map_or(request, |to| request.to(to))) } {
                        Err(PostError::QueueFull) => break,
                        posted => posted.unwrap(),
                    }
                    next += 1;
                }
                batch.ring().unwrap();
                patience.wait(next != first, next);
            }
        });
        let mut patience = Patience(Instant::now());
        while arrivals.below < messages || sends.below < messages.div_ceil(period) {
            let polled = cq.poll(256, |entry| {
                let entry = entry.unwrap();
                if !entry.opcode().is_recv() {
                    assert_eq!(entry.wr_id() % period, 0);
                    return sends.add(entry.wr_id() / period);
                }
                let (number, mut words) = (entry.imm().unwrap().into(), [[0; 8]; 13]);
                let len = len_of(number);
                assert_eq!(entry.byte_len(), Some((header + len) as u32));
                mr.read(place(entry.wr_id()) + header, &mut words.as_flattened_mut()[..len]);
                assert!(words[..len / 8].iter().all(|word| *word == number.to_ne_bytes()));
                receives.add(entry.wr_id());
                arrivals.add(number);
                receive(entry.wr_id() + RECEIVES);
            });
            credit.store(receives.below + RECEIVES, Ordering::Release);
            patience.wait(polled.unwrap() != 0, arrivals.below);
        }
    });
    drop(running);

    sim.step();
    assert_eq!((cq.poll(1, |_| ()), sim.violations()), (Ok(0), vec![]));
    assert_eq!((arrivals.below, receives.below), (messages, messages));
    let overtakes = [sends, receives, arrivals].map(|seen| seen.overtakes);
    assert_eq!(overtakes != [0; 3], variant == Variant::Shuffled, "{overtakes:?} out of order");
}

fn mellanox<P: Hardware>(messages: u64) {
    for variant in [Variant::Plain, Variant::Srq, Variant::Copying] {
        stream::<P, P::Reliable>(&P::configs()[0], variant, messages);
    }
}

fn efa(messages: u64) {
    use verbs_efa::{Efa, Srd};
    let ordered = Config::with_driver("sim:efa", verbs_sim::Efa::default().reorders(false));
    stream::<Efa, Srd>(&ordered, Variant::Plain, messages);
    stream::<Efa, Ud>(&ordered, Variant::Plain, messages);
    stream::<Efa, Srd>(&Efa::configs()[0], Variant::Shuffled, messages);
}

/// Each provider has three streams of this length.
macro_rules! streams {
    ($(#[$attribute:meta])* $name:ident: $messages:expr) => {
        mod $name {
            #[test]
            $(#[$attribute])*
            fn mlx4() {
                super::mellanox::<verbs_mlx4::Mlx4>($messages);
            }

            #[test]
            $(#[$attribute])*
            fn mlx5() {
                super::mellanox::<verbs_mlx5::Mlx5>($messages);
            }

            #[test]
            $(#[$attribute])*
            fn efa() {
                super::efa($messages);
            }
        }
    };
}

streams!(past_the_wraps_of_work_queues: 140_000);
streams!(#[ignore = "long"] past_the_wraps_of_cqs: 34_000_000);
