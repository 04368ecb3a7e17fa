//! Pools and their buffers.
#![forbid(unsafe_code)]

use std::io::Write;
use std::{iter, thread};

use rdma_verbs::ErrorKind;

use crate::{BUFFERS, Rig};

fn rig() -> Rig {
    Rig::on_each_model().next().unwrap()
}

#[test]
fn buffers_are_apart_and_run_out() {
    let mut pool = rig().pd.pool(5, 3).unwrap();
    let buffers: Vec<_> = (0..5).map(|nth| pool.copy(&[nth; 3]).unwrap()).collect();
    assert!(iter::zip(0.., &buffers).all(|(nth, buffer)| **buffer == [nth; 3]));
    assert!(pool.take().unwrap_err().to_string().contains("in use"));
    drop(buffers);
    assert_eq!(pool.available(), 5);
}

#[test]
fn a_buffer_comes_back_empty_and_without_its_id() {
    let mut pool = rig().pd.pool(1, 4).unwrap();
    let mut buffer = pool.take().unwrap().with_wr_id(7);
    assert_eq!(buffer.write(b"too long").unwrap(), 4);
    assert_eq!((&*buffer, buffer.wr_id()), (&b"too "[..], 7));
    drop(buffer);
    let buffer = pool.take().unwrap();
    assert_eq!((buffer.len(), buffer.capacity(), buffer.wr_id()), (0, 4, 0));
}

#[test]
#[should_panic = "65 bytes do not fit a buffer of 64"]
fn a_buffer_never_outgrows_its_capacity() {
    rig().pool.take().unwrap().set_len(65);
}

#[test]
fn impossible_pools_are_refused() {
    for (buffers, capacity) in [(0, 8), (8, 0), (1, 1 << 31), (usize::MAX, 64)] {
        assert!(matches!(
            rig().pd.pool(buffers, capacity).unwrap_err().kind(),
            ErrorKind::InvalidInput | ErrorKind::Os
        ));
    }
}

#[test]
fn buffers_return_from_any_thread_while_the_pool_is_used_and_after_it_is_gone() {
    let Rig { mut pool, .. } = rig();
    let (to_worker, work) = std::sync::mpsc::channel();
    let worker = thread::spawn(move || {
        let check = |(nth, buffer): (u64, rdma_verbs::safe::Buffer)| *buffer == nth.to_ne_bytes();
        (0..).zip(work).all(check)
    });
    for nth in 0..100_000_u64 {
        while pool.available() == 0 {
            thread::yield_now();
        }
        to_worker.send(pool.copy(&nth.to_ne_bytes()).unwrap()).unwrap();
    }
    assert!(pool.available() <= BUFFERS);
    drop((pool, to_worker));
    assert!(worker.join().unwrap());
}
