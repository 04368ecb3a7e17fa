//! The measurements, and the server's part in each.
//!
//! Each ends with an empty message from the client, which the server answers once it has checked
//! what arrived. That message also says that everything before it has arrived.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::end::End;
use super::plan::Operation::{NoticedWrite, Read, Send, Write};
use super::plan::{Measure, Operation, Plan, Trial};
use crate::meeting::PeerLeft;

/// The rounds before those that count.
fn warm_up(trial: Trial) -> u64 {
    trial.count.div_ceil(10)
}

/// A write raises no completion at its target, which watches the last byte for this instead.
fn mark(round: u64) -> u8 {
    (round % 255) as u8 + 1
}

/// Where bytes arrive in any order, the last says nothing of the others.
fn noticeable(end: &End, operation: Operation) -> Operation {
    if operation == Write && !end.in_order() { NoticedWrite } else { operation }
}

/// The time of each round: half of one there and back, or the whole of a read.
pub(super) fn latency(end: &mut End, trial: Trial) -> Result<Vec<Duration>> {
    let (Trial { size, count, .. }, operation) = (trial, noticeable(end, trial.operation));
    let mut times = Vec::with_capacity((warm_up(trial) + count) as usize);
    for round in 0..warm_up(trial) + count {
        let start = Instant::now();
        match operation {
            Send | NoticedWrite => end.post(operation, size).and_then(|()| end.receive())?,
            Write => {
                end.mark(size, mark(round));
                end.post(Write, size)?;
                end.until(|end| Ok(end.mark_received(size) == mark(round)))?;
            }
            Read => end.post(Read, size).and_then(|()| end.until(|end| Ok(end.under_way == 0)))?,
        }
        times.push(start.elapsed() / if operation == Read { 1 } else { 2 });
    }
    end.signal()?;
    end.receive()?;
    end.check_and_clear(size - usize::from(operation == Write), size)?;
    times.drain(..warm_up(trial) as usize);
    Ok(times)
}

fn serve_latency(end: &mut End, trial: Trial) -> Result<()> {
    let (Trial { size, count, .. }, operation) = (trial, noticeable(end, trial.operation));
    for round in 0..warm_up(trial) + count {
        match operation {
            Send | NoticedWrite => end.receive()?,
            Write => {
                end.until(|end| Ok(end.mark_received(size) == mark(round)))?;
                end.mark(size, mark(round));
            }
            Read => break,
        }
        end.post(operation, size)?;
    }
    answer(end, size, if operation == Read { 0 } else { size - usize::from(operation == Write) })
}

/// The time from the first post until every message is known to have arrived.
pub(super) fn bandwidth(
    end: &mut End,
    Trial { operation, size, count }: Trial,
) -> Result<Duration> {
    let (start, window, mut posted) = (Instant::now(), end.depth(), 0);
    // iWARP ends the connection if a send finds no receive, so the server answers each window.
    end.until(|end| {
        let allowed = if operation == Send { count.min((end.arrived + 2) * window) } else { count };
        posted += end.post_some(operation, size, allowed - posted)?;
        Ok(posted == count)
    })?;
    // On iWARP a write or a send completes before it has arrived.
    if operation == Write {
        end.signal()?;
    }
    let answers = match operation {
        Send => count.div_ceil(window),
        Write | NoticedWrite => 1,
        Read => 0,
    };
    end.until(|end| Ok(end.under_way == 0 && end.arrived == answers))?;
    let elapsed = start.elapsed();
    end.arrived = 0;
    end.signal()?;
    end.receive()?;
    end.check_and_clear(if operation == Read { size } else { 0 }, size)?;
    Ok(elapsed)
}

fn serve_bandwidth(end: &mut End, Trial { operation, size, count }: Trial) -> Result<()> {
    match operation {
        Send => {
            for received in 1..=count {
                end.receive()?;
                if received.is_multiple_of(end.depth()) || received == count {
                    end.signal()?;
                }
            }
        }
        Write | NoticedWrite => sit_out(end).and_then(|()| end.signal())?,
        Read => {}
    }
    answer(end, size, if operation == Read { 0 } else { size })
}

/// Waits for the next message for as long as the client is there: reads and writes are silent.
fn sit_out(end: &mut End) -> Result<()> {
    end.wait(None, |end| Ok(end.arrived != 0))?;
    end.receive()
}

fn answer(end: &mut End, size: usize, arrived: usize) -> Result<()> {
    sit_out(end)?;
    end.check_and_clear(arrived, size)?;
    end.signal()
}

/// Plays the server's part of a whole plan, and says how many measurements that was.
pub(super) fn serve(mut end: End, plan: &Plan) -> Result<usize> {
    let mut served = 0;
    for trial in plan.trials() {
        if plan.has(Measure::Latency) {
            serve_latency(&mut end, trial)?;
            served += 1;
        }
        if plan.has(Measure::Bandwidth) {
            serve_bandwidth(&mut end, trial)?;
            served += 1;
        }
    }
    // The last answer needs the QP until it has arrived. Its acknowledgement may never come.
    match end.until(|_| Ok(false)) {
        Err(error) if !error.is::<PeerLeft>() && !error.is::<rdma_verbs::Failure>() => Err(error),
        _ => Ok(served),
    }
}
