use rdma_verbs::kind::{Rc, Ud};
use rdma_verbs::state::Init;
use rdma_verbs::{Endpoint, Qp, Tuning};

fn send_unconnected(mut qp: Qp<Rc, Init>) {
    qp.send_queue();
}

fn send_without_a_peer(qp: Qp<Rc, Init>) {
    qp.ready_to_send(&Tuning::default());
}

fn connect_datagrams(qp: Qp<Ud, Init>, peer: &Endpoint) {
    qp.connect(peer);
}

fn main() {}
