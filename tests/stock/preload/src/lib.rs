//! Puts the system's unmodified libibverbs and its providers on a simulated device.
//!
//! ```text
//! VERBS_SIM=sim:mlx4 VERBS_SIM_THREAD=1 LD_PRELOAD=libverbs_preload.so ibv_devinfo
//! ```
//!
//! `VERBS_SIM` names the model, which appears as `mlx4_0`, `mlx5_0` or `efa_0`. With `VERBS_SIM_THREAD`
//! it runs on its own thread; without, the program calls `void verbs_sim_step(void)`. A program
//! that broke a rule of the hardware exits with status 70 and says which.
//!
//! A Rust program can link this crate instead, and [`install`] devices of its own.
#![allow(unsafe_code)] // Standing in for libc's functions is all that this crate does.

mod hooks;
mod sysfs;

use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{env, fs, mem, process};

use verbs_sim::Simulator;

const FAILURE: i32 = 70;

/// By the number of their `uverbs` node.
static DEVICES: Mutex<Vec<Simulator>> = Mutex::new(Vec::new());

fn devices() -> MutexGuard<'static, Vec<Simulator>> {
    DEVICES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Adds a device to those that libibverbs finds, and returns its name there.
///
/// # Panics
///
/// If the temporary folder that stands in for sysfs cannot be written.
pub fn install(sim: Simulator) -> String {
    static CLEAN_UP: Once = Once::new();
    // SAFETY: `finish` may run at any exit.
    CLEAN_UP.call_once(|| _ = unsafe { libc::atexit(finish) });

    let mut devices = devices();
    let name = sysfs::describe(devices.len(), &sim.device_info()).expect("a writable sysfs folder");
    devices.push(sim);
    name
}

/// Runs every device until it is idle.
#[unsafe(no_mangle)]
pub extern "C" fn verbs_sim_step() {
    devices().iter().for_each(Simulator::step);
}

/// Called when libibverbs starts to look for devices, so that other programs leave no trace.
fn install_from_environment() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let Ok(name) = env::var("VERBS_SIM") else { return };
        let sim = Simulator::new(&name).unwrap_or_else(|error| {
            eprintln!("VERBS_SIM: {error}");
            process::exit(FAILURE)
        });
        if env::var_os("VERBS_SIM_THREAD").is_some() {
            mem::forget(sim.spawn());
        }
        install(sim);
    });
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    // SAFETY: constructors run before the program can start a thread.
    unsafe { env::set_var("SYSFS_PATH", sysfs::root()) }
}

extern "C" fn finish() {
    let _ = fs::remove_dir_all(sysfs::root());
    if env::var_os("VERBS_SIM").is_none() {
        return;
    }
    let violations = Vec::from_iter(devices().iter().flat_map(Simulator::violations));
    violations.iter().for_each(|violation| eprintln!("verbs-sim: {violation}"));
    if !violations.is_empty() {
        // SAFETY: ending the process has no precondition.
        unsafe { libc::_exit(FAILURE) }
    }
}
