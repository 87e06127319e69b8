//! Every sentence of a finding is written here: about calls in `call`, about kernels in `kernel`.

mod call;
mod help;
mod kernel;
mod object;
mod threads;

pub(crate) use call::{RELEASED_BY_RESET, bad_transfer, failed_call, invalid_free, leak, unheard_failure};
pub(crate) use kernel::fault;
use ptx::SourceFrame;
use report::Frame;

use crate::AccessKind;

/// Addresses below this are null, give or take a field's offset.
const NULL_PAGE: u64 = 4096;

/// "1 byte", "2 bytes".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn bytes(count: u64) -> String {
    counted(count, "byte")
}

/// "a 4-byte", "an 8-byte".
fn a_sized(size: u64) -> String {
    let digits = size.to_string();
    let is_eleven_or_eighteen = digits.len() % 3 == 2 && (digits.starts_with("11") || digits.starts_with("18"));
    format!("{} {digits}-byte", if digits.starts_with('8') || is_eleven_or_eighteen { "an" } else { "a" })
}

impl AccessKind {
    fn noun(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Atomic => "atomic update",
            Self::Free => "free",
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::Atomic => "updates",
            Self::Free => "frees",
        }
    }
}

fn device_stack(frames: &[SourceFrame]) -> Vec<Frame> {
    let frame = |frame: &SourceFrame| {
        Frame::device(&frame.function, frame.file.as_deref().unwrap_or_default(), frame.line, frame.column)
    };
    frames.iter().map(frame).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_article_follows_the_spoken_number() {
        let phrases = [4, 8, 11, 110, 800, 1800, 18000].map(super::a_sized);
        let articles = phrases.each_ref().map(|phrase| phrase.split(' ').next().unwrap());
        assert_eq!(articles, ["a", "an", "an", "a", "an", "a", "an"]);
    }
}
