//! The notation of `mlx5_ifc.h`, in which `u8 name[N]` is a field of N bits. The offsets that the C
//! compiler gives in bytes are therefore offsets in bits, counted from the top of the first byte.

use super::{Field, Item, Model, Record, Scalar, Type};
use crate::target::Target;

/// `qpc` for `mlx5_ifc_qpc_bits`, and `qpc.inner` for an unnamed struct in that.
pub(crate) fn bit_layout_name(c_name: &str) -> Option<String> {
    let name = c_name.strip_prefix("mlx5_ifc_")?;
    let (outer, inner) = name.split_at(name.find('.').unwrap_or(name.len()));
    let digit_guard = if outer.starts_with(|it: char| it.is_ascii_digit()) { "_" } else { "" };
    Some(format!("{digit_guard}{}{inner}", outer.strip_suffix("_bits").unwrap_or(outer)))
}

pub(crate) struct BitLayout<'a> {
    pub(crate) bits: u64,
    /// Without padding and flexible tails. The members of an anonymous union stand in its place.
    pub(crate) fields: Vec<BitField<'a>>,
    /// Where the header contradicts itself, or a field can have no accessor.
    pub(crate) oddities: Vec<String>,
}

pub(crate) struct BitField<'a> {
    pub(crate) name: &'a str,
    pub(crate) start: u64,
    pub(crate) bits: u64,
    pub(crate) content: Content<'a>,
}

pub(crate) enum Content<'a> {
    Number,
    Bytes,
    /// Another layout, by its C name, in arrays of these lengths.
    Nested(&'a str, Vec<u64>),
}

impl Model {
    pub(crate) fn has_bit_layouts(&self) -> bool {
        self.items
            .iter()
            .any(|item| item.record().is_some() && bit_layout_name(&item.name).is_some())
    }

    /// One line for each `reserved_at_` name in a bit layout of `mlx5_ifc.h` that disagrees with its
    /// offset, and for each field there that can have no accessor.
    pub fn bit_layout_oddities(&self) -> Vec<String> {
        let lines = |item: &Item| {
            let layout = self.bit_layout(item, item.targets.first()?)?;
            let name = bit_layout_name(&item.name)?;
            Some(layout.oddities.into_iter().map(move |it| format!("{name}: {it}")))
        };
        // Those of an anonymous member are told of the layout that holds it.
        self.items.iter().filter(|it| !it.name.contains('#')).filter_map(lines).flatten().collect()
    }

    pub(crate) fn bit_layout<'a>(
        &'a self,
        item: &'a Item,
        target: Target,
    ) -> Option<BitLayout<'a>> {
        let record = item.record().filter(|_| bit_layout_name(&item.name).is_some())?;
        let bits = record.layout[target].size;
        let mut layout = BitLayout { bits, fields: Vec::new(), oddities: Vec::new() };
        self.add_bit_fields(record, 0, target, &mut layout);
        Some(layout)
    }

    fn add_bit_fields<'a>(
        &'a self,
        record: &'a Record,
        base: u64,
        target: Target,
        layout: &mut BitLayout<'a>,
    ) {
        for field in &record.fields {
            let (name, span) = (field.name.as_str(), field.span[target]);
            let (start, bits) = (base + span.offset(), span.size());
            if let (true, Type::Record(inner)) = (field.is_anonymous(), &field.ty)
                && let Some(inner) = self.record(inner, target)
            {
                self.add_bit_fields(inner, start, target, layout);
            } else if let Some(claim) = name.strip_prefix("reserved_at_") {
                if u64::from_str_radix(claim, 16) != Ok(start) {
                    layout.oddities.push(format!("`{name}` is at {start:#x}"));
                }
            } else if bits > 0 {
                match self.content(field, start, target) {
                    Ok(content) => layout.fields.push(BitField { name, start, bits, content }),
                    Err(cause) => {
                        layout.oddities.push(format!("`{name}` has no accessor: {cause}"))
                    }
                }
            }
        }
    }

    fn content<'a>(
        &self,
        field: &'a Field,
        start: u64,
        target: Target,
    ) -> Result<Content<'a>, &'static str> {
        let (mut lengths, mut ty) = (Vec::new(), &field.ty);
        while let Type::Array { of, len } = ty {
            lengths.push(*len);
            ty = of;
        }
        let bits = field.span[target].size();
        let (content, unit) = match ty {
            _ if field.is_bitfield => return Err("it is a bitfield of C"),
            Type::Scalar(Scalar::U8) if lengths.len() <= 1 && bits <= 64 => {
                return Ok(Content::Number);
            }
            Type::Scalar(Scalar::U8) => (Content::Bytes, bits),
            Type::Record(name) if bit_layout_name(name).is_some() => {
                (Content::Nested(name, lengths), self.layout(ty, target).map_or(0, |it| it.size))
            }
            _ => return Err("it is neither of `u8` nor a bit layout"),
        };
        let is_whole = start.is_multiple_of(8) && unit.is_multiple_of(8);
        is_whole.then_some(content).ok_or("it does not fill whole bytes")
    }
}
