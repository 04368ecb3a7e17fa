//! Dynamic connections: an initiator connects to the target that each of its requests names.
//!
//! Requests are retried as on a reliable connection. A failure ends the initiator, and never the target.

use super::requester::Setback;
use super::responder::Refusal;
use super::*;

impl Nic {
    /// Sends a request to the target that it names. A response replaces `data`.
    pub(super) fn converse_with_target(
        &mut self,
        qp_num: u32,
        request: &Request,
        data: &mut Vec<u8>,
        peers: &mut dyn Peers,
    ) -> Result<(), Setback> {
        let to = request.datagram.ok_or(Failure::LocalOperation)?;
        let (ours, (path, _)) = (self.qps[qp_num].attributes, self.resolve(qp_num, to.way)?);
        let sender = self.sender(qp_num, path);
        let peer = self.reach(peers, ours.port, &path);
        let peer = peer.filter(|nic| nic.listens(to.qp_num, QpType::DynamicTarget, ours.port));
        let peer = peer.ok_or_else(|| Setback::unanswered(&ours))?;
        let target = &peer.qps[to.qp_num];
        if target.rings.access_key != to.access_key {
            return Err(Failure::RemoteAccess.into());
        }
        let timer = target.attributes.min_rnr_timer;
        peer.respond(to.qp_num, &sender, request, data).map_err(|refusal| match refusal {
            Refusal::Fatal(failure) => failure.into(),
            Refusal::NotReady => Setback::not_ready(&ours, timer),
        })
    }
}
