fn keep(cq: &mut rdma_verbs::Cq) {
    let mut kept = None;
    let _ = cq.poll(1, |entry| kept = entry.ok());
    drop(kept);
}

fn main() {}
