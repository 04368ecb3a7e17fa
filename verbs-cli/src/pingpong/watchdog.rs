//! Ends the program when the peer leaves or falls silent, at no cost in system calls to the game itself.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{process, thread};

use super::Args;
use crate::meeting::{PATIENCE, PeerLeft};

/// An end of ours in another process. It keeps the TCP connection, and sends a byte once it is done.
pub(super) struct Peer {
    pub(super) stream: TcpStream,
    pub(super) count: u64,
}

/// Watches until it is dropped.
pub(super) struct Watchdog {
    fed: Arc<AtomicBool>,
    peer: Option<(Arc<Peer>, JoinHandle<()>)>,
}

impl Watchdog {
    /// Allows half a minute for a message, and a second more for each 4 MiB of it.
    pub(super) fn start(args: &Args, peer: Option<Peer>, advice: String) -> Self {
        let patience = PATIENCE + Duration::from_secs(args.size() as u64 >> 22);
        let (fed, count) = (Arc::new(AtomicBool::new(false)), args.count);
        let watched = Arc::downgrade(&fed);
        thread::spawn(move || {
            loop {
                thread::sleep(patience);
                let Some(fed) = watched.upgrade() else { return };
                if !fed.swap(false, Ordering::Relaxed) {
                    give_up(&format!("the other end has been silent for {patience:?}{advice}"));
                }
            }
        });
        let peer = peer.map(Arc::new).map(|peer| {
            let (watched, awaited) = (Arc::downgrade(&fed), peer.clone());
            let watch = move || match awaited.await_end(count, &watched) {
                Some(why) if watched.strong_count() != 0 => give_up(&why),
                _ => {}
            };
            (peer, thread::spawn(watch))
        });
        Self { fed, peer }
    }

    pub(super) fn feed(&self) {
        self.fed.store(true, Ordering::Relaxed);
    }

    /// Tells the peer that our leaving is no failure, and waits until it needs our QPs no more.
    pub(super) fn finish(self) {
        drop(self.fed);
        if let Some((peer, watcher)) = self.peer {
            let _ = (&peer.stream).write_all(b"\n");
            let _ = watcher.join();
        }
    }
}

impl Peer {
    /// Waits for it to end, and says what is wrong if that was before `count` messages.
    fn await_end(&self, count: u64, watched: &Weak<AtomicBool>) -> Option<String> {
        loop {
            match (&self.stream).read(&mut [0]) {
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    watched.upgrade()?;
                }
                Ok(0) | Err(_) => return Some(PeerLeft.to_string()),
                Ok(_) => break,
            }
        }
        (self.count < count).then(|| {
            format!(
                "the other end left after {} of {count} messages; give both ends the same -n",
                self.count
            )
        })
    }
}

fn give_up(why: &str) -> ! {
    crate::complain!("{why}");
    process::exit(1)
}
