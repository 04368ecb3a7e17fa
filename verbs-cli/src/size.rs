//! Sizes as every command reads them: a number of bytes, or of K, M or G, which are powers of 1024.

const UNITS: [(char, u32); 3] = [('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];

/// Reads a size from `least` to `most`.
pub(crate) fn within(least: u32, most: u32) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| {
        let upper = text.trim().to_ascii_uppercase();
        let with_unit =
            UNITS.iter().find_map(|&(letter, unit)| Some((upper.strip_suffix(letter)?, unit)));
        let (digits, unit) = with_unit.unwrap_or((&upper, 1));
        let bytes = number(digits).and_then(|number| number.checked_mul(unit));
        bytes.filter(|bytes| (least..=most).contains(bytes)).ok_or_else(|| {
            format!("{text:?} is not a size from {least} to {}, such as 100 or 4K", spelt(most))
        })
    }
}

/// A number in decimal, or in hexadecimal after `0x`.
pub(crate) fn number(text: &str) -> Option<u32> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn spelt(bytes: u32) -> String {
    let whole = UNITS.iter().find(|(_, unit)| bytes.is_multiple_of(*unit));
    whole.map_or(bytes.to_string(), |(letter, unit)| format!("{}{letter}", bytes / unit))
}
