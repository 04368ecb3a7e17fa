use rdma_verbs::safe::{Buffer, RecvQueue};

fn peek(queue: &mut RecvQueue, buffer: Buffer) -> u8 {
    queue.post(buffer).unwrap();
    buffer[0]
}

fn main() {}
