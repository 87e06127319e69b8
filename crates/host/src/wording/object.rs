//! How objects are named, and the places where they were made and freed.

use ptx::Space;
use report::{Related, Role, names};

use super::{a_sized, bytes, device_stack};
use crate::memory::Record;
use crate::openmp::Construct;
use crate::{AllocationKind, Object, ObjectKind};

/// An object as a finding speaks of it.
#[derive(Clone, Default)]
pub(super) struct Subject {
    /// Such as "a 4000-byte global allocation".
    pub name: String,
    pub start: u64,
    pub size: u64,
    pub places: Vec<Related>,
    /// A `map` clause of OpenMP has made it.
    pub is_mapped: bool,
    /// It is a pool, and the access is in none of its regions.
    pub is_vacant: bool,
}

impl Subject {
    pub fn of_record(record: &Record) -> Self {
        let (start, size) = (record.allocation.start, record.allocation.size);
        let sized = |what: &str| format!("{} {what}", a_sized(size));
        let is_mapped = Construct::of(&record.allocated).is_some();
        let (name, noun, made) = match &record.allocation.kind {
            AllocationKind::Device if is_mapped => (sized("section of a `map` clause"), "section", "mapped"),
            AllocationKind::Device => (sized("global allocation"), "allocation", "made"),
            AllocationKind::Managed => (sized("managed allocation"), "allocation", "made"),
            AllocationKind::Pinned => (sized("pinned host allocation"), "allocation", "made"),
            AllocationKind::HostPool => (sized("pool allocation that the host shares"), "allocation", "made"),
            AllocationKind::Imported => (sized("allocation of another process"), "allocation", "opened"),
            AllocationKind::Registered => (sized("registered host range"), "range", "registered"),
            AllocationKind::Mapped => (sized("mapping"), "mapping", "made"),
            AllocationKind::Variable { name, .. } => {
                let name = format!("the {size}-byte device variable `{}`", variable_name(name));
                return Self { name, start, size, ..Self::default() };
            }
        };
        let message = format!("the {noun} covers bytes 0..{size} and was {made} here");
        let allocated = Related::new(Role::Allocated, message, record.allocated.to_vec());
        let freed = record.freed.as_ref().map(|stack| freed_at(stack.to_vec()));
        Self { name, start, size, places: [allocated].into_iter().chain(freed).collect(), is_mapped, is_vacant: false }
    }

    /// `record` is the host's knowledge of the object, if it is an allocation.
    pub fn of_object(object: &Object, record: Option<&Record>) -> Self {
        if let Some(record) = record {
            return Self::of_record(record);
        }
        let size = object.size;
        let mut places = Vec::new();
        let name = match &object.kind {
            ObjectKind::Allocation => format!("{} global allocation", a_sized(size)),
            ObjectKind::Variable { name, space } => {
                format!("the {size}-byte `{}` variable `{}`", qualifier(*space), variable_name(name))
            }
            ObjectKind::DynamicShared => format!("the launch's {} of dynamic shared memory", bytes(size)),
            ObjectKind::Stack { function, whole_frame, variable } => {
                let owner =
                    if function.is_empty() { String::new() } else { format!(" of {}", names::quoted(function)) };
                match variable {
                    Some(name) => format!("the {size}-byte local variable `{name}`{owner}"),
                    None if *whole_frame => format!("{} stack frame{owner}", a_sized(size)),
                    None => format!("{} local variable{owner}", a_sized(size)),
                }
            }
            ObjectKind::Parameters => format!("the kernel's {} of parameters", bytes(size)),
            ObjectKind::Globalized { declared } => {
                places.extend(super::place(Role::Allocated, "the variable is declared here", declared));
                format!("{} globalized variable on the runtime's shared stack", a_sized(size))
            }
            ObjectKind::HeapBlock { allocated, freed } | ObjectKind::Region { allocated, freed } => {
                let is_block = matches!(object.kind, ObjectKind::HeapBlock { .. });
                let (noun, name) =
                    if is_block { ("block", "device-heap block") } else { ("region", "region of a pool") };
                if !allocated.is_empty() {
                    let message = format!("the {noun} covers bytes 0..{size} and was allocated here");
                    places.push(Related::new(Role::Allocated, message, device_stack(allocated)));
                }
                if !freed.is_empty() {
                    places.push(freed_at(device_stack(freed)));
                }
                format!("{} {name}", a_sized(size))
            }
        };
        Self { name, start: object.start, size, places, ..Self::default() }
    }

    /// Negative before the object's start.
    pub fn offset(&self, address: u64) -> i128 {
        i128::from(address.wrapping_sub(self.start) as i64)
    }

    /// "bytes 4000..4004", for an access of `size` bytes that begins anywhere from `first` to `last`.
    pub fn byte_range(&self, first: u64, last: u64, size: u64) -> String {
        format!("bytes {}..{}", self.offset(first), self.offset(last) + i128::from(size))
    }

    /// "past the end of a 4000-byte global allocation".
    pub fn missed_by(&self, address: u64) -> String {
        if self.is_vacant {
            return format!("in {}", self.name);
        }
        format!("{} of {}", if self.offset(address) < 0 { "before the start" } else { "past the end" }, self.name)
    }
}

pub(super) fn freed_at(stack: Vec<report::Frame>) -> Related {
    Related::new(Role::Freed, "it was freed here", stack)
}

fn qualifier(space: Space) -> &'static str {
    match space {
        Space::Shared => "__shared__",
        Space::Const => "__constant__",
        _ => "__device__",
    }
}

/// A variable inside a function is mangled with the function's whole signature, which the report shows anyway.
pub fn variable_name(symbol: &str) -> String {
    let name = names::demangle(symbol);
    name.rsplit_once(")::").map_or(name.as_str(), |(_, own)| own).to_owned()
}
