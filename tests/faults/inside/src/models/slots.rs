//! A poster and a poller that pass a pool's buffers through a ring of slots.
//!
//! A request's number is its buffer's id and its one byte.

use std::sync::Arc;

use loom::sync::atomic::{AtomicU64, Ordering};

use super::card::{self, regions};
use super::pool::assert_whole;
use super::{check, spawn, wait};
use crate::contract::QpProfile;
use crate::safe::slots::{Arena, Slots};
use crate::safe::{Buffer, Pool};
use crate::values::QpType;

const SIGNALED: bool = true;
const UNSIGNALED: bool = false;

/// Gives the id to post with, if there is a buffer and room for it.
fn hold(slots: &mut Slots, pool: &mut Pool, number: u8, signaled: bool) -> Option<u64> {
    let buffer = pool.copy(&[number]).ok()?.with_wr_id(number.into());
    slots.insert(buffer, signaled).ok()
}

/// Looks for a completion's buffer as a poll does. That must be the request's, and is overwritten.
fn complete(arena: &Arena, id: u64, number: u8) -> Option<Buffer> {
    // SAFETY: each model has one poller, and its device has finished with the request.
    let mut buffer = unsafe { arena.complete(id).or_else(|| arena.complete_with_earlier(id)) }?;
    assert_eq!((buffer.wr_id(), &*buffer), (number.into(), &[number][..]));
    buffer.set_len(0);
    Some(buffer)
}

/// The id of each request, or 0 until it is posted. This device orders nothing, so that the slots
/// must. The poller may therefore hear of a request before it sees the slot filled.
type Device = Arc<[AtomicU64]>;

struct Poster {
    slots: Slots,
    pool: Pool,
    device: Device,
    requests: &'static [bool],
    posted: usize,
}

impl Poster {
    fn post_what_fits(mut self) -> Self {
        while let Some(&signaled) = self.requests.get(self.posted)
            && let Some(id) = hold(&mut self.slots, &mut self.pool, self.posted as u8, signaled)
        {
            self.device[self.posted].store(id, Ordering::Relaxed);
            self.posted += 1;
        }
        self
    }
}

struct Poller {
    arena: Arena,
    device: Device,
    awaited: &'static [u8],
    /// Dropping these at once would only multiply the orders by the pool's.
    polled: Vec<Buffer>,
}

impl Poller {
    fn poll_what_is_there(mut self) -> Self {
        while let [number, rest @ ..] = self.awaited
            && let id @ 1.. = self.device[usize::from(*number)].load(Ordering::Relaxed)
            && let Some(buffer) = complete(&self.arena, id, *number)
        {
            self.polled.push(buffer);
            self.awaited = rest;
        }
        self
    }
}

#[derive(Clone, Copy)]
struct Exchange {
    depth: u32,
    buffers: usize,
    in_order: bool,
    requests: &'static [bool],
    completions: &'static [u8],
    /// How many buffers the device still has after those.
    left: usize,
}

impl Exchange {
    fn check(self) {
        check(move || self.run(false), &[]);
        check(move || self.run(true), &[]);
    }

    /// Neither thread waits for the other, since loom shows no stale value to one that has yielded.
    /// What they leave undone is finished afterwards.
    fn run(self, starts_full: bool) {
        let Self { depth, buffers, in_order, requests, completions, left } = self;
        let (pool, arena) = (card::pd().pool(buffers, 1).unwrap(), Arena::new(depth).unwrap());
        let (mut slots, reservation) = arena.reserve(depth).unwrap();
        if in_order {
            slots.trust_order(&QpProfile::standard(QpType::Rc));
        }
        let device = Device::from_iter(requests.iter().map(|_| AtomicU64::new(0)));
        let poster = Poster { slots, pool, device: device.clone(), requests, posted: 0 };
        let poller = Poller { arena, device, awaited: completions, polled: Vec::new() };

        // loom may miss orders in which a later thread overtakes a load, so each gets to go first.
        let (mut poster, mut poller) = if starts_full {
            let poster = poster.post_what_fits();
            let other = spawn(move || poster.post_what_fits());
            let poller = poller.poll_what_is_there();
            (other.join().unwrap(), poller)
        } else {
            let other = spawn(move || poller.poll_what_is_there());
            (poster.post_what_fits(), other.join().unwrap())
        };
        for _ in requests {
            (poster, poller) = (poster.post_what_fits(), poller.poll_what_is_there());
        }
        assert_eq!((poster.posted, poller.awaited), (requests.len(), &[][..]));

        let Poster { slots, mut pool, .. } = poster;
        drop((slots, poller));
        assert_eq!(pool.available(), buffers - left);
        drop(reservation);
        assert_whole(&mut pool, buffers);
    }
}

#[test]
fn a_slot_is_reused_only_after_its_completion() {
    let (requests, completions) = (&[SIGNALED; 3], &[0, 1, 2]);
    Exchange { depth: 1, buffers: 3, in_order: true, requests, completions, left: 0 }.check();
}

#[test]
fn an_unsignaled_buffer_is_reused_only_after_a_later_completion() {
    let (requests, completions) = (&[UNSIGNALED, SIGNALED, SIGNALED], &[1]);
    Exchange { depth: 3, buffers: 2, in_order: true, requests, completions, left: 1 }.check();
}

#[test]
fn a_completion_drops_the_unsignaled_buffers_before_it_and_none_after() {
    let (requests, completions) = (&[UNSIGNALED, UNSIGNALED, SIGNALED, UNSIGNALED], &[2]);
    Exchange { depth: 3, buffers: 4, in_order: true, requests, completions, left: 1 }.check();
}

#[test]
fn dropping_an_unsignaled_buffer_does_not_erase_its_slots_next_mark() {
    let (requests, completions) = (&[UNSIGNALED, SIGNALED, UNSIGNALED, SIGNALED], &[1, 3]);
    Exchange { depth: 2, buffers: 4, in_order: true, requests, completions, left: 0 }.check();
}

#[test]
fn completing_a_marked_request_does_not_erase_its_slots_next_mark() {
    let (requests, completions) =
        (&[UNSIGNALED, SIGNALED, SIGNALED, UNSIGNALED, SIGNALED], &[1, 2, 4]);
    Exchange { depth: 2, buffers: 5, in_order: true, requests, completions, left: 0 }.check();
}

#[test]
fn an_overtaken_request_keeps_its_buffer() {
    let (requests, completions) = (&[SIGNALED, UNSIGNALED, SIGNALED, SIGNALED], &[2, 0]);
    Exchange { depth: 3, buffers: 4, in_order: true, requests, completions, left: 1 }.check();
}

#[test]
fn a_queue_without_order_posts_past_a_request_that_stays() {
    let (requests, completions) = (&[SIGNALED; 3], &[1, 2]);
    Exchange { depth: 2, buffers: 3, in_order: false, requests, completions, left: 1 }.check();
}

#[test]
fn a_refused_request_is_withdrawn_while_earlier_ones_complete() {
    fn model() {
        let (mut pool, arena) = (card::pd().pool(3, 1).unwrap(), Arena::new(3).unwrap());
        let (mut slots, _reservation) = arena.reserve(3).unwrap();
        slots.trust_order(&QpProfile::standard(QpType::Rc));
        hold(&mut slots, &mut pool, 0, UNSIGNALED).unwrap();
        let (id, polled) = (hold(&mut slots, &mut pool, 1, SIGNALED).unwrap(), arena.clone());
        let poller = spawn(move || drop(complete(&polled, id, 1).unwrap()));

        let id = slots.insert(pool.copy(&[2]).unwrap(), UNSIGNALED).unwrap();
        // SAFETY: it is the latest, and was never posted.
        let refused = unsafe { slots.withdraw(id) }.unwrap();
        let again = slots.insert(refused.with_wr_id(2), SIGNALED).unwrap();
        // This slot still has the withdrawn request's mark.
        let marked = wait(|| hold(&mut slots, &mut pool, 3, SIGNALED));
        poller.join().unwrap();

        complete(&arena, marked, 3).unwrap();
        complete(&arena, again, 2).unwrap();
        assert_whole(&mut pool, 3);
    }
    check(model, &[]);
}

#[test]
fn whoever_drops_a_reservation_last_releases_the_rest_though_the_pool_goes_too() {
    fn model() {
        let pd = card::pd();
        let (mut pool, arena) = (pd.pool(2, 1).unwrap(), Arena::new(2).unwrap());
        let (mut slots, reservation) = arena.reserve(2).unwrap();
        let id = hold(&mut slots, &mut pool, 0, SIGNALED).unwrap();
        let poller = spawn(move || {
            complete(&arena, id, 0).unwrap();
            drop(reservation);
        });
        hold(&mut slots, &mut pool, 1, SIGNALED).unwrap();
        let owner = spawn(move || drop(pool));
        drop(slots);
        [poller, owner].into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(regions(&pd), 0);
    }
    check(model, &[]);
}

#[test]
fn a_new_queue_gets_the_slots_of_a_dropped_one_empty() {
    fn model() {
        let (mut pool, arena) = (card::pd().pool(2, 1).unwrap(), Arena::new(1).unwrap());
        let (mut slots, reservation) = arena.reserve(1).unwrap();
        slots.trust_order(&QpProfile::standard(QpType::Rc));
        hold(&mut slots, &mut pool, 0, UNSIGNALED).unwrap();
        let dropper = spawn(move || drop((slots, reservation)));

        let (mut slots, _reservation) = wait(|| arena.reserve(1).ok());
        let id = hold(&mut slots, &mut pool, 1, SIGNALED).unwrap();
        dropper.join().unwrap();
        complete(&arena, id, 1).unwrap();
        assert_whole(&mut pool, 2);
    }
    check(model, &[]);
}
