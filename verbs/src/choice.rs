//! Which provider drives a device.

use std::env;
use std::sync::Mutex;

use verbs_core::internal::lock;
use verbs_core::{DeviceInfo, Error, ErrorKind, Provider, Result};

use crate::built_in::{Any, CANDIDATES};
use crate::dispatch::Boxed;

const OPEN: &str = "open the device";
const VARIABLE: &str = "VERBS_PROVIDER";

/// A provider that is not open yet.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub(crate) name: &'static str,
    pub(crate) check: fn(&DeviceInfo) -> Result<()>,
    pub(crate) open: fn(&DeviceInfo) -> Result<Any>,
}

impl Candidate {
    pub(crate) const fn boxed<P: Provider>(name: &'static str) -> Self {
        let open = |info: &_| Ok(Any::Boxed(Boxed::new(P::open(info)?)));
        Self { name, check: P::check, open }
    }
}

/// The latest is first.
static REGISTERED: Mutex<Vec<Candidate>> = Mutex::new(Vec::new());

/// Adds a provider from another crate, for the devices that are opened from now on.
///
/// It is asked before the built-in providers and before those registered earlier, and replaces any
/// of them that has the same `name`. Give the name that its [`Control`](crate::provider::Control)
/// reports. Each post, doorbell and batch of completions costs it one indirect call.
pub fn register<P: Provider>(name: &'static str) {
    let mut registered = lock(&REGISTERED);
    registered.retain(|earlier| earlier.name != name);
    registered.insert(0, Candidate::boxed::<P>(name));
}

/// The names of this program's providers, in the order in which they are asked.
pub fn providers() -> Vec<&'static str> {
    candidates().iter().map(|candidate| candidate.name).collect()
}

fn candidates() -> Vec<Candidate> {
    let mut all = lock(&REGISTERED).clone();
    for candidate in CANDIDATES {
        if all.iter().all(|earlier| earlier.name != candidate.name) {
            all.push(*candidate);
        }
    }
    all
}

pub(crate) fn choose(info: &DeviceInfo) -> Result<Candidate> {
    if let Some(forced) = forced(info)? {
        return (forced.check)(info).map(|()| forced);
    }
    let mut refusal = None;
    for candidate in candidates() {
        match (candidate.check)(info) {
            Ok(()) => return Ok(candidate),
            Err(error) => refusal = Some(error),
        }
    }
    // Only libibverbs, which is asked last, can say more than that the device is not its own.
    Err(refusal.filter(|_| cfg!(feature = "libibverbs")).unwrap_or_else(|| {
        info.unclaimed("no provider in this program drives").with_cure(
            "build with its vendor's provider, if there is one, or with the feature `libibverbs`",
        )
    }))
}

fn forced(info: &DeviceInfo) -> Result<Option<Candidate>> {
    if let Some(name) = info.wanted_provider() {
        return named(name, "the provider that was asked for").map(Some);
    }
    let Some(name) = env::var_os(VARIABLE).filter(|name| !name.is_empty()) else { return Ok(None) };
    let candidate = named(&name.to_string_lossy(), VARIABLE)?;
    // A choice that was made for the machine's cards must not break a program's simulated devices.
    Ok(info.device_file().map(|_| candidate))
}

fn named(name: &str, source: &str) -> Result<Candidate> {
    candidates().into_iter().find(|candidate| candidate.name == name).ok_or_else(|| {
        let cause = format!("{source} is {name:?}, and this program has none of that name");
        Error::new(ErrorKind::InvalidInput, OPEN, cause)
            .with_cure(format!("its providers are {}", providers().join(", ")))
    })
}
