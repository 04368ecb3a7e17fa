//! Replies at every length that a kernel could report.

use std::mem::offset_of;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use verbs_abi::Reply;
use verbs_abi::linux::v7_2::{ib_uverbs_ex_query_device_resp, mlx4_uverbs_ex_query_device_resp};

fn numbered<T: Pod>() -> T {
    let mut value = T::zeroed();
    bytes_of_mut(&mut value).iter_mut().zip((1..=255).cycle()).for_each(|(byte, n)| *byte = n);
    value
}

/// Each getter gives its member's bytes if the length covers all of them, and otherwise `None`.
macro_rules! at_every_length {
    ($ty:ident: $($member:ident)*) => {
        for length in 0..size_of::<$ty>() + 16 {
            let value = $ty { response_length: length as u32, ..numbered() };
            let reply = Reply::new(value);
            assert_eq!(reply.as_bytes(), &bytes_of(&value)[..length.min(size_of::<$ty>())]);
            let mut end = 0;
            $(
                assert_eq!(offset_of!($ty, $member), end, "a member is missing from this test");
                end += size_of_val(&value.$member);
                let expected = (end <= length).then(|| bytes_of(&value.$member));
                assert_eq!(reply.$member().as_ref().map(bytes_of), expected, "{} at {length}", stringify!($member));
            )*
            assert_eq!(end, size_of::<$ty>());
        }
    };
}

#[test]
fn the_device_query_is_read_through_its_length() {
    at_every_length!(ib_uverbs_ex_query_device_resp:
        base comp_mask response_length odp_caps timestamp_mask hca_core_clock device_cap_flags_ex
        rss_caps max_wq_type_rq raw_packet_caps tm_caps cq_moderation_caps max_dm_size xrc_odp_caps
        reserved);
}

#[test]
fn the_mlx4_device_query_is_read_through_its_length() {
    at_every_length!(mlx4_uverbs_ex_query_device_resp:
        comp_mask response_length hca_core_clock_offset max_inl_recv_sz reserved rss_caps tso_caps);
}

#[test]
fn the_caller_may_give_the_length() {
    let value: mlx4_uverbs_ex_query_device_resp = numbered();
    assert!(Reply::with_length(value, 47).tso_caps().is_none());
    assert_eq!(
        Reply::with_length(value, usize::MAX).tso_caps().unwrap().max_tso,
        value.tso_caps.max_tso
    );
}
