//! The structs, unions and enums in a kernel's BTF, as a model of one target.

mod format;

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

pub(super) use format::is_btf;
use format::{Btf, Id, Kind, Member};

use crate::error::{Error, Result, bail};
use crate::limits;
use crate::model::{
    Constant, Def, Enum, Enumerator, Field, Integer, Item, Layout, Model, Record, Scalar,
    Signature, Span, Type,
};
use crate::parse::{Globs, Options, portable};
use crate::target::{PerTarget, Target, Targets};

pub(super) const ELF: &[u8] = b"\x7fELF";

/// The section `.BTF` of a `vmlinux` or an object file.
pub(super) fn from_elf(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let mut file = elf::ElfStream::<elf::endian::AnyEndian, _>::open_stream(File::open(path)?)?;
        let section = file.section_header_by_name(".BTF")?.copied();
        let section = section.filter(|it| it.sh_size <= limits::SOURCE_BYTES);
        section.map(|it| Ok(file.section_data(&it)?.0.to_vec())).transpose()
    };
    match read()
        .map_err(|cause: elf::ParseError| Error::new(format!("damaged ELF file: {cause}")))?
    {
        Some(section) if is_btf(&section) => Ok(section),
        _ => bail!("has no section .BTF; a kernel gets one from CONFIG_DEBUG_INFO_BTF"),
    }
}

pub(super) fn model(bytes: &[u8], targets: Targets, options: &Options) -> Result<Model> {
    let btf = Btf::parse(bytes)?;
    let target =
        target_of(&btf, if options.wanted.first().is_some() { options.wanted } else { targets })?;
    let keep = Globs::new("--keep", &options.keep)?;
    let mut walk = Walk {
        btf: &btf,
        target,
        names: HashMap::new(),
        counts: HashMap::new(),
        queue: Vec::new(),
    };

    let mut offered = Vec::new();
    for (id, (name, kind)) in btf.types.iter().enumerate() {
        let (id, mut names) = match kind {
            Kind::Record { .. } if !name.is_empty() => (id, vec![*name]),
            Kind::Enum { values, .. } => {
                (id, values.iter().map(|it| it.0).chain([*name]).collect())
            }
            Kind::Typedef(inner)
                if matches!(btf.types.get(*inner), Some(("", Kind::Record { .. }))) =>
            {
                (*inner, vec![*name])
            }
            _ => continue,
        };
        if keep.is_empty() || names.iter().any(|it| keep.matches(it)) {
            walk.name(id, name);
            offered.append(&mut names);
        }
    }
    keep.require_use("--keep", offered.iter().copied())?;
    let mut items = Vec::new();
    while let Some((id, name)) = walk.queue.pop() {
        let def = walk
            .definition(id, &name)
            .ok_or_else(|| Error::new(format!("damaged BTF: `{name}` is not understood")))?;
        // It cannot be told which of two types of one name is the one that a header has.
        let outer = name.split(['@', '.']).next().unwrap_or_default();
        let file = if walk.counts.get(outer).is_some_and(|&it| it > 1) { "<BTF>" } else { "BTF" };
        items.push(Item {
            name,
            file: file.to_owned(),
            line: 0,
            targets: target.into(),
            def,
            body: None,
        });
    }
    // A struct that is only declared needs no item beside its definition.
    items.extend(walk.declared_only().map(|name| Item {
        name: name.to_owned(),
        file: "<BTF>".to_owned(),
        line: 0,
        targets: target.into(),
        def: Def::Opaque,
        body: None,
    }));
    items.sort_by(|a, b| (&a.file, &a.name).cmp(&(&b.file, &b.name)));
    items.dedup_by(|a, b| a.name == b.name);

    let mut model = Model::new(None, target.into(), items)?;
    (model.headers, model.is_btf) = (Some(Default::default()), true);
    Ok(model)
}

/// BTF does not name its architecture, but its sizes and the registers in `pt_regs` tell.
fn target_of(btf: &Btf<'_>, wanted: Targets) -> Result<Target> {
    use Target::*;
    let long = btf.types.iter().find_map(|it| match it {
        (name, Kind::Integer { size, .. }) if name.matches("long").count() == 1 => {
            Some(u64::from(*size))
        }
        _ => None,
    });
    let registers = btf.types.iter().filter_map(|it| match it {
        ("pt_regs" | "user_pt_regs", Kind::Record { members, .. }) => Some(members),
        _ => None,
    });
    let hinted = registers.flatten().find_map(|it| match it.name {
        "orig_ax" => Some(&[X86_64, I686][..]),
        "pstate" => Some(&[Aarch64]),
        "uregs" => Some(&[Armv7]),
        "nip" => Some(&[Ppc64le]),
        "epc" => Some(&[Riscv64]),
        _ => None,
    });
    let fits = |it: &Target| {
        it.is_big_endian() == btf.is_big_endian
            && long.is_none_or(|size| size == it.pointer_size())
            && hinted.is_none_or(|hinted| hinted.contains(it))
    };
    match (wanted.iter().find(fits), Targets::ALL.iter().find(fits)) {
        (Some(target), _) => Ok(target),
        (None, Some(other)) => bail!("its BTF is not for {wanted}, but may be for {other}"),
        (None, None) => bail!("its BTF is for none of {}", Targets::ALL),
    }
}

struct Walk<'a> {
    btf: &'a Btf<'a>,
    target: Target,
    names: HashMap<Id, String>,
    /// How many types have each name.
    counts: HashMap<String, usize>,
    queue: Vec<(Id, String)>,
}

impl<'a> Walk<'a> {
    /// Names a struct, union or enum and has it read once. `path` names one without a name.
    fn name(&mut self, id: Id, path: &str) -> String {
        let name = self.names.entry(id).or_insert_with(|| {
            let name = match &self.btf.types[id] {
                ("", Kind::Enum { values, .. }) => {
                    format!("#{}", values.first().map_or("", |it| it.0))
                }
                ("", _) => path.to_owned(),
                (name, _) => (*name).to_owned(),
            };
            let count = self.counts.entry(name.clone()).and_modify(|it| *it += 1).or_insert(1);
            let name = if *count > 1 { format!("{name}@{count}") } else { name };
            self.queue.push((id, name.clone()));
            name
        });
        name.clone()
    }

    fn declared_only(&self) -> impl Iterator<Item = &'a str> {
        let declared = self.btf.types.iter().filter(|(_, kind)| matches!(kind, Kind::Declared));
        declared.map(|it| it.0).filter(|name| !self.counts.contains_key(*name))
    }

    fn definition(&mut self, id: Id, name: &str) -> Option<Def> {
        Some(match &self.btf.types[id].1 {
            Kind::Enum { size, is_signed, values } => {
                let repr = integer(*size, *is_signed)?;
                let member = |&(name, value): &(&str, i128)| {
                    let constant = Constant {
                        value: PerTarget::same(Integer { ty: repr, value }),
                        uses: Vec::new(),
                    };
                    Enumerator { name: name.to_owned(), line: 0, is_counted: false, constant }
                };
                Def::Enum(Enum { repr, members: values.iter().map(member).collect() })
            }
            Kind::Record { is_union, size, members } => {
                let (mut fields, mut anonymous) = (Vec::new(), 0..);
                for &Member { name: own, ty, bit, width } in members {
                    let own = if own.is_empty() {
                        format!("#{}", anonymous.next()?)
                    } else {
                        own.to_owned()
                    };
                    let bits =
                        if width == 0 { self.size(ty, 0)?.checked_mul(8)? } else { width.into() };
                    let span = PerTarget::same(Span {
                        start: bit.into(),
                        end: bits.checked_add(bit.into())?,
                    });
                    let ty = self.ty(ty, &format!("{name}.{own}"), 0)?;
                    fields.push(Field {
                        name: own,
                        line: 0,
                        ty,
                        is_bitfield: width != 0,
                        span,
                        uses: Vec::new(),
                    });
                }
                // BTF has no alignments.
                let layout = PerTarget::same(Layout { size: (*size).into(), align: 1 });
                Def::Record(Record { is_union: *is_union, layout, fields })
            }
            _ => return None,
        })
    }

    fn get(&self, id: Id, depth: usize) -> Option<&'a (&'a str, Kind<'a>)> {
        self.btf.types.get(id).filter(|_| depth <= limits::NESTING)
    }

    fn size(&self, id: Id, depth: usize) -> Option<u64> {
        match self.get(id, depth)?.1 {
            Kind::Integer { size, .. }
            | Kind::Float { size }
            | Kind::Record { size, .. }
            | Kind::Enum { size, .. } => Some(size.into()),
            Kind::Pointer(_) => Some(self.target.pointer_size()),
            Kind::Array(of, length) => self.size(of, depth + 1)?.checked_mul(length.into()),
            Kind::Typedef(inner) | Kind::Qualified { inner, .. } => self.size(inner, depth + 1),
            _ => None,
        }
    }

    /// What lies under typedefs and qualifiers, and whether one of them is `const`.
    fn bare(&self, id: Id, depth: usize) -> Option<(&'a Kind<'a>, bool)> {
        match &self.get(id, depth)?.1 {
            Kind::Typedef(inner) => self.bare(*inner, depth + 1),
            Kind::Qualified { inner, is_const } => {
                self.bare(*inner, depth + 1).map(|(it, was)| (it, was || *is_const))
            }
            other => Some((other, false)),
        }
    }

    fn ty(&mut self, id: Id, path: &str, depth: usize) -> Option<Type> {
        let (name, kind) = self.get(id, depth)?;
        let depth = depth + 1;
        Some(match *kind {
            Kind::Void => Type::Void,
            Kind::Integer { is_bool: true, .. } => Type::Scalar(Scalar::Bool),
            Kind::Integer { .. } if *name == "char" => Type::Scalar(Scalar::Char),
            Kind::Integer { is_signed, .. } if name.matches("long").count() == 1 => {
                Type::Scalar(if is_signed { Scalar::Long } else { Scalar::Ulong })
            }
            Kind::Integer { size, is_signed, .. } => Type::Scalar(integer(size, is_signed)?),
            Kind::Float { size: 4 } => Type::Scalar(Scalar::F32),
            Kind::Float { size: 8 } => Type::Scalar(Scalar::F64),
            Kind::Float { size } => {
                Type::Array { of: Box::new(Type::Scalar(Scalar::U8)), len: size.into() }
            }
            Kind::Pointer(to) => match self.bare(to, depth)? {
                (Kind::Function { .. }, _) => self.ty(to, path, depth)?,
                (_, is_const) => {
                    Type::Pointer { to: Box::new(self.ty(to, path, depth)?), is_const }
                }
            },
            Kind::Array(of, len) => {
                Type::Array { of: Box::new(self.ty(of, path, depth)?), len: len.into() }
            }
            Kind::Record { .. } => Type::Record(self.name(id, path)),
            Kind::Enum { size, is_signed, .. } if name.is_empty() => {
                Type::Scalar(integer(size, is_signed)?)
            }
            Kind::Enum { .. } => Type::Enum(self.name(id, path)),
            Kind::Declared => Type::Record((*name).to_owned()),
            Kind::Typedef(inner) => portable(name).or_else(|| self.ty(inner, path, depth))?,
            Kind::Qualified { inner, .. } => self.ty(inner, path, depth)?,
            Kind::Function { ref params, returns } => {
                let is_variadic = params.last() == Some(&0);
                let params =
                    params.iter().filter(|&&it| it != 0).map(|&it| self.ty(it, path, depth));
                let params = params.collect::<Option<_>>()?;
                Type::Function(Box::new(Signature {
                    params,
                    is_variadic,
                    returns: self.ty(returns, path, depth)?,
                }))
            }
        })
    }
}

fn integer(size: u32, is_signed: bool) -> Option<Scalar> {
    Scalar::from_name(&format!("{}{}", if is_signed { 'i' } else { 'u' }, u64::from(size) * 8))
}
