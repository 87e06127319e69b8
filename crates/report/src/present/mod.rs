//! From the findings of a run to what the user reads.

mod group;
mod source;
mod stack;
mod text;

pub use group::{Group, GroupId, Groups};
pub use source::{Excerpt, is_library, short_path};
pub use stack::{describe as describe_frame, main_frame};
pub use text::{Renderer, advice, in_ranks};

/// Such as "1 error" or "2 errors".
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
