//! Each system call of a program that makes one of everything fails in turn, as it does when the
//! process is out of descriptors or the kernel out of memory. The error must say so, and nothing
//! may be left behind. A seccomp filter hands the calls to a thread that decides.
#![allow(unsafe_code)] // seccomp has no safe interface.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, AtomicI64, Ordering::SeqCst};
use std::sync::mpsc;
use std::{mem, thread};

use rdma_verbs::cm::{EventChannel, Params};
use rdma_verbs::prelude::*;
use rdma_verbs::{ErrorKind, QpType, Result};

use crate::machine::*;

/// These fail with `EMFILE`.
const OPENERS: [i64; 2] = [libc::SYS_openat, libc::SYS_socket];
/// These fail with `ENOMEM`. Only libibverbs calls `recvmsg`, and it would take the reply that a
/// feigned failure leaves unread for the next device's.
const OTHERS: [i64; 9] = [
    libc::SYS_ioctl,
    libc::SYS_write,
    libc::SYS_read,
    libc::SYS_mmap,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_recvfrom,
    libc::SYS_ppoll,
    libc::SYS_poll,
];

/// How many calls pass before one fails. None does while it is negative.
static PASSING: AtomicI64 = AtomicI64::new(-1);
/// The errno that was given, and the number of the call.
static GIVEN: [AtomicI32; 2] = [AtomicI32::new(0), AtomicI32::new(0)];

/// From now on, this thread's calls and those of the threads that it starts go to `decide`.
fn hand_calls_over() {
    let (hand, handed) = mpsc::channel::<OwnedFd>();
    thread::spawn(move || {
        let listener = handed.recv().unwrap();
        loop {
            decide(&listener);
        }
    });
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let watched = OPENERS.iter().chain(&OTHERS);
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    let distances = (1..=watched.clone().count() as u8).rev();
    filter.extend(
        watched
            .zip(distances)
            .map(|(&call, to)| step(libc::BPF_JMP | libc::BPF_JEQ, to, call as u32)),
    );
    filter.extend(
        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF]
            .map(|it| step(libc::BPF_RET, 0, it)),
    );
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the program outlives the call.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
    assert!(listener >= 0);
    // SAFETY: the descriptor is new.
    hand.send(unsafe { OwnedFd::from_raw_fd(listener as i32) }).unwrap();
}

fn decide(listener: &OwnedFd) {
    const RECEIVE: u64 = 0xc050_2100;
    const SEND: u64 = 0xc018_2101;
    // SAFETY: zeroes are a valid notice, which is what the first ioctl fills and the second answers.
    unsafe {
        let mut call: libc::seccomp_notif = mem::zeroed();
        if libc::ioctl(listener.as_raw_fd(), RECEIVE, &mut call) != 0 {
            return;
        }
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        let number = i64::from(call.data.nr);
        // The allocator's own memory is not what is tested.
        let is_heap = number == libc::SYS_mmap && call.data.args[3] as i32 & libc::MAP_SHARED == 0;
        if is_heap || PASSING.load(SeqCst) < 0 || PASSING.fetch_sub(1, SeqCst) != 0 {
            answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        } else {
            answer.error = -if OPENERS.contains(&number) { libc::EMFILE } else { libc::ENOMEM };
            GIVEN[0].store(-answer.error, SeqCst);
            GIVEN[1].store(call.data.nr, SeqCst);
        }
        libc::ioctl(listener.as_raw_fd(), SEND, &mut answer);
    }
}

/// The faults end before anything is destroyed, since what cannot be destroyed is leaked by design.
fn tour(name: &str, ip: IpAddr) -> Result<()> {
    let device = rdma_verbs::open(name)?;
    device.gids(1)?;
    let (pd, _events, channel) =
        (device.alloc_pd()?, device.events()?, device.completion_channel()?);
    let mut cq = device.cq(64).channel(&channel).safe().create()?;
    let (mut pool, _srq) = (pd.pool(2, 64)?, pd.srq(2).create_safe(cq.handle())?);
    let mut datagrams = None;
    if device.has_qp_type(QpType::Ud) && !device.is_iwarp() {
        let qp = pd.ud_qp(cq.handle(), 7).send_depth(1).recv_depth(1).create()?.activate()?;
        datagrams = Some((pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?, qp));
    }
    let listener = cm::Listener::bind(SocketAddr::new(ip, 0))?;
    let target = EventChannel::new()?.resolve(None, listener.local_addr()?, PATIENCE)?.wait()?;
    let new = || pd.rc_qp(cq.handle()).send_depth(1).recv_depth(1).create();
    let mut connecting = target.start_connect(new()?, &Params::default())?;
    let request = loop {
        connecting.poll()?;
        if let Some(request) = listener.wait(Some(PATIENCE / 1000))? {
            break request;
        }
    };
    let accepting = request.start_accept(new()?, &Params::default())?;
    let (mut client, mut server) =
        (connecting.wait(Some(PATIENCE))?, accepting.wait(Some(PATIENCE))?);
    cq.arm()?;
    server.0.recv_queue().post(pool.take()?)?;
    client.0.send_queue().post(Request::send(pool.copy(b"hello")?))?;
    server.1.is_closed()?;
    PASSING.store(-1, SeqCst);
    drop(datagrams);
    Ok(())
}

#[test]
#[ignore = "another test runs it"]
fn fails_each_call() {
    let (device, ip, stride) = (told::<String>("DEVICE"), told("IP"), told("STRIDE"));
    // The first loads libraries, and fills what the process keeps.
    tour(&device, ip).unwrap();
    hand_calls_over();
    let (at_first, mut errors, mut lies) = (descriptors(), 0, Vec::new());
    for passing in (0..).step_by(stride) {
        GIVEN[0].store(0, SeqCst);
        PASSING.store(passing, SeqCst);
        let outcome = tour(&device, ip);
        PASSING.store(-1, SeqCst);
        let [errno, call] = GIVEN.each_ref().map(|it| it.load(SeqCst));
        if errno == 0 {
            outcome.unwrap();
            println!("{device}: {errors} of {} faults were errors", passing as usize / stride);
            break;
        }
        // Otherwise a second way has worked.
        if let Err(error) = outcome {
            errors += 1;
            if (error.kind(), error.raw_os_error()) != (ErrorKind::Os, Some(errno)) {
                lies.push(format!(
                    "call {passing}, number {call}, errno {errno}: {:?}: {error}",
                    error.kind()
                ));
            }
        }
        eventually(&format!("the release after call {passing}"), || {
            (descriptors() == at_first).then_some(())
        });
    }
    assert!(
        lies.is_empty() && errors >= 40 / stride,
        "{errors} errors, and these do not tell: {lies:#?}"
    );
}

fn fail_calls(stride: usize) {
    let test = "shortage::fails_each_call";
    for (device, ip) in guest_devices() {
        for command in [alone(test), alone_on_libibverbs(test)] {
            let printed = run_test(&format!("DEVICE={device} IP={ip} STRIDE={stride} {command}"));
            println!("{}", printed.lines().find(|line| line.contains("faults were")).unwrap());
        }
    }
}

#[test]
fn one_call_in_seven_fails_and_the_error_tells_why() {
    fail_calls(7);
}

#[test]
fn long_each_call_fails_and_the_error_tells_why() {
    fail_calls(1);
}
