//! What a provider gives back when it has made something.

use crate::values::{AddressVector, Hold, QpCaps};

/// A new address handle.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewAh {
    /// Its handle, if there is anything to destroy.
    pub handle: Option<u32>,
    /// What the send queue will be given.
    pub vector: AddressVector,
}

impl NewAh {
    /// Describes an address handle by its kernel handle, if it has one, and its encoded route.
    pub fn new(handle: Option<u32>, vector: AddressVector) -> Self {
        Self { handle, vector }
    }
}

/// A new CQ.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewCq<Engine, Link> {
    /// Its handle.
    pub handle: u32,
    /// How many entries it holds.
    pub entries: u32,
    /// Its polling end.
    pub engine: Engine,
    /// What QPs attach to.
    pub link: Link,
    /// Whatever the device touches until the CQ is destroyed.
    pub memory: Option<Hold>,
}

impl<Engine, Link> NewCq<Engine, Link> {
    /// Describes a CQ for which the device uses none of this process's memory. Add any with
    /// [`holding`](Self::holding).
    pub fn new(handle: u32, entries: u32, engine: Engine, link: Link) -> Self {
        Self { handle, entries, engine, link, memory: None }
    }

    /// Keeps `memory` until the CQ is destroyed.
    #[must_use]
    pub fn holding(self, memory: Hold) -> Self {
        Self { memory: Some(memory), ..self }
    }

    /// The same CQ with its parts wrapped, for a provider that forwards to another.
    pub fn map<E, L>(
        self,
        engine: impl FnOnce(Engine) -> E,
        link: impl FnOnce(Link) -> L,
    ) -> NewCq<E, L> {
        let Self { handle, entries, memory, .. } = self;
        NewCq { handle, entries, engine: engine(self.engine), link: link(self.link), memory }
    }
}

/// A new QP.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewQp<Send, Recv> {
    /// Its handle.
    pub handle: u32,
    /// Its number.
    pub number: u32,
    /// What it really offers.
    pub caps: QpCaps,
    /// Its send queue.
    pub send: Send,
    /// Its receive queue, unless it has an SRQ or is an initiator.
    pub recv: Option<Recv>,
    /// Whatever the device touches until the QP is destroyed.
    pub memory: Option<Hold>,
}

impl<Send, Recv> NewQp<Send, Recv> {
    /// Describes a QP for which the device uses none of this process's memory. Add any with
    /// [`holding`](Self::holding).
    pub fn new(handle: u32, number: u32, caps: QpCaps, send: Send, recv: Option<Recv>) -> Self {
        Self { handle, number, caps, send, recv, memory: None }
    }

    /// Keeps `memory` until the QP is destroyed.
    #[must_use]
    pub fn holding(self, memory: Hold) -> Self {
        Self { memory: Some(memory), ..self }
    }

    /// The same QP with its queues wrapped, for a provider that forwards to another.
    pub fn map<S, R>(
        self,
        send: impl FnOnce(Send) -> S,
        recv: impl FnOnce(Recv) -> R,
    ) -> NewQp<S, R> {
        let Self { handle, number, caps, memory, .. } = self;
        NewQp { handle, number, caps, send: send(self.send), recv: self.recv.map(recv), memory }
    }
}

/// A new SRQ.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewSrq<Engine, Link> {
    /// Its handle.
    pub handle: u32,
    /// How many requests it holds.
    pub max_wr: u32,
    /// How many SGEs a request holds: at least 1.
    pub max_sge: u32,
    /// Its posting end.
    pub engine: Engine,
    /// What QPs attach to.
    pub link: Link,
    /// Whatever the device touches until the SRQ is destroyed.
    pub memory: Option<Hold>,
}

impl<Engine, Link> NewSrq<Engine, Link> {
    /// Describes an SRQ for which the device uses none of this process's memory. Add any with
    /// [`holding`](Self::holding).
    pub fn new(handle: u32, max_wr: u32, max_sge: u32, engine: Engine, link: Link) -> Self {
        Self { handle, max_wr, max_sge, engine, link, memory: None }
    }

    /// Keeps `memory` until the SRQ is destroyed.
    #[must_use]
    pub fn holding(self, memory: Hold) -> Self {
        Self { memory: Some(memory), ..self }
    }

    /// The same SRQ with its parts wrapped, for a provider that forwards to another.
    pub fn map<E, L>(
        self,
        engine: impl FnOnce(Engine) -> E,
        link: impl FnOnce(Link) -> L,
    ) -> NewSrq<E, L> {
        let Self { handle, max_wr, max_sge, memory, .. } = self;
        NewSrq {
            handle,
            max_wr,
            max_sge,
            engine: engine(self.engine),
            link: link(self.link),
            memory,
        }
    }
}
