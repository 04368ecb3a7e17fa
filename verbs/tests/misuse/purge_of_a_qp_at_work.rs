use rdma_verbs::{CqsOfQp, ObjectId};

fn meddle(mut cqs: impl CqsOfQp, qp_num: u32, cq: ObjectId) {
    cqs.purge(qp_num, [cq, cq]);
}

fn main() {}
