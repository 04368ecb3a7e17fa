use rdma_verbs::provider::{Control, ObjectKind};

fn meddle(provider: &rdma_verbs::mlx5::Mlx5) {
    let _ = provider.stop_qp(0);
    let _ = provider.destroy(ObjectKind::Qp, 0);
    let _ = provider.uverbs();
}

fn main() {}
