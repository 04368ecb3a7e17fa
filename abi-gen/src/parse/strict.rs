//! Reads the kernel's RDMA headers or the verbs headers as one file, in which any error is fatal.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use clang_sys::CXCursor_InclusionDirective;

use super::clang::{Diagnostic, Unit};
use super::declare::Declarations;
use super::extent::MacroBodies;
use super::merge::Merger;
use super::options::{Globs, Options};
use super::stage::{Flags, Manner, Stage, scratch_folder, write};
use super::tree::{self, Tree};
use super::{macros, measure};
use crate::error::{Error, Result};
use crate::model::{Family, Item, VERBS_HEADERS};
use crate::target::{Target, Targets};

/// Adds the items of `names`, which are of one family, to `merger`.
pub(super) fn read(
    tree: &Tree,
    names: &[&str],
    targets: Targets,
    options: &Options,
    merger: &mut Merger,
) -> Result<()> {
    let Some(&first) = names.first() else { return Ok(()) };
    // The host's headers are out of reach: there are only the tree and the stand-ins.
    let (folder, flags) = (scratch_folder()?, Flags::new(options)?);
    let at = |name: &str| folder.path().join(name);
    for (name, text) in verbs_headers::PRELUDE {
        write(&at(name), text.as_bytes())?;
    }
    let subjects = copy_subjects(tree, names, &at("subject"))?;
    if tree.checkout.is_some() {
        // rdma-core's build would have gathered these in one folder.
        for (name, path) in
            tree.headers.iter().filter(|(name, _)| Family::of(name) == Family::RdmaCore)
        {
            if let Ok(text) = tree::read(path) {
                write(&at("published").join(name), &text)?;
            }
        }
    }
    let includes = names.iter().map(|name| format!("#include <{name}>\n"));
    let main = flags.preamble.clone() + &includes.collect::<String>();
    let keep = Globs::new("--keep", &options.keep)?;

    let stage = |target: Target| {
        let mut include_path = vec![at("subject")];
        include_path.extend(flags.include_folders.iter().cloned());
        include_path.extend([at("published"), at("libc")]);
        // The stand-in asm/ precedes the tree, whose asm/ may be another target's.
        include_path.extend(tree.arch_root(target));
        include_path.extend([at("arch"), tree.root.clone(), at("kernel")]);
        include_path.extend(VERBS_HEADERS.contains(&first).then(|| at("verbs")));
        include_path.extend(tree.headers[first].parent().map(|it| Path::new(".").join(it)));
        let first_includes = options.first_includes.iter().filter_map(|it| it.canonicalize().ok());
        include_path.extend(first_includes.filter_map(|it| Some(it.parent()?.to_owned())));
        let manner = match keep.is_empty() {
            true => Manner::Strict,
            false => Manner::Excerpt(keep.clone(), flags.include_folders.clone()),
        };
        let (main_file, main, subjects) = (at("main.c"), main.clone(), subjects.clone());
        Stage { target, main_file, main, include_path, subjects, manner }
    };
    let mut declarations = HashMap::new();
    for target in targets.iter() {
        let items = parse(&stage(target), &mut declarations).map_err(|cause| {
            let is_first = Some(target) == targets.first();
            if is_first { cause } else { Error::new(format!("{cause} (on {target})")) }
        })?;
        merger.add_unless_named(items, target);
    }
    Ok(())
}

/// Copies the headers to `folder`, and says where the user has each.
fn copy_subjects(tree: &Tree, names: &[&str], folder: &Path) -> Result<HashMap<String, PathBuf>> {
    let (mut originals, mut guards, mut macros) =
        (HashMap::new(), HashMap::new(), MacroBodies::default());
    for &name in names {
        let (path, copy) = (&tree.headers[name], folder.join(name));
        let bytes = tree::read(path)?;
        let text = String::from_utf8_lossy(&bytes);
        macros.add(path, &text);
        // The second of two headers with one guard would be skipped without a word.
        if let Some(other) = include_guard(&text).and_then(|it| guards.insert(it.to_owned(), path))
        {
            return Err(Error::at(
                path,
                format!("has the same include guard as {}", other.display()),
            ));
        }
        write(&copy, &bytes)?;
        originals.insert(copy.to_string_lossy().into_owned(), path.clone());
    }
    macros.check()?;
    Ok(originals)
}

fn include_guard(text: &str) -> Option<&str> {
    let mut directives =
        text.lines().filter_map(|line| line.strip_prefix('#')).map(str::split_whitespace);
    let (mut test, mut definition) = (directives.next()?, directives.next()?);
    let is_guard = test.next()? == "ifndef" && definition.next()? == "define";
    test.next().filter(|&name| is_guard && definition.next() == Some(name))
}

/// bindgen takes most of the time, so targets whose declarations read the same share one run.
fn parse(stage: &Stage, cache: &mut HashMap<u64, Declarations>) -> Result<Vec<Item>> {
    stage.write_main()?;
    let unit = Unit::parse(&stage.main_file, &stage.arguments())?;
    let (errors, top_level) = (unit.errors(), unit.top_level());
    if let Manner::Excerpt(keep, _) = &stage.manner {
        let mut items = measure::measure(&top_level, &errors, stage)?.items;
        items.extend(macros::macros(&top_level, &items, stage)?);
        let enumerators = items.iter().filter_map(Item::enumeration).flat_map(|it| &it.members);
        let names = items.iter().map(|it| &*it.name).chain(enumerators.map(|it| &*it.name));
        keep.require_use("--keep", names)?;
        return Ok(items);
    }
    if let Some(Diagnostic { place, message, note }) = errors.first() {
        // An unclosed brace is reported where our own file ends.
        let place =
            note.as_ref().filter(|_| stage.main_file == Path::new(&place.path)).unwrap_or(place);
        return Err(stage.error(place, &format!("error: {message}")));
    }
    for include in top_level.iter().filter(|it| it.kind() == CXCursor_InclusionDirective) {
        let path = include.included_path();
        if stage.include_name(&path).is_none() {
            let message = format!("includes {path}, which is outside the tree");
            return Err(stage.error(&include.place(), &message));
        }
    }

    let measure::Measured { mut items, fingerprint, .. } =
        measure::measure(&top_level, &[], stage)?;
    let declarations = match cache.entry(fingerprint) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(slot) => slot.insert(Declarations::read(stage)?),
    };
    declarations.fill(&mut items)?;
    items.extend(macros::macros(&top_level, &items, stage)?);
    Ok(items)
}
