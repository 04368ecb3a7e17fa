//! Scenarios in the library's own calls, with QPs and traffic.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rdma_verbs::cm::{EventChannel, Listener, Params, Resolving};
use rdma_verbs::{ErrorKind, Rejection, Result, Status};

use super::end::*;

/// `ip` is a device's, and `nobody` is an address on its network that no machine has.
pub(crate) fn play_all(ip: IpAddr, nobody: IpAddr) {
    either_side_disconnects(ip);
    private_data_is_padded(ip);
    a_request_is_turned_down(ip);
    the_client_gives_up(ip);
    the_server_is_slow(ip);
    a_listener_on_all_devices_serves_a_channel(ip);
    addresses_are_refused(ip, nobody);
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

fn dial(address: SocketAddr) -> Attempt {
    Attempt::dial(None, address, &Params::default()).unwrap()
}

fn padded(text: &str, len: usize) -> Vec<u8> {
    format!("{text:\0<len$}").into()
}

fn either_side_disconnects(ip: IpAddr) {
    let (listener, address) = listen(ip);
    // With a class, the client resolves the address a second time, and must be polled for that.
    for (client_leaves, class) in [(true, 0), (false, 0), (true, 0x20)] {
        let mut params = Params::default();
        params.tuning.traffic_class = class;
        let mut client = Attempt::dial(None, address, &params).unwrap();
        let request = eventually(|| {
            assert!(client.0.poll().unwrap().is_none());
            listener.try_next().unwrap()
        });
        let server = Attempt::accept(request, &Params::default()).unwrap();
        let (mut client, mut server) = (client.finish().unwrap(), server.finish().unwrap());
        assert_eq!(client.connection.local_addr(), server.connection.peer_addr());
        assert_eq!([client.connection.peer_addr(), server.connection.local_addr()], [address; 2]);

        let (leaver, other) =
            if client_leaves { (&mut client, &mut server) } else { (&mut server, &mut client) };
        other.tell(leaver, b"last words");
        assert!(!other.connection.is_closed().unwrap());
        leaver.connection.disconnect().unwrap();
        assert!(other.closes() && leaver.closes());
        assert_eq!(other.gear.next(), Err(Status::Flushed));
    }
}

fn private_data_is_padded(ip: IpAddr) {
    let (listener, address) = listen(ip);
    let (client, mut server) = connect(None, &listener, address, &Params::with_private_data("hi"));
    assert_eq!(server.connection.private_data(), padded("hi", 56));
    assert_eq!(client.connection.private_data(), padded("hi", 196));
    drop(client);
    assert!(server.closes());
}

fn a_request_is_turned_down(ip: IpAddr) {
    let refusal = |client: Attempt| {
        let error = client.finish().err().unwrap();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        (error.rejection().unwrap(), error.private_data().to_vec())
    };
    let (listener, address) = listen(ip);
    let client = dial(address);
    request(&listener).reject(b"busy").unwrap();
    assert_eq!(refusal(client), (Rejection::Declined, padded("busy", 148)));

    let client = dial(address);
    drop(request(&listener));
    assert_eq!(refusal(client), (Rejection::Declined, padded("", 148)));

    drop(listener);
    assert_eq!(refusal(dial(address)), (Rejection::NobodyListens, padded("", 148)));
}

fn the_client_gives_up(ip: IpAddr) {
    let (listener, address) = listen(ip);
    let accept = |request| Attempt::accept(request, &Params::default());

    let client = dial(address);
    let early = request(&listener);
    drop(client);
    assert_eq!(kind(accept(early).and_then(Attempt::finish)), Some(ErrorKind::ConnectionAborted));

    let client = dial(address);
    let server = accept(request(&listener)).unwrap();
    drop(client);
    assert_eq!(kind(server.finish()), Some(ErrorKind::ConnectionAborted));
}

fn the_server_is_slow(ip: IpAddr) {
    let (listener, address) = listen(ip);
    let client = dial(address);
    let unanswered = request(&listener);
    assert_eq!(kind(client.0.wait(Some(Duration::from_millis(10)))), Some(ErrorKind::TimedOut));
    unanswered.reject(b"too late").unwrap();
}

fn a_listener_on_all_devices_serves_a_channel(ip: IpAddr) {
    let channel = EventChannel::new().unwrap();
    let listener = channel.listen(([0; 4], 0).into()).unwrap();
    let client = dial((ip, listener.local_addr().unwrap().port()).into());
    assert_eq!(channel.wait(Some(PATIENCE)).unwrap(), Some(listener.id()));
    let request = listener.try_next().unwrap().unwrap();
    assert!(request.device().is_same_device(client.1.pd.device().info()));
    let server = Attempt::accept(request, &Params::default()).unwrap();
    let mut client = client.finish().unwrap();
    assert_eq!(channel.wait(Some(PATIENCE)).unwrap(), Some(server.0.id()));
    client.tell(&mut server.finish().unwrap(), b"hello");
}

fn addresses_are_refused(ip: IpAddr, nobody: IpAddr) {
    let (listener, address) = listen(ip);
    assert_eq!(kind(Listener::bind(address)), Some(ErrorKind::AddressInUse));
    let anywhere = (std::net::Ipv4Addr::UNSPECIFIED, address.port()).into();
    assert_eq!(kind(Listener::bind(anywhere)), Some(ErrorKind::AddressInUse));
    let device =
        Resolving::start(None, address, PATIENCE).unwrap().wait().unwrap().device().clone();
    assert!(listener.device().unwrap().unwrap().is_same_device(&device));
    drop(listener);
    let everywhere = Listener::bind((std::net::Ipv4Addr::UNSPECIFIED, 0).into()).unwrap();
    let taken = (ip, everywhere.local_addr().unwrap().port()).into();
    assert_eq!(kind(Listener::bind(taken)), Some(ErrorKind::AddressInUse));
    assert!(everywhere.device().unwrap().is_none());
    assert_eq!(kind(Listener::bind(address)), None);

    assert_eq!(kind(Listener::bind((nobody, 0).into())), Some(ErrorKind::NoDevice));
    assert_eq!(kind(Resolving::start(Some(nobody), address, PATIENCE)), Some(ErrorKind::NoDevice));
    let brief = Duration::from_millis(50);
    // An interface without ARP resolves any address, and then it is the request that is lost.
    let attempt = || {
        let target = Resolving::start(Some(ip), (nobody, 7174).into(), brief)?.wait()?;
        let qp = Gear::new(target.device()).qp(target.port());
        target.start_connect(qp, &Params::default())?.wait(Some(brief))
    };
    assert_eq!(kind(attempt()), Some(ErrorKind::TimedOut));
}
