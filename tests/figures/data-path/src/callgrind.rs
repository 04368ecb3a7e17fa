//! Reading callgrind's counts, and finding the locked instructions and the fences among them.

use std::collections::HashMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::table::Measure;

/// The options with which a dump has a line for each instruction, and no abbreviations.
pub(crate) const PLAIN_DUMPS: [&str; 4] =
    ["--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no"];

/// The first-level caches of most x86-64 servers, whatever this machine has.
pub(crate) const CACHES: [&str; 4] =
    ["--cache-sim=yes", "--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"];

/// The locked instructions and the fences of each program or library, by their addresses.
#[derive(Default)]
pub(crate) struct Disassemblies(HashMap<String, HashMap<u64, Measure>>);

/// What an instruction counts as, from its text in AT&T syntax.
fn classify(text: &str) -> Option<Measure> {
    let is_locked = text.starts_with("lock ") || text.starts_with("xchg") && text.contains('(');
    let is_fence = text.get(1..).is_some_and(|rest| rest.starts_with("fence"));
    is_locked.then_some(Measure::Locked).or(is_fence.then_some(Measure::Fences))
}

impl Disassemblies {
    fn of(&mut self, object: &str) -> Result<&HashMap<u64, Measure>> {
        if !self.0.contains_key(object) {
            let output =
                Command::new("objdump").args(["-d", "--no-show-raw-insn", object]).output()?;
            ensure!(output.status.success(), "objdump cannot read {object}");
            let found = str::from_utf8(&output.stdout)?.lines().filter_map(|line| {
                let (address, text) = line.trim_start().split_once(":\t")?;
                Some((u64::from_str_radix(address, 16).ok()?, classify(text)?))
            });
            self.0.insert(object.to_owned(), found.collect());
        }
        Ok(&self.0[object])
    }

    /// Adds up a dump.
    pub(crate) fn totals(&mut self, dump: &str) -> Result<HashMap<Measure, f64>> {
        let mut totals = HashMap::from([(Measure::Locked, 0.0), (Measure::Fences, 0.0)]);
        let words = |key| dump.lines().find_map(|line| line.strip_prefix(key)).context(key);
        let mut counts = words("totals:")?.split_whitespace();
        for event in words("events:")?.split_whitespace() {
            // Zeros at the end are left out.
            let count: f64 = counts.next().unwrap_or("0").parse()?;
            let measure = match event {
                "Ir" => Measure::Instructions,
                "I1mr" => Measure::CodeMisses,
                "D1mr" | "D1mw" => Measure::DataMisses,
                _ => continue,
            };
            *totals.entry(measure).or_default() += count;
        }
        let mut object = "";
        for line in dump.lines() {
            object = line.strip_prefix("ob=").unwrap_or(object);
            let Some((address, counts)) = line.strip_prefix("0x").and_then(|it| it.split_once(' '))
            else {
                continue;
            };
            // A call's line has the cost of all that it calls, but a call is neither of our kinds.
            if let Some(&measure) = self.of(object)?.get(&u64::from_str_radix(address, 16)?) {
                let count: f64 = counts.split(' ').next().unwrap_or("0").parse()?;
                *totals.entry(measure).or_default() += count;
            }
        }
        Ok(totals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exchange_is_locked_only_with_memory() {
        let is = |text, measure| classify(text) == measure;
        assert!(is("xchg   %rax,0x40(%r8)", Some(Measure::Locked)) && is("xchg   %ax,%ax", None));
        assert!(is("lock decl (%rdi)", Some(Measure::Locked)));
        assert!(is("sfence", Some(Measure::Fences)) && is("mov    %rax,(%rdi)", None));
    }
}
