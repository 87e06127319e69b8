//! Findings about bad accesses, and about the other faults of the memory check.

use ptx::Space;
use report::{Finding, Kind, Role};

use super::kernel::Scene;
use super::object::Subject;
use super::{bytes, counted, help, region};
use crate::{Access, Barrier, Cause, Fault};

pub(super) fn finding(scene: &Scene) -> Finding {
    let Scene { fault, shape, .. } = *scene;
    let (kind, message) = headline(scene).expect("`kernel::fault` words the other checks' causes");
    let mut finding = Finding {
        help: region::help(scene).or_else(|| help::for_openmp(scene)).or_else(|| help::for_fault(fault, shape)),
        ..scene.error(kind, message)
    };
    if matches!(fault.cause, Cause::Leak { .. }) {
        return Finding { label: "allocated here".to_owned(), ..finding };
    }

    // An address of the wrong space has no offset in any object.
    let relative = scene.subject.as_ref().filter(|_| !matches!(fault.cause, Cause::WrongAddressSpace { .. }));
    finding.label = format!("{} {}", shape.thread(fault.thread), deed(fault, relative));
    finding.notes.extend(shape.others(fault, |without_example| other_bytes(fault, relative?, without_example)));
    finding.related = scene.places();
    finding
}

fn headline(scene: &Scene) -> Option<(Kind, String)> {
    let (fault, subject) = (scene.fault, scene.subject.as_ref());
    let address = fault.access.map_or(0, |access| access.address);
    let (access, object) = (scene.access(), scene.object());
    Some(match &fault.cause {
        Cause::OutOfBounds => {
            let place = subject.map_or("outside its object".to_owned(), |subject| subject.missed_by(address));
            (Kind::OutOfBounds, format!("{access} {place}"))
        }
        Cause::UseAfterFree => (Kind::UseAfterFree, format!("{access} in {object} that has been freed")),
        Cause::UseAfterScope => (Kind::UseAfterScope, format!("{access} in {object} after its function has returned")),
        Cause::Misaligned => {
            let within = subject.map(|subject| format!(" in {}", subject.name)).unwrap_or_default();
            (Kind::Misaligned, format!("misaligned {access}{within}"))
        }
        Cause::NullPointer => (Kind::NullPointer, format!("{access} through a null pointer")),
        Cause::WildPointer => (Kind::WildPointer, format!("{access} at an address that the device cannot reach")),
        Cause::OtherDevice(Barrier { device, owner, .. }) => {
            (Kind::WildPointer, format!("{access} in {object} on device {owner}, which device {device} cannot reach"))
        }
        Cause::WrongAddressSpace { actual } => {
            let message = match fault.access.map_or(Space::Generic, |access| access.space) {
                Space::Generic => format!("{access} uses an offset into {} memory as a pointer", space_name(*actual)),
                named => {
                    format!("{} {access} is given an address in {} memory", space_name(named), space_name(*actual))
                }
            };
            (Kind::WrongAddressSpace, message)
        }
        Cause::InvalidFree if region::is_marked_by_kernel(fault) => {
            (Kind::InvalidFree, invalid_device_free(address, subject).replacen("`free`", "`warpgrind_mark_freed`", 1))
        }
        Cause::InvalidFree => (Kind::InvalidFree, invalid_device_free(address, subject)),
        Cause::Leak { bytes: total } => {
            let blocks = counted(fault.count, "block");
            (Kind::Leak, format!("{} of the device heap, in {blocks}, never freed", bytes(*total)))
        }
        Cause::StackOverflow { needed, limit } => {
            (Kind::StackOverflow, format!("a call needs {} of stack, and the limit is {limit}", bytes(*needed)))
        }
        Cause::Trap { assertion: Some(condition) } => {
            (Kind::ApiError, format!("the launch failed because the assertion `{condition}` does not hold"))
        }
        Cause::Trap { assertion: None } => (Kind::ApiError, "the launch failed because the kernel trapped".to_owned()),
        _ => return None,
    })
}

fn invalid_device_free(address: u64, subject: Option<&Subject>) -> String {
    match subject {
        Some(subject) if subject.places.iter().any(|place| place.role == Role::Freed) => {
            format!("`free` of {} that has already been freed", subject.name)
        }
        Some(subject) if address != subject.start => {
            format!("`free` of a pointer to byte {} of {}", subject.offset(address), subject.name)
        }
        Some(subject) => format!("`free` of {}, which is not a live block from device `malloc`", subject.name),
        None => "`free` of a pointer that is not a live block from device `malloc`".to_owned(),
    }
}

/// What the example thread did.
pub(super) fn deed(fault: &Fault, subject: Option<&Subject>) -> String {
    match (&fault.cause, fault.access, subject) {
        (Cause::Trap { .. }, ..) => "stops here".to_owned(),
        (Cause::StackOverflow { .. }, ..) => "runs out of stack".to_owned(),
        (Cause::InvalidFree, Some(Access { address, .. }), _) => format!("frees address {address:#x}"),
        (_, Some(Access { kind, address, size, .. }), Some(subject)) => {
            format!("{} {}", kind.verb(), subject.byte_range(address, address, size.into()))
        }
        (_, Some(Access { kind, address, .. }), None) => format!("{} address {address:#x}", kind.verb()),
        (_, None, _) => "is here".to_owned(),
    }
}

fn other_bytes(fault: &Fault, subject: &Subject, without_example: bool) -> Option<String> {
    let access = fault.access.filter(|_| fault.cause != Cause::InvalidFree)?;
    let (size, first, last) = (u64::from(access.size), *fault.addresses.start(), *fault.addresses.end());
    let is_dense = access.address == first && last.wrapping_sub(first) == (fault.count - 1).saturating_mul(size);
    Some(subject.byte_range(if without_example && is_dense { first.wrapping_add(size) } else { first }, last, size))
}

fn space_name(space: Space) -> &'static str {
    match space {
        Space::Shared => "shared",
        Space::Local => "local",
        Space::Const => "constant",
        Space::Param => "parameter",
        _ => "global",
    }
}
