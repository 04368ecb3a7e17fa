//! What a provider declares about its queues, and what one that declares nothing is taken to have.
//!
//! The defaults name each operation, flag, field and attribute of the first release, and never
//! grow. So whatever is added later is refused on a provider that was written before it.

use bitflags::bitflags;

use crate::values::{
    Access, Operation, PostError, QpAttributes, QpType, Request, SendFlags, WcFlags, ensure,
};

bitflags! {
    /// A set of kinds of [`Operation`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[doc(alias = "ibv_qp_create_send_ops_flags")]
    pub struct Operations: u32 {
        /// [`Operation::Send`].
        const SEND = 1;
        /// [`Operation::SendWithImm`].
        const SEND_WITH_IMM = 1 << 1;
        /// [`Operation::SendWithInvalidate`].
        const SEND_WITH_INVALIDATE = 1 << 2;
        /// [`Operation::Write`].
        const WRITE = 1 << 3;
        /// [`Operation::WriteWithImm`].
        const WRITE_WITH_IMM = 1 << 4;
        /// [`Operation::Read`].
        const READ = 1 << 5;
        /// [`Operation::CompareSwap`].
        const COMPARE_SWAP = 1 << 6;
        /// [`Operation::FetchAdd`].
        const FETCH_ADD = 1 << 7;
        /// [`Operation::Bind`].
        const BIND = 1 << 8;
        /// [`Operation::Invalidate`].
        const INVALIDATE = 1 << 9;
        /// [`Operation::Tso`].
        const TSO = 1 << 10;
    }
}

impl Operations {
    /// Sends and RDMA writes, each with or without an immediate value, and RDMA reads.
    pub const TRANSFERS: Self = Self::SEND
        .union(Self::SEND_WITH_IMM)
        .union(Self::WRITE)
        .union(Self::WRITE_WITH_IMM)
        .union(Self::READ);
    /// Compare-and-swap and fetch-and-add.
    pub const ATOMICS: Self = Self::COMPARE_SWAP.union(Self::FETCH_ADD);
    /// Binding a memory window, and invalidating a local or a remote key.
    pub const WINDOWS: Self = Self::BIND.union(Self::INVALIDATE).union(Self::SEND_WITH_INVALIDATE);

    /// Each arm has its own test, so that a set with every member costs nothing at run time.
    #[inline(always)]
    fn includes(self, operation: &Operation<'_>) -> bool {
        match operation {
            Operation::Send => self.contains(Self::SEND),
            Operation::SendWithImm(_) => self.contains(Self::SEND_WITH_IMM),
            Operation::SendWithInvalidate(_) => self.contains(Self::SEND_WITH_INVALIDATE),
            Operation::Write(_) => self.contains(Self::WRITE),
            Operation::WriteWithImm(..) => self.contains(Self::WRITE_WITH_IMM),
            Operation::Read(_) => self.contains(Self::READ),
            Operation::CompareSwap { .. } => self.contains(Self::COMPARE_SWAP),
            Operation::FetchAdd(..) => self.contains(Self::FETCH_ADD),
            Operation::Bind(_) => self.contains(Self::BIND),
            Operation::Invalidate(_) => self.contains(Self::INVALIDATE),
            Operation::Tso { .. } => self.contains(Self::TSO),
        }
    }
}

/// The requests that a send queue can encode. verbs-core refuses all others before the provider
/// sees them, as it does those that the verbs specification forbids on the QP's type.
///
/// ```
/// use verbs_core::provider::{Operations, SendFlags, SendProfile};
/// use verbs_core::{PostError, Request};
///
/// let profile = SendProfile::new(Operations::SEND, SendFlags::SIGNALED);
/// assert_eq!(profile.check(&Request::send(1, &[])), Ok(()));
/// assert_eq!(profile.check(&Request::send(1, &[]).fenced()), Err(PostError::Unsupported));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct SendProfile {
    operations: Operations,
    flags: SendFlags,
    addressed: Option<bool>,
}

impl SendProfile {
    /// The profile of an engine that forwards each request to another, and itself
    /// [checks](Self::check) the request against that engine's profile.
    pub const FORWARDED: Self = Self::new(Operations::all(), SendFlags::all());

    /// Declares the operations and the flags that the queue encodes. Name each of them: `all()`
    /// would also claim those that later releases add.
    #[inline(always)]
    pub const fn new(operations: Operations, flags: SendFlags) -> Self {
        Self { operations, flags, addressed: None }
    }

    /// Declares whether each request names a [`Destination`](crate::Destination). Only a driver's
    /// own QP type needs this, since the specification settles it for the others.
    #[inline(always)]
    pub const fn addressed(self, addressed: bool) -> Self {
        Self { addressed: Some(addressed), ..self }
    }

    #[inline(always)]
    pub(super) fn undeclared(qp_type: QpType) -> Self {
        let operations = Operations::TRANSFERS | Operations::ATOMICS | Operations::TSO;
        let flags =
            SendFlags::SIGNALED | SendFlags::FENCE | SendFlags::SOLICITED | SendFlags::CHECKSUM;
        match qp_type {
            QpType::Driver(_) => Self::new(operations, flags).addressed(true),
            _ => Self::new(operations | Operations::WINDOWS, flags),
        }
    }

    /// Checks a request against the declaration.
    ///
    /// # Errors
    ///
    /// [`PostError::Unsupported`] if its operation or one of its flags is not declared, and
    /// [`PostError::WrongDestination`] if it has a destination and should not, or the reverse.
    #[inline(always)]
    pub fn check(self, request: &Request<'_>) -> Result<(), PostError> {
        ensure(self.operations.includes(&request.operation), PostError::Unsupported)?;
        ensure(!request.flags.intersects(SendFlags::all() - self.flags), PostError::Unsupported)?;
        let has_destination = request.destination.is_some();
        ensure(self.addressed.is_none_or(|it| it == has_destination), PostError::WrongDestination)
    }
}

/// The completion fields of a CQ that declares none.
pub(super) const UNDECLARED_FIELDS: WcFlags = WcFlags::STANDARD.union(WcFlags::TIMESTAMP);

/// How a provider's QPs of one type are set up, and in what order their requests complete.
///
/// Start from [`standard`](Self::standard), and change the fields that differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpProfile {
    /// The attributes that [`Control::modify_qp`](super::Control::modify_qp) applies. verbs-core
    /// refuses a change that has any other.
    pub attributes: QpAttributes,
    /// The most that a peer can be allowed, if `attributes` has [`QpAttributes::ACCESS`].
    pub peer_access: Access,
    /// Whether sends complete in the order of their posting, so that a completion shows that the
    /// device has finished with the unsignaled requests before it.
    pub in_order: bool,
    /// Whether that also holds for an unsignaled RDMA read. It never does on iWARP.
    pub reads_in_order: bool,
    /// The length in bytes from which that does not hold for an unsignaled send or write, because
    /// the driver reads its memory again after later requests have completed.
    pub zero_copy_from: Option<u32>,
}

impl QpProfile {
    /// What the verbs specification says of a QP type. For a driver's own type, which it does not
    /// describe, this is a UD QP whose requests complete in any order.
    pub fn standard(qp_type: QpType) -> Self {
        use QpAttributes as Has;
        let partitioned = Has::PORT | Has::PKEY_INDEX | Has::SEND_PSN;
        let connected =
            partitioned | Has::ACCESS | Has::ROUTE | Has::MTU | Has::PEER_QP_NUM | Has::RECV_PSN;
        let reads = Has::MAX_READS_SERVED | Has::MAX_READS_ISSUED;
        let retries = Has::RNR_TIMER | Has::ACK_TIMEOUT | Has::RETRIES | Has::RNR_RETRIES;
        let (attributes, peer_access) = match qp_type {
            QpType::Rc => (connected | reads | retries, Access::REMOTE),
            QpType::Uc => (connected, Access::REMOTE_WRITE),
            QpType::Ud | QpType::Driver(_) => (partitioned | Has::QKEY, Access::empty()),
            QpType::RawPacket => (Has::PORT, Access::empty()),
        };
        let in_order = !matches!(qp_type, QpType::Driver(_));
        Self { attributes, peer_access, in_order, reads_in_order: in_order, zero_copy_from: None }
    }

    /// What the first release assumed of every provider, and so what one that declares nothing may
    /// rely on.
    pub(crate) fn undeclared(qp_type: QpType, is_iwarp: bool) -> Self {
        const SMALLEST_PAGE: u32 = 4096;
        let mut profile = Self::standard(qp_type);
        if let QpType::Driver(_) = qp_type {
            profile.attributes |= QpAttributes::RNR_RETRIES;
        }
        profile.zero_copy_from = is_iwarp.then_some(SMALLEST_PAGE);
        profile
    }
}
