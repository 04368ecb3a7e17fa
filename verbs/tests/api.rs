//! What users count on of the public types, and would lose by a change that names none of it.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::io;

use rdma_verbs::*;

macro_rules! all_are {
    ($bounds:path: $($type:ty),* $(,)?) => {
        const _: () = {
            const fn is<T: $bounds + Send + Sync + 'static>() {}
            $(is::<$type>();)*
        };
    };
}

all_are! { std::fmt::Debug:
    Device, DeviceInfo, Clock, AsyncEvents, CompletionChannel, Pd, Mr, Mw, Ah, Flow, Membership,
    Cq, Cq<WcFlags>, CqHandle, Completion<fields::Standard>, Qp, QpBuilder, SendQueue, RecvQueue,
    Srq, SharedSrq, SrqHandle, safe::Cq, safe::Qp, safe::Pool, safe::Buffer, safe::Atomics,
    cm::Listener, cm::Incoming, cm::Resolving, cm::Target, cm::Connecting<Any>, cm::Connection,
}
all_are! { std::error::Error: Error, PostError, PollError, Stopped, Failure, safe::Refused, safe::Exhausted }
all_are! { Into<Error>: PostError, PollError, Stopped, Failure, safe::Refused, safe::Exhausted }
all_are! { Extend<(Address, Ah)>: HashMap<Address, Ah> }

/// They can be given to `tokio::spawn`.
#[cfg(feature = "tokio")]
const _: fn(safe::AsyncCq, [safe::Qp<kind::Rc, state::Init>; 2], cm::Listener) =
    |mut cq, [ours, theirs], listener| {
        drop(tokio::spawn(async move {
            let (address, params) = (listener.local_addr()?, cm::Params::default());
            let target = cm::resolve_async(address, Default::default()).await?;
            let (_qp, mut connection) = target.connect_async(ours, &params).await?;
            let _accepted = listener.next_async().await?.accept_async(theirs, &params).await?;
            cq.next().await?;
            cq.wait(1, |_, _| ()).await?;
            connection.wait_closed_async().await
        }));
    };

#[test]
fn one_error_type_serves_for_set_up_and_posting() {
    let simulator = verbs_sim::Simulator::new("sim:mlx5").unwrap();
    let post = |buffers, depth, message: &[u8]| -> Result<()> {
        let device = Device::open(&simulator.device_info())?;
        let (pd, cq) = (device.alloc_pd()?, device.cq(256).safe().create()?);
        let qp = || pd.rc_qp(cq.handle()).send_depth(depth).create();
        let ((mut qp, _peer), mut pool) = (qp()?.connect_pair(qp()?)?, pd.pool(buffers, 4096)?);
        for _ in 0..2 {
            qp.send_queue().post(safe::Request::send(pool.copy(message)?).inline())?;
        }
        Ok(())
    };
    post(2, 2, b"").unwrap();
    for (result, kind, says) in [
        (post(1, 2, b""), io::ErrorKind::ResourceBusy, "cannot take a buffer"),
        (post(2, 1, b""), io::ErrorKind::ResourceBusy, "cannot post a request: the queue is full"),
        (post(2, 2, &[0; 4096]), io::ErrorKind::InvalidInput, "more inline bytes"),
    ] {
        let error = io::Error::from(result.unwrap_err());
        assert!(error.kind() == kind && error.to_string().contains(says), "{error:?}");
        assert!(error.downcast::<Error>().is_ok());
    }
    let removed = Error::from(PostError::Doorbell { errno: 5 });
    assert_eq!((removed.kind(), removed.raw_os_error()), (ErrorKind::DeviceRemoved, Some(5)));
}
