//! Memory regions.

use std::io;
use std::os::fd::AsRawFd;
use std::ptr;

use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::lock;
use verbs_core::provider::{Keys, MrChange, MrSource, MrSpec};
use verbs_core::{Error, Prefetch, Result, Sge};

use crate::context::{Context, Object, extended_op, lacks};
use crate::library::{done, made};

pub(crate) fn register(context: &Context, spec: &MrSpec<'_>) -> Result<Keys> {
    const VERB: &str = "register memory";
    let pd = context.pd(spec.pd().handle)?;
    let size = spec.size();
    let iova = spec.iova();
    let access = spec.access().bits();
    let mr = match (spec.source(), context.library.ibv_reg_dmabuf_mr) {
        (MrSource::Memory(start), _) => {
            // SAFETY: an `MrSpec` exists only for memory that may be registered.
            let mr =
                unsafe { (context.library.ibv_reg_mr_iova2)(pd, start.cast(), size, iova, access) };
            made(VERB, mr).map_err(|error| error.while_pinning(size))?
        }
        (MrSource::DmaBuf { fd, offset }, Some(register)) => {
            // SAFETY: the PD is in our table, and so live.
            let mr = unsafe { register(pd, offset, size, iova, fd.as_raw_fd(), access as i32) };
            made("register a dma-buf", mr)?
        }
        _ => return Err(lacks(VERB)),
    };
    // SAFETY: it was made just now.
    let ibv_mr { lkey, rkey, .. } = unsafe { *mr.get() };
    lock(&context.objects).regions.insert(lkey, mr);
    Ok(Keys::new(context.keep(Object::Mr(mr)), lkey, rkey))
}

pub(crate) fn reregister(context: &Context, change: MrChange, spec: &MrSpec<'_>) -> Result<Keys> {
    const VERB: &str = "register memory again";
    let (Object::Mr(mr), MrSource::Memory(start)) = (context.object(change.handle)?, spec.source())
    else {
        return Err(lacks(VERB));
    };
    let pd = if change.new_pd { context.pd(spec.pd().handle)? } else { ptr::null_mut() };
    let (start, size) = if change.new_memory { (start, spec.size()) } else { (ptr::null_mut(), 0) };
    let (flags, access) = (change.flags() as i32, spec.access().bits() as i32);
    // The lock keeps a bind request from reading the region while the library changes it.
    let mut objects = lock(&context.objects);
    // SAFETY: the region and the PD are in our table, and so live. An `MrSpec` exists only for
    // memory that may be registered.
    let (old, status, error, new) = unsafe {
        let old = *mr.get();
        let status =
            (context.library.ibv_rereg_mr)(mr.get(), flags, pd, start.cast(), size, access);
        (old, status, io::Error::last_os_error(), *mr.get())
    };
    objects.regions.remove(&old.lkey);
    objects.regions.insert(new.lkey, mr);
    // With that status the region has changed, and only its old pages stay hidden from children.
    if status != 0 && status != ibv_rereg_mr_err_code::IBV_REREG_MR_ERR_DO_FORK_OLD.0 {
        return Err(Error::os(VERB, error));
    }
    Ok(Keys::new(change.handle, new.lkey, new.rkey))
}

pub(crate) fn prefetch(context: &Context, pd: u32, range: Sge, purpose: Prefetch) -> Result<()> {
    const VERB: &str = "prefetch memory";
    let advise = extended_op!(context, advise_mr).ok_or_else(|| lacks(VERB))?;
    let advice = ib_uverbs_advise_mr_advice(purpose.code());
    let waits = ib_uverbs_advise_mr_flag::IB_UVERBS_ADVISE_MR_FLAG_FLUSH.bits();
    let mut list = ibv_sge { addr: range.addr, length: range.len, lkey: range.lkey };
    // SAFETY: the PD is in our table, and so live, and the list outlives the call.
    done(VERB, unsafe { advise(context.pd(pd)?, advice, waits, &mut list, 1) })
}
