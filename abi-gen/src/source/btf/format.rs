//! BTF as it lies in a file. The kernel's `Documentation/bpf/btf.rst` describes it.

use crate::error::{Error, Result, bail};

const MAGIC: u16 = 0xeb9f;

pub(in crate::source) fn is_btf(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC.to_le_bytes()) || bytes.starts_with(&MAGIC.to_be_bytes())
}

/// A type's position. 0 is `void`.
pub(super) type Id = usize;

pub(super) enum Kind<'a> {
    /// Also what is no type, such as a function or a variable.
    Void,
    Integer {
        size: u32,
        is_signed: bool,
        is_bool: bool,
    },
    Float {
        size: u32,
    },
    Pointer(Id),
    Array(Id, u32),
    Record {
        is_union: bool,
        size: u32,
        members: Vec<Member<'a>>,
    },
    Enum {
        size: u32,
        is_signed: bool,
        values: Vec<(&'a str, i128)>,
    },
    Declared,
    Typedef(Id),
    Qualified {
        inner: Id,
        is_const: bool,
    },
    Function {
        params: Vec<Id>,
        returns: Id,
    },
}

pub(super) struct Member<'a> {
    pub(super) name: &'a str,
    pub(super) ty: Id,
    pub(super) bit: u32,
    /// 0 unless it is a bitfield.
    pub(super) width: u32,
}

pub(super) struct Btf<'a> {
    pub(super) is_big_endian: bool,
    /// Each with its name, which may be empty.
    pub(super) types: Vec<(&'a str, Kind<'a>)>,
}

struct Words<'a> {
    bytes: &'a [u8],
    strings: &'a [u8],
    is_big_endian: bool,
}

impl<'a> Btf<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let damaged = || Error::new("damaged BTF: it ends too early, or points outside itself");
        let is_big_endian = bytes.starts_with(&MAGIC.to_be_bytes());
        let mut head = Words { bytes, strings: &[], is_big_endian };
        let [_, head_size, types_at, types_size, strings_at, strings_size] =
            head.take().ok_or_else(damaged)?;
        let section = |at: u32, size: u32| {
            bytes.get(head_size as usize..)?.get(at as usize..)?.get(..size as usize)
        };
        let (bytes, strings) = section(types_at, types_size)
            .zip(section(strings_at, strings_size))
            .ok_or_else(damaged)?;
        if strings.first() != Some(&0) {
            bail!("this is a module's BTF, which only adds to its kernel's; give the kernel's");
        }
        let (mut words, mut types) =
            (Words { bytes, strings, is_big_endian }, vec![("", Kind::Void)]);
        while !words.bytes.is_empty() {
            let [name, info, third] = words.take().ok_or_else(damaged)?;
            if info >> 24 & 0x1f > 19 {
                bail!(
                    "its BTF has a type of kind {}, which is newer than this abi-gen",
                    info >> 24 & 0x1f
                );
            }
            types.push(words.string(name).zip(words.kind(info, third)).ok_or_else(damaged)?);
        }
        Ok(Self { is_big_endian, types })
    }
}

impl<'a> Words<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u32; N]> {
        let (taken, rest) = self.bytes.split_at_checked(4 * N)?;
        self.bytes = rest;
        let convert = if self.is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        Some(std::array::from_fn(|at| convert(taken.as_chunks().0[at])))
    }

    fn string(&self, offset: u32) -> Option<&'a str> {
        std::ffi::CStr::from_bytes_until_nul(self.strings.get(offset as usize..)?)
            .ok()?
            .to_str()
            .ok()
    }

    fn list<const N: usize>(&mut self, info: u32) -> Option<Vec<[u32; N]>> {
        (0..info & 0xffff).map(|_| self.take()).collect()
    }

    /// `third` is a size or a type, as the kind has it.
    fn kind(&mut self, info: u32, third: u32) -> Option<Kind<'a>> {
        let (has_flag, size, inner) = (info >> 31 == 1, third, third as Id);
        Some(match info >> 24 & 0x1f {
            1 => {
                let [encoding] = self.take()?;
                Kind::Integer {
                    size,
                    is_signed: encoding >> 24 & 1 != 0,
                    is_bool: encoding >> 24 & 4 != 0,
                }
            }
            2 => Kind::Pointer(inner),
            3 => self.take().map(|[element, _index, length]| Kind::Array(element as Id, length))?,
            kind @ (4 | 5) => {
                let members = self.list(info)?.into_iter().map(|[name, ty, offset]| {
                    let (bit, width) =
                        if has_flag { (offset & 0xff_ffff, offset >> 24) } else { (offset, 0) };
                    Some(Member { name: self.string(name)?, ty: ty as Id, bit, width })
                });
                Kind::Record { is_union: kind == 5, size, members: members.collect::<Option<_>>()? }
            }
            6 => {
                let extend =
                    |value: u32| if has_flag { value.cast_signed().into() } else { value.into() };
                let values = self
                    .list(info)?
                    .into_iter()
                    .map(|[name, value]| Some((self.string(name)?, extend(value))));
                Kind::Enum { size, is_signed: has_flag, values: values.collect::<Option<_>>()? }
            }
            19 => {
                let extend =
                    |value: u64| if has_flag { value.cast_signed().into() } else { value.into() };
                let values = self.list(info)?.into_iter().map(|[name, low, high]| {
                    Some((self.string(name)?, extend(u64::from(high) << 32 | u64::from(low))))
                });
                Kind::Enum { size, is_signed: has_flag, values: values.collect::<Option<_>>()? }
            }
            7 => Kind::Declared,
            8 => Kind::Typedef(inner),
            kind @ (9..=11 | 18) => Kind::Qualified { inner, is_const: kind == 10 },
            13 => {
                let params = self.list(info)?.into_iter().map(|[_name, ty]| ty as Id).collect();
                Kind::Function { params, returns: inner }
            }
            14 | 17 => self.take::<1>().map(|_| Kind::Void)?,
            15 => self.list::<3>(info).map(|_| Kind::Void)?,
            16 => Kind::Float { size },
            _ => Kind::Void,
        })
    }
}
