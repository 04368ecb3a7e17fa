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

#[test]
fn debug_output_is_a_few_lines() -> Result<()> {
    let simulator = verbs_sim::Simulator::new("sim:mlx5").unwrap();
    let device = Device::open(&simulator.device_info())?;
    let (pd, channel) = (device.alloc_pd()?, device.completion_channel()?);
    let cq = device.cq(256).channel(&channel).create()?;
    let mut qp = pd.rc_qp(cq.handle()).create()?.connect_pair(pd.rc_qp(cq.handle()).create()?)?.0;
    let expected = format!(
        "Qp {{ device: {:?}, port: 1, qp_type: Rc, number: {}, max_send_wr: 85, max_recv_wr: 64, .. }}",
        device.name(),
        qp.number()
    );
    assert_eq!(format!("{qp:?}"), expected);

    let ah = pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?;
    for text in [
        format!("{:?}", qp.send_queue().batch()),
        format!("{:?}", qp.recv_queue().batch()),
        format!("{:?}", qp.recv_queue()),
        format!("{:?}", (&device, device.info(), &pd, &channel)),
        format!("{:?}", (&cq, cq.handle(), device.events()?, device.clock()?)),
        format!("{:?}", (ah, pd.alloc_mr(8)?, pd.alloc_mw()?, pd.pool(1, 1)?)),
        format!("{:?}", (pd.srq(8).create(cq.handle())?, pd.srq(8).create_shared()?)),
        format!("{:?}", device.cq(8).channel(&channel)),
        format!("{:?}", pd.rc_qp(cq.handle())),
    ] {
        assert!(text.len() < 800, "{text}");
    }
    Ok(())
}

#[cfg(feature = "serde")]
#[test]
fn what_peers_exchange_goes_through_serde() {
    let mut endpoint = Endpoint::new(Address { lid: 1, gid: Some(Gid([7; 16])) }, 2, 3);
    endpoint.mtu = Mtu::from_bytes(1024);
    let both = (endpoint, Remote { addr: u64::MAX, rkey: 4 });
    let text = serde_json::to_string(&both).unwrap();
    assert_eq!(serde_json::from_str::<(Endpoint, Remote)>(&text).unwrap(), both);
    let error = serde_json::from_str::<(Endpoint, Remote)>(&text.replace("1024", "1500"));
    assert!(error.unwrap_err().to_string().contains("not 1500"));
}
