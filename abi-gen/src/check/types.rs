//! What a change of type means for bytes that stay where they are.

use crate::model::{Model, Scalar, Signature, Type, c_name};
use crate::target::Target;

/// Least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    None,
    /// Only the C type differs.
    Spelling,
    ByteOrder,
    /// The same bytes give another value.
    Meaning,
}

pub(super) fn is_big_endian(scalar: Scalar, target: Target) -> bool {
    match scalar {
        Scalar::Be16 | Scalar::Be32 | Scalar::Be64 => true,
        _ => !scalar.has_byte_order() && target.is_big_endian(),
    }
}

pub(super) struct Types<'a> {
    pub(super) old: &'a Model,
    pub(super) new: &'a Model,
    pub(super) target: Target,
}

impl Types<'_> {
    /// Compares two types of the same size, or arrays with elements of the same size.
    pub(super) fn compare(&self, old: &Type, new: &Type) -> Change {
        match (old, new) {
            _ if old == new => Change::None,
            (Type::Array { of: old, .. }, Type::Array { of: new, .. }) => self.compare(old, new),
            // Bytes are a view of anything.
            (Type::Array { of, .. }, other) | (other, Type::Array { of, .. }) => match &**of {
                Type::Scalar(Scalar::U8 | Scalar::I8 | Scalar::Char) => Change::Spelling,
                _ if matches!(other, Type::Record(_)) => Change::Spelling,
                _ if [old, new].iter().any(|it| matches!(it, Type::Array { len: 1, .. })) => {
                    self.compare(old.element(), new.element()).max(Change::Spelling)
                }
                _ => Change::Meaning,
            },
            (Type::Scalar(old), Type::Scalar(new)) => self.scalars(*old, *new),
            // C converts between an enum and its integer silently.
            (Type::Enum(_), Type::Scalar(it)) | (Type::Scalar(it), Type::Enum(_)) => {
                let plain = self.scalars(Scalar::U32, *it);
                if plain > Change::Spelling || it.has_byte_order() { plain } else { Change::None }
            }
            (Type::Function(old), Type::Function(new)) => self.signatures(old, new),
            (Type::Pointer { to: old, .. }, Type::Pointer { to: new, .. }) => {
                match (&**old, &**new) {
                    (Type::Scalar(a), Type::Scalar(b))
                        if a.size(self.target) != b.size(self.target) =>
                    {
                        Change::Meaning
                    }
                    (Type::Scalar(a), Type::Scalar(b)) => {
                        self.scalars(*a, *b).max(Change::Spelling)
                    }
                    _ => Change::Spelling,
                }
            }
            // An unnamed struct takes its name from its member, and its own members are compared.
            (Type::Record(old), Type::Record(new)) if old.contains('.') && new.contains('.') => {
                Change::None
            }
            (Type::Record(old), Type::Record(new)) | (Type::Enum(old), Type::Enum(new))
                if c_name(old) == c_name(new) =>
            {
                Change::None
            }
            _ => Change::Spelling,
        }
    }

    fn scalars(&self, old: Scalar, new: Scalar) -> Change {
        let is_float = |it| matches!(it, Scalar::F32 | Scalar::F64);
        let kind = |it: Scalar| (it.is_signed(), it.has_byte_order(), it == Scalar::Bool);
        if is_float(old) != is_float(new) {
            Change::Meaning
        } else if is_big_endian(old, self.target) != is_big_endian(new, self.target) {
            Change::ByteOrder
        } else if kind(old) != kind(new) {
            Change::Spelling
        } else {
            Change::None
        }
    }

    pub(super) fn signatures(&self, old: &Signature, new: &Signature) -> Change {
        if (old.params.len(), old.is_variadic) != (new.params.len(), new.is_variadic) {
            return Change::Meaning;
        }
        let compare = |old: &Type, new: &Type| {
            let size = |model: &Model, ty| model.layout(ty, self.target).map(|it| it.size);
            if size(self.old, old) == size(self.new, new) {
                self.compare(old, new)
            } else {
                Change::Meaning
            }
        };
        // Old callers ignore a result that is new.
        let returns = match (&old.returns, &new.returns) {
            (Type::Void, Type::Scalar(_) | Type::Enum(_) | Type::Pointer { .. }) => {
                Change::Spelling
            }
            (old, new) => compare(old, new),
        };
        old.params
            .iter()
            .zip(&new.params)
            .map(|(old, new)| compare(old, new))
            .fold(returns, Change::max)
    }
}
