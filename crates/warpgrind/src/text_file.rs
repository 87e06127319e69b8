//! A file of options or suppressions that somebody has written, and complaints that name its lines.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::failure::Failure;

pub const MOST_BYTES: u64 = 16 << 20;
/// Of both kinds of TOML file.
pub const VERSION: u32 = 1;

pub struct TextFile {
    pub path: PathBuf,
    pub text: String,
    /// Where each line but the first begins.
    line_starts: Vec<usize>,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        Self::read_from(path, File::open(path).map_err(|error| unreadable(path, &error))?)
    }

    /// The text is UTF-8, or UTF-16 with a byte-order mark.
    pub fn read_from(path: &Path, source: impl Read) -> Result<Self, Failure> {
        let mut bytes = Vec::new();
        source.take(MOST_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(Failure::new(
                format!("`{}` is larger than the limit of {} MiB", path.display(), MOST_BYTES >> 20),
                "check that it is the right file, or split it",
            ));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let file = Self::new(path, text.into_owned());
        match file.text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
            Some(offset) => Err(file.complain(offset, "this is not UTF-8 text", "save the file as UTF-8")),
            None => Ok(file),
        }
    }

    pub fn new(path: &Path, text: String) -> Self {
        let line_starts = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        Self { path: path.to_owned(), text, line_starts }
    }

    pub fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset) + 1
    }

    pub fn complain(&self, offset: usize, message: impl AsRef<str>, cure: impl Into<String>) -> Failure {
        self.complain_of_line(self.line_of(offset), message.as_ref(), cure)
    }

    pub fn complain_of_line(&self, line: usize, message: &str, cure: impl Into<String>) -> Failure {
        Failure::new(format!("{}:{line}: {message}", self.path.display()), cure)
    }

    /// Its entries, without the `version` that it may have.
    pub fn toml(&self) -> Result<DeTable<'_>, Failure> {
        let invalid = |error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            self.complain(offset, error.message(), "the file must be valid TOML, nested at most 80 deep")
        };
        let mut table = DeTable::parse(&self.text).map_err(invalid)?.into_inner();
        let is_known =
            |version: &Spanned<DeValue>| self.text[version.span()].trim_matches(['"', '\'']) == VERSION.to_string();
        match table.remove("version").filter(|version| !is_known(version)) {
            Some(version) => Err(self.complain(
                version.span().start,
                format!("this release of warpgrind reads only `version = {VERSION}`"),
                "if the file is meant for a later release, update warpgrind",
            )),
            None => Ok(table),
        }
    }
}

/// The items of an array, or else the value itself.
pub fn items<'a, 'i>(value: &'a Spanned<DeValue<'i>>) -> &'a [Spanned<DeValue<'i>>] {
    match value.get_ref() {
        DeValue::Array(items) => items,
        _ => std::slice::from_ref(value),
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(format!("cannot read `{}`: {error}", path.display()), "check the file's path")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: impl Read) -> Result<String, String> {
        TextFile::read_from(Path::new("f"), source).map(|file| file.text).map_err(|failure| failure.message)
    }

    #[test]
    fn a_byte_order_mark_picks_the_encoding() {
        let marked = "\u{feff}é\r\n";
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [marked.as_bytes(), &little, &big] {
            assert_eq!(read(bytes).as_deref(), Ok("é\r\n"));
        }
    }

    #[test]
    fn what_is_no_text_or_has_no_end_is_refused() {
        assert_eq!(read(&b"a\nb\n\xe9"[..]), Err("f:3: this is not UTF-8 text".into()));
        assert_eq!(read(io::repeat(b' ')), Err("`f` is larger than the limit of 16 MiB".into()));
    }
}
