//! Which structs may not grow, from how the headers use them.

use std::collections::{HashMap, HashSet};

use super::knowledge::Topic;
use super::rule::Rule;
use super::shape::Shape;
use crate::model::{Def, Model, Signature, Type};
use crate::target::Target;

#[derive(Default)]
pub(super) struct Usage<'a> {
    /// The array of which each struct is the element.
    arrays: HashMap<&'a str, String>,
    /// The ioctl whose number holds each struct's size.
    ioctls: HashMap<&'a str, &'a str>,
    /// Structs that a function takes, and those that one returns.
    taken: HashSet<&'a str>,
    returned: HashSet<&'a str>,
}

pub(super) fn is_ioctl(uses: &[String]) -> bool {
    uses.iter().any(|name| matches!(name.as_str(), "_IO" | "_IOR" | "_IOW" | "_IOWR" | "_IOC"))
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
                            Type::Function(signature) => usage.note_call(signature),
                            _ => {}
                        }
                    }
                }
                Def::Function(function) => {
                    usage.note_call(&function.signature);
                    for (param, ty) in function.params.iter().zip(&function.signature.params) {
                        if let Some(name) = pointee(ty).filter(|_| param.is_array) {
                            usage
                                .arrays
                                .insert(name, format!("`{}` of `{}()`", param.name, item.name));
                        }
                    }
                }
                Def::Constant(constant) if is_ioctl(&constant.uses) => {
                    usage.ioctls.extend(
                        constant.uses.iter().map(|name| (name.as_str(), item.name.as_str())),
                    );
                }
                _ => {}
            }
        }
        usage
    }

    fn note_call(&mut self, signature: &'a Signature) {
        self.taken.extend(signature.params.iter().filter_map(pointee));
        self.returned.extend(pointee(&signature.returns));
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
        } else if self.is_allocated_by_callers(old) && !is_extensible(old) {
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

/// Whether the library can tell which members a caller knows.
pub(super) fn is_extensible(shape: &Shape<'_>) -> bool {
    Topic::Extensible.lists(shape.name())
        || shape.members.iter().any(|it| Topic::MaskMember.lists(&it.path))
}
