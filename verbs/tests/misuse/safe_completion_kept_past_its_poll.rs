fn keep(cq: &mut rdma_verbs::safe::Cq) {
    let mut kept = None;
    cq.poll(1, |outcome, _buffer| kept = outcome.ok()).unwrap();
    drop(kept);
}

fn main() {}
