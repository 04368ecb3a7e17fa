//! The `abi-gen` command.

mod args;
mod guard;
mod output;
mod progress;

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use abi_gen::{
    AllowList, Generator, History, Listing, Model, RELEASES, Report, Rule, Source, Target, Targets,
    Verdict,
};
use args::{Check, Command, Reading, ReportFormat, ViewFormat};
use clap::{CommandFactory, Parser};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let command = Command::parse();
    let guarded = || guard::run()?.map_or_else(|| run(command), Ok);
    guarded().unwrap_or_else(|cause| {
        progress::clear();
        // If this cannot be written either, there is nobody to tell.
        let _ = writeln!(io::stderr(), "abi-gen: {cause}");
        ExitCode::from(2)
    })
}

fn run(command: Command) -> Result<ExitCode> {
    let (text, file) = match command {
        Command::Releases { index: true } => (abi_gen::build_index()?, None),
        Command::Releases { index: false } => (releases()?, None),
        Command::Snapshot { source, output, title, only, format_1, reading } => {
            let mut model =
                reading.source(source).only(only.map(Into::into)).format_1(format_1).load()?;
            warn_of(model.faults())?;
            title.inspect(|title| model.set_title(title));
            (model.to_snapshot(), output.file)
        }
        Command::Generate { source, output, targets, reading } => {
            (generate(reading.source(source), or_all(targets))?, output.file)
        }
        Command::Show { source, name, view, reading } => {
            let model = reading.source(source).targets(view.target.into()).load()?;
            warn_of(model.faults())?;
            let listing = Listing::new(&model, view.target, name.as_deref())?;
            match view.format {
                ViewFormat::Text => (listing.to_text(), None),
                ViewFormat::Json => (listing.to_json(), None),
            }
        }
        Command::History { name, view } => {
            let history = History::new(&name, view.target)?;
            match view.format {
                ViewFormat::Text => (history.to_text(), None),
                ViewFormat::Json => (history.to_json(), None),
            }
        }
        Command::Explain { rule } => (rule.map_or_else(list_rules, explain), None),
        Command::Report { sources, output, reading } => (report(sources, &reading)?, output.file),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "abi-gen", &mut script);
            (String::from_utf8(script)?, None)
        }
        Command::Diff { old, new, check } => {
            let (old, new) = (check.reading.source(old), new.map(|it| check.reading.source(it)));
            return run_check(check, |targets| match new {
                Some(new) => old.targets(targets).diff(&new.targets(targets)),
                None => old.targets(targets).diff_range(),
            });
        }
        Command::Lint { source, check } => {
            let source = check.reading.source(source);
            return run_check(check, |targets| {
                // With x86_64, against which the layouts of a 32-bit target are held.
                abi_gen::lint(&source.targets(targets | Target::X86_64.into()).load()?, targets)
            });
        }
    };
    output::write(file.as_deref(), &text)?;
    Ok(ExitCode::SUCCESS)
}

fn warn_of(lines: Vec<String>) -> io::Result<()> {
    progress::clear();
    lines.iter().try_for_each(|line| {
        writeln!(io::stderr(), "abi-gen: {}", line.replace(char::is_control, " "))
    })
}

fn or_all(targets: Vec<Target>) -> Targets {
    if targets.is_empty() { Targets::ALL } else { targets.into_iter().collect() }
}

fn run_check(
    check: Check,
    find: impl FnOnce(Targets) -> abi_gen::Result<Report>,
) -> Result<ExitCode> {
    let allowed = check.allow.as_deref().map(read_allow_list).transpose()?;
    let mut report = find(or_all(check.targets))?;
    report.allow(allowed.unwrap_or_default());

    let failing = check.fail_on.verdict();
    let spelt_out = match check.all {
        true => Verdict::Compatible,
        false => failing.map_or(Verdict::Hazard, |it| it.min(Verdict::Hazard)),
    };
    let text = match check.format {
        ReportFormat::Text => report.to_text(spelt_out),
        ReportFormat::Markdown => report.to_markdown(spelt_out),
        ReportFormat::Json => report.to_json(),
        ReportFormat::Sarif => {
            report.findings.iter_mut().for_each(|it| it.file = output::in_repository(&it.file));
            report.to_sarif(failing)
        }
    };
    output::write(check.output.file.as_deref(), &text)?;
    Ok(u8::from(failing.is_some() && report.worst() >= failing).into())
}

fn read_allow_list(path: &Path) -> abi_gen::Result<AllowList> {
    let bytes = std::fs::read(path).map_err(|cause| abi_gen::Error::at(path, cause))?;
    String::from_utf8_lossy(&bytes).parse().map_err(|cause| abi_gen::Error::at(path, cause))
}

fn releases() -> Result<String> {
    let line = |release| {
        let title = Model::from_release(release)?.title().to_owned();
        Ok(format!("{:14}{:18}{title}\n", release.name, abi_gen::module_path(release)))
    };
    RELEASES.iter().map(line).collect()
}

fn generate(source: Source, targets: Targets) -> Result<String> {
    let model = source.targets(targets).format_1(true).load()?;
    warn_of(model.bit_layout_oddities())?;
    let file = syn::parse_file(&Generator::new(targets).model(None, model).generate()?)?;
    let notice =
        "// Generated by abi-gen. It needs the crates bitflags, bytemuck and static_assertions.";
    Ok(format!("{notice}\n\n{}", prettyplease::unparse(&file)))
}

fn list_rules() -> String {
    let rules = Rule::ALL.iter().map(|rule| rule.explain());
    rules.map(|it| format!("{:21}{:12}{}\n", it.id, it.verdict, it.summary)).collect()
}

fn explain(rule: Rule) -> String {
    let it = rule.explain();
    let [old, new] = [it.old, it.new].map(|code| code.replace('\n', "\n    "));
    format!(
        "{rule} ({}): {}\n\n{}\n\nBefore:\n    {old}\nAfter:\n    {new}\n",
        it.verdict, it.summary, it.reason
    )
}

fn report(sources: Vec<OsString>, reading: &Reading) -> Result<String> {
    let series: abi_gen::Result<Vec<Vec<_>>> = if sources.is_empty() {
        if *reading != Reading::default() {
            return Err("the flags for reading headers need sources to act on".into());
        }
        let column = |release: &abi_gen::Release| {
            Ok((release.name.to_owned(), Model::from_release(release)?))
        };
        RELEASES
            .chunk_by(|a, b| a.series == b.series)
            .map(|it| it.iter().map(column).collect())
            .collect()
    } else {
        let models =
            Source::load_all(&Vec::from_iter(sources.iter().map(|it| reading.source(it))))?;
        Ok(vec![sources.iter().map(|it| it.to_string_lossy().into_owned()).zip(models).collect()])
    };
    Ok(abi_gen::html_report(&series?)?)
}
