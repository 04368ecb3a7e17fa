//! loom runs each of these in the orders that its threads, and the memory model, allow.

mod card;
mod destruction;
mod pool;
mod rings;
mod slots;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

use crate::values::shared::WEAKENED;

trait Model: Fn() + Copy + Send + Sync + 'static {}
impl<F: Fn() + Copy + Send + Sync + 'static> Model for F {}

/// Gives the number of orders that it tried.
fn explore(model: impl Model) -> usize {
    let runs = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counted = runs.clone();
    loom::model(move || {
        counted.fetch_add(1, Ordering::Relaxed);
        spawn(model).join().unwrap();
    });
    runs.load(Ordering::Relaxed)
}

/// The model must hold. It must also have a race once the acquiring orderings, or the releasing
/// ones, of any one of these files are relaxed.
fn check(model: impl Model, needed: &[&'static str]) {
    let runs = explore(model);
    println!("{runs} orders");
    assert!(runs > 1);
    for weakened in
        needed.iter().flat_map(|&file| [(file, Ordering::Acquire), (file, Ordering::Release)])
    {
        WEAKENED.set(Some(weakened));
        let failure = catch_unwind(AssertUnwindSafe(|| explore(model)));
        let failure = failure.expect_err(&format!("{weakened:?} is not needed"));
        let said = failure.downcast_ref::<String>().map_or("", String::as_str);
        assert!(said.contains("Causality violation"), "{weakened:?}: {said}");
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
