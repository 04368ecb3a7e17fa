//! Which structs may not grow, from how the headers use them.

use std::collections::{HashMap, HashSet};

use super::knowledge::Topic;
use super::rule::Rule;
use super::shape::Shape;
use crate::model::{Def, Function, Model, Signature, Type};
use crate::target::Target;

#[derive(Default)]
pub(super) struct Usage<'a> {
    /// The array of which each struct is the element.
    arrays: HashMap<&'a str, String>,
    /// The structs that have each struct as a member.
    holders: HashMap<&'a str, Vec<&'a str>>,
    /// The ioctl whose number holds each struct's size.
    ioctls: HashMap<&'a str, &'a str>,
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
                    let size = ioctl_size(constant.value[target].value);
                    let is_sized = constant.uses.iter().any(|it| Topic::SizedIoctl.lists(it));
                    // One that is defined on a pointer holds the pointer's size.
                    let is_held = |name: &&String| {
                        model
                            .record(name, target)
                            .is_some_and(|it| it.layout[target].size & 0x1fff == size)
                    };
                    let held = constant.uses.iter().filter(|name| !is_sized && is_held(name));
                    usage.ioctls.extend(held.map(|name| (name.as_str(), item.name.as_str())));
                }
                _ => {}
            }
        }
        usage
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
                matches!(ty, Type::Scalar(_)) && Topic::SizeParameter.lists(&it.name)
            });
            if let Some(name) = pointee(ty) {
                *self.is_always_sized.entry(name).or_insert(true) &= is_size;
            }
        }
    }

    /// Whether the library can tell which members a caller knows.
    pub(super) fn is_extensible(&self, shape: &Shape<'_>) -> bool {
        Topic::Extensible.lists(shape.name())
            || shape.members.iter().any(|it| Topic::MaskMember.lists(&it.path))
            || has_own_size(shape)
            || self.is_always_sized.get(shape.name()) == Some(&true)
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
        if Topic::Strided.lists(name) {
            return Some((Rule::StrideChanged, "it is an entry of a ring or array".to_owned()));
        }
        let reason = if let Some(ioctl) = self.ioctls.get(name) {
            format!("its size is part of the ioctl number `{ioctl}`")
        } else if Topic::Followed.lists(name) {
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
        Topic::SizeMember.lists(name)
            && !(is_plain(name) && has_buffer && shape.members[0].path != name)
    })
}
