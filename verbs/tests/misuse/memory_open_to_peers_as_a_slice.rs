fn lend(region: &rdma_verbs::Mr) -> &[u8] {
    region
}

fn main() {}
