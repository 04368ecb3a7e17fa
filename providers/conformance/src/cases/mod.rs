//! The cases, by subject.

mod datagrams;
mod dc;
mod disorder;
mod events;
mod faults;
mod futures;
mod lifetimes;
mod memory;
mod messages;
mod offloads;
mod owned;
mod queues;
mod regions;
mod remote;
mod routes;
mod setup;
mod shared;
mod srd;
mod way_out;

use verbs_core::Provider;

use crate::rig::Rig;
use crate::verdict::Check;

type Case<P> = fn(&Rig<'_, P>) -> Check;

pub(crate) fn all<P: Provider>() -> Vec<(&'static str, Case<P>)> {
    macro_rules! cases {
        ($($subject:ident: $($case:ident)*;)*) => {
            vec![$($((concat!(stringify!($subject), "/", stringify!($case)), $subject::$case as Case<P>),)*)*]
        };
    }
    cases! {
        messages: payloads gather_and_scatter inline inline_slices immediate unreliable own_memory poll_variants;
        remote: write write_with_immediate read fence atomics window window_invalidated_by_peer;
        queues: ordering wrap_around full_send_queue full_receive_queue unsignaled refused_request
            forgotten_batch abandoned_draft panic_in_poll resize threads;
        faults: late_receive receiver_never_ready bad_local_key bad_remote_key beyond_the_region
            read_denied write_denied message_too_long flush_after_error flush_on_request peer_gone;
        events: completion solicited access_error;
        shared: one_cq many_cqs limit dropped_qp_returns_slots stopped_qp_flushes_receives owned;
        datagrams: unicast answer wrong_qkey multicast;
        srd: messages any_order write_and_read late_receive receiver_never_ready remote_faults
            local_fault refused full_queues events queued_completions reset threads owned futures;
        lifetimes: queued_completions reset any_drop_order;
        offloads: raw_frames raw_checksums datagram_checksums tso_ipv4 tso_ipv6 tso_limits timestamps
            inline_receive;
        owned: messages write_and_read write_with_immediate atomics refused unsignaled flushed
            empty_requests overtaken_read dropped_qp reset datagrams tso foreign_buffer;
        regions: one_sided messages lending alias;
        memory: relaxed_ordering iova read_only device_memory dmabuf new_access new_memory on_demand;
        futures: own_results dropped parts flushed watchdog reset shared_receives datagrams;
        setup: topology ece;
        routes: read_depths header whole;
        way_out: handles drop_order;
        dc: messages one_sided wrong_key dropped_target refused owned futures;
        disorder: held_buffers_never_change;
    }
}
