//! The snapshot format: a model as text, one fact a line. `docs/generator.md` describes it.

mod read;
mod write;

use crate::digest::Digest;
use crate::limits;
use crate::model::{HeaderState, Integer, Layout, Scalar, Span};

pub(crate) const MAGIC: &str = "abi-snapshot";
/// Format 2 adds what a model says about its own limits. One that says nothing is written as 1.
const FORMAT: u32 = 2;

const STATES: [(HeaderState, &str); 4] = [
    (HeaderState::Read, "read"),
    (HeaderState::Unaffected, "unaffected"),
    (HeaderState::NotChosen, "not-chosen"),
    (HeaderState::Unused, "unused"),
];

/// A value that may differ between targets, as one word.
trait Word: Copy + PartialEq {
    fn write(self) -> String;
    fn read(word: &str) -> Option<Self>;
}

/// `24/8`
impl Word for Layout {
    fn write(self) -> String {
        format!("{}/{}", self.size, self.align)
    }

    fn read(word: &str) -> Option<Self> {
        let (size, align) = word.split_once('/')?;
        Some(Self { size: size.parse().ok()?, align: align.parse().ok()? })
    }
}

/// `20+4` in bytes, or `161b3` in bits.
impl Word for Span {
    fn write(self) -> String {
        if self.is_whole_bytes() {
            format!("{}+{}", self.offset(), self.size())
        } else {
            format!("{}b{}", self.start, self.bits())
        }
    }

    fn read(word: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().filter(|&n| n <= limits::RECORD_BYTES * 8);
        if let Some((offset, size)) = word.split_once('+') {
            return Some(Self::bytes(number(offset)?, number(size)?));
        }
        let (start, bits) = word.split_once('b')?;
        Some(Self { start: 0, end: number(bits)? }.shifted(number(start)?))
    }
}

/// `u32:7`
impl Word for Integer {
    fn write(self) -> String {
        format!("{}:{}", self.ty.name(), self.value)
    }

    fn read(word: &str) -> Option<Self> {
        let (ty, value) = word.split_once(':')?;
        let range = i128::from(i64::MIN)..=i128::from(u64::MAX);
        let value = value.parse().ok().filter(|value| range.contains(value))?;
        Some(Self { ty: Scalar::from_name(ty)?, value })
    }
}

/// FNV-1a over the lines, so that a change of line endings is no damage.
fn checksum<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    format!("{:016x}", lines.fold(Digest::EMPTY, |digest, line| digest.add(line.as_bytes())).0)
}

/// The lines that carry facts.
fn significant_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}
