//! The connection manager's futures.

use rdma_verbs::cm::{EventChannel, Listener, Params, Resolving};
use tokio::time::timeout;

use crate::rig::shared_host;
use crate::scenarios::end::{Gear, PATIENCE};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_awaits_clients_and_their_deaths() {
    let channel_of = |is_shared: bool| is_shared.then(|| EventChannel::new().unwrap());
    for is_shared in [false, true] {
        let at = (shared_host("sim:mlx5").ip(2).unwrap(), 0).into();
        let listener =
            channel_of(is_shared).map_or_else(|| Listener::bind(at), |it| it.listen(at)).unwrap();
        let address = listener.local_addr().unwrap();
        let clients = [(); 8].map(|()| {
            tokio::spawn(async move {
                let host = shared_host("sim:mlx4");
                let resolving = Resolving::start(host.ip(2).ok(), address, PATIENCE);
                let target = resolving.unwrap().wait_async().await.unwrap();
                let qp = Gear::new(target.device()).qp(target.port());
                (host, target.connect_async(qp, &Params::default()).await.unwrap())
            })
        });
        let mut served = Vec::new();
        for _ in &clients {
            let request = timeout(PATIENCE, listener.next_async()).await.unwrap().unwrap();
            let qp = Gear::new(request.device()).qp(request.port());
            let (qp, mut connection) = request.accept_async(qp, &Params::default()).await.unwrap();
            served.push(tokio::spawn(async move {
                connection.wait_closed_async().await.map(|()| qp.state())
            }));
        }
        for client in clients {
            let (host, _established) = client.await.unwrap();
            host.kill_process();
        }
        for task in served {
            let state = timeout(PATIENCE, task).await.unwrap().unwrap().unwrap();
            assert_eq!(state.unwrap(), rdma_verbs::QpState::Error);
        }
    }
}
