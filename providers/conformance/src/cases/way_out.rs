//! What another crate needs to make a call that the library lacks.
#![allow(unsafe_code)] // Reads libibverbs' structs.

use std::collections::HashSet;
use std::sync::Arc;

use verbs_abi::rdma_core::v65::{ibv_cq, ibv_mr, ibv_pd, ibv_qp};
use verbs_core::*;

use crate::query::query;
use crate::rig::*;
use crate::verdict::*;

fn handle(object: &impl AsKernelObject) -> Check<u32> {
    object.kernel_object().handle().ok_or_else(|| failure("an object has no handle"))
}

/// Its struct in libibverbs, which must be a `T`.
fn pointer<T>(object: &impl AsKernelObject) -> Check<*mut T> {
    let pointer = object.kernel_object().library_pointer();
    Ok(pointer.ok_or_else(|| failure("an object has no pointer"))?.as_ptr().cast())
}

/// No two objects have one handle, and each of libibverbs' structs is that of its object.
pub(super) fn handles<P: Provider>(rig: &Rig<'_, P>) -> Check {
    skip_if(rig.pd.kernel_object().handle().is_none(), "the provider has no kernel")?;
    let (pd, cq, mr) = (&rig.pd, rig.cq()?, rig.region()?);
    let identify = |qp: &QpHandle| (qp.kernel_object(), qp.number());
    let qp = match unless_skipped(rig.rc_qp(cq.handle()).create().or_skip())? {
        Some(qp) => identify(&qp),
        None => identify(&*rig.placed(pd.ud_qp(cq.handle(), 0)).create().or_skip()?),
    };
    let (pool, atomics) = (pd.pool(1, 64)?, pd.alloc_atomics(1, Access::LOCAL_WRITE)?);
    let region = pd.alloc_region(64, Access::empty())?;
    let alias = pd.alias(&region, Access::empty())?;
    let of_pool = handle(&pool)?;
    let mut handles = vec![
        handle(pd)?,
        handle(&cq)?,
        handle(&qp.0)?,
        handle(&mr)?,
        of_pool,
        handle(&atomics)?,
        handle(&region)?,
        handle(&alias)?,
    ];
    let srq = unless_skipped(pd.srq(1).create(cq.handle()).or_skip())?;
    let window = unless_skipped(pd.alloc_mw().or_skip())?;
    handles.extend(srq.as_ref().map(handle).transpose()?);
    handles.extend(window.as_ref().map(handle).transpose()?);
    let distinct = HashSet::<_>::from_iter(&handles);
    check!(distinct.len() == handles.len(), "some of {handles:?} are the same");
    let pool = SharedPool::from(pool);
    check_eq!(handle(&pool)?, of_pool);

    let Some(context) = rig.device.library_pointer() else {
        check_eq!(pd.kernel_object().library_pointer(), None);
        return Ok(());
    };
    let (of_pd, of_cq) = (pointer::<ibv_pd>(pd)?, pointer::<ibv_cq>(&cq)?);
    let (of_qp, of_mr) = (pointer::<ibv_qp>(&qp.0)?, pointer::<ibv_mr>(&mr)?);
    let of_alias = pointer::<ibv_mr>(&alias)?;
    // SAFETY: each is a struct of that type, whose object we hold. These fields never change.
    unsafe {
        check_eq!((*of_pd).context.cast(), context.as_ptr());
        check_eq!(((*of_qp).qp_num, (*of_qp).pd, (*of_qp).send_cq), (qp.1, of_pd, of_cq));
        check_eq!(((*of_mr).lkey, (*of_alias).rkey), (mr.lkey(), alias.remote().rkey));
    }
    Ok(())
}

/// A QP can be asked about for as long as its kernel object is held, and outlives what it keeps.
pub(super) fn drop_order<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (End { qp, mut cq, connection, .. }, peer) = rig.pair()?;
    let object = qp.kernel_object();
    let held = query(rig.device, &object)?;
    // An iWARP QP does not know its peer's number.
    check!(rig.device.is_iwarp() || held.peer == peer.qp.number(), "it holds {held:?}");

    let dependency = Arc::new(());
    let kept = Arc::downgrade(&dependency);
    object.keep(dependency);
    drop((connection, qp));
    cq.poll(0, |_| ())?;
    query(rig.device, &object)?;
    check!(kept.strong_count() == 1, "what a QP keeps is dropped before it");
    drop(object);
    eventually("the end of what the QP kept", || Ok((kept.strong_count() == 0).then_some(())))
}
