//! Model to snapshot.

use super::{FORMAT, MAGIC, STATES, Word, checksum, significant_lines};
use crate::model::{Body, BodyKind, Constant, Def, Item, Model, Symbol};
use crate::target::{PerTarget, Targets};

impl Model {
    /// The model in the snapshot format. Equal headers give equal text.
    pub fn to_snapshot(&self) -> String {
        let format = if self.headers.is_some() { FORMAT } else { 1 };
        let mut lines = vec![format!("{MAGIC} {format}")];
        lines.extend(self.title.as_ref().map(|title| format!("title {title}")));
        lines.push(format!("targets {}", self.targets));
        let (mut file, mut targets) = ("", self.targets);
        for item in &self.items {
            if item.file != file {
                file = &item.file;
                lines.push(format!("\nfile {file}"));
            }
            if item.targets != targets {
                targets = item.targets;
                lines.push(format!("on {targets}"));
            }
            write_item(item, &mut lines);
            lines.extend(item.body.as_ref().map(body));
        }
        self.write_coverage(&mut lines);
        let text = lines.join("\n");
        format!("{text}\n\nend {}\n", checksum(significant_lines(&text).map(|(_, line)| line)))
    }

    fn write_coverage(&self, lines: &mut Vec<String>) {
        let one_line = |text: &str| text.replace(char::is_control, " ");
        lines.extend(self.headers.is_some().then(String::new));
        for (name, it) in self.headers.iter().flatten() {
            let state = STATES.iter().find(|(state, _)| *state == it.state).map_or("", |it| it.1);
            let targets =
                if it.targets == Targets::ALL { "all".to_owned() } else { it.targets.to_string() };
            lines.push(format!("header {:016x} {state} {targets} {}", it.digest, one_line(name)));
            lines.extend(
                it.faults.iter().map(|(on, fault)| format!(" fault {on} {}", one_line(fault))),
            );
        }
        for Symbol { script, line, version, name } in &self.symbols {
            lines.push(format!("symbol {name}@{version} {line} {}", one_line(script)));
        }
        lines.extend(self.is_btf.then(|| "btf".to_owned()));
        lines.extend(self.notes.iter().map(|note| format!("note {}", one_line(note))));
    }
}

fn body(body: &Body) -> String {
    let kind = match &body.kind {
        BodyKind::Inline => "inline".to_owned(),
        BodyKind::Parameters => "parameters".to_owned(),
        BodyKind::Variable => "variable".to_owned(),
        BodyKind::Unevaluated => "unevaluated".to_owned(),
        BodyKind::Lacks(name) => format!("lacks {name}"),
    };
    format!(" body {:016x} {kind}", body.digest)
}

fn write_item(item: &Item, lines: &mut Vec<String>) {
    let Item { name, line, targets, .. } = item;
    let constant = |it: &Constant| format!("{}{}", values(&it.value, *targets), uses(&it.uses));
    match &item.def {
        Def::Record(record) => {
            let layout = values(&record.layout, *targets);
            lines.push(format!("{} {name} {line} {layout}", record.keyword()));
            for field in &record.fields {
                let keyword = if field.is_bitfield { "bits" } else { "field" };
                let (span, uses) = (values(&field.span, *targets), uses(&field.uses));
                lines.push(format!(
                    " {keyword} {} {} {} {span}{uses}",
                    field.name, field.line, field.ty
                ));
            }
        }
        Def::Enum(enumeration) => {
            lines.push(format!("enum {name} {line} {}", enumeration.repr.name()));
            for it in &enumeration.members {
                let keyword = if it.is_counted { "next" } else { "is" };
                lines.push(format!(
                    " {keyword} {} {} {}",
                    it.name,
                    it.line,
                    constant(&it.constant)
                ));
            }
        }
        Def::Opaque => lines.push(format!("opaque {name} {line}")),
        Def::Constant(it) => lines.push(format!("const {name} {line} {}", constant(it))),
        Def::Text(text) => {
            let escaped = text.replace('%', "%25").replace(' ', "%20");
            let escaped = escaped.replace('\n', "%0A").replace('\r', "%0D");
            lines.push(format!("text {name} {line} \"{escaped}\""));
        }
        Def::Macro => lines.push(format!("macro {name} {line}")),
        Def::Alias(ty) => lines.push(format!("alias {name} {line} {ty}")),
        Def::Function(it) => {
            let keyword = if it.is_inline { "inline" } else { "function" };
            let params =
                it.params.iter().map(|it| it.name.clone() + if it.is_array { "[]" } else { "" });
            let params = uses(&params.collect::<Vec<_>>());
            lines.push(format!("{keyword} {name} {line} {}{params}", it.signature));
        }
    }
}

/// The first target's value, then the exceptions: `24/8 i686=24/4`.
fn values<T: Word>(values: &PerTarget<T>, targets: Targets) -> String {
    let groups = targets.group_by(|target| values[target]).into_iter().enumerate();
    let words = groups.map(|(position, (targets, value))| match position {
        0 => value.write(),
        _ => format!("{targets}={}", value.write()),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn uses(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!(" ({})", names.join(",")) }
}
