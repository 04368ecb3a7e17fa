//! Times an RDMA write with the device's own clock.
#![allow(unsafe_code)]

use std::time::UNIX_EPOCH;

use anyhow::Result;
use rdma_verbs::fields::Timestamp;
use rdma_verbs::{Access, Payload, Request};

fn main() -> Result<()> {
    let (device, _simulator) = verbs_examples::open()?;
    let (pd, clock) = (device.alloc_pd()?, device.clock()?);
    let mut cq = device.cq(4).fields::<Timestamp>().create()?;
    let target = pd.alloc_mr_with(8, Access::REMOTE_WRITE)?;
    let qp = || pd.rc_qp(cq.handle()).max_inline(8).create();
    let (mut writer, _peer) = qp()?.connect_pair(qp()?)?;

    // Reading the clock takes no system call.
    let posted = clock.now()?;
    // SAFETY: the payload is copied.
    unsafe {
        writer.send_queue().post(Request::write(1, Payload::Inline(b"hello"), target.remote()))
    }?;
    let completed = verbs_examples::next(&mut cq)?.timestamp();
    println!("the write took {:?} at {} kHz", clock.between(posted, completed), clock.khz());

    // Only mlx5's driver ties the clock to the time of day.
    if let Ok(time) = clock.wall_time(completed) {
        println!("it completed {:?} after 1970 began", time.duration_since(UNIX_EPOCH)?);
    }
    Ok(())
}
