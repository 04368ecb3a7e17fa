//! Headers to model.
//!
//! bindgen says what type each declaration has. libclang says where it is, how it is laid out on
//! each target and what each macro is worth: there bindgen is silent or wrong.

mod clang;
mod declare;
mod extent;
mod macros;
mod measure;
mod merge;
mod options;
mod stage;
mod translate;
mod tree;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use clang::{Diagnostic, Unit};
use clang_sys::CXCursor_InclusionDirective;
use declare::Declarations;
use merge::Merger;
pub(crate) use options::Options;
use stage::Stage;
use tree::{Header, Tree};

use crate::error::{Error, Result};
use crate::model::{Family, Item, Model};
use crate::target::{Target, Targets};

impl Model {
    /// Parses a header, an include folder, or the source tree of the kernel or of rdma-core.
    ///
    /// # Errors
    /// There is no RDMA header at `path`, one does not parse, or libclang is not installed.
    pub fn from_headers(path: &Path, targets: Targets) -> Result<Self> {
        Self::parse(path, targets, &Options::default())
    }

    pub(crate) fn parse(path: &Path, targets: Targets, options: &Options) -> Result<Self> {
        let tree = Tree::find(path, options.only)?;
        let mut merger = Merger::default();
        // Apart, because rdma-core installs its own copies of two kernel headers.
        for family in [Family::Kernel, Family::RdmaCore] {
            if tree.headers.iter().any(|header| header.family == family) {
                let stage = Stage::new(&tree, family, options)?;
                let mut declarations = HashMap::new();
                for target in targets.iter() {
                    let items = parse(&stage, target, &mut declarations).map_err(|cause| {
                        let is_first = Some(target) == targets.first();
                        if is_first { cause } else { Error::new(format!("{cause} (on {target})")) }
                    })?;
                    merger.add(items, target);
                }
            }
        }
        let mut model = Self::new(None, targets, merger.finish())?;

        model.sole_header =
            tree.headers.first().filter(|_| !path.is_dir()).map(|it| it.name.clone());
        for Header { name, path, .. } in tree.headers {
            model.paths.insert(name, path.strip_prefix(".").unwrap_or(&path).display().to_string());
        }
        Ok(model)
    }
}

/// bindgen takes most of the time, so targets whose declarations read the same share one run.
fn parse(
    stage: &Stage,
    target: Target,
    cache: &mut HashMap<u64, Declarations>,
) -> Result<Vec<Item>> {
    let unit = Unit::parse(&stage.main_file(), &stage.arguments(target))?;
    let (errors, top_level) = (unit.errors(), unit.top_level());
    if let Some(keep) = stage.excerpt() {
        let mut items = measure::measure(&top_level, &errors, stage, target)?.items;
        items.extend(macros::macros(&top_level, &items, stage, target)?);
        let enumerators = items.iter().filter_map(Item::enumeration).flat_map(|it| &it.members);
        let names = items.iter().map(|it| &*it.name).chain(enumerators.map(|it| &*it.name));
        keep.require_use("--keep", names)?;
        return Ok(items);
    }
    if let Some(Diagnostic { place, message, note }) = errors.first() {
        // An unclosed brace is reported where our own file ends.
        let place =
            note.as_ref().filter(|_| stage.main_file() == Path::new(&place.path)).unwrap_or(place);
        return Err(stage.error(place, &format!("error: {message}")));
    }
    for include in top_level.iter().filter(|it| it.kind() == CXCursor_InclusionDirective) {
        let path = include.included_path();
        if stage.include_name(&path, target).is_none() {
            let message = format!("includes {path}, which is outside the tree");
            return Err(stage.error(&include.place(), &message));
        }
    }

    let measure::Measured { mut items, fingerprint } =
        measure::measure(&top_level, &[], stage, target)?;
    let declarations = match cache.entry(fingerprint) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(slot) => slot.insert(Declarations::read(stage, target)?),
    };
    declarations.fill(&mut items)?;
    items.extend(macros::macros(&top_level, &items, stage, target)?);
    Ok(items)
}
