use rdma_verbs::fields::{ByteLen, Timestamp};

fn slid(cq: &mut rdma_verbs::Cq<(ByteLen, Timestamp)>) {
    let _ = cq.poll(1, |entry| drop(entry.unwrap().slid()));
}

fn main() {}
