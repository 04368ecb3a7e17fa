//! Buffers return to their pool from other threads, while it is used or dropped.
//!
//! Each holder writes its buffer, and freeing the store writes them all. So loom reports a race if
//! either is not ordered after the last use, and a leak if the store is never freed.

use std::collections::BTreeSet;
use std::iter;

use super::card::{self, regions};
use super::{check, spawn};
use crate::safe::Pool;

/// The pool must have each of its `buffers`, once.
pub(super) fn assert_whole(pool: &mut Pool, buffers: usize) {
    // One that came back twice may have made the list a circle.
    let taken = Vec::from_iter(iter::from_fn(|| pool.take().ok()).take(buffers + 1));
    let distinct = BTreeSet::from_iter(taken.iter().map(|buffer| buffer.as_ptr()));
    assert_eq!((taken.len(), distinct.len()), (buffers, buffers));
}

#[test]
fn buffers_come_back_once_while_the_owner_takes_them() {
    fn model() {
        let mut pool = card::pd().pool(2, 1).unwrap();
        let holders = [1, 2].map(|byte| {
            let mut buffer = pool.take().unwrap();
            spawn(move || buffer.extend_from_slice(&[byte]))
        });
        let taken = [3, 4].map(|byte| pool.copy(&[byte]).ok());
        holders.into_iter().for_each(|holder| holder.join().unwrap());
        drop(taken);
        assert_whole(&mut pool, 2);
    }
    check(model, &[]);
}

#[test]
fn the_owner_counts_buffers_while_they_come_back() {
    fn model() {
        let mut pool = card::pd().pool(2, 1).unwrap();
        let buffers = [(); 2].map(|()| pool.take().unwrap());
        let owner = spawn(move || (pool.available(), pool));
        drop(buffers);
        let (available, mut pool) = owner.join().unwrap();
        assert!(available <= 2);
        assert_whole(&mut pool, 2);
    }
    check(model, &[]);
}

#[test]
fn the_store_is_freed_once_after_its_pool_and_its_last_buffer() {
    fn model(taken: u8) {
        let pd = card::pd();
        let mut pool = pd.pool(2, 1).unwrap();
        let holders = Vec::from_iter((0..taken).map(|byte| {
            let (pd, mut buffer) = (pd.clone(), pool.take().unwrap());
            spawn(move || {
                assert_eq!(regions(&pd), 1, "the store went before a buffer");
                buffer.extend_from_slice(&[byte]);
            })
        }));
        drop(pool);
        holders.into_iter().for_each(|holder| holder.join().unwrap());
        assert_eq!(regions(&pd), 0);
    }
    check(|| model(1), &[]);
    check(|| model(2), &[]);
}
