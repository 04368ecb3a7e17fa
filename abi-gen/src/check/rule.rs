//! The rules, each with its verdict, its reason and an example that the tests run.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, bail};

/// How much a change matters, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// An extension.
    Compatible,
    /// Binaries are fine, but code must change.
    Source,
    /// It is new, and it will hurt.
    Hazard,
    /// An existing binary misreads.
    Break,
}

impl Verdict {
    pub(crate) const WORST_FIRST: [Self; 4] =
        [Self::Break, Self::Hazard, Self::Source, Self::Compatible];

    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Compatible => "compatible",
            Self::Source => "source",
            Self::Hazard => "hazard",
            Self::Break => "break",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a rule finds, and why it matters.
#[derive(Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The rule's stable id.
    pub id: &'static str,
    /// The verdict of its findings.
    pub verdict: Verdict,
    /// One line on what it finds.
    pub summary: &'static str,
    /// Why that earns the verdict, and what to do instead.
    pub reason: &'static str,
    /// A header before an edit that the rule finds.
    pub old: &'static str,
    /// The header after that edit.
    pub new: &'static str,
}

macro_rules! rules {
    ($($variant:ident $id:literal $verdict:ident $summary:literal
       $reason:literal $old:literal => $new:literal;)*) => {
        /// A kind of finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Rule { $(#[doc = $summary] $variant,)* }

        impl Rule {
            /// Every rule, worst first.
            pub const ALL: &[Self] = &worst_first([$(Self::$variant,)*]);

            /// Its id, verdict, reason and example.
            pub const fn explain(self) -> &'static Explanation {
                match self {$(
                    Self::$variant => &Explanation {
                        id: $id,
                        verdict: Verdict::$verdict,
                        summary: $summary,
                        reason: $reason,
                        old: $old,
                        new: $new,
                    },
                )*}
            }
        }
    };
}

/// Sorts by verdict, and keeps the order within each.
const fn worst_first<const N: usize>(mut rules: [Rule; N]) -> [Rule; N] {
    let mut at = 1;
    while at < N {
        if at > 0 && (rules[at - 1].explain().verdict as u8) < rules[at].explain().verdict as u8 {
            rules.swap(at - 1, at);
            at -= 1;
        } else {
            at += 1;
        }
    }
    rules
}

// New rules go last, since programs can see the number of each.
rules! {
    FieldMoved "field-moved" Break "A live member is at another offset."
        "Binaries keep using the old offset. Put new members in reserved bytes or at the end."
        "struct s { __u32 a; __u32 b; };" => "struct s { __u32 a; __u32 c; __u32 b; };";
    FieldResized "field-resized" Break "A live member has another size."
        "Binaries read or write only part of it, or more than there is. Keep it, and add a wider \
         member with a flag that says which of the two is valid."
        "struct s { __u8 port; __u8 reserved; };" => "struct s { __u16 port; };";
    FieldByteOrder "field-byte-order" Break "A live member changed byte order."
        "Binaries see its bytes swapped. A change between a plain integer and a fixed order breaks \
         only the targets whose own order is the other one."
        "struct s { __le32 qkey; };" => "struct s { __be32 qkey; };";
    FieldReplaced "field-replaced" Break "The bytes of a live member now mean something else."
        "Binaries still put the old meaning there. Retire the member to reserved, and give the new \
         one bytes of its own."
        "struct s { __u32 key; };" => "struct s { __u16 index; __u16 tag; };";
    ElementResized "element-resized" Break "The elements of an array have another size."
        "Binaries find every element but the first at the wrong offset. Add a second array, or \
         pass the element size."
        "struct s { __u32 count; __u16 ids[]; };" => "struct s { __u32 count; __u32 ids[]; };";
    StructShrank "struct-shrank" Break "A struct is smaller."
        "Binaries send or expect more bytes than the other side now has. Keep the bytes as reserved."
        "struct s { __u32 a; __u32 reserved; };" => "struct s { __u32 a; };";
    StrideChanged "stride-changed" Break "A ring entry or array element grew."
        "Both sides compile the stride in, so they disagree on where the second entry starts. Spend \
         reserved bytes, or negotiate the entry size."
        "struct x_cqe { __u32 id; };" => "struct x_cqe { __u32 id; __u32 status; };";
    FixedStructGrew "fixed-struct-grew" Break "A struct grew whose size cannot be negotiated."
        "A payload follows it, an ioctl number holds its size, or a library takes it from callers \
         with no mask or length. Define a second struct beside it."
        "struct rdma_ucm_cmd_hdr { __u32 cmd; };" => "struct rdma_ucm_cmd_hdr { __u32 cmd; __u32 id; };";
    ConstantChanged "constant-changed" Break "A macro or enumerator has another value."
        "Binaries have the old value compiled in. Add enumerators at the end, and never reuse a number."
        "enum op { OP_SEND, OP_READ };" => "enum op { OP_SEND, OP_TSO, OP_READ };";
    IoctlChanged "ioctl-changed" Break "An ioctl has another number."
        "The number holds the size of the argument, so the kernel no longer knows the call that \
         binaries make. Add a second ioctl."
        "#define GET _IOR(0x1b, 1, __u32)" => "#define GET _IOR(0x1b, 1, __u64)";
    SignatureChanged "signature-changed" Break "An exported function is called differently."
        "Binaries pass the old arguments. Add a function. If a symbol version already keeps the old \
         one alive, which no header shows, accept the finding with --allow."
        "int query(int port);" => "int query(int port, int index);";

    ImplicitPadding "implicit-padding" Hazard "A kernel struct has padding that no member names."
        "Initialisers do not clear it: a reply leaks kernel memory through it, and a command's \
         leftovers keep it from ever being used. Reorder the members, or name the bytes reserved."
        "#define V 1" => "#define V 1\nstruct s { __u8 kind; __u32 value; };";
    WordSizeLayout "word-size-layout" Hazard "A kernel struct differs between 32- and 64-bit targets."
        "A 32-bit program and a 64-bit kernel disagree on it. Use __aligned_u64, and pad the struct \
         to a multiple of eight bytes with reserved members."
        "struct s { __u64 a; };" => "struct s { __u64 a; __u32 b; };";
    KernelPointer "kernel-pointer" Hazard "A kernel struct holds a pointer."
        "Its size follows the program's word size and not the kernel's. Use __aligned_u64."
        "struct s { __u64 a; };" => "struct s { __u64 a; void *buffer; };";
    KernelLong "kernel-long" Hazard "A kernel struct holds a long or a size_t."
        "Its size follows the program's word size and not the kernel's. Use __u32 or __aligned_u64."
        "struct s { __u64 a; };" => "struct s { __u64 a; unsigned long length; };";
    ReservedGrowth "reserved-growth" Hazard "A kernel struct grew, and the growth carries nothing."
        "Usually a member meant to spend reserved bytes was aligned past them. The other side now \
         demands or writes a length that old binaries do not have. Reorder the members to fit."
        "struct s { __u8 a; __u8 reserved[7]; };" => "struct s { __u8 a; __u32 b; __u8 reserved[3]; };";
    FieldInPadding "field-in-padding" Hazard "A command has a new member where it had padding."
        "Old binaries never cleared those bytes, so the member arrives holding leftovers. Read it \
         only when a new flag says so, and accept the finding with --allow."
        "struct s { __u8 a; __u32 b; };" => "struct s { __u8 a; __u8 flags; __u32 b; };";

    FieldRenamed "field-renamed" Source "A member has another name or path, and the same bytes."
        "Binaries are fine, but code that names it no longer compiles."
        "struct s { __u32 qp_id; };" => "struct s { __u32 qp_num; };";
    FieldRetired "field-retired" Source "A live member became reserved bytes."
        "Binaries are fine while nobody checks or reuses the bytes. Code that names it must change."
        "struct s { __u32 a; __u32 b; };" => "struct s { __u32 a; __u32 reserved; };";
    FieldRemoved "field-removed" Source "A member that had no bytes of its own is gone."
        "It was one view of a union, or a flexible array. Code that names it must change."
        "union u { __u32 a; __u32 b; };" => "union u { __u32 a; };";
    FieldRetyped "field-retyped" Source "A member has another type, and the same bytes."
        "Binaries are fine, but code may stop compiling or compare differently."
        "struct s { __u32 fd; };" => "struct s { __s32 fd; };";
    DeclarationChanged "declaration-changed" Source "A typedef, function or constant has another type."
        "Binaries are fine, but code may stop compiling or compare differently."
        "int query(int port);" => "int query(unsigned port);";
    ItemRenamed "item-renamed" Source "A struct, enum or constant has another name."
        "Binaries are fine, but code that names it no longer compiles."
        "struct a { __u32 x; };" => "struct b { __u32 x; };";
    ItemRemoved "item-removed" Source "A type, constant, macro or function is gone."
        "Binaries are fine while the other side keeps serving them. Code that names it must change."
        "#define A 1\n#define B 2" => "#define A 1";

    ReservedSpent "reserved-spent" Compatible "Reserved bytes or bits became a member."
        "Old binaries send zero there, and ignore what they receive."
        "struct s { __u32 a; __u32 reserved; };" => "struct s { __u32 a; __u32 b; };";
    FieldAdded "field-added" Compatible "A new member disturbs no other."
        "It is at the end, in the padding of a reply, or another view of a union."
        "struct s { __u32 a; };" => "struct s { union { __u32 a; __u32 b; }; };";
    StructGrew "struct-grew" Compatible "A struct grew and moved nothing."
        "Commands and replies travel with their length, so each side uses the part that both know."
        "struct s { __u32 a; };" => "struct s { __u32 a; __u32 b; };";
    ArrayGrew "array-grew" Compatible "An array has more elements and moved nothing."
        "It closes its struct, or grew into reserved bytes."
        "struct s { __u32 ids[2]; };" => "struct s { __u32 ids[4]; };";
    BoundGrew "bound-grew" Compatible "The bound of arrays that could grow is larger."
        "Every array that it sizes grew without moving anything."
        "#define N 2\nstruct s { __u32 ids[N]; };" => "#define N 4\nstruct s { __u32 ids[N]; };";
    SentinelGrew "sentinel-grew" Compatible "The constant that closes a list is larger."
        "It counts the list, and is never sent as a value."
        "enum { AT_PID, AT_MAX };" => "enum { AT_PID, AT_PORT, AT_MAX };";
    MaskGrew "mask-grew" Compatible "A mask of known flags gained the new ones."
        "It has all of its old bits, and old binaries use only those."
        "enum { F_A = 1, F_ALL = F_A };" => "enum { F_A = 1, F_B = 2, F_ALL = F_A | F_B };";
    PaddingNamed "padding-named" Compatible "Padding became a reserved member."
        "Nothing moved, and initialisers now clear it."
        "struct s { __u16 a; __u32 b; };" => "struct s { __u16 a; __u16 reserved; __u32 b; };";
    AlignmentChanged "alignment-changed" Compatible "A struct has another alignment."
        "That alone moves nothing. Where it moves the struct inside another, that is reported there."
        "struct s { __u64 a; };" => "struct s { __aligned_u64 a; };";
    ItemAdded "item-added" Compatible "A type, constant, macro or function is new."
        "Nothing that exists uses it."
        "#define A 1" => "#define A 1\n#define B 2";

    SymbolRemoved "symbol-removed" Break "A symbol or its version is gone from a version script."
        "Binaries that call it no longer start. Keep the old version beside the new one."
        "LIB_1.0 { global: open; query; };" => "LIB_1.0 { global: open; };";
    HeaderBroken "header-broken" Hazard "A header does not compile, and did before or is new."
        "No program can use it, and only its sound parts were judged. Include what it needs, and \
         keep the kernel's own types out of it."
        "struct s { __u32 a; };" => "struct s { u32 a; };";
    FlagCollision "flag-collision" Hazard "A new flag has the bit of another in its family."
        "Two patches each took the next free bit, and the other side cannot tell the flags apart. \
         If one is another name for the other, define it as the other."
        "#define F_A 2\n#define F_B 4" => "#define F_A 2\n#define F_B 4\n#define F_C 4";
    UnionBitfields "union-bitfields" Hazard "A union declares several bitfields of its own."
        "Every member of a union starts at bit 0, so they are all the same bits. Put them in a struct."
        "union u { __u8 all; };" => "union u { __u8 all; __u8 a:1, b:1; };";
    SignedFlag "signed-flag" Hazard "A flag for a 64-bit mask is a negative int."
        "`1 << 31` is extended by its sign, and sets the 32 bits above it too. Write `1ULL << 31`."
        "#define F_A (1ULL << 32)" => "#define F_A (1ULL << 32)\n#define F_B (1 << 31)";
    MacroUndefined "macro-undefined" Hazard "A constant needs a name that user space does not have."
        "A program that uses the constant does not build. Write `_BITUL()` for `BIT()`, and include \
         the header that has it."
        "#define F_A 1" => "#define F_A 1\n#define F_B BIT(1)";
    IoctlGrew "ioctl-grew" Compatible "An ioctl's argument grew, where the number carries its size."
        "DRM and KFD choose the call without the size, and copy as many bytes as it says."
        "#define DRM_IOR(n, t) _IOR('d', n, t)\n#define GET DRM_IOR(1, char[4])"
        => "#define DRM_IOR(n, t) _IOR('d', n, t)\n#define GET DRM_IOR(1, char[8])";
    VersionRaised "version-raised" Compatible "A version number is higher."
        "It announces additions, and is no value that binaries must agree on."
        "#define P_MINOR_VERSION 3" => "#define P_MINOR_VERSION 4";
    TypedefResized "typedef-resized" Break "An integer typedef has another size."
        "Binaries that pass one by its address, or hold it in their own structs, have the old size."
        "typedef __u32 handle_t;" => "typedef __u64 handle_t;";
}

impl Rule {
    /// The verdict of its findings.
    pub fn verdict(self) -> Verdict {
        self.explain().verdict
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.explain().id)
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        let Some(&rule) = Self::ALL.iter().find(|rule| rule.explain().id == id) else {
            let ids: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
            bail!("unknown rule `{id}`; the rules are {}", ids.join(", "));
        };
        Ok(rule)
    }
}
