//! What a finding consists of. These types are also the JSON report's vocabulary.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Evidence;
use crate::wire::{Check, Checks};

/// One bug, however many threads ran into it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// The headline, such as "write of 4 bytes past the end of a 4000-byte global allocation".
    pub message: String,
    /// The guilty accesses, calls or blocks.
    pub count: u64,
    /// Innermost first, inlined frames included.
    pub stack: Vec<Frame>,
    pub related: Vec<Related>,
    /// The text under the carets. May be empty.
    pub label: String,
    pub notes: Vec<String>,
    pub help: Option<String>,
    /// The mangled name of the kernel involved. Its host stub is left out of launch stacks.
    pub kernel: Option<String>,
    /// Of the processes in which it happened, in a parallel job.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ranks: BTreeSet<u32>,
    #[serde(flatten)]
    pub evidence: Evidence,
    /// What a failed call returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ApiError>,
}

impl Finding {
    /// An error that happened once, with no further detail.
    pub fn error(kind: Kind, message: impl Into<String>, stack: Vec<Frame>) -> Self {
        Self {
            kind,
            severity: Severity::Error,
            message: message.into(),
            count: 1,
            stack,
            related: Vec::new(),
            label: String::new(),
            notes: Vec::new(),
            help: None,
            kernel: None,
            ranks: BTreeSet::new(),
            evidence: Evidence::default(),
            error: None,
        }
    }

    /// Its own stack, then those of the related places.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut Vec<Frame>> {
        std::iter::once(&mut self.stack).chain(self.related.iter_mut().map(|related| &mut related.stack))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    OutOfBounds,
    UseAfterFree,
    UseAfterScope,
    StackOverflow,
    Misaligned,
    NullPointer,
    WildPointer,
    WrongAddressSpace,
    HeapExhausted,
    InvalidFree,
    Leak,
    ApiError,
    Uninitialized,
    DataRace,
    AsyncHazard,
    BarrierDivergence,
    WarpMask,
    Deadlock,
    SharedAlias,
    StreamRace,
    Timeout,
}

impl Kind {
    pub const ALL: [Self; 21] = [
        Self::OutOfBounds,
        Self::UseAfterFree,
        Self::UseAfterScope,
        Self::StackOverflow,
        Self::Misaligned,
        Self::NullPointer,
        Self::WildPointer,
        Self::WrongAddressSpace,
        Self::HeapExhausted,
        Self::InvalidFree,
        Self::Leak,
        Self::ApiError,
        Self::Uninitialized,
        Self::DataRace,
        Self::AsyncHazard,
        Self::BarrierDivergence,
        Self::WarpMask,
        Self::Deadlock,
        Self::SharedAlias,
        Self::StreamRace,
        Self::Timeout,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        crate::wire::from_name(name)
    }

    /// Whether a user who chose these checks wants to hear of it. Engines may run others for their sake.
    pub fn is_wanted(self, checks: Checks) -> bool {
        match self {
            // These end the launch, under any check.
            Self::Deadlock | Self::Timeout => true,
            // A value from an absent lane is undefined.
            Self::WarpMask => checks.race || checks.uninit,
            _ => checks.has(self.check()),
        }
    }

    pub fn check(self) -> Check {
        match self {
            Self::OutOfBounds
            | Self::UseAfterFree
            | Self::UseAfterScope
            | Self::StackOverflow
            | Self::Misaligned
            | Self::NullPointer
            | Self::WildPointer
            | Self::WrongAddressSpace
            | Self::HeapExhausted
            | Self::InvalidFree
            | Self::Leak
            | Self::Timeout
            | Self::ApiError => Check::Memory,
            Self::Uninitialized => Check::Uninit,
            Self::DataRace
            | Self::AsyncHazard
            | Self::BarrierDivergence
            | Self::WarpMask
            | Self::Deadlock
            | Self::SharedAlias
            | Self::StreamRace => Check::Race,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// Fails the run.
    Error,
    /// A likely bug that correct programs can also produce.
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiError {
    pub code: u32,
    /// In the API that was called, and then in the runtime's if that is another.
    pub names: Vec<String>,
}

/// Another place that explains a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Related {
    pub role: Role,
    /// Introduces the place, such as "the allocation covers bytes 0..4000 and was made here".
    pub message: String,
    pub stack: Vec<Frame>,
    /// The mangled name of the kernel that the stack launches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
}

impl Related {
    pub fn new(role: Role, message: impl Into<String>, stack: Vec<Frame>) -> Self {
        Self { role, message: message.into(), stack, kernel: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Allocated,
    Freed,
    Launched,
    DeviceMalloc,
    /// The load that first picked up undefined bits, or the first read of a register that was never written.
    Origin,
    OtherAccess,
    /// Where a value takes effect.
    Used,
    /// Where other threads wait.
    Waiting,
}

/// One call in a device or host stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Mangled on the wire, demangled in reports. Empty when unknown.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Counts bytes from 1.
    pub column: Option<u32>,
    /// For a host frame, the path of the executable or shared library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binary: Option<String>,
    /// For a native host frame, the return address minus the binary's load bias: an address as its ELF file has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

impl Frame {
    /// A device frame. An empty `file`, or a `line` or `column` of 0, is unknown.
    pub fn device(function: impl Into<String>, file: &str, line: u32, column: u32) -> Self {
        Self {
            function: function.into(),
            file: (!file.is_empty()).then(|| file.to_owned()),
            line: (line != 0).then_some(line),
            column: (column != 0).then_some(column),
            ..Self::default()
        }
    }

    /// A host frame whose function and line are still to be looked up.
    pub fn host(binary: impl Into<String>, offset: u64) -> Self {
        Self { binary: Some(binary.into()), offset: Some(offset), ..Self::default() }
    }

    /// A host frame of Python code, which `interpreter` runs.
    pub fn python(interpreter: &str, function: impl Into<String>, file: &str, line: u32) -> Self {
        Self { binary: Some(interpreter.into()), ..Self::device(function, file, line, 0) }
    }

    pub fn is_python(&self) -> bool {
        self.is_host() && self.offset.is_none()
    }

    pub fn is_host(&self) -> bool {
        self.binary.is_some()
    }

    /// The file and line, if both are known.
    pub fn place(&self) -> Option<(&str, u32)> {
        Some((self.file.as_deref()?, self.line?))
    }
}

/// Launches of one kernel that ran without checks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unchecked {
    pub kernel: String,
    pub launches: u64,
    pub reason: String,
}

impl Unchecked {
    /// Joins the entry for the same kernel and reason, if there is one.
    pub fn add_to(self, all: &mut Vec<Self>) {
        match all.iter_mut().find(|known| known.kernel == self.kernel && known.reason == self.reason) {
            Some(known) => known.launches += self.launches,
            None => all.push(self),
        }
    }
}
