//! Findings as data, and their way from a checked program to the reader.
//!
//! The library inside the program builds [`Finding`]s and sends them over the [`wire`]. The command line
//! resolves their host frames, groups them and renders them. Nothing here knows how a check works.

mod evidence;
mod finding;
mod indices;
pub mod names;
#[cfg(feature = "present")]
pub mod present;
pub mod wire;

pub use evidence::{Access, AccessKind, Evidence, Thread, Threads};
pub use finding::{ApiError, Finding, Frame, Kind, Related, Role, Severity, Unchecked};
pub use indices::Indices;
