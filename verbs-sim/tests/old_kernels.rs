//! On an old kernel a missing feature reads as absent, never as what follows the reply.

use std::collections::BTreeMap;
use std::mem::offset_of;

use verbs_abi::linux::v7_2::*;
use verbs_core::fields::Timestamp;
use verbs_core::{Device, ErrorKind, Provider};
use verbs_efa::Efa;
use verbs_headers::{RELEASES, Release, Series};
use verbs_mlx4::Mlx4;
use verbs_mlx5::Mlx5;
use verbs_sim::{Config, Simulator};

const CORE_REPLY: &str = "ib_uverbs_ex_query_device_resp";
const MLX4_REPLY: &str = "mlx4_uverbs_ex_query_device_resp";
const MLX5_REPLY: &str = "mlx5_ib_query_device_resp";

type CoreReply = ib_uverbs_ex_query_device_resp;
type Mlx4Reply = mlx4_uverbs_ex_query_device_resp;

fn config(model: &str) -> Config {
    Config::new(model).unwrap().poison_replies(true)
}

/// Opens the device, and shows that it moves a message.
fn open<P: Provider>(config: Config) -> Device<P> {
    let sim = Simulator::with_config(config).unwrap();
    let device = Device::<P>::open(&sim.device_info()).unwrap();
    let (pd, mut cq) = (device.alloc_pd().unwrap(), device.cq(4).create().unwrap());
    let mr = pd.alloc_mr(8).unwrap();
    let mut qp = pd.rc_qp(cq.handle()).max_inline(8).create().unwrap();
    #[allow(unsafe_code)]
    // SAFETY: the region outlives the QP, and nothing else touches it.
    unsafe { qp.recv_queue().post(1, &[mr.sge(..)]) }.unwrap();
    let itself = qp.endpoint().unwrap();
    let mut qp = qp.connect(&itself).unwrap();
    qp.send_queue().batch().send_inline(2, b"message").unwrap();
    sim.step();
    assert_eq!(cq.poll(4, |entry| assert!(entry.is_ok(), "{entry:?}")), Ok(2));
    device
}

fn struct_lens(release: &Release) -> BTreeMap<&str, usize> {
    let lines = release.snapshot.lines().map(|line| Vec::from_iter(line.split([' ', '/'])));
    let lens = lines.filter_map(|words| match words[..] {
        ["struct", name, _line, len, ..] => Some((name, len.parse().unwrap())),
        _ => None,
    });
    lens.collect()
}

/// Whether a field that is `size` bytes at `offset` lies within a reply.
fn within(len: usize, offset: usize, size: usize) -> bool {
    offset + size <= len
}

fn check_core<P: Provider>(device: &Device<P>, newest: &Device<P>, len: usize) {
    let (attr, newest) = (device.attr(), newest.attr());
    let has_mask = within(len, offset_of!(CoreReply, timestamp_mask), 8);
    let has_rate = within(len, offset_of!(CoreReply, hca_core_clock), 8);
    assert_eq!(attr.timestamp_mask, newest.timestamp_mask.filter(|_| has_mask), "at {len}");
    assert_eq!(attr.hca_core_clock, newest.hca_core_clock.filter(|_| has_rate), "at {len}");
    assert_eq!((attr.flags, attr.max_qp_wr), (newest.flags, newest.max_qp_wr), "at {len}");
    let refusal = device.cq(1).fields::<Timestamp>().create().err().map(|error| error.kind());
    assert_eq!(refusal, (!has_mask).then_some(ErrorKind::Unsupported), "at {len}");
}

#[test]
fn both_providers_work_on_every_kernel_snapshot() {
    let newest = (open::<Mlx4>(config("sim:mlx4")), open::<Mlx5>(config("sim:mlx5")));
    let kernels =
        Vec::from_iter(RELEASES.iter().filter(|release| release.series != Series::RdmaCore));
    assert!(kernels.len() >= 14);
    for release in kernels {
        let mut lens = struct_lens(release);
        for added_later in
            ["ib_uverbs_ex_create_cq", "ib_uverbs_ex_create_qp", MLX4_REPLY, MLX5_REPLY]
        {
            lens.entry(added_later).or_insert(0);
        }
        let old = |model| {
            let config = config(model).ioctl(lens.contains_key("ib_uverbs_ioctl_hdr"));
            let has_methods = lens.contains_key("ib_uverbs_gid_entry");
            let config = config.context_method(has_methods).cq_method(has_methods);
            lens.iter().fold(config, |config, (name, &len)| config.struct_len(name, len))
        };
        let (mlx4, mlx5) = (open::<Mlx4>(old("sim:mlx4")), open::<Mlx5>(old("sim:mlx5")));
        check_core(&mlx4, &newest.0, lens[CORE_REPLY]);
        check_core(&mlx5, &newest.1, lens[CORE_REPLY]);
        let has_tso = lens[MLX4_REPLY] == size_of::<Mlx4Reply>();
        assert_eq!(mlx4.attr().tso, newest.0.attr().tso.filter(|_| has_tso), "{}", release.name);
        assert_eq!(mlx5.attr().tso.is_some(), lens[MLX5_REPLY] > 0, "{}", release.name);
    }
}

#[test]
fn the_core_reply_may_end_after_any_field() {
    let newest = open::<Mlx4>(config("sim:mlx4"));
    for len in (offset_of!(CoreReply, odp_caps)..size_of::<CoreReply>()).step_by(4) {
        check_core(&open(config("sim:mlx4").struct_len(CORE_REPLY, len)), &newest, len);
    }
    check_core(&open(config("sim:mlx4").struct_len("ib_uverbs_ex_query_device", 0)), &newest, 0);
}

#[test]
fn the_mlx4_reply_may_have_any_earlier_length() {
    for len in (0..=size_of::<Mlx4Reply>()).step_by(4) {
        let device = open::<Mlx4>(config("sim:mlx4").struct_len(MLX4_REPLY, len));
        let has_clock = within(len, offset_of!(Mlx4Reply, hca_core_clock_offset), 8);
        let has_inline = within(len, offset_of!(Mlx4Reply, max_inl_recv_sz), 4);
        let has_tso = within(len, offset_of!(Mlx4Reply, tso_caps), 8);
        assert_eq!(device.clock().and_then(|clock| clock.now()).is_ok(), has_clock, "at {len}");
        assert_eq!(device.provider().max_inline_receive(), if has_inline { 512 } else { 0 });
        assert_eq!(device.attr().tso.map(|tso| tso.max_tso), has_tso.then_some(1 << 17));
    }
}

#[test]
fn the_mlx5_replies_may_have_any_earlier_length() {
    for len in [0].into_iter().chain((8..=size_of::<mlx5_ib_query_device_resp>()).step_by(4)) {
        let device = open::<Mlx5>(config("sim:mlx5").struct_len(MLX5_REPLY, len));
        let has_tso = within(len, offset_of!(mlx5_ib_query_device_resp, tso_caps), 8);
        assert_eq!(device.attr().tso.map(|tso| tso.max_tso), has_tso.then_some(1 << 18));
    }
    // Each kernel refuses a request that has anything beyond what it knows.
    type Context = mlx5_ib_alloc_ucontext_resp;
    for (request, reply, has_clock) in
        [(16, offset_of!(Context, comp_mask), false), (24, offset_of!(Context, log_uar_size), true)]
    {
        let device = open::<Mlx5>(
            config("sim:mlx5")
                .struct_len("mlx5_ib_alloc_ucontext_req_v2", request)
                .struct_len("mlx5_ib_alloc_ucontext_resp", reply),
        );
        assert_eq!(device.clock().and_then(|clock| clock.now()).is_ok(), has_clock);
        assert_eq!(device.attr().tso.is_some(), has_clock);
    }
}

#[test]
fn mlx4_works_with_each_driver_abi() {
    for version in 2..=4 {
        let device = open::<Mlx4>(config("sim:mlx4").abi_version(version).ioctl(version == 4));
        assert_eq!(device.info().abi_version(), version);
    }
}

#[test]
fn a_context_is_opened_by_method_by_wrapped_command_or_by_write() {
    for (ioctl, method) in [(true, true), (true, false), (false, false)] {
        let device = open::<Mlx5>(config("sim:mlx5").ioctl(ioctl).context_method(method));
        assert_eq!(device.completion_vectors(), 2);
        assert_eq!(device.events().unwrap().try_next().unwrap(), None);
    }
}

/// Makes a CQ whose event must reach its channel, and gives its size.
fn cq_with_channel<P: Provider>(config: Config) -> verbs_core::Result<u32> {
    let sim = Simulator::with_config(config).unwrap();
    let device = Device::<P>::open(&sim.device_info())?;
    let (pd, mut channel) = (device.alloc_pd()?, device.completion_channel()?);
    let mut cq = device.cq(100).channel(&channel).vector(1).create()?;
    cq.arm()?;
    let mut qp = pd.ud_qp(cq.handle(), 1).create()?.activate()?;
    let mr = pd.alloc_mr(64)?;
    #[allow(unsafe_code)]
    // SAFETY: nothing is sent, so the region is never written.
    unsafe { qp.recv_queue().post(1, &[mr.sge(..)]) }.unwrap();
    sim.step();
    qp.flush()?;
    sim.step();
    assert!(channel.try_next()?.is_some());
    Ok(cq.capacity())
}

#[test]
fn a_cq_is_created_by_method_or_by_command() {
    fn check<P: Provider>(model: &str) {
        let made = |method, commands| {
            cq_with_channel::<P>(config(model).cq_method(method).cq_commands(commands))
        };
        let by_method = made(true, false).unwrap();
        assert!(by_method >= 100);
        assert_eq!(made(false, true).unwrap(), by_method, "{model}");
        assert_eq!(made(false, false).unwrap_err().kind(), ErrorKind::Unsupported, "{model}");
    }
    check::<Mlx4>("sim:mlx4");
    check::<Mlx5>("sim:mlx5");
    check::<Efa>("sim:efa");
}

#[test]
fn timestamps_are_asked_for_by_method_or_by_command() {
    for method in [true, false] {
        let sim = config("sim:mlx4").cq_method(method).cq_commands(!method);
        let sim = Simulator::with_config(sim).unwrap();
        let device = Device::<Mlx4>::open(&sim.device_info()).unwrap();
        let mut cq = device.cq(4).fields::<Timestamp>().create().unwrap();
        let qp = device.alloc_pd().unwrap().rc_qp(cq.handle()).create().unwrap();
        let itself = qp.endpoint().unwrap();
        let mut qp = qp.connect(&itself).unwrap();
        #[allow(unsafe_code)]
        // SAFETY: it names no memory.
        unsafe { qp.recv_queue().post(1, &[]) }.unwrap();
        sim.set_clock(1 << 40);
        qp.send_queue().batch().send_inline(1, b"").unwrap();
        sim.step();
        let stamped = cq.poll(1, |entry| assert!(entry.unwrap().timestamp() >= 1 << 40));
        assert_eq!(stamped, Ok(1));
    }
}

/// Zeroes in its place would name a descriptor or an object of someone else's.
#[test]
fn a_reply_that_holds_a_handle_is_never_cut() {
    let cut = config("sim:mlx4").ioctl(false).struct_len("ib_uverbs_get_context_resp", 0);
    assert_eq!(open::<Mlx4>(cut).completion_vectors(), 2);
}
