//! A safe view of the few parts of libclang that measuring needs.
//!
//! Every `unsafe` block here calls libclang with handles that it gave us. The lifetime `'unit`
//! keeps their translation unit alive, and [`Unit::parse`] has loaded the library on this thread,
//! which the handles cannot leave.
//!
//! The `clang` crate cannot stand in for this. It allows one `Clang` in a process, which is neither
//! `Send` nor `Sync`, and a survey parses on every core.

#![allow(unsafe_code, non_upper_case_globals)]

use std::ffi::{CStr, CString, c_int, c_uint};
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use clang_sys::*;

use crate::error::{Error, Result, bail};
use crate::model::{Layout, Scalar};

/// Calls libclang.
macro_rules! ffi {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the library is loaded on this thread, `'unit` keeps the handles' translation unit
        // alive, and the other pointers are to live locals.
        unsafe { $function($($argument),*) }
    };
}

fn load() -> Result<()> {
    if !is_loaded()
        && let Err(cause) = clang_sys::load()
    {
        bail!(
            "reading headers needs libclang: install libclang-dev (Debian, Ubuntu) or clang-devel \
             (Fedora, RHEL), or set LIBCLANG_PATH to its folder. Releases and snapshots need \
             nothing.\n{cause}"
        );
    }
    Ok(())
}

/// libclang, for other threads: each must otherwise search for it again.
pub(super) struct SharedLibrary(Option<Arc<clang_sys::SharedLibrary>>);

impl SharedLibrary {
    pub(super) fn load() -> Result<Self> {
        load().map(|()| Self(get_library()))
    }

    pub(super) fn use_here(&self) {
        set_library(self.0.clone());
    }
}

fn string(text: CXString) -> String {
    let pointer = ffi!(clang_getCString(text));
    // SAFETY: a non-null result is a C string that lives until it is disposed below.
    let borrowed = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    let owned = borrowed.unwrap_or_default().to_string_lossy().into_owned();
    ffi!(clang_disposeString(text));
    owned
}

/// A place in a file. For text from a macro, it is where the macro was used.
#[derive(Debug)]
pub(super) struct Place {
    pub(super) path: String,
    pub(super) line: u32,
    pub(super) column: u32,
}

impl Place {
    /// The name that starts here.
    pub(super) fn word(&self) -> Option<String> {
        let text = std::fs::read(&self.path).ok()?;
        let line = text.split(|&it| it == b'\n').nth(self.line.checked_sub(1)? as usize)?;
        let rest = line.get(self.column.checked_sub(1)? as usize..)?;
        let word = rest.split(|&it| !it.is_ascii_alphanumeric() && it != b'_').next()?;
        Some(String::from_utf8_lossy(word).into_owned()).filter(|it| !it.is_empty())
    }
}

fn place(location: CXSourceLocation) -> Place {
    let (mut file, mut line, mut column) = (ptr::null_mut(), 0, 0);
    ffi!(clang_getExpansionLocation(location, &mut file, &mut line, &mut column, ptr::null_mut()));
    Place { path: string(ffi!(clang_getFileName(file))), line, column }
}

pub(super) struct Diagnostic {
    pub(super) place: Place,
    pub(super) message: String,
    /// The place of its first note, such as the brace that is never closed.
    pub(super) note: Option<Place>,
}

/// A parsed C file.
pub(super) struct Unit {
    index: CXIndex,
    raw: CXTranslationUnit,
}

impl Unit {
    pub(super) fn parse(file: &Path, arguments: &[String]) -> Result<Self> {
        Self::parse_with(file, arguments, CXTranslationUnit_DetailedPreprocessingRecord)
    }

    /// Quicker, but macros and includes are not among its cursors.
    pub(super) fn parse_without_macros(file: &Path, arguments: &[String]) -> Result<Self> {
        Self::parse_with(file, arguments, CXTranslationUnit_SkipFunctionBodies)
    }

    fn parse_with(file: &Path, arguments: &[String], options: c_int) -> Result<Self> {
        load()?;
        let c_string = |text: &str| CString::new(text).map_err(|cause| Error::at(file, cause));
        let name = c_string(&file.to_string_lossy())?;
        let owned = arguments.iter().map(|it| c_string(it)).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = owned.iter().map(|argument| argument.as_ptr()).collect();
        let (argv, argc) = (pointers.as_ptr(), pointers.len() as c_int);
        let options = options | CXTranslationUnit_KeepGoing;

        let index = ffi!(clang_createIndex(0, 0));
        let no_files = ptr::null_mut();
        let raw = ffi!(clang_parseTranslationUnit(
            index,
            name.as_ptr(),
            argv,
            argc,
            no_files,
            0,
            options
        ));
        let unit = Self { index, raw };
        if unit.raw.is_null() {
            bail!(
                "libclang gave up on the headers without a reason; it may have run out of memory"
            );
        }
        Ok(unit)
    }

    pub(super) fn errors(&self) -> Vec<Diagnostic> {
        let mut errors = Vec::new();
        for position in 0..ffi!(clang_getNumDiagnostics(self.raw)) {
            let it = ffi!(clang_getDiagnostic(self.raw, position));
            if ffi!(clang_getDiagnosticSeverity(it)) >= CXDiagnostic_Error {
                let location = ffi!(clang_getDiagnosticLocation(it));
                let notes = ffi!(clang_getChildDiagnostics(it));
                let note = (ffi!(clang_getNumDiagnosticsInSet(notes)) > 0).then(|| {
                    let note = ffi!(clang_getDiagnosticInSet(notes, 0));
                    place(ffi!(clang_getDiagnosticLocation(note)))
                });
                let message = string(ffi!(clang_getDiagnosticSpelling(it)));
                errors.push(Diagnostic { place: place(location), message, note });
            }
            ffi!(clang_disposeDiagnostic(it));
        }
        errors
    }

    /// Its macros, includes and declarations.
    pub(super) fn top_level(&self) -> Vec<Cursor<'_>> {
        Cursor(ffi!(clang_getTranslationUnitCursor(self.raw)), PhantomData).children()
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        ffi!(clang_disposeTranslationUnit(self.raw));
        ffi!(clang_disposeIndex(self.index));
    }
}

/// A word or a piece of punctuation.
#[derive(Debug)]
pub(super) struct Token {
    pub(super) text: String,
    pub(super) is_identifier: bool,
}

/// A node of the syntax tree.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'unit>(CXCursor, PhantomData<&'unit Unit>);

impl<'unit> Cursor<'unit> {
    pub(super) fn kind(self) -> CXCursorKind {
        self.0.kind
    }

    /// Equal for the same declaration, and only for it.
    pub(super) fn identity(self) -> usize {
        ffi!(clang_getCanonicalCursor(self.0)).data[0].addr()
    }

    pub(super) fn name(self) -> String {
        string(ffi!(clang_getCursorSpelling(self.0)))
    }

    pub(super) fn place(self) -> Place {
        place(ffi!(clang_getCursorLocation(self.0)))
    }

    /// Its first and last line.
    pub(super) fn lines(self) -> RangeInclusive<u32> {
        let extent = ffi!(clang_getCursorExtent(self.0));
        place(ffi!(clang_getRangeStart(extent))).line..=place(ffi!(clang_getRangeEnd(extent))).line
    }

    /// The file that an `#include` found.
    pub(super) fn included_path(self) -> String {
        let file = ffi!(clang_getIncludedFile(self.0));
        string(ffi!(clang_getFileName(file)))
    }

    pub(super) fn ty(self) -> Ty<'unit> {
        Ty(ffi!(clang_getCursorType(self.0)), PhantomData)
    }

    /// Its type, or for a typedef the type that it names.
    pub(super) fn declared_ty(self) -> Ty<'unit> {
        match self.kind() {
            CXCursor_TypedefDecl => {
                Ty(ffi!(clang_getTypedefDeclUnderlyingType(self.0)), PhantomData)
            }
            _ => self.ty(),
        }
    }

    pub(super) fn children(self) -> Vec<Self> {
        extern "C" fn push(child: CXCursor, _: CXCursor, list: CXClientData) -> CXChildVisitResult {
            // SAFETY: `list` is the vector below, which nothing else touches during the visit.
            unsafe { &mut *list.cast::<Vec<CXCursor>>() }.push(child);
            CXChildVisit_Continue
        }
        let mut list = Vec::<CXCursor>::new();
        ffi!(clang_visitChildren(self.0, push, (&raw mut list).cast()));
        list.into_iter().map(|child| Self(child, PhantomData)).collect()
    }

    pub(super) fn definition(self) -> Option<Self> {
        let found = ffi!(clang_getCursorDefinition(self.0));
        (ffi!(clang_Cursor_isNull(found)) == 0).then_some(Self(found, PhantomData))
    }

    /// Whether a struct, union or enum has neither a tag nor a typedef name.
    pub(super) fn is_unnamed(self) -> bool {
        ffi!(clang_Cursor_isAnonymous(self.0)) != 0
    }

    pub(super) fn is_expression(self) -> bool {
        ffi!(clang_isExpression(self.0.kind)) != 0
    }

    pub(super) fn is_function_like_macro(self) -> bool {
        ffi!(clang_Cursor_isMacroFunctionLike(self.0)) != 0
    }

    pub(super) fn is_declared_as_array(self) -> bool {
        matches!(self.ty().0.kind, CXType_ConstantArray | CXType_IncompleteArray)
    }

    pub(super) fn is_inline(self) -> bool {
        ffi!(clang_Cursor_isFunctionInlined(self.0)) != 0
    }

    pub(super) fn bit_offset(self) -> Option<u64> {
        ffi!(clang_Cursor_getOffsetOfField(self.0)).try_into().ok()
    }

    pub(super) fn bitfield_width(self) -> Option<u64> {
        ffi!(clang_getFieldDeclBitWidth(self.0)).try_into().ok()
    }

    pub(super) fn enum_repr(self) -> Ty<'unit> {
        Ty(ffi!(clang_getEnumDeclIntegerType(self.0)), PhantomData)
    }

    pub(super) fn enumerator_value(self, is_signed: bool) -> i128 {
        match is_signed {
            true => ffi!(clang_getEnumConstantDeclValue(self.0)).into(),
            false => ffi!(clang_getEnumConstantDeclUnsignedValue(self.0)).into(),
        }
    }

    /// Its source text, without comments.
    pub(super) fn tokens(self) -> Vec<Token> {
        let unit = ffi!(clang_Cursor_getTranslationUnit(self.0));
        let extent = ffi!(clang_getCursorExtent(self.0));
        // A declaration that starts with a macro would otherwise start at that macro's definition.
        let [start, end] = [ffi!(clang_getRangeStart(extent)), ffi!(clang_getRangeEnd(extent))]
            .map(|at| {
                let (mut file, mut offset, none) = (ptr::null_mut(), 0, ptr::null_mut());
                ffi!(clang_getExpansionLocation(at, &mut file, none, none, &mut offset));
                ffi!(clang_getLocationForOffset(unit, file, offset))
            });
        let range = ffi!(clang_getRange(start, end));
        let (mut list, mut count): (*mut CXToken, c_uint) = (ptr::null_mut(), 0);
        ffi!(clang_tokenize(unit, range, &mut list, &mut count));
        let mut tokens = Vec::new();
        for position in 0..count as usize {
            // SAFETY: libclang returned `count` tokens at `list`.
            let token = unsafe { *list.add(position) };
            let kind = ffi!(clang_getTokenKind(token));
            if kind != CXToken_Comment {
                // A token that follows a line continuation is spelt with it.
                let text = string(ffi!(clang_getTokenSpelling(unit, token)));
                let text = text.trim_start_matches(['\\', '\r', '\n']).to_owned();
                tokens.push(Token { text, is_identifier: kind == CXToken_Identifier });
            }
        }
        ffi!(clang_disposeTokens(unit, list, count));
        tokens
    }

    /// The value of a variable's initialiser.
    pub(super) fn evaluate(self) -> Option<Value> {
        let result = ffi!(clang_Cursor_Evaluate(self.0));
        if result.is_null() {
            return None;
        }
        let value = match ffi!(clang_EvalResult_getKind(result)) {
            CXEval_Int if ffi!(clang_EvalResult_isUnsignedInt(result)) != 0 => {
                Some(Value::Integer(ffi!(clang_EvalResult_getAsUnsigned(result)).into()))
            }
            CXEval_Int => Some(Value::Integer(ffi!(clang_EvalResult_getAsLongLong(result)).into())),
            CXEval_StrLiteral => {
                // SAFETY: a string result holds a C string until it is disposed below.
                let text = unsafe { CStr::from_ptr(clang_EvalResult_getAsStr(result)) };
                Some(Value::Text(text.to_string_lossy().into_owned()))
            }
            _ => None,
        };
        ffi!(clang_EvalResult_dispose(result));
        value
    }
}

pub(super) enum Value {
    Integer(i128),
    Text(String),
}

/// A C type.
#[derive(Clone, Copy)]
pub(super) struct Ty<'unit>(CXType, PhantomData<&'unit Unit>);

/// The outermost layer of a type.
pub(super) enum Form<'unit> {
    Void,
    Scalar(Scalar),
    Typedef(String, Ty<'unit>),
    Record(Cursor<'unit>),
    Enum(Cursor<'unit>),
    Pointer(Ty<'unit>),
    /// A flexible array has length 0.
    Array(Ty<'unit>, u64),
    Function {
        params: Vec<Ty<'unit>>,
        returns: Ty<'unit>,
        is_variadic: bool,
    },
}

impl<'unit> Ty<'unit> {
    /// `None` for what the model has no word for, such as a vector or a complex number.
    pub(super) fn form(self) -> Option<Form<'unit>> {
        let (it, ty) = (self.0, |raw| Self(raw, PhantomData));
        Some(match it.kind {
            CXType_Void => Form::Void,
            CXType_Bool => Form::Scalar(Scalar::Bool),
            CXType_Char_S | CXType_Char_U => Form::Scalar(Scalar::Char),
            CXType_Int128 => Form::Scalar(Scalar::I128),
            CXType_UInt128 => Form::Scalar(Scalar::U128),
            CXType_Float => Form::Scalar(Scalar::F32),
            CXType_Double => Form::Scalar(Scalar::F64),
            CXType_Record => Form::Record(self.tag()?),
            CXType_Enum => Form::Enum(self.tag()?),
            CXType_Elaborated => return ty(ffi!(clang_Type_getNamedType(it))).form(),
            CXType_Typedef => {
                let typedef = Cursor(ffi!(clang_getTypeDeclaration(it)), PhantomData);
                Form::Typedef(typedef.name(), typedef.declared_ty())
            }
            CXType_Pointer => Form::Pointer(ty(ffi!(clang_getPointeeType(it)))),
            CXType_ConstantArray | CXType_IncompleteArray => {
                let len = ffi!(clang_getArraySize(it)).max(0).unsigned_abs();
                Form::Array(ty(ffi!(clang_getElementType(it))), len)
            }
            CXType_FunctionProto | CXType_FunctionNoProto => {
                let count = ffi!(clang_getNumArgTypes(it)).max(0) as c_uint;
                Form::Function {
                    params: (0..count).map(|at| ty(ffi!(clang_getArgType(it, at)))).collect(),
                    returns: ty(ffi!(clang_getResultType(it))),
                    is_variadic: count > 0 && ffi!(clang_isFunctionTypeVariadic(it)) != 0,
                }
            }
            other if other != self.canonical().kind => return ty(self.canonical()).form(),
            _ => Form::Scalar(self.integer()?),
        })
    }

    pub(super) fn is_function(self) -> bool {
        matches!(self.canonical().kind, CXType_FunctionProto | CXType_FunctionNoProto)
    }

    pub(super) fn is_const(self) -> bool {
        ffi!(clang_isConstQualifiedType(self.canonical())) != 0
    }

    pub(super) fn spelling(self) -> String {
        string(ffi!(clang_getTypeSpelling(self.0)))
    }

    /// As written, and with its typedefs resolved.
    pub(super) fn spellings(self) -> [String; 2] {
        [self.spelling(), Self(self.canonical(), PhantomData).spelling()]
    }

    fn canonical(self) -> CXType {
        ffi!(clang_getCanonicalType(self.0))
    }

    /// A flexible array has size 0.
    pub(super) fn layout(self) -> Option<Layout> {
        let is_flexible = self.canonical().kind == CXType_IncompleteArray;
        let size = if is_flexible { 0 } else { ffi!(clang_Type_getSizeOf(self.0)) };
        let align = ffi!(clang_Type_getAlignOf(self.0));
        Some(Layout { size: size.try_into().ok()?, align: align.try_into().ok()? })
    }

    /// The struct, union or enum that it is.
    pub(super) fn tag(self) -> Option<Cursor<'unit>> {
        let canonical = self.canonical();
        matches!(canonical.kind, CXType_Record | CXType_Enum)
            .then(|| Cursor(ffi!(clang_getTypeDeclaration(canonical)), PhantomData))
    }

    /// The typedef, struct, union or enum that it is, or is an array of.
    pub(super) fn element_declaration(self) -> Option<Cursor<'unit>> {
        let mut ty = self.0;
        while matches!(ty.kind, CXType_ConstantArray | CXType_IncompleteArray) {
            ty = ffi!(clang_getElementType(ty));
        }
        let found = ffi!(clang_getTypeDeclaration(ty));
        let is_typedef = found.kind == CXCursor_TypedefDecl;
        if is_typedef { Some(Cursor(found, PhantomData)) } else { Self(ty, PhantomData).tag() }
    }

    /// What it points at, holds, takes or returns.
    pub(super) fn parts(self) -> Vec<Self> {
        let it = self.canonical();
        let parts = match it.kind {
            CXType_Pointer => vec![ffi!(clang_getPointeeType(it))],
            CXType_ConstantArray | CXType_IncompleteArray => vec![ffi!(clang_getElementType(it))],
            CXType_FunctionProto | CXType_FunctionNoProto => {
                let count = ffi!(clang_getNumArgTypes(it)).max(0) as c_uint;
                let params = (0..count).map(|position| ffi!(clang_getArgType(it, position)));
                params.chain([ffi!(clang_getResultType(it))]).collect()
            }
            _ => Vec::new(),
        };
        parts.into_iter().map(|part| Self(part, PhantomData)).collect()
    }

    /// The members of a struct or union, with those that have no name.
    pub(super) fn fields(self) -> Vec<Cursor<'unit>> {
        extern "C" fn push(field: CXCursor, list: CXClientData) -> CXVisitorResult {
            // SAFETY: `list` is the vector below, which nothing else touches during the visit.
            unsafe { &mut *list.cast::<Vec<CXCursor>>() }.push(field);
            CXVisit_Continue
        }
        let mut list = Vec::<CXCursor>::new();
        ffi!(clang_Type_visitFields(self.0, push, (&raw mut list).cast()));
        list.into_iter().map(|field| Cursor(field, PhantomData)).collect()
    }

    pub(super) fn integer(self) -> Option<Scalar> {
        Some(match self.canonical().kind {
            CXType_Bool | CXType_UChar | CXType_Char_U => Scalar::U8,
            CXType_SChar | CXType_Char_S => Scalar::I8,
            CXType_UShort => Scalar::U16,
            CXType_Short => Scalar::I16,
            CXType_UInt => Scalar::U32,
            CXType_Int => Scalar::I32,
            CXType_ULong => Scalar::Ulong,
            CXType_Long => Scalar::Long,
            CXType_ULongLong => Scalar::U64,
            CXType_LongLong => Scalar::I64,
            CXType_Enum => return self.tag()?.enum_repr().integer(),
            _ => return None,
        })
    }
}
