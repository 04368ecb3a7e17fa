//! Where each completion waits for the future that has claimed it.
//!
//! A request's buffer carries the number of its claim, and belongs to its queue until it completes.
//! So a future that is dropped or forgotten frees nothing that the device uses.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::task::{Poll, Waker};

use crate::safe::Buffer;
use crate::values::{Completion, Error, Failure, Hold, Result};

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
    qp_num: u32,
    stage: Stage<F>,
    /// Its neighbours in the ring of its QP's claims.
    before: u32,
    after: u32,
}

/// Names all the claims of one QP, so that ending it does not visit the others'. It is the number
/// of a claim in their ring that belongs to no request.
#[derive(Clone, Copy)]
pub(super) struct Account(u32);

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
    pub(super) fn open_account(&mut self, qp_num: u32) -> Account {
        let number = self.insert(Claim { qp_num, stage: Stage::Vacant, before: 0, after: 0 });
        self.link(number, number);
        Account(number)
    }

    /// Ends all the claims of a QP. None of their requests may complete afterwards.
    pub(super) fn close_account(&mut self, Account(start): Account) {
        loop {
            let number = self.claim(start).after;
            self.close(number);
            if number == start {
                break;
            }
        }
    }

    pub(super) fn open(&mut self, Account(after): Account, task: &Waker) -> u32 {
        let Claim { qp_num, before, .. } = *self.claim(after);
        let stage = Stage::Waiting(Some(task.clone()));
        let number = self.insert(Claim { qp_num, stage, before, after });
        self.link(before, number);
        self.link(number, after);
        number
    }

    fn insert(&mut self, claim: Claim<F>) -> u32 {
        let Some(number) = self.vacant.pop() else {
            self.claims.push(claim);
            return self.claims.len() as u32;
        };
        *self.claim(number) = claim;
        number
    }

    fn link(&mut self, before: u32, after: u32) {
        self.claim(before).after = after;
        self.claim(after).before = before;
    }

    fn claim(&mut self, number: u32) -> &mut Claim<F> {
        &mut self.claims[number as usize - 1]
    }

    fn stage(&mut self, number: u32) -> &mut Stage<F> {
        &mut self.claim(number).stage
    }

    /// Ends a claim whose request will not complete, or has.
    pub(super) fn close(&mut self, number: u32) -> Option<Outcome<F>> {
        let Claim { before, after, .. } = *self.claim(number);
        self.link(before, after);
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

    /// Wakes the task that waits for a claim, if one does.
    pub(super) fn wake(&mut self, number: u32) {
        if let Stage::Waiting(waker) = self.stage(number) {
            waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Gives a claim up. It lives on until its request completes.
    pub(super) fn abandon(&mut self, number: u32) {
        match self.is_done(number) {
            true => drop(self.close(number)),
            false => *self.stage(number) = Stage::Abandoned,
        }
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

    /// Fails the claims of one QP. None of their requests may complete afterwards.
    pub(super) fn fail(&mut self, Account(start): Account, error: &Error) {
        let mut number = self.claim(start).after;
        while number != start {
            let next = self.claim(number).after;
            self.settle(number, || Err(error.clone()));
            number = next;
        }
    }

    /// Does the same for every QP.
    pub(super) fn fail_all(&mut self, error: &Error) {
        for number in 1..=self.claims.len() as u32 {
            self.settle(number, || Err(error.clone()));
        }
    }
}
