//! Which structs may not grow, from how the headers use them.

use std::collections::{HashMap, HashSet};

use super::knowledge::Topic;
use super::rule::Rule;
use super::shape::Shape;
use crate::model::{Constant, Def, Function, Model, Record, Signature, Type};
use crate::target::Target;

#[derive(Default)]
pub(super) struct Usage<'a> {
    /// The array of which each struct is the element.
    arrays: HashMap<&'a str, String>,
    /// The structs that have each struct as a member.
    holders: HashMap<&'a str, Vec<&'a str>>,
    /// The ioctls whose numbers hold each struct's size, with those numbers.
    ioctls: HashMap<&'a str, Vec<(&'a str, i128)>>,
    /// Whether every ioctl that names a struct only reads it from the kernel.
    is_only_read: HashMap<&'a str, bool>,
    /// Structs that a function takes, and those that one returns.
    taken: HashSet<&'a str>,
    returned: HashSet<&'a str>,
    /// Whether every function that takes a struct takes its size or a mask right after it.
    is_always_sized: HashMap<&'a str, bool>,
}

pub(super) fn is_ioctl(uses: &[String]) -> bool {
    // Subsystems wrap the macros: `DRM_IOWR`.
    let is_macro = |name: &String| match name.rsplit_once('_') {
        Some((subsystem, "IO")) => !subsystem.contains('_'),
        Some((_, ending)) => matches!(ending, "IOR" | "IOW" | "IOWR" | "IOC"),
        None => false,
    };
    uses.iter().any(is_macro)
}

/// The size in an ioctl's number. On POWER it has only these 13 bits.
pub(super) fn ioctl_size(number: i128) -> u64 {
    (number >> 16 & 0x1fff) as u64
}

/// Whether a struct says how large the elements of its flexible array are.
pub(super) fn states_stride(record: &Record) -> bool {
    record.fields.last().is_some_and(|it| matches!(it.ty, Type::Array { len: 0, .. }))
        && record.fields.iter().any(|it| Topic::STRIDE_MEMBER.lists(&it.name))
}

fn pointee(ty: &Type) -> Option<&str> {
    let Type::Pointer { to, .. } = ty else { return None };
    if let Type::Record(name) = &**to { Some(name) } else { None }
}

impl<'a> Usage<'a> {
    pub(super) fn new(model: &'a Model, target: Target) -> Self {
        let mut usage = Self::default();
        for item in model.items_on(target) {
            match &item.def {
                Def::Record(record) => {
                    for field in &record.fields {
                        match field.ty.element() {
                            Type::Record(_) if field.is_array() && states_stride(record) => {}
                            Type::Record(name) if field.is_array() => {
                                let owner = item.name.split('.').next().unwrap_or_default();
                                usage.arrays.insert(name, format!("`{}` in `{owner}`", field.name));
                            }
                            Type::Record(name) => {
                                usage.holders.entry(name).or_default().push(&item.name)
                            }
                            Type::Function(signature) => usage.note_call(signature),
                            _ => {}
                        }
                    }
                }
                Def::Function(function) => {
                    usage.note_call(&function.signature);
                    usage.note_sizes(function);
                    for (param, ty) in function.params.iter().zip(&function.signature.params) {
                        if let Some(name) = pointee(ty).filter(|_| param.is_array) {
                            usage
                                .arrays
                                .insert(name, format!("`{}` of `{}()`", param.name, item.name));
                        }
                    }
                }
                Def::Constant(constant) if is_ioctl(&constant.uses) => {
                    usage.note_ioctl(model, &item.name, constant, target);
                }
                _ => {}
            }
        }
        usage
    }

    /// Forgets the ioctls that have the same number in `new`. Such a number did not hold the size
    /// after all, or has been pinned to the struct's first version.
    pub(super) fn without_ioctls_kept_in(mut self, new: &Model, target: Target) -> Self {
        let ioctls = new.constants(target).filter(|it| is_ioctl(it.uses));
        let kept: HashSet<_> = ioctls.map(|it| (it.name, it.integer.value)).collect();
        self.ioctls.values_mut().for_each(|all| all.retain(|it| !kept.contains(it)));
        self
    }

    fn note_ioctl(
        &mut self,
        model: &Model,
        ioctl: &'a str,
        constant: &'a Constant,
        target: Target,
    ) {
        let number = constant.value[target].value;
        let is_sized = constant.uses.iter().any(|it| Topic::SIZED_IOCTL.lists(it));
        let only_reads = constant.uses.iter().any(|it| it.ends_with("_IOR"));
        for name in &constant.uses {
            let Some(record) = model.record(name, target) else { continue };
            *self.is_only_read.entry(name).or_insert(true) &= only_reads;
            // One that is defined on a pointer holds the pointer's size.
            if !is_sized && record.layout[target].size & 0x1fff == ioctl_size(number) {
                self.ioctls.entry(name).or_default().push((ioctl, number));
            }
        }
    }

    fn note_call(&mut self, signature: &'a Signature) {
        self.taken.extend(signature.params.iter().filter_map(pointee));
        self.returned.extend(pointee(&signature.returns));
        // `create(struct id **id)` hands one out, but `post(struct wr *wr, struct wr **bad)` does not.
        let is_taken = |name| signature.params.iter().any(|it| pointee(it) == Some(name));
        let results = signature.params.iter().filter_map(|it| match it {
            Type::Pointer { to, .. } => pointee(to),
            _ => None,
        });
        self.returned.extend(results.filter(|name| !is_taken(*name)));
    }

    /// `query(struct attr *attr, size_t attr_size)`
    fn note_sizes(&mut self, function: &'a Function) {
        let next =
            function.params.iter().zip(&function.signature.params).skip(1).map(Some).chain([None]);
        for (ty, next) in function.signature.params.iter().zip(next) {
            let is_size = next.is_some_and(|(it, ty)| {
                matches!(ty, Type::Scalar(_)) && Topic::SIZE_PARAMETER.lists(&it.name)
            });
            if let Some(name) = pointee(ty) {
                *self.is_always_sized.entry(name).or_insert(true) &= is_size;
            }
        }
    }

    /// Whether the library can tell which members a caller knows.
    pub(super) fn is_extensible(&self, shape: &Shape<'_>) -> bool {
        Topic::EXTENSIBLE.lists(shape.name())
            || shape.members.iter().any(|it| Topic::MASK_MEMBER.lists(&it.path))
            || has_own_size(shape)
            || self.is_always_sized.get(shape.name()) == Some(&true)
    }

    /// Whether only the kernel or the library writes it, so that its padding holds no leftovers.
    pub(super) fn is_reply(&self, shape: &Shape<'_>) -> bool {
        shape.is_reply()
            || self.is_only_read.get(shape.name()) == Some(&true)
                && !self.holders.contains_key(shape.name())
    }

    /// Whether a struct is a member of others, none of which grew with it.
    pub(super) fn has_room_for(&self, old: &Shape<'_>, new: &Shape<'_>) -> bool {
        let size = |shape: &Shape<'_>, name| {
            shape.model.record(name, shape.target).map(|it| it.layout[shape.target].size)
        };
        self.holders
            .get(old.name())
            .is_some_and(|all| all.iter().all(|it| size(old, it) == size(new, it)))
    }

    /// The rule that growth of this struct breaks, and why.
    pub(super) fn forbids_growth(&self, old: &Shape<'_>) -> Option<(Rule, String)> {
        let name = old.name();
        if let Some(array) = self.arrays.get(name) {
            return Some((Rule::StrideChanged, format!("it is the element of the array {array}")));
        }
        let says_its_size =
            old.members.first().is_some_and(|it| it.path != "length") && has_own_size(old);
        if Topic::STRIDED.lists(name) && !says_its_size {
            return Some((Rule::StrideChanged, "it is an entry of a ring or array".to_owned()));
        }
        let reason = if let Some((ioctl, _)) = self.ioctls.get(name).and_then(|it| it.last()) {
            format!("its size is part of the ioctl number `{ioctl}`")
        } else if Topic::FOLLOWED.lists(name) {
            "a payload follows it".to_owned()
        } else if self.is_allocated_by_callers(old) && !self.is_extensible(old) {
            "callers allocate it, and pass neither a mask nor its size".to_owned()
        } else {
            return None;
        };
        Some((Rule::FixedStructGrew, reason))
    }

    pub(super) fn is_allocated_by_callers(&self, shape: &Shape<'_>) -> bool {
        !shape.is_kernel()
            && self.taken.contains(shape.name())
            && !self.returned.contains(shape.name())
    }
}

/// Whether it opens with its own size. A later `size`, or one beside an address, is a buffer's.
pub(super) fn has_own_size(shape: &Shape<'_>) -> bool {
    let is_plain = |name: &str| matches!(name, "size" | "length");
    let has_buffer = shape.members.iter().any(|it| {
        matches!(it.field.ty, Type::Pointer { .. })
            || ["addr", "buf", "offset"].iter().any(|word| it.path.contains(word))
    });
    let mut opening = shape.members.iter().take(2).map(|it| it.path.as_str());
    opening.any(|name| {
        Topic::SIZE_MEMBER.lists(name)
            && !(is_plain(name) && has_buffer && shape.members[0].path != name)
    })
}
