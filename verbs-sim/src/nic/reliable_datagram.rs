//! Reliable datagrams, as Amazon's SRD has them: each request names its peer and is acknowledged
//! by itself, and what goes wrong at the peer fails that request alone.

use super::port::MTU;
use super::requester::{RETRY_FOR_EVER, Setback};
use super::responder::Refusal;
use super::*;

impl Failure {
    /// Whether it is the peer or the path that failed, and not this QP.
    pub(super) fn is_remote(self) -> bool {
        use Failure::*;
        !matches!(self, LocalLength | LocalOperation | LocalProtection | Flushed | NoAddressHandle)
    }
}

impl Nic {
    /// Sends a request to the peer that it names. A response replaces `data`.
    pub(super) fn converse_with_any(
        &mut self,
        qp_num: u32,
        request: &Request,
        data: &mut Vec<u8>,
        peers: &mut dyn Peers,
    ) -> Result<(), Setback> {
        let to = request.datagram.ok_or(Failure::LocalOperation)?;
        let ours = self.qps[qp_num].attributes;
        let is_send = matches!(request.operation, Operation::Send(_));
        if is_send && data.len() > MTU {
            return Err(Failure::LocalLength.into());
        }
        let (path, _) = self.resolve(qp_num, to.way)?;
        let sender = self.sender(qp_num, ours.path);
        let peer = self.reach(peers, ours.port, &path).ok_or(Failure::RetriesExceeded)?;
        if !peer.listens(to.qp_num, QpType::ReliableDatagram, ours.port)
            || peer.qps[to.qp_num].attributes.qkey != to.qkey
        {
            return Err(Failure::NoSuchQp.into());
        }
        if !is_send && peer.handle_for(to.qp_num, &sender).is_none() {
            return Err(Failure::UnknownToPeer.into());
        }
        peer.respond(to.qp_num, &sender, request, data).map_err(|refusal| match refusal {
            Refusal::Fatal(failure) => failure.into(),
            Refusal::NotReady if ours.rnr_retry == RETRY_FOR_EVER => {
                Setback::Retry(Failure::RnrRetriesExceeded, None)
            }
            Refusal::NotReady => Failure::RnrRetriesExceeded.into(),
        })
    }
}
