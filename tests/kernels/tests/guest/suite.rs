//! The conformance suite on the kernel's devices, by each way of giving commands.
#![allow(unsafe_code)] // Stands between the library and the kernel.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdma_verbs::transport::{Mapping, Node, Protection, Transport};
use rdma_verbs::*;
use verbs_conformance::{Options, Outcome};

use crate::expected::Expected;
use crate::machine::*;

/// What the table says of a software device on this kernel.
pub(crate) fn expected(device: &str) -> Expected {
    Expected::of(if kernel() < [6, 1] { "rxe-5.10" } else { &device[..3] })
}

#[test]
fn selftest_passes_without_privilege_or_shared_libraries() {
    assert_says(&run("ldd /run/bin/verbs || true"), &["statically linked"]);
    for (device, _) in guest_devices() {
        let printed = run(&format!("{NOBODY} verbs selftest -d {device}"));
        println!("{device}: {}", printed.lines().last().unwrap());
        expected(device).assert_met_by(&printed);
    }
}

/// Counts the calls that reach a real node, and may play a kernel that has no ioctl.
#[derive(Debug)]
struct Tap<T> {
    inner: T,
    has_ioctl: bool,
    /// Of `write`, and of `ioctl`.
    calls: Arc<[AtomicUsize; 2]>,
}

impl Node for Tap<Arc<dyn Node>> {
    fn open(&self) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(Tap {
            inner: self.inner.open()?,
            has_ioctl: self.has_ioctl,
            calls: self.calls.clone(),
        }))
    }

    fn attribute(&self, path: &str) -> io::Result<String> {
        self.inner.attribute(path)
    }
}

// SAFETY: it passes each call to the kernel, or refuses it.
unsafe impl Transport for Tap<Box<dyn Transport>> {
    unsafe fn write(&self, command: &[u8]) -> io::Result<()> {
        self.calls[0].fetch_add(1, Ordering::Relaxed);
        // SAFETY: the sender keeps the addresses in its command valid during the call.
        unsafe { self.inner.write(command) }
    }

    unsafe fn ioctl(&self, request: &mut [u64]) -> io::Result<()> {
        if !self.has_ioctl {
            return Err(io::Error::from_raw_os_error(libc::ENOTTY));
        }
        self.calls[1].fetch_add(1, Ordering::Relaxed);
        // SAFETY: the sender keeps the addresses in its command valid during the call.
        unsafe { self.inner.ioctl(request) }
    }

    fn map(&self, offset: u64, len: usize, protection: Protection) -> io::Result<Mapping> {
        self.inner.map(offset, len, protection)
    }
}

/// The device behind a tap, and a way to take the tap's counts.
fn tapped(name: &str, has_ioctl: bool) -> (Device, impl Fn() -> [usize; 2]) {
    let (real, calls) = (find_device(name).unwrap(), Arc::<[AtomicUsize; 2]>::default());
    let tap = Tap { inner: real.node().clone(), has_ioctl, calls: calls.clone() };
    // SAFETY: it is the same device.
    let info =
        unsafe { DeviceInfo::new(name, real.driver_id(), real.abi_version(), Arc::new(tap)) };
    (Device::open(&info).unwrap(), move || {
        calls.each_ref().map(|count| count.swap(0, Ordering::Relaxed))
    })
}

#[test]
fn every_command_also_works_by_write() {
    for (name, _) in guest_devices() {
        let (device, calls) = tapped(name, false);
        let mut lines = String::new();
        verbs_conformance::run(&device, &Options::default(), |case, outcome| match outcome {
            Outcome::Passed => lines += &format!("ok    {case}\n"),
            Outcome::Skipped(reason) => lines += &format!("skip  {case}: {reason}\n"),
            Outcome::Failed(fault) => panic!("{name} {case}: {fault}"),
        });
        // Prefetching has only a method.
        let expected = expected(name).skipping("no-ioctl", |case| case == "memory/on_demand");
        expected.assert_met_by(&lines);
        assert!(matches!(calls(), [(1000..), 0]));
        let table = |device: &Device| {
            device.gids(1).unwrap().iter().map(|e| (e.index, e.gid, e.gid_type)).collect::<Vec<_>>()
        };
        assert_eq!(
            table(&device),
            table(&open(name).unwrap()),
            "sysfs and the ioctl agree on {name}"
        );
    }
}

#[test]
fn a_batch_is_one_system_call_and_the_rest_of_the_data_path_none() {
    for (name, _) in guest_devices() {
        let (device, calls) = tapped(name, true);
        let Loop { qps: [(mut a, _a), (mut b, _b)], mut cq, pd } = Loop::new(&device);
        let inbox = pd.alloc_mr(64).unwrap();
        assert!(matches!(calls(), [0, (5..)]), "commands go by ioctl where there is one");

        // SAFETY: nothing reads the inbox.
        (0..32).for_each(|id| unsafe { b.recv_queue().post(id, &[inbox.sge(..)]) }.unwrap());
        let mut batch = a.send_queue().batch();
        (0..32).for_each(|id| batch.send_inline(id, b"one of many").unwrap());
        batch.ring().unwrap();
        a.send_queue().batch().ring().unwrap();
        (0..64).for_each(|_| assert!(next(&mut cq).is_ok()));
        assert_eq!(calls(), [0, 1], "{name}");
    }
}
