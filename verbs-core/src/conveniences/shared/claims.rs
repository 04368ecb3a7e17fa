//! Where each completion waits for the future that has claimed it.
//!
//! A request's buffer carries the number of its claim, and belongs to its queue until it completes.
//! So a future that is dropped or forgotten frees nothing that the device uses.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::task::{Poll, Waker};

use crate::safe::Buffer;
use crate::values::{Completion, Error, Failure, Hold, ObjectId, Result};

pub(super) type Outcome<F> = Result<(Completion<F>, Buffer)>;

/// A completion as a poll gives it.
pub(super) type Polled<F> = (Result<Completion<F>, Failure>, Buffer);

enum Stage<F> {
    Vacant,
    Waiting(Option<Waker>),
    Done(Outcome<F>),
    /// Nobody waits any more, but the request may still complete.
    Abandoned,
}

struct Claim<F> {
    qp: ObjectId,
    qp_num: u32,
    stage: Stage<F>,
}

pub(super) struct Claims<F> {
    /// A claim's number is its index plus 1.
    claims: Vec<Claim<F>>,
    vacant: Vec<u32>,
    /// The completions of requests that no future has posted, each after its QP's number.
    unclaimed: VecDeque<(u32, Polled<F>)>,
    /// How many of those have been taken.
    taken: u64,
    /// Dropped QPs that keep their numbers until `taken` has reached the count beside them.
    named: VecDeque<(u64, Hold)>,
    pub(super) readers: Vec<Waker>,
    /// By QP number, the tasks that wait for room in its send queue and in its receive queue.
    pub(super) blocked: HashMap<u32, [Option<Waker>; 2]>,
}

impl<F> Default for Claims<F> {
    fn default() -> Self {
        Self {
            claims: Vec::new(),
            vacant: Vec::new(),
            unclaimed: VecDeque::new(),
            taken: 0,
            named: VecDeque::new(),
            readers: Vec::new(),
            blocked: HashMap::new(),
        }
    }
}

impl<F> Claims<F> {
    pub(super) fn open(&mut self, qp: ObjectId, qp_num: u32, task: &Waker) -> u32 {
        let claim = Claim { qp, qp_num, stage: Stage::Waiting(Some(task.clone())) };
        let Some(number) = self.vacant.pop() else {
            self.claims.push(claim);
            return self.claims.len() as u32;
        };
        self.claims[number as usize - 1] = claim;
        number
    }

    fn stage(&mut self, number: u32) -> &mut Stage<F> {
        &mut self.claims[number as usize - 1].stage
    }

    /// Ends a claim whose request will not complete, or has.
    pub(super) fn close(&mut self, number: u32) -> Option<Outcome<F>> {
        self.vacant.push(number);
        match mem::replace(self.stage(number), Stage::Vacant) {
            Stage::Done(outcome) => Some(outcome),
            Stage::Vacant | Stage::Waiting(_) | Stage::Abandoned => None,
        }
    }

    /// Ends the claim if its outcome is there, and otherwise has `task` woken for that.
    pub(super) fn poll(&mut self, number: u32, task: &Waker) -> Poll<Outcome<F>> {
        match self.stage(number) {
            Stage::Waiting(Some(waker)) => waker.clone_from(task),
            stage @ Stage::Waiting(None) => *stage = Stage::Waiting(Some(task.clone())),
            _ => return self.close(number).map_or(Poll::Pending, Poll::Ready),
        }
        Poll::Pending
    }

    pub(super) fn is_done(&mut self, number: u32) -> bool {
        matches!(self.stage(number), Stage::Done(_))
    }

    /// Gives a claim up, and says whether it lives on until its request completes.
    pub(super) fn abandon(&mut self, number: u32) -> bool {
        let is_done = self.is_done(number);
        match is_done {
            true => drop(self.close(number)),
            false => *self.stage(number) = Stage::Abandoned,
        }
        !is_done
    }

    /// Whether this is a claim of `qp` that was abandoned, and has not been used again since.
    pub(super) fn is_abandoned(&self, number: u32, qp: ObjectId) -> bool {
        let claim = &self.claims[number as usize - 1];
        claim.qp == qp && matches!(claim.stage, Stage::Abandoned)
    }

    pub(super) fn complete(
        &mut self,
        outcome: Result<Completion<F>, Failure>,
        qp_num: u32,
        mut buffer: Buffer,
    ) {
        if !self.blocked.is_empty() {
            self.unblock(qp_num);
        }
        match buffer.replace_claim(0) {
            0 => {
                self.unclaimed.push_back((qp_num, (outcome, buffer)));
                self.readers.drain(..).for_each(Waker::wake);
            }
            // A QP that could not be stopped may complete what has been given up for lost.
            number if self.claims.get(number as usize - 1).is_none_or(|it| it.qp_num != qp_num) => {
            }
            number => self.settle(number, || Ok((outcome?, buffer))),
        }
    }

    fn settle(&mut self, number: u32, outcome: impl FnOnce() -> Outcome<F>) {
        match self.stage(number) {
            Stage::Waiting(waker) => {
                let waker = waker.take();
                *self.stage(number) = Stage::Done(outcome());
                waker.into_iter().for_each(Waker::wake);
            }
            Stage::Abandoned => drop(self.close(number)),
            Stage::Vacant | Stage::Done(_) => {}
        }
    }

    pub(super) fn take_unclaimed(&mut self) -> Option<Polled<F>> {
        while self.named.front().is_some_and(|(until, _)| *until <= self.taken) {
            self.named.pop_front();
        }
        let (_, polled) = self.unclaimed.pop_front()?;
        self.taken += 1;
        Some(polled)
    }

    /// Keeps a QP from being destroyed while a completion that waits has its number, which would
    /// otherwise be taken for a new QP's.
    pub(super) fn keep_while_named(&mut self, qp_num: u32, qp: Hold) {
        if self.unclaimed.iter().any(|(of, _)| *of == qp_num) {
            self.named.push_back((self.taken + self.unclaimed.len() as u64, qp));
        }
    }

    pub(super) fn unblock(&mut self, qp_num: u32) {
        self.blocked.remove(&qp_num).into_iter().flatten().flatten().for_each(Waker::wake);
    }

    /// Fails the claims of one QP, or of all. None of their requests may complete afterwards.
    pub(super) fn fail(&mut self, qp: Option<ObjectId>, error: &Error) {
        for number in 1..=self.claims.len() as u32 {
            if qp.is_none_or(|qp| qp == self.claims[number as usize - 1].qp) {
                self.settle(number, || Err(error.clone()));
            }
        }
    }
}
