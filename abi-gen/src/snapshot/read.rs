//! Snapshot to model.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Split;

use super::{FORMAT, MAGIC, STATES, Word, checksum, significant_lines};
use crate::error::{Error, Result, bail};
use crate::model::{
    Body, BodyKind, Constant, Def, Enum, Enumerator, Field, Function, HeaderFacts, Item, Model,
    Param, Record, Scalar, Symbol, Type,
};
use crate::target::{PerTarget, Targets};

impl Model {
    /// Reads what [`to_snapshot`](Self::to_snapshot) wrote.
    ///
    /// # Errors
    /// The text is no snapshot, is damaged, or has a newer format.
    pub fn from_snapshot(text: &str) -> Result<Self> {
        let lines: Vec<_> = significant_lines(text.trim_start_matches('\u{feff}')).collect();
        let format = lines.first().and_then(|(_, line)| line.strip_prefix(MAGIC));
        let format = match format.map(|format| format.trim().parse::<u32>()) {
            Some(Ok(known @ 1..=FORMAT)) => known,
            Some(Ok(newer)) if newer > FORMAT => bail!(
                "snapshot format {newer} is newer than format {FORMAT}, which this abi-gen reads; \
                 update abi-gen"
            ),
            _ => bail!("not a snapshot: its first line is not `{MAGIC}` and a format"),
        };
        let (body, end) = lines.split_at(lines.len() - 1);
        let Some(stated) = end[0].1.strip_prefix("end ") else {
            bail!("damaged snapshot: its last line is not the `end` line");
        };

        let mut reader = Reader { headers: (format > 1).then(BTreeMap::new), ..Reader::default() };
        for (number, line) in body.iter().skip(1) {
            if reader.line(line).is_none() {
                bail!("damaged snapshot: line {number} is not understood");
            }
        }
        if stated != checksum(body.iter().map(|&(_, line)| line)) {
            bail!("damaged snapshot: its checksum does not match its text");
        }
        let mut model = Self::new(reader.title, reader.measured, reader.items)
            .map_err(|fault| Error::new(format!("damaged snapshot: {fault}")))?;
        (model.headers, model.symbols, model.notes) =
            (reader.headers, reader.symbols, reader.notes);
        model.is_btf = reader.is_btf;
        Ok(model)
    }
}

#[derive(Default)]
struct Reader {
    title: Option<String>,
    measured: Targets,
    file: String,
    targets: Targets,
    items: Vec<Item>,
    headers: Option<BTreeMap<String, HeaderFacts>>,
    last_header: String,
    symbols: Vec<Symbol>,
    notes: Vec<String>,
    is_btf: bool,
}

impl Reader {
    fn line(&mut self, line: &str) -> Option<()> {
        let (keyword, rest) = line.split_once(' ').unwrap_or((line, ""));
        match keyword {
            "title" => self.title = Some(rest.to_owned()),
            "file" => self.file = rest.to_owned(),
            "btf" => self.is_btf = true,
            "on" => self.targets = rest.parse().ok()?,
            "targets" => {
                self.measured = rest.parse().ok()?;
                self.targets = self.measured;
            }
            "header" | "fault" | "body" | "symbol" | "note" => self.coverage(keyword, rest)?,
            _ => {
                let mut words = Words(rest.split(' ').peekable());
                self.fact(keyword, &mut words)?;
                return words.0.next().is_none().then_some(());
            }
        }
        Some(())
    }

    fn coverage(&mut self, keyword: &str, text: &str) -> Option<()> {
        let headers = self.headers.as_mut()?;
        let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
        let digest = u64::from_str_radix(first, 16).ok();
        match keyword {
            "header" => {
                let [state, targets, name] = rest.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                    return None;
                };
                let state = STATES.iter().find(|(_, word)| *word == state)?.0;
                let targets = if targets == "all" { Targets::ALL } else { targets.parse().ok()? };
                self.last_header = name.to_owned();
                let facts = HeaderFacts { digest: digest?, state, targets, faults: Vec::new() };
                headers.insert(name.to_owned(), facts);
            }
            "fault" => headers
                .get_mut(&self.last_header)?
                .faults
                .push((first.parse().ok()?, rest.to_owned())),
            "body" => {
                let kind = match rest {
                    "inline" => BodyKind::Inline,
                    "parameters" => BodyKind::Parameters,
                    "variable" => BodyKind::Variable,
                    "unevaluated" => BodyKind::Unevaluated,
                    _ => BodyKind::Lacks(rest.strip_prefix("lacks ")?.to_owned()),
                };
                self.items.last_mut()?.body = Some(Body { digest: digest?, kind });
            }
            "symbol" => {
                let ((name, version), (line, script)) =
                    first.split_once('@').zip(rest.split_once(' '))?;
                let [script, version, name] = [script, version, name].map(str::to_owned);
                self.symbols.push(Symbol { script, line: line.parse().ok()?, version, name });
            }
            _ => self.notes.push(text.to_owned()),
        }
        Some(())
    }

    fn fact(&mut self, keyword: &str, words: &mut Words<'_>) -> Option<()> {
        let name = words.next()?.to_owned();
        let line = words.next()?.parse().ok()?;
        let def = match keyword {
            "field" | "bits" => {
                let Def::Record(record) = &mut self.items.last_mut()?.def else { return None };
                let (ty, span, uses) = (words.ty()?, words.values()?, words.names());
                let is_bitfield = keyword == "bits";
                record.fields.push(Field { name, line, ty, is_bitfield, span, uses });
                return Some(());
            }
            "is" | "next" => {
                let Def::Enum(parent) = &mut self.items.last_mut()?.def else { return None };
                let (is_counted, constant) = (keyword == "next", words.constant()?);
                parent.members.push(Enumerator { name, line, is_counted, constant });
                return Some(());
            }
            "struct" | "union" => Def::Record(Record {
                is_union: keyword == "union",
                layout: words.values()?,
                fields: Vec::new(),
            }),
            "enum" => Def::Enum(Enum { repr: Scalar::from_name(words.next()?)?, members: vec![] }),
            "opaque" => Def::Opaque,
            "const" => Def::Constant(words.constant()?),
            "text" => {
                let text = words.next()?.strip_prefix('"')?.strip_suffix('"')?;
                let text = text.replace("%0A", "\n").replace("%0D", "\r");
                Def::Text(text.replace("%20", " ").replace("%25", "%"))
            }
            "macro" => Def::Macro,
            "alias" => Def::Alias(words.ty()?),
            "function" | "inline" => {
                let Type::Function(signature) = words.ty()? else { return None };
                let params = words.names().into_iter().map(|name| Param {
                    is_array: name.ends_with("[]"),
                    name: name.trim_end_matches("[]").to_owned(),
                });
                let (params, is_inline) = (params.collect(), keyword == "inline");
                Def::Function(Function { signature: *signature, params, is_inline })
            }
            _ => return None,
        };
        let (file, targets) = (self.file.clone(), self.targets);
        self.items.push(Item { name, file, line, targets, def, body: None });
        Some(())
    }
}

struct Words<'a>(Peekable<Split<'a, char>>);

impl<'a> Words<'a> {
    fn next(&mut self) -> Option<&'a str> {
        self.0.next()
    }

    fn ty(&mut self) -> Option<Type> {
        Type::parse(self.next()?)
    }

    fn values<T: Word>(&mut self) -> Option<PerTarget<T>> {
        let mut values = PerTarget::same(T::read(self.next()?)?);
        while let Some(exception) = self.0.next_if(|word| !word.starts_with('(')) {
            let (targets, value) = exception.split_once('=')?;
            for target in targets.parse::<Targets>().ok()?.iter() {
                values[target] = T::read(value)?;
            }
        }
        Some(values)
    }

    fn names(&mut self) -> Vec<String> {
        let list = self.0.next_if(|word| word.starts_with('('));
        let names = list.into_iter().flat_map(|list| list.trim_matches(['(', ')']).split(','));
        names.map(str::to_owned).collect()
    }

    fn constant(&mut self) -> Option<Constant> {
        Some(Constant { value: self.values()?, uses: self.names() })
    }
}
