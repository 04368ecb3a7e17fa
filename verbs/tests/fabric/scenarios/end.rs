//! One end of a connection, as an application has it.

use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use rdma_verbs::cm::{Connecting, Connection, Incoming, Listener, Params, Resolving};
use rdma_verbs::level::Safe;
use rdma_verbs::prelude::*;
use rdma_verbs::{Any, DeviceInfo, Result};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

/// All that a QP needs.
pub(crate) struct Gear {
    pub(crate) pd: Pd,
    pub(crate) cq: Cq,
    pub(crate) pool: Pool,
}

impl Gear {
    pub(crate) fn new(info: &DeviceInfo) -> Self {
        let device = Device::open(info).unwrap();
        let pd = device.alloc_pd().unwrap();
        Self { cq: device.cq(1024).safe().create().unwrap(), pool: pd.pool(16, 128).unwrap(), pd }
    }

    /// It has one receive posted.
    pub(crate) fn qp(&mut self, port: u8) -> Qp<kind::Rc, state::Init> {
        let mut qp = self.pd.rc_qp(self.cq.handle()).port(port).create().unwrap();
        qp.recv_queue().post(self.pool.take().unwrap()).unwrap();
        qp
    }

    /// The bytes of the next completion's buffer, or why it failed.
    pub(crate) fn poll(&mut self) -> Option<Result<Vec<u8>, Status>> {
        let mut found = None;
        let note = |outcome: Result<&Completion, Failure>, buffer: Buffer| {
            found = Some(outcome.map(|_| buffer.to_vec()).map_err(|failure| failure.status()));
        };
        self.cq.poll(1, note).unwrap();
        found
    }

    #[track_caller]
    pub(crate) fn next(&mut self) -> Result<Vec<u8>, Status> {
        eventually(|| self.poll())
    }
}

pub(crate) struct Attempt(pub(crate) Connecting<Any, Safe>, pub(crate) Gear);

impl Attempt {
    pub(crate) fn dial(from: Option<IpAddr>, to: SocketAddr, params: &Params) -> Result<Self> {
        let target = Resolving::start(from, to, PATIENCE)?.wait()?;
        let mut gear = Gear::new(target.device());
        let qp = gear.qp(target.port());
        Ok(Self(target.start_connect(qp, params)?, gear))
    }

    pub(crate) fn accept(request: Incoming, params: &Params) -> Result<Self> {
        let mut gear = Gear::new(request.device());
        let qp = gear.qp(request.port());
        Ok(Self(request.start_accept(qp, params)?, gear))
    }

    pub(crate) fn finish(self) -> Result<End> {
        let (qp, connection) = self.0.wait(Some(PATIENCE))?;
        Ok(End { connection, qp, gear: self.1 })
    }
}

pub(crate) struct End {
    pub(crate) connection: Connection,
    pub(crate) qp: Qp,
    pub(crate) gear: Gear,
}

impl End {
    pub(crate) fn send(&mut self, bytes: &[u8]) {
        self.qp.send_queue().post(Request::send(self.gear.pool.copy(bytes).unwrap())).unwrap();
    }

    #[track_caller]
    pub(crate) fn tell(&mut self, other: &mut Self, bytes: &[u8]) {
        self.send(bytes);
        assert_eq!(other.gear.next().as_deref(), Ok(bytes));
        assert_eq!(self.gear.next().err(), None);
    }

    pub(crate) fn closes(&mut self) -> bool {
        self.connection.wait_closed(Some(PATIENCE)).unwrap()
    }
}

pub(crate) fn listen(ip: IpAddr) -> (Listener, SocketAddr) {
    let listener = Listener::bind((ip, 0).into()).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub(crate) fn request(listener: &Listener) -> Incoming {
    listener.wait(Some(PATIENCE)).unwrap().unwrap()
}

/// Gives the client and the server.
pub(crate) fn connect(
    from: Option<IpAddr>,
    listener: &Listener,
    to: SocketAddr,
    params: &Params,
) -> (End, End) {
    let client = Attempt::dial(from, to, params).unwrap();
    let server = Attempt::accept(request(listener), params).unwrap();
    (client.finish().unwrap(), server.finish().unwrap())
}
