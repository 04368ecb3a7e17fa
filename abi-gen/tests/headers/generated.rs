//! Generated code compiles on its own, and means by each byte what gcc means.

use crate::common::{Scratch, run};

const C: &str = r#"
#include <stdio.h>
#include "awkward.h"
#define DUMP(v) for (unsigned i = 0; i < sizeof v; i++) printf("%u ", ((__u8 *)&v)[i]); puts("");
struct bits bits = { .lead = 9, .a = 5, .b = 0xabc, .c = -7, .d = 0x123456789a, .f = 1 };
struct half_tight half = { .a = 1, .b = 0x3412, .c = 0x5678, .e = 0x9abcdef0 };
struct holds_aligned holds = { .a = 1, .b = { 2 } };
struct grouped grouped = { .a = 0x102, .b = 3, .tail = 4 };
int main() { DUMP(bits) DUMP(half) DUMP(holds) DUMP(grouped) }
"#;

const RUST: &str = r#"
#![deny(warnings)]
#[allow(dead_code, unused_imports)]
mod abi;
use abi::*;

fn dump(value: &impl bytemuck::Pod) {
    bytemuck::bytes_of(value).iter().for_each(|byte| print!("{byte} "));
    println!();
}

fn main() {
    let mut b = bits { lead: 9, ..Default::default() };
    b.set_a(5);
    b.set_b(0xfabc);
    b.set_c(-7);
    b.set_d(0x123456789a);
    b.set_f(1);
    assert_eq!((b.a(), b.b(), b.c(), b.d()), (5, 0xabc, -7, 0x123456789a));
    dump(&b);

    let mut half = half_tight { a: 1, ..Default::default() };
    half.set_b(Be16::new(0x1234));
    half.set_c(0x5678);
    half.set_e(0x9abcdef0);
    assert_eq!(*half.d(), 0x78);
    dump(&half);

    dump(&holds_aligned { a: 1, b: Unaligned::new(aligned { a: 2, ..Default::default() }) });
    let mut g = grouped { tail: 4, ..Default::default() };
    (*g.a_mut(), g.head_mut().b) = (0x102, 3);
    dump(&g);

    let k = keywords { r#type: 1, self_: 2, power: power::ON, ..Default::default() };
    assert_eq!(format!("{:?} {:?} {INNER}", k.power, colour(-2)), "ON GREEN 3");
    assert!(pointers::default().call().is_none());
}
"#;

const MANIFEST: &str = r#"
[package]
name = "awkward"
edition = "2024"

[dependencies]
bitflags = "2"
bytemuck = "1"
static_assertions = "1"
"#;

#[test]
fn awkward_structs_have_the_same_bytes_in_rust_and_in_c() {
    let scratch = Scratch::new();
    scratch.write("awkward.h", include_str!("awkward.h")).write("main.c", C);
    scratch.write("src/main.rs", RUST).write("Cargo.toml", MANIFEST);
    scratch.abi_gen(&["generate", "awkward.h", "-o", "src/abi.rs"]).succeeds();

    run(&mut scratch.command("gcc", &["-w", "main.c", "-o", "main"])).succeeds();
    let from_c = run(&mut scratch.command(scratch.path("main").to_str().unwrap(), &[])).succeeds();
    let mut cargo =
        scratch.command(env!("CARGO"), &["run", "--quiet", "--offline", "--target-dir", "target"]);
    assert_eq!(run(&mut cargo).succeeds(), from_c);
}
