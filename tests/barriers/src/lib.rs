//! Each provider's post and poll as functions of their own. They are compiled, and never run.
#![allow(unsafe_code)] // Names symbols, and posts.

use verbs_core::kind::{Rc, Ud};
use verbs_core::*;

macro_rules! probes {
    ($($name:ident: $provider:ty, $kind:ty;)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!(stringify!($name), "_send"))]
            unsafe fn send(queue: &mut SendQueue<$provider, $kind>, sge: Sge, to: Destination) -> bool {
                let request = Request::send(1, &sge);
                let datagram = <$kind as kind::Kind>::TYPE == QpType::Ud;
                // SAFETY: this is never called.
                unsafe { queue.post(if datagram { request.to(to) } else { request }) }.is_ok()
            }

            #[unsafe(export_name = concat!(stringify!($name), "_recv"))]
            unsafe fn recv(queue: &mut RecvQueue<$provider>, sge: Sge) -> bool {
                // SAFETY: this is never called.
                unsafe { queue.post(1, &[sge]) }.is_ok()
            }

            #[unsafe(export_name = concat!(stringify!($name), "_poll"))]
            fn poll(cq: &mut Cq<$provider>, slot: &mut [Slot<fields::Standard>; 1]) -> bool {
                cq.poll_into(slot).is_ok()
            }
        };
    )*};
}

probes! {
    mlx4: verbs_mlx4::Mlx4, Rc;
    mlx5: verbs_mlx5::Mlx5, Rc;
    efa: verbs_efa::Efa, Ud;
    rxe: verbs_rxe::Rxe, Rc;
    siw: verbs_siw::Siw, Rc;
}

#[unsafe(no_mangle)]
fn mlx4_blueflame(queue: &mut SendQueue<verbs_mlx4::Mlx4>, bytes: &[u8; 8]) -> bool {
    // SAFETY: the payload is inline.
    unsafe { queue.post(Request::send(1, Payload::Inline(bytes))) }.is_ok()
}
