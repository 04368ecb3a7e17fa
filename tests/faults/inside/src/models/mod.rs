//! loom runs each of these in the orders that its threads, and the memory model, allow.

mod card;
mod destruction;
mod pool;
mod rings;
mod slots;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::loomed::WEAKENED;

trait Model: Fn() + Copy + Send + Sync + 'static {}
impl<F: Fn() + Copy + Send + Sync + 'static> Model for F {}

/// Gives the number of orders that it tried.
fn explore(model: impl Model) -> usize {
    let runs = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counted = runs.clone();
    loom::model(move || {
        counted.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        spawn(model).join().unwrap();
    });
    runs.load(std::sync::atomic::Ordering::Relaxed)
}

/// The model must hold, and must have a race once any one of these functions is relaxed.
fn check(model: impl Model, needed: &[&'static str]) {
    let runs = explore(model);
    println!("{runs} orders");
    assert!(runs > 1);
    for function in needed {
        WEAKENED.set(function);
        let failure = catch_unwind(AssertUnwindSafe(|| explore(model))).expect_err(function);
        let said = failure.downcast_ref::<String>().map_or("", String::as_str);
        assert!(said.contains("Causality violation"), "{function}: {said}");
    }
}

/// loom's own stacks are too small for unoptimised code.
fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(body).unwrap()
}

fn wait<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(found) => return found,
            None => loom::thread::yield_now(),
        }
    }
}
