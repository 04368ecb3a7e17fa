//! The data path of a provider. Mark these methods `#[inline(always)]`: where an argument is a
//! constant at the caller, the branches on it then cost nothing.

use std::collections::HashSet;
use std::fmt::Debug;

use super::declared::{SendProfile, UNDECLARED_FIELDS};
use super::posting;
use crate::values::fields::Selection;
use crate::values::kind::Kind;
use crate::values::{
    Entry, Error, Failure, PollError, PostError, QpCaps, QpType, Request, Result, Sge, Stopped,
    Transfer, WcFlags,
};

/// A decoded completion: the outcome of a request, or the reason why the entry makes no sense.
pub type Decoded = Result<Result<Entry, Failure>, PollError>;

/// A token of the provider's own for a request that it has posted, such as the WQE's size.
/// verbs-core hands the latest one back when it rings the doorbell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Posted(pub u32);

/// What an engine did with a transfer.
#[derive(Clone, Copy, Debug)]
#[repr(u8)] // With a tag of its own, the compiler takes each outcome straight to its branch.
pub enum Taken {
    /// It is in the queue.
    Posted(Posted),
    /// It cannot be posted, and the device sees nothing of it.
    Refused(PostError),
    /// It is left to [`SendEngine::post`].
    Declined,
}

/// The posting end of a send queue.
pub trait SendEngine: Debug + Send + Sync + 'static {
    /// Declares the requests that this queue encodes. Return a constant, and the check against it
    /// costs nothing. The default has the operations and the flags of the first release.
    #[inline(always)]
    fn profile(&self, qp_type: QpType) -> SendProfile {
        SendProfile::undeclared(qp_type)
    }

    /// Writes one request to the queue. It is committed when this returns `Ok`.
    ///
    /// # Errors
    ///
    /// [`PostError::QueueFull`](crate::PostError::QueueFull), or whatever else keeps the device
    /// from taking the request. The device must then see nothing of it.
    ///
    /// # Safety
    ///
    /// `qp_type` must be this QP's, the request must be within its [`QpCaps`](crate::QpCaps), and
    /// suit its type and [`profile`](Self::profile), and the contract of [`SendBatch::post`](crate::SendBatch::post) must hold.
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError>;

    /// Rings the doorbell for every request that has been posted. `last` is `None` for an empty
    /// batch, which may still follow a batch that was forgotten.
    ///
    /// # Errors
    ///
    /// [`PostError::Doorbell`](crate::PostError::Doorbell) if the doorbell is a system call, and
    /// that fails.
    ///
    /// # Safety
    ///
    /// `last` must be what the latest successful `post` returned.
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError>;

    /// Posts one request, and rings the doorbell. An engine that forwards to another overrides
    /// this, so that it chooses the other only once.
    ///
    /// # Errors
    ///
    /// Those of [`post`](Self::post) and [`ring`](Self::ring).
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(always)]
    unsafe fn post_and_ring(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller keeps the contract of `post` for this request, and the token is the
        // one that it has just returned.
        unsafe {
            let posted = self.post(qp_type, request)?;
            self.ring(Some(posted))
        }
    }

    /// Posts what `next` returns until the first error, and then rings the doorbell. An engine that
    /// forwards to another overrides this too.
    ///
    /// # Errors
    ///
    /// [`Stopped`], with the doorbell's error or else the first other one.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post), for each request.
    #[inline(always)]
    unsafe fn post_all_and_ring<'r>(
        &mut self,
        qp_type: QpType,
        mut next: impl FnMut() -> Option<Result<Request<'r>, PostError>>,
    ) -> Result<(), Stopped>
    where
        Self: Sized,
    {
        // SAFETY: the caller keeps the contract of `post` for each request, and `post` gives its token.
        unsafe {
            posting::post_each(
                self,
                #[inline(always)]
                |engine, last| match next()? {
                    Ok(request) => Some(engine.post(qp_type, &request).map(|token| *last = token)),
                    Err(error) => Some(Err(error)),
                },
            )
        }
    }

    /// Whether requests should be offered to [`post_transfer`](Self::post_transfer) first, and
    /// [`post`](Self::post) be kept out of the caller's code. It must be a constant.
    #[doc(hidden)]
    #[inline(always)]
    fn takes_transfers(&self) -> bool {
        false
    }

    /// Does the upkeep for which it declined a transfer, and says whether it may now take that.
    #[doc(hidden)]
    #[inline(always)]
    fn catch_up(&mut self) -> bool {
        false
    }

    /// Writes a transfer, refuses it, or declines it and leaves it to [`post`](Self::post). It must decline what its
    /// [`profile`](Self::profile) lacks.
    ///
    /// # Safety
    ///
    /// The transfer must have been made for this QP, and the contract of
    /// [`SendBatch::post`](crate::SendBatch::post) must hold.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn post_transfer(&mut self, _: &Transfer<'_>) -> Taken {
        Taken::Declined
    }

    /// The same as [`post_transfer`](Self::post_transfer), but it rings if it has written the transfer.
    ///
    /// # Safety
    ///
    /// The contract of [`post_transfer`](Self::post_transfer) must hold.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn post_transfer_and_ring(&mut self, _: &Transfer<'_>) -> Taken {
        Taken::Declined
    }

    /// Checks and posts a list, and rings. An engine that forwards to another overrides this, to
    /// choose that one once.
    ///
    /// # Safety
    ///
    /// This QP must be of kind `K` and have these `caps`, and the contract of
    /// [`SendBatch::post`](crate::SendBatch::post) must hold for each request.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn post_list<'r, K: Kind>(
        &mut self,
        caps: &QpCaps,
        requests: impl Iterator<Item = Request<'r>>,
    ) -> Result<(), Stopped>
    where
        Self: Sized,
    {
        // SAFETY: the two functions have the same contract.
        unsafe { posting::post_list::<K, _>(self, caps, requests) }
    }

    /// Returns the queue to its first slot. The QP has been reset, and its completions purged.
    fn restart(&mut self) {}
}

/// The posting end of a receive queue or an SRQ.
pub trait RecvEngine: Debug + Send + Sync + 'static {
    /// Writes one receive to the queue.
    ///
    /// # Errors
    ///
    /// [`PostError::QueueFull`](crate::PostError::QueueFull), or whatever else keeps the device
    /// from taking the request. The device must then see nothing of it.
    ///
    /// # Safety
    ///
    /// There must be no more SGEs than the queue holds in a request, and the contract of
    /// [`RecvBatch::post`](crate::RecvBatch::post) must hold.
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError>;

    /// Tells the device of every request posted so far.
    fn ring(&mut self) {}

    /// Posts one receive and tells the device of it, like [`SendEngine::post_and_ring`].
    ///
    /// # Errors
    ///
    /// Those of [`post`](Self::post).
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(always)]
    unsafe fn post_and_ring(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller keeps the SGEs within the queue's limit, and their memory valid.
        unsafe { self.post(wr_id, sges) }?;
        self.ring();
        Ok(())
    }

    /// Tells the queue that its QP has become ready to receive.
    fn start(&mut self) {}

    /// Returns the queue to its first slot. The QP has been reset, and its completions purged.
    fn restart(&mut self) {}
}

/// The polling end of a CQ.
pub trait CqEngine: Debug + Send + Sync + 'static {
    /// Declares the fields that this CQ's entries have. Return a constant, and it costs nothing. The
    /// default is [`WcFlags::STANDARD`] and the timestamp.
    ///
    /// If the immediate value, the source QP, the SLID, the SL or the path bits are not declared,
    /// their getters give `None`. A CQ that asks for any other undeclared field is refused.
    #[inline(always)]
    fn fields(&self) -> WcFlags {
        UNDECLARED_FIELDS
    }

    /// Delivers up to `max` completions, with at least `fields` filled in, and returns how many.
    ///
    /// Every poll variant is made from this one body. Where the provider is named as a type,
    /// `fields` is a constant in all but the general variant. A provider that `rdma-verbs` calls
    /// through a pointer always gets it at run time.
    ///
    /// An entry must count as consumed before `deliver` sees it, since that may panic.
    ///
    /// # Errors
    ///
    /// An entry that makes no sense ends the poll. If it is the first, it is consumed and reported.
    /// Otherwise it stays for the next poll.
    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError>;

    /// Polls, and marks in each entry which [`fields`](Self::fields) it lacks. An engine that
    /// forwards to another overrides this, so that the marks stay constants.
    #[doc(hidden)]
    #[inline(always)]
    fn poll_declared(
        &mut self,
        fields: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        let declared = self.fields();
        self.poll(
            fields,
            max,
            #[inline(always)]
            |outcome| deliver(outcome.map(|entry| entry.marked(declared))),
        )
    }

    /// Whether [`poll`](Self::poll) is compiled for the fields that it is given. It is not where a
    /// pointer lies between the caller and the provider.
    #[doc(hidden)]
    fn is_specialised(&self) -> bool {
        true
    }

    /// Removes the waiting completions of a stopped QP. If it is `gone`, it will be destroyed and
    /// not restarted.
    fn purge(&mut self, qp_num: u32, gone: bool);

    /// Purges several QPs that are gone. Override it to pass over the entries once, and not once
    /// for each: a server may drop thousands between two polls.
    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        qp_nums.iter().for_each(|&qp_num| self.purge(qp_num, true));
    }

    /// Removes the waiting completions, failed ones too, of the receives that these stopped QPs took
    /// from an SRQ, and gives the QP's number and the id of each, oldest first. verbs-core reports
    /// them as flushed, and then purges the QPs. By default none is found, so they are lost.
    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)> {
        let _ = qp_nums;
        Vec::new()
    }

    /// Asks for one completion event. `events_read` is the number of this CQ's events that have
    /// been read so far.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported), by default, for a device whose CQs raise
    /// none.
    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        let _ = (solicited_only, events_read);
        Err(Error::unsupported("arm a CQ", "the device's CQs raise no events"))
    }

    /// Makes room for at least `entries`, keeping those that are waiting, and returns how many now
    /// fit.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported), by default, for a device whose CQs have a
    /// fixed size.
    fn resize(&mut self, entries: u32) -> Result<u32> {
        let _ = entries;
        Err(Error::unsupported("resize a CQ", "the device's CQs have a fixed size"))
    }
}
