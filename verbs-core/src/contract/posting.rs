//! Checking a request and handing it to an engine.
//!
//! Where the engine takes [`Transfer`]s, only those are inlined into the caller. Every other request,
//! and a transfer that finds the queue due for some upkeep, goes through one function that is not
//! inlined. So a post is short whether its request is a constant or is built at run time.

use super::{Posted, SendEngine, Taken};
use crate::values::kind::Kind;
use crate::values::{
    Operation, Payload, PostError, QpCaps, QpType, Request, Sge, Stopped, Transfer, cold_path,
};

#[inline(always)]
fn takes_transfers<K: Kind>(engine: &impl SendEngine) -> bool {
    engine.takes_transfers() && !matches!(K::TYPE, QpType::RawPacket)
}

/// Posts one request, or refuses it. If `RINGS` it also rings the doorbell, and otherwise it gives
/// `keep` the token for that.
///
/// # Safety
///
/// `engine` must be the send queue of a QP of kind `K` with these `caps`, and the request must keep
/// the contract of [`SendBatch::post`](crate::SendBatch::post).
#[inline(always)]
pub(crate) unsafe fn post<K: Kind, const RINGS: bool>(
    engine: &mut impl SendEngine,
    caps: &QpCaps,
    request: &Request<'_>,
    keep: impl FnOnce(Posted),
) -> Result<(), PostError> {
    if !takes_transfers::<K>(engine) {
        // SAFETY: the kind and the caps are the engine's, and the caller keeps the memory.
        return unsafe { check_and_post::<K, RINGS>(engine, caps, request) }.map(keep);
    }
    // SAFETY: the kind and the caps are the engine's, and the caller keeps the memory.
    match unsafe { offer::<K, RINGS>(engine, caps, request) } {
        Taken::Posted(token) => {
            keep(token);
            return Ok(());
        }
        Taken::Refused(error) => return Err(error),
        Taken::Declined => {}
    }
    cold_path();
    let posted = with_copy(
        request,
        // SAFETY: the copy names the same memory as the request.
        #[inline(always)]
        |request| unsafe { post_out_of_line::<K, RINGS>(engine, caps, request) },
    );
    posted.map(keep)
}

/// Offers the engine a request as a transfer, if it is one.
///
/// # Safety
///
/// The contract of [`post`] must hold.
#[inline(always)]
unsafe fn offer<K: Kind, const RINGS: bool>(
    engine: &mut impl SendEngine,
    caps: &QpCaps,
    request: &Request<'_>,
) -> Taken {
    if !Transfer::suits(K::TYPE, request) {
        return Taken::Declined;
    }
    let transfer = Transfer::new(K::TYPE, *request, caps);
    // SAFETY: the transfer was made for this QP, from a request whose memory the caller keeps.
    unsafe {
        match RINGS {
            true => engine.post_transfer_and_ring(&transfer),
            false => engine.post_transfer(&transfer),
        }
    }
}

/// # Safety
///
/// The contract of [`post`] must hold.
#[inline(never)]
unsafe fn post_out_of_line<K: Kind, const RINGS: bool>(
    engine: &mut impl SendEngine,
    caps: &QpCaps,
    request: &Request<'_>,
) -> Result<Posted, PostError> {
    // SAFETY: the kind and the caps are the engine's, and the caller keeps the request's memory.
    unsafe {
        // The commoner operations get code of their own, in which their shape is a constant.
        if let Payload::Gather(&[sge]) = request.payload {
            macro_rules! specialise {
                ($($variant:ident $fields:tt),*) => {$(
                    if let Operation::$variant $fields = request.operation {
                        let (operation, payload) = (Operation::$variant $fields, (&sge).into());
                        let request = Request { operation, payload, ..*request };
                        return check_and_post::<K, RINGS>(engine, caps, &request);
                    }
                )*};
            }
            specialise!(
                FetchAdd(at, addend),
                CompareSwap { remote, expected, new },
                SendWithInvalidate(rkey)
            );
        }
        // A short queue needs its upkeep every few posts, so those should not take the long way.
        if engine.catch_up()
            && let Taken::Posted(token) = offer::<K, RINGS>(engine, caps, request)
        {
            return Ok(token);
        }
        check_and_post::<K, RINGS>(engine, caps, request)
    }
}

/// # Safety
///
/// The contract of [`post`] must hold.
#[inline(always)]
unsafe fn check_and_post<K: Kind, const RINGS: bool>(
    engine: &mut impl SendEngine,
    caps: &QpCaps,
    request: &Request<'_>,
) -> Result<Posted, PostError> {
    caps.admit(K::TYPE, request)?;
    engine.profile(K::TYPE).check(request)?;
    // SAFETY: the request is within this QP's caps and profile, and the caller keeps its memory.
    unsafe {
        match RINGS {
            true => engine.post_and_ring(K::TYPE, request).and(Ok(Posted::default())),
            false => engine.post(K::TYPE, request),
        }
    }
}

/// Gives `then` a copy of a request, and of a lone SGE. The originals then need not be in memory on
/// the paths that do not come here.
#[inline(always)]
pub fn with_copy<T>(request: &Request<'_>, then: impl FnOnce(&Request<'_>) -> T) -> T {
    let lone;
    let payload = match request.payload {
        Payload::Gather(&[Sge { addr, len, lkey }]) => {
            lone = [Sge { addr, len, lkey }];
            Payload::Gather(&lone)
        }
        payload => payload,
    };
    let &Request { wr_id, operation, flags, destination, .. } = request;
    then(&Request { wr_id, operation, payload, flags, destination })
}

/// Posts requests up to the first that is refused, and rings the doorbell.
///
/// # Safety
///
/// The contract of [`post`] must hold for each request.
#[inline(always)]
pub(super) unsafe fn post_list<'r, K: Kind, E: SendEngine>(
    engine: &mut E,
    caps: &QpCaps,
    mut requests: impl Iterator<Item = Request<'r>>,
) -> Result<(), Stopped> {
    if takes_transfers::<K>(engine) {
        // SAFETY: the caller keeps the contract of `post`, which gives each request's token.
        return unsafe {
            post_each(
                engine,
                #[inline(always)]
                |engine, last| {
                    Some(post::<K, false>(engine, caps, &requests.next()?, |token| *last = token))
                },
            )
        };
    }
    let profile = engine.profile(K::TYPE);
    // SAFETY: each request is checked against this QP's caps and profile before the engine gets it,
    // and the caller keeps its memory.
    unsafe {
        engine.post_all_and_ring(
            K::TYPE,
            #[inline(always)]
            || {
                let request = requests.next()?;
                Some(caps.admit(K::TYPE, &request).and(profile.check(&request)).and(Ok(request)))
            },
        )
    }
}

/// Calls `post_next` until it has nothing more to post or fails, and rings the doorbell.
///
/// # Safety
///
/// `post_next` must store the token of each request that it posts to the engine.
#[inline(always)]
pub(super) unsafe fn post_each<E: SendEngine>(
    engine: &mut E,
    mut post_next: impl FnMut(&mut E, &mut Posted) -> Option<Result<(), PostError>>,
) -> Result<(), Stopped> {
    let mut last = Posted::default();
    let mut posted = 0;
    let error = loop {
        match post_next(engine, &mut last) {
            None => break None,
            Some(Ok(())) => {}
            Some(Err(error)) => break Some(error),
        }
        posted += 1;
    };
    // SAFETY: the token is that of the latest post.
    match unsafe { engine.ring((posted != 0).then_some(last)) }.err().or(error) {
        None => Ok(()),
        Some(error) => Err(Stopped { posted, error }),
    }
}
