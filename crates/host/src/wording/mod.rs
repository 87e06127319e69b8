//! Every sentence of a finding is written here: about calls in `call`, and about kernels in `kernel`, which leaves
//! each family of causes to the file of its name.

mod access;
mod alias;
mod call;
mod cluster;
mod evidence;
mod heap;
mod help;
mod kernel;
mod object;
mod race;
mod region;
mod stream;
mod threads;
mod timeout;
mod undefined;
mod waiting;

pub(crate) use call::{
    RELEASED_BY_RESET, bad_transfer, failed_call, invalid_free, leak, unheard_failure, with_suspect,
};
pub(crate) use heap::traffic;
pub(crate) use kernel::fault;
pub use object::variable_name;
use ptx::SourceFrame;
pub(crate) use region::{bad_mark, bad_region_transfer, invalid_region_free};
use report::{Frame, Related, Role, names};
pub(crate) use stream::{host_write, transfer_race};
pub(crate) use timeout::{timeout, unplaced_timeout};
pub(crate) use undefined::undefined_copy;

use self::object::Subject;
use self::threads::Shape;
use crate::division::Tenant;
use crate::history::{History, Work};
use crate::memory::{Memory, Record};
use crate::{AccessKind, Object, ObjectKind};

/// Addresses below this are null, give or take a field's offset.
const NULL_PAGE: u64 = 4096;

/// What the host knows about the things that a fault names.
#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    pub memory: &'a Memory,
    pub history: &'a History,
}

impl<'a> Known<'a> {
    /// Who holds the object, if it is a part of a pool.
    pub fn tenant(self, object: &Object) -> Option<&'a Tenant> {
        let (part, tenant) = self.memory.holding(object.start)?.division()?.at(object.start)?;
        (object.kind == ObjectKind::Allocation && part == (object.start..object.start + object.size)).then_some(tenant)
    }

    fn subject(self, object: &Object) -> Subject {
        if let Some(tenant) = self.tenant(object) {
            let unmarked = || self.subject_at(object.start);
            return Subject::of_tenant(tenant).or_else(unmarked).expect("a part lies in an allocation");
        }
        let is_same = |record: &&Record| object.kind == ObjectKind::Allocation && record.allocation.size == object.size;
        Subject::of_object(object, self.memory.get(object.start).filter(is_same))
    }

    fn subject_at(self, address: u64) -> Option<Subject> {
        self.memory.holding(address).map(Subject::of_record)
    }
}

impl Work {
    fn frames(&self) -> Vec<Frame> {
        self.stack.as_deref().unwrap_or_default().to_vec()
    }

    /// "`fill(float*)` was launched here, " and then what `how` says about it. `None` for a transfer.
    fn launched(&self, how: impl FnOnce(Shape) -> String) -> Option<Related> {
        let launch = self.launch()?;
        let how = how(Shape::new(Some(launch.geometry)));
        let message = format!("{} was launched here, {how}", names::quoted(&launch.kernel));
        Some(Related {
            kernel: Some(launch.kernel.to_string()),
            ..Related::new(Role::Launched, message, self.frames())
        })
    }
}

/// A place in device code, unless the engine could not tell it.
fn place(role: Role, message: impl Into<String>, stack: &[SourceFrame]) -> Option<Related> {
    (!stack.is_empty()).then(|| Related::new(role, message, device_stack(stack)))
}

/// A stack without its columns and names.
fn lines(stack: &[SourceFrame]) -> Vec<(Option<&str>, u32)> {
    stack.iter().map(|frame| (frame.file.as_deref(), frame.line)).collect()
}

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

    fn with_article(self) -> String {
        format!("{} {}", if self == Self::Atomic { "an" } else { "a" }, self.noun())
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

pub(crate) fn device_stack(frames: &[SourceFrame]) -> Vec<Frame> {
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
