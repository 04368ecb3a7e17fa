//! Threads for the commands in which an iWARP driver waits for the peer.
//!
//! siw opens its TCP connection within `connect`, and destroying an identifier waits for the peer's
//! answer. Neither heeds a timeout. And any signal ends that `connect` for good, so these threads
//! take none.
#![allow(unsafe_code)] // Blocks signals.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, io, ptr, thread};

use crate::values::lock;

/// Further jobs wait for one of these threads.
const MOST_THREADS: usize = 512;

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Workers(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    has_jobs: Condvar,
    /// How long a thread waits for another job.
    patience: Duration,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

impl Workers {
    pub(super) fn new(patience: Duration) -> Self {
        Self(Arc::new(Shared { state: Mutex::default(), has_jobs: Condvar::new(), patience }))
    }

    /// Has `job` done. If there is no thread to do it, it is dropped.
    pub(super) fn run(&self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut state = lock(&self.0.state);
        let has_idle_thread = state.idle > state.jobs.len();
        if !has_idle_thread && state.threads < MOST_THREADS {
            let shared = self.0.clone();
            let builder = thread::Builder::new().name("verbs-cm".into()).stack_size(128 << 10);
            match builder.spawn(move || shared.work()) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.jobs.push_back(Box::new(job));
        drop(state);
        if has_idle_thread {
            self.0.has_jobs.notify_one();
        }
        Ok(())
    }
}

impl Shared {
    fn work(&self) {
        block_signals();
        while let Some(job) = self.next_job() {
            job();
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = lock(&self.state);
        state.idle += 1;
        let woken = self.has_jobs.wait_timeout_while(state, self.patience, |it| it.jobs.is_empty());
        let mut state = woken.unwrap_or_else(PoisonError::into_inner).0;
        state.idle -= 1;
        let job = state.jobs.pop_front();
        state.threads -= usize::from(job.is_none());
        job
    }
}

/// The C library leaves out the signals that it needs itself.
fn block_signals() {
    /// The same on every architecture that we have barriers for.
    const SIG_BLOCK: c_int = 0;
    unsafe extern "C" {
        fn pthread_sigmask(how: c_int, set: *const [u64; 16], old: *mut [u64; 16]) -> c_int;
    }
    // SAFETY: a `sigset_t` has 1,024 bits in glibc and in musl, and the call only reads it.
    unsafe { pthread_sigmask(SIG_BLOCK, &[!0; 16], ptr::null_mut()) };
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").finish_non_exhaustive()
    }
}
