//! Dynamic connections, in which any initiator reaches any target whose key it has.
#![allow(unsafe_code)] // Each receive names a region that is read only once it has completed.

use verbs_core::kind::{Initiator, Kind, Target, Unconnected};
use verbs_core::state::Receiving;
use verbs_core::*;

use crate::awaiting::on_a_runtime;
use crate::rig::*;
use crate::verdict::*;

/// A kind goes by its name, so these are the vendor's.
#[derive(Debug)]
enum Dci {}
#[derive(Debug)]
enum Dct {}

impl Kind for Dci {
    const TYPE: QpType = QpType::Driver("DCI");
}

impl Kind for Dct {
    const TYPE: QpType = QpType::Driver("DCT");
}

impl Unconnected for Dci {}
impl Initiator for Dci {}
impl Target for Dct {}

const KEY: u32 = 0x8765_4321;
const SLOT: usize = 8192;

fn initiator<P: Provider>(rig: &Rig<'_, P>) -> Check<End<P, Dci>> {
    let cq = rig.cq()?;
    let builder = rig.placed(rig.pd.initiator_qp(cq.handle())).send_depth(4).send_sges(2);
    let tuning = Tuning::default().ack_timeout(10).retries(2);
    rig.end(builder.max_inline(100).create().or_skip()?.activate_with(&tuning)?, cq)
}

/// What the targets of a case share, and the way to them.
struct Server<P: Provider> {
    cq: Cq<P>,
    srq: Srq<P>,
    mr: Mr,
}

struct Listening<P: Provider> {
    qp: Qp<P, Dct, Receiving>,
    ah: Ah,
    key: u32,
}

impl<P: Provider> Server<P> {
    fn new(rig: &Rig<'_, P>) -> Check<Self> {
        let cq = rig.cq()?;
        Ok(Self { srq: rig.pd.srq(8).create(cq.handle())?, cq, mr: rig.region()? })
    }

    fn listen(&self, rig: &Rig<'_, P>, key: u32) -> Check<Listening<P>> {
        let builder = rig.placed(rig.pd.target_qp(self.cq.handle(), key));
        let qp = builder.srq(self.srq.handle()).listen()?;
        let ah = rig.pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?;
        Ok(Listening { qp, ah, key })
    }

    fn receive(&mut self, wr_id: u64) -> Result<(), PostError> {
        // SAFETY: the region is read only after the receive has completed.
        unsafe { self.srq.post(wr_id, &[self.mr.sge(..SLOT)]) }
    }
}

impl<P: Provider> Listening<P> {
    fn to(&self) -> Destination<'_> {
        Destination { ah: &self.ah, qp_num: self.qp.number(), qkey: self.key }
    }
}

/// Each of two initiators turns from one target to the other, for several laps of its ring.
pub(super) fn messages<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut senders = [initiator(rig)?, initiator(rig)?];
    let mut server = Server::new(rig)?;
    let targets = [server.listen(rig, KEY)?, server.listen(rig, 7)?];
    for id in 0..40 {
        let (sender, target) = (&mut senders[id as usize % 2], &targets[id as usize / 2 % 2]);
        let bytes = pattern(id, [0, 1, 100, 5000, 33][id as usize % 5]);
        let (head, tail) = bytes.split_at(bytes.len() / 2);
        let sges = [sender.stage(0, head), sender.stage(SLOT, tail)];
        let is_inline = id % 3 == 0 && bytes.len() <= 100;
        let payload = if is_inline { Payload::Inline(&bytes) } else { Payload::Gather(&sges) };
        server.receive(id)?;
        sender.post(Request::send_with_imm(id, payload, id as u32).to(target.to()))?;
        sender.expect(id, Opcode::Send)?;
        let done = expect(&mut server.cq, id, Opcode::Recv)?;
        check_eq!((done.qp_num(), done.imm()), (Some(target.qp.number()), Some(id as u32)));
        check_eq!(done.byte_len(), Some(bytes.len() as u32));
        holds(&server.mr, 0, &bytes)?;
    }
    Ok(())
}

pub(super) fn one_sided<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut server) = (initiator(rig)?, Server::new(rig)?);
    let (target, bytes) = (server.listen(rig, KEY)?, pattern(1, 9000));
    let (from, there) = (a.stage(0, &bytes), server.mr.remote().offset(SLOT as u64));
    server.receive(1)?;
    a.post(Request::write_with_imm(2, &from, there, 9).to(target.to()))?;
    a.expect(2, Opcode::Write)?;
    check_eq!(expect(&mut server.cq, 1, Opcode::RecvWriteWithImm)?.imm(), Some(9));
    holds(&server.mr, SLOT, &bytes)?;
    a.post(Request::read(3, &[a.mr.sge(20_000..29_000)], there).to(target.to()))?;
    a.expect(3, Opcode::Read)?;
    holds(&a.mr, 20_000, &bytes)?;

    skip_if(rig.device.attr().atomics == AtomicCap::None, "the device has no atomics")?;
    let (word, old) = (server.mr.remote(), a.mr.sge(..8));
    a.post(Request::compare_swap(4, &old, word, 0, 0x0505_0505_0505_0505).to(target.to()))?;
    a.post(Request::fetch_add(5, &old, word, 0x0202_0202_0202_0202).fenced().to(target.to()))?;
    a.expect(4, Opcode::CompareSwap)?;
    a.expect(5, Opcode::FetchAdd)?;
    holds(&a.mr, 0, &[5; 8])?;
    holds(&server.mr, 0, &[7; 8])
}

/// It fails the initiator alone, which serves again after a reset.
pub(super) fn wrong_key<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, server) = (initiator(rig)?, Server::new(rig)?);
    let (target, from) = (server.listen(rig, KEY)?, a.stage(0, b"intruder"));
    let write = |id, qkey| {
        Request::write(id, &from, server.mr.remote()).to(Destination { qkey, ..target.to() })
    };
    a.post(write(1, KEY + 1))?;
    a.expect_failure(
        1,
        &[Status::RemoteAccess, Status::RemoteInvalidRequest, Status::RetriesExceeded],
    )?;
    holds(&server.mr, 0, &[0; 8])?;
    check_eq!((a.qp.state()?, target.qp.state()?), (QpState::Error, QpState::Receiving));
    a.qp = a.qp.reset(&mut a.cq)?.activate()?;
    a.post(write(2, KEY))?;
    a.expect(2, Opcode::Write)?;
    holds(&server.mr, 0, b"intruder")
}

/// It answers no more, its receives return to the SRQ's owner, and its successor is not confused with it.
pub(super) fn dropped_target<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut server) = (initiator(rig)?, Server::new(rig)?);
    let (old, from) = (server.listen(rig, KEY)?, a.stage(0, b"hello"));
    [1, 2].into_iter().try_for_each(|id| server.receive(id))?;
    a.post(Request::send(3, &from).to(old.to()))?;
    a.expect(3, Opcode::Send)?;
    let (number, ah) = (old.qp.number(), old.ah.clone());
    drop(old);

    let new = server.listen(rig, KEY)?;
    a.post(Request::send(4, &from).to(new.to()))?;
    a.expect(4, Opcode::Send)?;
    let flushed = next(&mut server.cq)?.err().map(|it| (it.wr_id(), it.qp_num(), it.status()));
    check_eq!(flushed, Some((1, number, Status::Flushed)));
    check_eq!(expect(&mut server.cq, 2, Opcode::Recv)?.qp_num(), Some(new.qp.number()));
    a.post(Request::send(5, &from).to(Destination { ah: &ah, qp_num: number, qkey: KEY }))?;
    a.expect_failure(5, &[Status::RetriesExceeded])
}

pub(super) fn refused<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, server) = (initiator(rig)?, Server::new(rig)?);
    let target = server.listen(rig, KEY)?;
    check_eq!(a.post(Request::send(1, &[])), Err(PostError::WrongDestination));
    check_eq!(a.post(Request::invalidate(1, 0).to(target.to())), Err(PostError::Unsupported));
    check_eq!(a.receive(1, &[]), Err(PostError::NoReceiveQueue));
    check_eq!(target.qp.flush().map_err(|error| error.kind()), Err(ErrorKind::Unsupported));

    let bare = || rig.placed(rig.pd.target_qp::<Dct, _>(server.cq.handle(), KEY));
    let whole = || bare().srq(server.srq.handle());
    let receiving = rig.pd.initiator_qp::<Dci, _>(a.cq.handle()).recv_depth(1);
    for error in [
        bare().listen().err(),
        whole().create().err(),
        whole().send_depth(1).listen().err(),
        receiving.create().err(),
    ] {
        check_eq!(error.map(|error| error.kind()), Some(ErrorKind::InvalidInput));
    }
    if target.qp.endpoint()?.address.lid == 0 {
        let error = whole().listen_with(&Tuning::default().hop_limit(3)).err();
        check_eq!(error.map(|error| error.kind()), Some(ErrorKind::Unsupported));
    }
    Ok(())
}

/// The safe level, where a completion also returns the unsignaled buffers before it.
pub(super) fn owned<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut cq, mut pool) = (rig.device.cq(64).safe().create()?, rig.pd.pool(4, 64)?);
    let builder = rig.placed(rig.pd.initiator_qp::<Dci, _>(cq.handle())).send_depth(4);
    let mut sender = builder.create().or_skip()?.activate()?;
    let mut srq = rig.pd.srq(2).create_safe(cq.handle())?;
    let builder = rig.placed(rig.pd.target_qp::<Dct, _>(cq.handle(), KEY));
    let target = builder.safe_srq(srq.handle()).listen()?;
    let peer = target.endpoint()?;
    let ah = rig.pd.create_ah(&sender.route_to(&peer.address)?)?;
    let to = Destination { ah: &ah, qp_num: peer.qp_num, qkey: KEY };

    let refused = sender.recv_queue().post(pool.take()?);
    check_eq!(refused.map_err(|it| it.error()), Err(PostError::NoReceiveQueue));
    srq.post(pool.take()?)?;
    srq.post(pool.take()?)?;
    sender.send_queue().post(safe::Request::send(pool.copy(b"one")?).unsignaled().to(to))?;
    sender.send_queue().post(safe::Request::send(pool.copy(b"two")?).to(to))?;
    let mut received = Vec::new();
    eventually("every buffer", || {
        cq.poll(4, |outcome, buffer| {
            received.extend(outcome.is_ok_and(|wc| wc.opcode().is_recv()).then(|| buffer.to_vec()));
        })?;
        Ok((pool.available() == 4).then_some(()))
    })?;
    check_eq!(received, [b"one", b"two"]);
    Ok(())
}

/// An initiator's requests are futures, and its target's messages come from the CQ.
pub(super) fn futures<P: Provider>(rig: &Rig<'_, P>) -> Check {
    on_a_runtime(rig, async |cq| {
        let builder = rig.placed(rig.pd.initiator_qp::<Dci, _>(cq.handle())).send_depth(2);
        let sender = cq.share(builder.create().or_skip()?.activate()?)?;
        let (mut srq, there) = (rig.pd.srq(2).create_safe(cq.handle())?, rig.region()?);
        let builder = rig.placed(rig.pd.target_qp::<Dct, _>(cq.handle(), KEY));
        let peer = builder.safe_srq(srq.handle()).listen()?;
        let ah = rig.pd.create_ah(&sender.route_to(&peer.endpoint()?.address)?)?;
        let to = Destination { ah: &ah, qp_num: peer.number(), qkey: KEY };
        let pool = SharedPool::from(rig.pd.pool(2, 64)?);

        srq.post(pool.take().await)?;
        let write = safe::Request::write(pool.copy(b"dynamic").await, there.remote());
        let (_, buffer) = sender.post(write.to(to)).await?;
        let (_, buffer) =
            sender.post(safe::Request::read(buffer, 3, there.remote()).to(to)).await?;
        sender.post(safe::Request::send(buffer).to(to)).await?;
        let (outcome, message) = cq.next().await?;
        check_eq!((outcome?.qp_num(), &message[..]), (peer.number(), &b"dyn"[..]));
        check!(sender.recv(message).await.is_err(), "an initiator has received");
        check_eq!(pool.available(), 2);
        Ok(())
    })
}
