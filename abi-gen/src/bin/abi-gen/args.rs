//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use abi_gen::{Family, Rule, Source, Target, Verdict};
use clap::{Args, Parser, ValueEnum};

const AFTER_HELP: &str = "\
Examples:
  abi-gen show 6.12 mlx4_ib_create_qp --target i686
  abi-gen diff rdma-core-59 rdma-core-60
  abi-gen diff git:HEAD~ . --format sarif -o abi.sarif
  abi-gen diff ~/linux series.mbox --headers '**'
  abi-gen diff git:origin/master..HEAD --headers 'linux/io_uring*.h'
  abi-gen history inl_recv_sz
  abi-gen generate /usr/include -o abi.rs
  abi-gen completions bash > ~/.local/share/bash-completion/completions/abi-gen

A SOURCE is a release (see `abi-gen releases`), a snapshot file, an include folder, the source tree
of the kernel or of rdma-core, a single header, git:REV in the current repository, a .deb or .rpm
of headers, or a kernel's BTF.

Exit status: 0 when done and clean, 1 when a check fails, 2 when it could not be done.";

/// Turns the RDMA headers into Rust, and checks their ABI across versions and architectures.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub(crate) enum Command {
    /// List the pinned releases
    Releases {
        /// Print the index of names that verbs-headers ships
        #[arg(long, hide = true)]
        index: bool,
    },
    /// Record the facts of a source, for all targets
    Snapshot {
        /// A release, a snapshot, a header, an include folder, a source tree or git:REV
        source: OsString,
        #[command(flatten)]
        output: Output,
        /// What the headers are, for reports to call them by
        #[arg(long)]
        title: Option<String>,
        /// Parse only these headers of a tree that has both
        #[arg(long)]
        only: Option<Headers>,
        /// Write format 1: the kernel's RDMA headers and the verbs, and nothing on what is left out
        #[arg(long)]
        format_1: bool,
        #[command(flatten)]
        reading: Reading,
    },
    /// Write a source as Rust, with compile-time layout checks
    Generate {
        /// A release, a snapshot, a header, an include folder, a source tree or git:REV
        source: OsString,
        #[command(flatten)]
        output: Output,
        /// Only these targets [default: all]
        #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
        targets: Vec<Target>,
        #[command(flatten)]
        reading: Reading,
    },
    /// Print layouts, with their holes, and values
    Show {
        /// A release, a snapshot, a header, an include folder, a source tree or git:REV
        source: OsString,
        /// A struct, enum, constant or function [default: all]
        name: Option<String>,
        #[command(flatten)]
        view: View,
        #[command(flatten)]
        reading: Reading,
    },
    /// Judge the changes from one source to another
    Diff {
        /// A release, a snapshot, a header, an include folder, a source tree or git:REV
        old: OsString,
        /// The source to compare it with, or a patch or mailbox for it; none after git:OLD..NEW
        new: Option<OsString>,
        #[command(flatten)]
        check: Check,
    },
    /// Report the hazards of one source
    Lint {
        /// A release, a snapshot, a header, an include folder, a source tree or git:REV
        source: OsString,
        #[command(flatten)]
        check: Check,
    },
    /// Follow a struct, member, constant or function through all releases
    History {
        /// Such as mlx4_ib_create_qp, mlx4_ib_create_qp.inl_recv_sz or inl_recv_sz
        name: String,
        #[command(flatten)]
        view: View,
    },
    /// Give a rule's reason and an example, or list the rules
    Explain {
        /// Such as field-moved [default: list them all]
        rule: Option<Rule>,
    },
    /// Write one HTML page: what changed in each header, and each struct's bytes
    Report {
        /// Sources to compare in turn [default: all releases]
        #[arg(value_name = "SOURCE")]
        sources: Vec<OsString>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        reading: Reading,
    },
    /// Print the script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct Output {
    /// Write to this file, whole or not at all [default: standard output]
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub(crate) file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct View {
    /// x86_64, i686, aarch64, armv7, ppc64le, riscv64 or s390x
    #[arg(long, default_value = "x86_64")]
    pub(crate) target: Target,
    /// The form of the output
    #[arg(long, default_value = "text")]
    pub(crate) format: ViewFormat,
}

#[derive(Args)]
pub(crate) struct Check {
    /// Only these of x86_64, i686, aarch64, armv7, ppc64le, riscv64 and s390x
    #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
    pub(crate) targets: Vec<Target>,
    /// The form of the output
    #[arg(long, default_value = "text")]
    pub(crate) format: ReportFormat,
    /// Exit 1 on a finding of this verdict or a worse one
    #[arg(long, value_name = "VERDICT", default_value = "hazard")]
    pub(crate) fail_on: Threshold,
    /// Accept the findings in this file: one `RULE ITEM REASON` a line
    #[arg(long, value_name = "FILE")]
    pub(crate) allow: Option<PathBuf>,
    /// Spell out every finding, in text and Markdown
    #[arg(long)]
    pub(crate) all: bool,
    #[command(flatten)]
    pub(crate) output: Output,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Reading headers")]
pub(crate) struct Reading {
    /// Read the headers whose include names match, such as 'linux/io_uring*.h' or '**' [default: RDMA's]
    #[arg(long, value_name = "GLOB")]
    headers: Vec<String>,
    /// Leave out the headers whose include names match
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Look for included headers in this folder first
    #[arg(short = 'I', value_name = "FOLDER")]
    include_folders: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    definitions: Vec<String>,
    /// Read this file before the headers
    #[arg(long = "include", value_name = "FILE")]
    first_includes: Vec<PathBuf>,
    /// Read only declarations of these names, also from the -I folders; the rest need not compile
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    keep: Vec<String>,
}

impl Reading {
    pub(crate) fn source(&self, name: impl Into<OsString>) -> Source {
        Source::new(name)
            .progress(crate::progress::show)
            .headers(&self.headers)
            .exclude(&self.exclude)
            .include_folders(&self.include_folders)
            .define(&self.definitions)
            .include_first(&self.first_includes)
            .keep(&self.keep)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ViewFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ReportFormat {
    Text,
    Json,
    Markdown,
    Sarif,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Threshold {
    Break,
    Hazard,
    Source,
    Compatible,
    Never,
}

impl Threshold {
    pub(crate) fn verdict(self) -> Option<Verdict> {
        match self {
            Self::Break => Some(Verdict::Break),
            Self::Hazard => Some(Verdict::Hazard),
            Self::Source => Some(Verdict::Source),
            Self::Compatible => Some(Verdict::Compatible),
            Self::Never => None,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Headers {
    Kernel,
    RdmaCore,
}

impl From<Headers> for Family {
    fn from(headers: Headers) -> Self {
        match headers {
            Headers::Kernel => Self::Kernel,
            Headers::RdmaCore => Self::RdmaCore,
        }
    }
}
