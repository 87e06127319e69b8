//! Reads PTX text (PTX ISA, "Syntax" and "Directives").

mod arity;
mod constant;
mod cursor;
mod function;
mod operand;
mod outline;
mod scope;
mod variable;

pub(crate) use cursor::Cursor;
pub(crate) use function::body;
pub(crate) use outline::outline;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {message}, in `{text}`")]
pub struct ParseError {
    pub line: usize,
    pub message: String,
    /// The start of the offending line.
    pub text: String,
}

type Result<T> = std::result::Result<T, ParseError>;

/// Limits that keep damaged input from exhausting the stack or memory. Real modules stay far below them.
const MAX_NESTING: usize = 64;
const MAX_INLINING: u16 = 1024;
/// Analyses take memory for each register. A function may declare this many, and one more for each byte of its text.
const SPARE_REGISTERS: u64 = 1 << 20;
const MAX_PARAMETER_BYTES: u64 = 1 << 20;
const MAX_VARIABLE_BYTES: u64 = 1 << 40;
/// For all variables of a module together.
const MAX_INITIALIZER_BYTES: u64 = 1 << 30;
