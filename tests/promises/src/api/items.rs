//! What a program may rely on of each kind of item.
//!
//! Most additions break nothing. Those that do are stated as closed lists: the fields of a struct
//! that can be built, the variants of an enum that can be matched, and what a trait's implementer
//! must write.

use serde_json::Value;

use super::docs::{inner, list, name};
use super::names::Names;
use super::render::Renderer;
use crate::Facts;

/// Traits that the compiler implements, and that no stable program can name.
const UNSTABLE_TRAITS: [&str; 3] =
    ["core::Freeze", "core::UnsafeUnpin", "core::StructuralPartialEq"];

/// States the API of one crate. `note` follows each subject.
pub(super) fn describe(facts: &mut Facts, names: &Names<'_>, crate_name: &str, note: &str) {
    let is_ours = |path: &str| path.split("::").next() == Some(crate_name);
    for (identity, paths) in &names.paths {
        let chosen = names.of(identity);
        for path in paths.iter().filter(|path| is_ours(path)) {
            let which = if identity.kind == "module" || *path == chosen { "" } else { &chosen };
            facts.state(
                format!("{path}{note}"),
                format!("is a {} {which}", identity.kind).trim_end(),
            );
        }
        if let Some((docs, item)) = names.definition(identity).filter(|_| is_ours(&chosen)) {
            Describer { facts, render: Renderer { docs, names }, note }.item(&chosen, item);
        }
    }
}

struct Describer<'a> {
    facts: &'a mut Facts,
    render: Renderer<'a>,
    note: &'a str,
}

impl<'a> Describer<'a> {
    fn state(&mut self, subject: &str, statement: impl Into<String>) {
        self.facts.state(format!("{subject}{}", self.note), statement);
    }

    fn items(&self, ids: &'a Value) -> impl Iterator<Item = &'a Value> + use<'a> {
        let docs = self.render.docs;
        list(ids).map(|id| docs.item(id))
    }

    fn item(&mut self, subject: &str, item: &'a Value) {
        let ((kind, inner), render) = (inner(item), self.render);
        if !inner["generics"].is_null() {
            self.state(subject, format!("has the generics <{}>", render.line(&inner["generics"])));
        }
        for layout in list(&item["attrs"]).filter_map(|attribute| attribute.get("repr")) {
            self.state(subject, format!("has the layout {}", render.line(layout)));
        }
        let is_closed = !list(&item["attrs"]).any(|attribute| attribute == "non_exhaustive");
        match kind {
            "function" => self.state(subject, self.signature(inner)),
            "struct" | "variant" => self.fields(subject, &inner["kind"], is_closed),
            "union" => self.fields(subject, inner, false),
            "enum" => self.variants(subject, inner, is_closed),
            "trait" => self.contract(subject, inner),
            "constant" | "static" | "type_alias" | "assoc_const" | "assoc_type" => {
                let [ty, bounds] = ["type", "bounds"].map(|key| render.line(&inner[key]));
                self.state(subject, format!("has the type {ty} {bounds}").trim_end());
            }
            _ => {}
        }
        if inner["header"]["is_const"] == true {
            self.state(subject, "is const");
        }
        if let Some(value) = inner["discriminant"].get("value") {
            self.state(subject, format!("has the discriminant {value}"));
        }
        for block in self.items(&inner["impls"]).chain(self.items(&inner["implementations"])) {
            self.implementation(subject, &block["inner"]["impl"]);
        }
    }

    fn signature(&self, function: &Value) -> String {
        let mut header = function["header"].clone();
        header["is_const"].take();
        format!("is fn {} {}", self.render.line(&function["sig"]), self.render.line(&header))
    }

    fn fields(&mut self, subject: &str, shape: &'a Value, is_closed: bool) {
        let braced = shape.get("plain").or(shape.get("struct")).unwrap_or(shape);
        let fields: Vec<_> = self.items(shape.get("tuple").unwrap_or(&braced["fields"])).collect();
        for field in fields.iter().filter(|field| !field.is_null()) {
            let ty = self.render.line(inner(field).1);
            self.state(&format!("{subject}.{}", name(field)), format!("has the type {ty}"));
        }
        if is_closed && braced["has_stripped_fields"] != true && !fields.contains(&&Value::Null) {
            let form = shape.as_str().or(shape.get("tuple").map(|_| "tuple")).unwrap_or("braced");
            self.state(subject, format!("is {form}, with only the fields {}", sorted(fields)));
        }
    }

    fn variants(&mut self, subject: &str, inner: &'a Value, is_closed: bool) {
        let variants: Vec<_> = self.items(&inner["variants"]).collect();
        // Without fields, a variant can be cast to its number, which may be its place.
        let has_fields = |it: &&Value| it["inner"]["variant"]["kind"] != "plain";
        let can_be_cast = !variants.iter().any(has_fields);
        for (place, variant) in variants.iter().enumerate() {
            let subject = format!("{subject}::{}", name(variant));
            self.state(&subject, "is a variant");
            if can_be_cast && variant["inner"]["variant"]["discriminant"].is_null() {
                self.state(&subject, format!("is in place {place}"));
            }
            self.item(&subject, variant);
        }
        if is_closed && inner["has_stripped_variants"] != true {
            self.state(subject, format!("has only the variants {}", sorted(variants)));
        }
    }

    fn contract(&mut self, subject: &str, inner: &'a Value) {
        let (members, bounds): (Vec<_>, _) =
            (self.items(&inner["items"]).collect(), &inner["bounds"]);
        members.iter().for_each(|it| self.item(&format!("{subject}::{}", name(it)), it));
        for bound in list(bounds).filter(|bound| !self.render.is_private(bound)).collect::<Vec<_>>()
        {
            self.state(subject, format!("implies {}", self.render.line(bound)));
        }
        if inner["is_dyn_compatible"] == true {
            self.state(subject, "can be dyn");
        }
        if self.render.is_private(bounds) {
            return;
        }
        let is_required = |member: &&Value| match super::docs::inner(member) {
            ("function", function) => function["has_body"] != true,
            ("assoc_const", constant) => constant["value"].is_null(),
            (_, associated) => associated["type"].is_null(),
        };
        let required = sorted(members.into_iter().filter(is_required));
        let (safety, bounds) =
            (if inner["is_unsafe"] == true { "unsafely" } else { "safely" }, list(bounds).count());
        self.state(
            subject,
            format!("is implemented {safety}, after {bounds} bounds, with only {required}"),
        );
    }

    fn implementation(&mut self, owner: &str, block: &'a Value) {
        let render = self.render;
        let [implemented, ty, generics] =
            ["trait", "for", "generics"].map(|key| render.line(&block[key]));
        if block.is_null()
            || !block["blanket_impl"].is_null()
            || block["is_negative"] == true
            || UNSTABLE_TRAITS.contains(&implemented.as_str())
            || [&block["trait"], &block["for"]].into_iter().any(|it| render.is_private(it))
        {
            return;
        }
        if block["trait"].is_null() {
            for member in self.items(&block["items"]) {
                let subject = format!("{owner}::{}", name(member));
                // The same name may be in several blocks.
                let subject = if ty == owner { subject } else { format!("{subject} of {ty}") };
                self.state(&subject, format!("is there for <{generics}>"));
                self.item(&subject, member);
            }
            return;
        }
        let subject = format!("{implemented} for {ty}");
        self.state(&subject, format!("is implemented for <{generics}>"));
        for member in self.items(&block["items"]).filter(|it| inner(it).0 == "assoc_type") {
            // Which type stands there is no promise, if no program can name it.
            if !render.is_private(&inner(member).1["type"]) {
                self.item(&format!("{} of {subject}", name(member)), member);
            }
        }
    }
}

fn sorted<'a>(items: impl IntoIterator<Item = &'a Value>) -> String {
    let mut names: Vec<_> = items.into_iter().map(name).collect();
    names.sort_unstable();
    format!("[{}]", names.join(", "))
}
