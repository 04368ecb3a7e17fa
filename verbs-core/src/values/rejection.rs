//! Why a connection was rejected.

/// Why a request to connect was rejected, which [`Error::rejection`](crate::Error::rejection)
/// returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rejection {
    /// No program listens at that address and port.
    NobodyListens,
    /// The peer's program declined it, perhaps with
    /// [private data](crate::Error::private_data).
    Declined,
    /// The peer's kernel still remembers an earlier connection of the same QP number.
    StaleConnection,
    /// The peer's kernel gave another reason, which has this number in the InfiniBand
    /// specification.
    Other(u16),
}

impl Rejection {
    pub(crate) fn from_code(code: u16) -> Self {
        match code {
            8 => Self::NobodyListens,
            10 => Self::StaleConnection,
            28 => Self::Declined,
            _ => Self::Other(code),
        }
    }

    /// What is said of the peer, and the cure.
    pub(crate) fn explain(self) -> (&'static str, &'static str) {
        const LATER: &str = "try again later";
        match self {
            Self::NobodyListens => {
                ("nobody listens", "start the server first, and check its address and port")
            }
            Self::Declined => {
                ("its program declined", "see the peer's log, or the rejection's private data")
            }
            Self::StaleConnection => (
                "it still knows a stale connection of this QP number",
                "connect a new QP, or try again in a few seconds",
            ),
            Self::Other(1 | 3) => ("it is out of QPs or other resources", LATER),
            Self::Other(4) => ("it gave up waiting", LATER),
            Self::Other(12 | 13) => (
                "it does not have the route's GID or LID",
                "check that both ports use the same version of RoCE, and resolve again",
            ),
            Self::Other(14 | 15) => {
                ("it does not allow the service level or traffic class", "choose another")
            }
            Self::Other(26) => ("it does not allow the path's MTU", "give both ports the same MTU"),
            Self::Other(27) => ("it cannot serve so many reads at a time", "lower `max_reads`"),
            Self::Other(_) => {
                ("it gave an unusual reason", "see `Error::rejection` for its number")
            }
        }
    }
}
