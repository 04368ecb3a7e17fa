//! Has the device deliver a short message through a queue, from where the poll copies it.
//! mlx4 calls that inline receive, and mlx5 scatter to CQE.
#![allow(unsafe_code)]

use anyhow::{Result, bail};
use rdma_verbs::{Any, Payload, QpOptions, Request, mlx4, mlx5};

fn main() -> Result<()> {
    let (device, _simulator) = verbs_examples::open()?;
    // SAFETY: the only receive is of `inbox`, which is ordinary memory and outlives the QP.
    let options: QpOptions = unsafe {
        match device.provider() {
            Any::Mlx4(_) => mlx4::QpOptions::default().inline_receive(64).into(),
            Any::Mlx5(_) => mlx5::QpOptions::default().scatter_to_cqe().into(),
            _ => bail!("{} has no inline receive", device.provider_name()),
        }
    };
    let (pd, mut cq) = (device.alloc_pd()?, device.cq(4).create()?);
    let inbox = pd.alloc_mr(4096)?;
    let sender = pd.rc_qp(cq.handle()).max_inline(16).create()?;
    let receiver = pd.rc_qp(cq.handle()).options(options).create()?;
    let (mut sender, mut receiver) = sender.connect_pair(receiver)?;

    // SAFETY: the inbox is left alone until the receive has completed, and the payload is copied.
    unsafe {
        receiver.recv_queue().post(1, &[inbox.sge(..)])?;
        sender.send_queue().post(Request::send(2, Payload::Inline(b"hello")).unsignaled())?;
    }
    let mut message = vec![0; verbs_examples::next(&mut cq)?.byte_len().unwrap_or(0) as usize];
    inbox.read(0, &mut message);
    println!("received {:?}", String::from_utf8_lossy(&message));
    Ok(())
}
