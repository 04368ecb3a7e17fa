//! How much code one post takes, in a program that has every provider.
#![allow(unsafe_code)] // Posts at the raw level, in functions that are never called.

use std::env;
use std::hint::black_box;
use std::process::Command;

use anyhow::{Context, Result};
use rdma_verbs::{PostError, Request, SendBatch, SendQueue, Sge};

use crate::table::{Figure, Measure};

#[unsafe(no_mangle)]
unsafe fn post_of_a_stored_request(
    queue: &mut SendQueue,
    request: &Request<'_>,
) -> Result<(), PostError> {
    // SAFETY: nothing calls this.
    unsafe { queue.post(*request) }
}

#[unsafe(no_mangle)]
unsafe fn post_of_a_stored_request_in_a_batch(
    batch: &mut SendBatch<'_>,
    request: &Request<'_>,
) -> Result<(), PostError> {
    // SAFETY: nothing calls this.
    unsafe { batch.post(*request) }
}

#[unsafe(no_mangle)]
unsafe fn post_of_a_constant_send(queue: &mut SendQueue, sge: &Sge) -> Result<(), PostError> {
    // SAFETY: nothing calls this.
    unsafe { queue.post(Request::send(1, sge)) }
}

/// Reads the sizes of those functions from this program's symbols.
pub(crate) fn sizes() -> Result<Vec<Figure>> {
    black_box([
        post_of_a_stored_request as *const (),
        post_of_a_stored_request_in_a_batch as *const (),
        post_of_a_constant_send as *const (),
    ]);
    let symbols = Command::new("nm").args(["-P", "-td"]).arg(env::current_exe()?).output()?.stdout;
    let ours = str::from_utf8(&symbols)?.lines().filter(|line| line.starts_with("post_of_"));
    let figure = |line: &str| {
        let mut words = line.split_whitespace();
        Some((words.next()?.replace('_', " "), Measure::Bytes, words.last()?.parse().ok()?))
    };
    ours.map(|line| figure(line).context("nm gave no size")).collect()
}
