//! The guest, and running things in it.

use std::net::{IpAddr, SocketAddr};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rdma_verbs::*;

pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
/// Runs what follows with no privilege.
pub(crate) const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

pub(crate) fn kernel() -> [u32; 2] {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(['.', '-', '+']).map(|number| number.parse().unwrap());
    [(); 2].map(|()| numbers.next().unwrap())
}

/// The devices that this guest must have, and their addresses. siw carries no data on 5.10.
pub(crate) fn guest_devices() -> Vec<(&'static str, IpAddr)> {
    let address = |variable| env::var(variable).expect("this is not a guest").parse().unwrap();
    let siw = (kernel() >= [6, 1]).then(|| ("siw0", address("SIW_ADDR")));
    [("rxe0", address("RXE_ADDR"))].into_iter().chain(siw).collect()
}

pub(crate) fn fresh_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) fn fresh_address(ip: IpAddr) -> SocketAddr {
    SocketAddr::new(ip, fresh_port())
}

/// A shell command that is running. `verbs` is on its path.
pub(crate) struct Running(String, Child);

pub(crate) fn start(script: &str) -> Running {
    // A copy that any user can reach.
    if !fs::exists("/run/bin/verbs").unwrap() {
        assert!(fs::exists("/run/guest-command").unwrap(), "this is not a guest");
        fs::create_dir_all("/run/bin").unwrap();
        fs::copy(env::var("VERBS").unwrap(), "/run/bin/verbs").unwrap();
    }
    let mut command = Command::new("timeout");
    let limit = env::var("COMMAND_TIMEOUT").unwrap_or("120".into());
    command.args([&limit, "sh", "-ec", script]).current_dir("/run");
    command.env("PATH", format!("/run/bin:/usr/sbin:{}", env::var("PATH").unwrap()));
    Running(script.into(), command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

impl Running {
    fn finish(self) -> (Option<i32>, String) {
        let Output { status, stdout, stderr } = self.1.wait_with_output().unwrap();
        (status.code(), String::from_utf8_lossy(&[stdout, stderr].concat()).into())
    }

    /// All that it printed.
    #[track_caller]
    pub(crate) fn succeeds(self) -> String {
        self.exits(0)
    }

    #[track_caller]
    pub(crate) fn dies(self) {
        let (status, printed) = self.finish();
        assert!(matches!(status, None | Some(137)), "it ended by itself: {printed}");
    }

    #[track_caller]
    pub(crate) fn exits(self, expected: i32) -> String {
        let script = self.0.clone();
        let (status, printed) = self.finish();
        assert_eq!(status, Some(expected), "{script}\n{printed}");
        printed
    }
}

#[track_caller]
pub(crate) fn run(script: &str) -> String {
    start(script).succeeds()
}

/// Runs a command when it is dropped, to put the guest back as it was.
pub(crate) struct Undo(pub(crate) String);

impl Drop for Undo {
    fn drop(&mut self) {
        let (status, printed) = start(&self.0).finish();
        assert!(status == Some(0) || thread::panicking(), "{}\n{printed}", self.0);
    }
}

/// A further rxe device called `name`, on an interface `{name}net` with the address `ip`.
pub(crate) fn spare_rxe(name: &str, ip: &str) -> Undo {
    run(&format!(
        "ip link add {name}net type dummy; ip addr add {ip}/24 dev {name}net; ip link set {name}net up
         rdma link add {name} type rxe netdev {name}net"
    ));
    Undo(format!("rdma link delete {name} || true; ip link delete {name}net"))
}

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "{what} did not happen");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub(crate) fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) -> Error {
    let Err(error) = result else { panic!("it succeeded, and should fail with {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    assert_says(&error.to_string(), parts);
    error
}

/// Two QPs of one device that are connected, and complete on one CQ.
pub(crate) struct Loop {
    pub(crate) qps: [verbs_conformance::ConnectedQp<Any>; 2],
    pub(crate) cq: Cq,
    pub(crate) pd: Pd,
}

impl Loop {
    pub(crate) fn new(device: &Device) -> Self {
        let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(256).create().unwrap());
        let qp = || pd.rc_qp(cq.handle()).max_inline(64).create().unwrap();
        Self {
            qps: verbs_conformance::connect_locally(qp(), qp(), &Tuning::default()).unwrap(),
            cq,
            pd,
        }
    }

    /// Has the device read `from` into `into`, and waits for it.
    pub(crate) fn read(&mut self, into: Sge, from: Remote) {
        #![allow(unsafe_code)]
        // SAFETY: the caller's regions are borrowed or owned by it, and this waits for the end.
        unsafe { self.qps[0].0.send_queue().post(Request::read(1, &[into], from)) }.unwrap();
        assert_eq!(next(&mut self.cq).unwrap().opcode(), Opcode::Read);
    }
}

#[track_caller]
pub(crate) fn next(cq: &mut Cq) -> Result<Completion<fields::Standard>, Failure> {
    eventually("a completion", || {
        let mut found = None;
        cq.poll(1, |entry| found = Some(entry.copied())).unwrap();
        found
    })
}

/// The command that runs `test`, one of those that are ignored, in a process of its own.
pub(crate) fn alone(test: &str) -> String {
    format!("{} --exact {test} --ignored --nocapture", env::current_exe().unwrap().display())
}

/// The same through libibverbs, which needs the build of these tests that is linked dynamically.
pub(crate) fn alone_on_libibverbs(test: &str) -> String {
    let tests = env::var("GUEST_DYNAMIC").unwrap();
    format!("env VERBS_PROVIDER=libibverbs {tests} --exact {test} --ignored --nocapture")
}

/// Runs a script that ends in such a command, which must find its test. Gives what it printed.
#[track_caller]
pub(crate) fn run_test(script: &str) -> String {
    let printed = run(script);
    assert_says(&printed, &["1 passed"]);
    printed
}

/// What the starting test has told one that runs alone.
pub(crate) fn told<T: std::str::FromStr<Err: std::fmt::Debug>>(variable: &str) -> T {
    env::var(variable).expect("another test starts this one").parse().unwrap()
}

pub(crate) fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}
