fn interleave(queue: &mut rdma_verbs::SendQueue) {
    let (first, second) = (queue.batch(), queue.batch());
    drop((first, second));
}

fn main() {}
