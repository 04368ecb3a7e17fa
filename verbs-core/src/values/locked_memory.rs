//! Whether the limit on locked memory is what kept memory from being pinned.

use std::fs;

use rustix::process::{Resource, getrlimit};

const CAP_IPC_LOCK: u32 = 14;

/// The limit, if pinning `bytes` more would exceed it. A device that has run out of something
/// gives the same errno.
pub(super) fn exceeded_limit(bytes: usize) -> Option<u64> {
    let limit = getrlimit(Resource::Memlock).current?;
    let read = |file| fs::read_to_string(file).unwrap_or_default();
    // Capabilities count only in the first user namespace, which maps every user.
    let maps_all = read("/proc/self/uid_map").split_whitespace().eq(["0", "0", "4294967295"]);
    // A range may reach into a page at each end.
    let wanted = (bytes as u64).saturating_add(2 * rustix::param::page_size() as u64);
    exceeds(&read("/proc/self/status"), maps_all, wanted, limit).then_some(limit)
}

/// What `status` does not say is taken to be the limit's fault, which is the likeliest.
fn exceeds(status: &str, capabilities_count: bool, wanted: u64, limit: u64) -> bool {
    let field = |name, radix| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(line.split_whitespace().next()?, radix).ok()
    };
    let may_exceed = field("CapEff:", 16).is_some_and(|set| set >> CAP_IPC_LOCK & 1 != 0);
    !(capabilities_count && may_exceed)
        && field("VmPin:", 10).is_none_or(|kib| (kib << 10).saturating_add(wanted) > limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_blamed_only_if_it_binds_and_is_reached() {
        let status = |capabilities| format!("VmPin:\t      60 kB\nCapEff:\t{capabilities}\n");
        let (user, root) = (status("0000000000000000"), status("000001ffffffffff"));
        assert!(exceeds(&user, true, 4097, 64 << 10));
        assert!(!exceeds(&user, true, 4096, 64 << 10));
        assert!(!exceeds(&root, true, 1 << 30, 64 << 10));
        assert!(exceeds(&root, false, 1 << 30, 64 << 10));
        assert!(exceeds("", true, 1, 64 << 10));
    }
}
