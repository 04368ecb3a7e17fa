//! Cases that a kernel's software driver cannot pass, whichever library drives it.

use std::fs;

use verbs_core::DeviceInfo;

const SILENT: &str = "this kernel's rxe does not answer a read that it refuses";

/// A case, a driver, the first kernel that is known to pass if any is, and why the others cannot.
const QUIRKS: &[(&str, &str, Option<[u32; 2]>, &str)] = &[
    (
        "faults/late_receive",
        "rxe",
        Some([6, 1]),
        "this kernel's rxe resends without pause, and would lock up",
    ),
    ("faults/bad_remote_key", "rxe", Some([6, 1]), SILENT),
    ("faults/beyond_the_region", "rxe", Some([6, 1]), SILENT),
    ("faults/read_denied", "rxe", Some([6, 1]), SILENT),
    ("events/access_error", "rxe", None, "the kernel's rxe raises no event for it"),
    ("events/solicited", "siw", None, "the kernel's siw raises no solicited events for receives"),
];

/// `rxe` or `siw`, if the device is one of theirs. Its provider may be libibverbs.
pub(crate) fn software_driver(device: &DeviceInfo) -> Option<&'static str> {
    match device.node().attribute("node_desc").ok()?.trim() {
        "rxe" => Some("rxe"),
        description => description.starts_with("Software iWARP").then_some("siw"),
    }
}

/// Why `case` must be skipped on a device of this machine's, if it must.
pub(crate) fn excuse(case: &str, device: &DeviceInfo, provider: &str) -> Option<&'static str> {
    let driver = software_driver(device)?;
    // Through libibverbs, a batch's first request can fail before the second is posted.
    if (case, provider) == ("faults/flush_after_error", "libibverbs")
        && (driver == "siw" || kernel() < Some([6, 1]))
    {
        return Some("this kernel's driver does not flush what is posted after a QP has failed");
    }
    let (.., mended_in, why) = QUIRKS.iter().find(|quirk| (quirk.0, quirk.1) == (case, driver))?;
    mended_in
        .is_none_or(|mended_in| kernel().is_none_or(|running| running < mended_in))
        .then_some(why)
}

fn kernel() -> Option<[u32; 2]> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}
