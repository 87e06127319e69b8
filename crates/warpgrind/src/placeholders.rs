//! `%p`, `%q{VAR}` and `%%` in the paths of files that warpgrind writes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, process};

use crate::failure::Failure;

/// Fills in this process's id and variables. A variable that is not set is empty.
pub fn expand(path: &Path) -> Result<PathBuf, Failure> {
    Ok(Pattern::parse(path)?.fill(process::id(), |name| env::var_os(name)))
}

pub struct Pattern(Vec<Piece>);

enum Piece {
    Byte(u8),
    Process,
    Variable(String),
}

impl Pattern {
    /// Any other `%` stands for itself, since folders may have one in their names.
    pub fn parse(path: &Path) -> Result<Self, Failure> {
        let unnamed = || {
            Failure::new(
                format!("`%q{{` in `{}` does not name a variable", path.display()),
                "write `%q{NAME}` for an environment variable, and `%%` for a percent sign",
            )
        };
        let (mut pieces, mut rest) = (Vec::new(), path.as_os_str().as_bytes());
        loop {
            let (piece, after) = match rest {
                [] => return Ok(Self(pieces)),
                [b'%', b'p', after @ ..] => (Piece::Process, after),
                [b'%', b'q', b'{', after @ ..] => {
                    let end = after.iter().position(|&byte| byte == b'}').ok_or_else(unnamed)?;
                    let name = str::from_utf8(&after[..end]).ok().filter(|name| is_variable_name(name));
                    (Piece::Variable(name.ok_or_else(unnamed)?.to_owned()), &after[end + 1..])
                }
                [b'%', byte @ b'%', after @ ..] | [byte, after @ ..] => (Piece::Byte(*byte), after),
            };
            pieces.push(piece);
            rest = after;
        }
    }

    /// Whether it may give different processes different paths.
    pub fn varies(&self) -> bool {
        self.0.iter().any(|piece| !matches!(piece, Piece::Byte(_)))
    }

    pub fn has_process(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Process))
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| if let Piece::Variable(name) = piece { Some(name.as_str()) } else { None })
    }

    /// The innermost folder before the first placeholder.
    pub fn fixed_folder(&self) -> PathBuf {
        let byte = |piece: &Piece| if let Piece::Byte(byte) = piece { Some(*byte) } else { None };
        let fixed: Vec<u8> = self.0.iter().map_while(byte).collect();
        let end = fixed.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        Path::new(".").join(OsStr::from_bytes(&fixed[..end]))
    }

    pub fn fill(&self, process: u32, variable: impl Fn(&str) -> Option<OsString>) -> PathBuf {
        let mut path = OsString::new();
        for piece in &self.0 {
            match piece {
                Piece::Byte(byte) => path.push(OsStr::from_bytes(&[*byte])),
                Piece::Process => path.push(process.to_string()),
                Piece::Variable(name) => path.push(variable(name).unwrap_or_default()),
            }
        }
        path.into()
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '/'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(path: &str) -> Option<PathBuf> {
        Some(Pattern::parse(Path::new(path)).ok()?.fill(42, |name| (name == "RANK").then(|| "%p".into())))
    }

    #[test]
    fn placeholders_are_filled_once() {
        assert_eq!(filled("é/%p.%q{RANK}.%q{UNSET}.%%p"), Some("é/42.%p..%p".into()));
        assert_eq!(filled("a%2Fb/%q/100%"), Some("a%2Fb/%q/100%".into()));
    }

    #[test]
    fn a_variable_needs_a_name() {
        assert_eq!(["%q{", "%q{RANK", "%q{}", "%q{A=B}"].map(filled), [const { None }; 4]);
    }
}
