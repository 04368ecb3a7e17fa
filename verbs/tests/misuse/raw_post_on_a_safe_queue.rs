fn forge(queue: &mut rdma_verbs::safe::SendQueue) {
    queue.batch().send_inline(1, b"an id of my own").unwrap();
}

fn mix(pd: &rdma_verbs::Pd, safe: rdma_verbs::safe::CqHandle, raw: rdma_verbs::CqHandle) {
    let _ = pd.rc_qp(safe).recv_cq(raw);
}

fn main() {}
