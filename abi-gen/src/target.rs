//! The architectures that every header is measured on.

use std::ops::{BitAnd, BitOr, Index, IndexMut};
use std::str::FromStr;
use std::{env, fmt};

use crate::error::{Error, Result, bail};

/// A Linux architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Target {
    /// 64-bit x86.
    X86_64,
    /// 32-bit x86, which aligns 64-bit integers to four bytes.
    I686,
    /// 64-bit Arm.
    Aarch64,
    /// 32-bit Arm.
    Armv7,
    /// Little-endian POWER, which has its own ioctl numbers.
    Ppc64le,
    /// 64-bit RISC-V.
    Riscv64,
    /// IBM Z, which is big-endian.
    S390x,
}

const COUNT: usize = 7;

impl Target {
    const ALL: [Self; COUNT] = {
        use Target::*;
        [X86_64, I686, Aarch64, Armv7, Ppc64le, Riscv64, S390x]
    };

    /// Its name in commands and snapshots.
    pub fn name(self) -> &'static str {
        ["x86_64", "i686", "aarch64", "armv7", "ppc64le", "riscv64", "s390x"][self as usize]
    }

    /// The target that cargo is building for, in a build script.
    ///
    /// # Errors
    /// This is no build script, or the target is none of the seven.
    pub fn of_build_script() -> Result<Self> {
        let cargo = |name: &str| {
            env::var(name)
                .map_err(|_| Error::new(format!("{name} is not set: is this a build script?")))
        };
        let cfg = |name| cargo(&format!("CARGO_CFG_TARGET_{name}"));
        let (arch, pointer_width, endian) = (cfg("ARCH")?, cfg("POINTER_WIDTH")?, cfg("ENDIAN")?);
        let found = Self::ALL.into_iter().find(|target| {
            target.rust_arch() == arch
                && pointer_width.parse() == Ok(target.pointer_size() * 8)
                && target.is_big_endian() == (endian == "big")
        });
        match found {
            Some(target) => Ok(target),
            None => {
                bail!("there are no layouts for {}, only for {}", cargo("TARGET")?, Targets::ALL)
            }
        }
    }

    pub(crate) fn rust_arch(self) -> &'static str {
        ["x86_64", "x86", "aarch64", "arm", "powerpc64", "riscv64", "s390x"][self as usize]
    }

    pub(crate) fn pointer_size(self) -> u64 {
        if matches!(self, Self::I686 | Self::Armv7) { 4 } else { 8 }
    }

    pub(crate) fn is_big_endian(self) -> bool {
        self == Self::S390x
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match Self::ALL.into_iter().find(|target| target.name() == name) {
            Some(target) => Ok(target),
            None => bail!("unknown target `{name}`; the targets are {}", Targets::ALL),
        }
    }
}

/// A set of targets, written as `i686,armv7`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Targets(u8);

impl Targets {
    /// Every target.
    pub const ALL: Self = Self((1 << COUNT) - 1);

    /// Whether `target` is in the set.
    pub fn contains(self, target: Target) -> bool {
        self.0 >> target as u8 & 1 != 0
    }

    /// The members, with x86_64 first.
    pub fn iter(self) -> impl Iterator<Item = Target> + Clone {
        Target::ALL.into_iter().filter(move |&target| self.contains(target))
    }

    /// The member that stands for the set where only one can be shown.
    pub fn first(self) -> Option<Target> {
        self.iter().next()
    }

    /// Sorts the members by the value that `key` gives each, in order of first appearance.
    pub(crate) fn group_by<K: PartialEq>(self, mut key: impl FnMut(Target) -> K) -> Vec<(Self, K)> {
        let mut groups: Vec<(Self, K)> = Vec::new();
        for target in self.iter() {
            let key = key(target);
            match groups.iter_mut().find(|(_, known)| *known == key) {
                Some((members, _)) => *members = *members | target.into(),
                None => groups.push((target.into(), key)),
            }
        }
        groups
    }
}

impl From<Target> for Targets {
    fn from(target: Target) -> Self {
        Self(1 << target as u8)
    }
}

impl FromIterator<Target> for Targets {
    fn from_iter<I: IntoIterator<Item = Target>>(targets: I) -> Self {
        targets.into_iter().fold(Self(0), |set, target| set | target.into())
    }
}

impl BitOr for Targets {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Targets {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl fmt::Display for Targets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(Target::name).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Targets {
    type Err = Error;

    fn from_str(names: &str) -> Result<Self> {
        names.split(',').map(str::parse::<Target>).collect()
    }
}

/// One value for each target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PerTarget<T>([T; COUNT]);

impl<T: Copy> PerTarget<T> {
    pub(crate) fn same(value: T) -> Self {
        Self([value; COUNT])
    }
}

impl<T> Index<Target> for PerTarget<T> {
    type Output = T;

    fn index(&self, target: Target) -> &T {
        &self.0[target as usize]
    }
}

impl<T> IndexMut<Target> for PerTarget<T> {
    fn index_mut(&mut self, target: Target) -> &mut T {
        &mut self.0[target as usize]
    }
}
