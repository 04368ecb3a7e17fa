//! For every set of fields, the typed, the run-time-chosen and the general poll agree.
#![cfg(all(feature = "mlx4", feature = "mlx5"))]
#![allow(unsafe_code)] // Posting. The region outlives the QPs, and only the device touches it.

use fastrand::Rng;
use rdma_verbs::mlx4::Mlx4;
use rdma_verbs::mlx5::Mlx5;
use verbs_core::fields::*;
use verbs_core::*;
use verbs_sim::{Config, Simulator};

const ENTRIES: u32 = 128;
const QKEY: u32 = 7;

/// A CQ with any fields, which describes what it polls.
trait Poller<P: Provider> {
    fn handle(&self) -> CqHandle<P>;
    fn poll(&mut self, max: usize, each: &mut dyn FnMut(Result<Completion<WcFlags>, Failure>));
}

impl<P: Provider, F: Selection> Poller<P> for Cq<P, F> {
    fn handle(&self) -> CqHandle<P> {
        self.handle()
    }

    fn poll(&mut self, max: usize, each: &mut dyn FnMut(Result<Completion<WcFlags>, Failure>)) {
        self.poll(max, |entry| each(entry.map(Completion::to_dynamic))).unwrap();
    }
}

/// The same through [`Cq::poll_into`], which stores only what a variant decodes.
struct IntoSlots<P: Provider>(Cq<P, WcFlags>);

impl<P: Provider> Poller<P> for IntoSlots<P> {
    fn handle(&self) -> CqHandle<P> {
        self.0.handle()
    }

    fn poll(&mut self, max: usize, each: &mut dyn FnMut(Result<Completion<WcFlags>, Failure>)) {
        let mut slots = vec![Slot::default(); max];
        let count = self.0.poll_into(&mut slots).unwrap();
        slots[..count].iter().for_each(|slot| each(slot.get().copied()));
    }
}

type Maker<'a, P> = &'a dyn Fn(&Device<P>) -> Result<Box<dyn Poller<P>>>;

/// Runs seeded traffic of every kind on a fresh device, whose clock counts steps.
fn completions<P: Provider>(model: &str, seed: u64, make: Maker<'_, P>) -> Result<Vec<String>> {
    let sim = Simulator::with_config(Config::new(model).unwrap().lockstep(true)).unwrap();
    let device = Device::<P>::open(&sim.device_info())?;
    let (pd, mut cq, mut random) = (device.alloc_pd()?, make(&device)?, Rng::with_seed(seed));
    let mr = pd.alloc_mr_with(4096, Access::LOCAL_WRITE | Access::REMOTE)?;
    let mut srq = pd.srq(32).create(cq.handle())?;
    let rc = pd.rc_qp(cq.handle()).create()?;
    let itself = rc.endpoint()?;
    let mut rc = rc.connect(&itself)?;
    let mut ud = pd.ud_qp(cq.handle(), QKEY).create()?.activate()?;
    let shared = pd.ud_qp(cq.handle(), QKEY).srq(srq.handle()).create()?.activate()?;
    let own = GlobalRoute::new(0, device.gids(1)?[0].gid);
    let mut route =
        Route::new(1, device.port(1)?.lid + random.u16(1..4), random.bool().then_some(own));
    (route.sl, route.path_bits) = (random.u8(1..16), random.u8(1..4));
    let ah = pd.create_ah(&route)?;

    let (inbox, word, remote) = ([mr.sge(1024..)], mr.sge(8..16), mr.remote());
    let to = |qp_num| Destination { ah: &ah, qp_num, qkey: QKEY };
    let (to_ud, to_shared) = (to(ud.number()), to(shared.number()));
    let mut kinds = Vec::from_iter(0..8);
    random.shuffle(&mut kinds);
    let mut seen = Vec::new();
    // The last kind fails the connection, and flushes its receives.
    for kind in kinds.into_iter().chain([8]) {
        let (id, data, value) = (random.u64(..), [mr.sge(..random.usize(1..1000))], random.u32(..));
        let request = match kind {
            0 => Request::send(id, &data),
            1 => Request::send_with_imm(id, &data, value),
            2 => Request::write(id, &data, remote),
            3 => Request::write_with_imm(id, &data, remote, value),
            4 => Request::read(id, &data, remote),
            5 => Request::fetch_add(id, &word, remote, 1),
            6 => Request::send_with_imm(id, &data, value).to(to_ud),
            7 => Request::send(id, &data).to(to_shared),
            _ => Request::read(id, &data, remote.offset(4096)),
        };
        // SAFETY: the region outlives the QPs, and only the device touches it.
        unsafe {
            rc.recv_queue().post(!id, &inbox).unwrap();
            ud.recv_queue().post(!id, &inbox).unwrap();
            srq.post(!id, &inbox).unwrap();
            match request.destination {
                Some(_) => ud.send_queue().post(request).unwrap(),
                None => rc.send_queue().post(request).unwrap(),
            }
        }
        sim.step();
        cq.poll(if kind == 8 { 64 } else { random.usize(..4) }, &mut |entry| {
            seen.push(format!("{entry:?}"))
        });
    }
    Ok(seen)
}

fn typed<P: Provider, F: Fields>(device: &Device<P>) -> Result<Box<dyn Poller<P>>> {
    Ok(Box::new(device.cq(ENTRIES).fields::<F>().create()?))
}

fn check<P: Provider>(model: &str, flags: WcFlags, typed: Maker<'_, P>) {
    let run = |make: Maker<'_, P>| {
        completions::<P>(model, flags.bits().into(), make).map_err(|error| error.to_string())
    };
    let general = run(&|device| Ok(Box::new(device.cq(ENTRIES).general(flags).create()?)));
    let chosen = |device: &Device<P>| device.cq(ENTRIES).wc_flags(flags).create();
    let makers: [Maker<'_, P>; 3] = [typed, &|device| Ok(Box::new(chosen(device)?)), &|device| {
        Ok(Box::new(IntoSlots(chosen(device)?)))
    }];
    makers.into_iter().for_each(|make| assert_eq!(run(make), general, "for {flags}"));

    let overlap =
        flags.contains(WcFlags::TIMESTAMP) && flags.intersects(WcFlags::SLID | WcFlags::SL);
    match general {
        Err(why) => assert!(model == "sim:mlx4" && overlap && why.contains("SLID"), "{why}"),
        Ok(seen) => {
            // Eight sends and five receives succeed. One send fails, and six receives with it.
            assert_eq!(seen.len(), 20, "{seen:#?}");
            assert_eq!(
                seen.iter().any(|wc| wc.contains("timestamp")),
                flags.contains(WcFlags::TIMESTAMP)
            );
        }
    }
}

/// Each subset of the fields, as its flags and a maker of its typed CQ.
macro_rules! subsets {
    ($provider:ty, [$($chosen:ty,)*]) => {
        vec![(<($($chosen,)*)>::FLAGS, &typed::<$provider, ($($chosen,)*)> as Maker<'_, _>)]
    };
    ($provider:ty, [$($chosen:ty,)*] $field:ty, $($rest:ty,)*) => {
        [
            subsets!($provider, [$($chosen,)*] $($rest,)*),
            subsets!($provider, [$($chosen,)* $field,] $($rest,)*),
        ]
        .concat()
    };
}

fn check_every_set<P: Provider>(model: &str) {
    let sets = subsets!(P, [] ByteLen, Imm, QpNum, SrcQp, Slid, Sl, PathBits, Timestamp,);
    assert_eq!(sets.len(), 1 << WcFlags::all().bits().count_ones());
    sets.into_iter().for_each(|(flags, typed)| check::<P>(model, flags, typed));
}

#[test]
fn on_mlx4() {
    check_every_set::<Mlx4>("sim:mlx4");
}

#[test]
fn on_mlx5() {
    check_every_set::<Mlx5>("sim:mlx5");
}
