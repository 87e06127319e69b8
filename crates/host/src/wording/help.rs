//! The likeliest cause or cure of a fault, as far as its numbers suggest one.

use ptx::Space;

use super::kernel::Scene;
use super::threads::Shape;
use super::{bytes, counted};
use crate::{Access, Barrier, Cause, Fault, Object, ObjectKind};

pub(super) fn for_fault(fault: &Fault, shape: Shape) -> Option<String> {
    Some(match &fault.cause {
        Cause::OutOfBounds => out_of_bounds(fault, fault.access?, fault.object.as_ref()?, shape),
        Cause::UseAfterFree => "free the memory after its last use, or pass the pointer that replaced it".into(),
        Cause::UseAfterScope => "a pointer to a local variable must not outlive the call that declares it".into(),
        Cause::Misaligned => {
            let Access { address, size, .. } = fault.access?;
            let excess = bytes(address.checked_rem(size.into())?);
            format!("the address is {excess} past a multiple of {size}; was a pointer cast to a wider type?")
        }
        Cause::NullPointer => "did an allocation fail, or was an optional pointer left out?".into(),
        Cause::WildPointer if fault.access?.address >> 32 == 0 => {
            "the address fits in 32 bits; was the pointer kept in an `int` or `unsigned` on its way here?".into()
        }
        Cause::WildPointer => "if this is a host pointer, pass a copy made with `cudaMalloc` and `cudaMemcpy`, or \
                               allocate with `cudaMallocManaged`"
            .into(),
        Cause::OtherDevice(barrier) => for_barrier(*barrier),
        Cause::WrongAddressSpace { .. } if fault.access?.space == Space::Generic => {
            "convert the offset back to a pointer first, as `__cvta_shared_to_generic` does for shared memory".into()
        }
        Cause::WrongAddressSpace { .. } => {
            "an instruction that names a state space needs an address in that space; use a generic access instead"
                .into()
        }
        Cause::InvalidFree => "device `free` takes, once, exactly the pointer that device `malloc` returned".into(),
        Cause::Leak { .. } => "blocks from device `malloc` outlive their kernel; `free` them in device code".into(),
        Cause::StackOverflow { .. } => {
            "recurse less deeply, or raise the limit with `cudaDeviceSetLimit(cudaLimitStackSize, ...)`".into()
        }
        _ => return None,
    })
}

pub(super) fn for_barrier(Barrier { device, owner, needs_grant }: Barrier) -> String {
    let opening = match needs_grant {
        true => format!("grant device {device} access with `cudaMemPoolSetAccess` or `cuMemSetAccess`"),
        false => format!("call `cudaDeviceEnablePeerAccess({owner}, 0)` while device {device} is current"),
    };
    format!("is `cudaSetDevice({owner})` missing before the launch? If not, copy the data over, or {opening}")
}

/// Where the cure in a target region is another than in a CUDA kernel.
pub(super) fn for_openmp(scene: &Scene) -> Option<String> {
    let mapped = scene.subject.as_ref().filter(|subject| subject.is_mapped);
    Some(match (&scene.fault.cause, mapped) {
        (Cause::OutOfBounds, Some(section)) => {
            let Access { address, size, .. } = scene.fault.access?;
            let element = i128::from(size.max(1));
            let room = counted(section.size / element as u64, &format!("{element}-byte element"));
            let index = section.offset(address).div_euclid(element);
            format!("is the `map` clause too short? Its section has {room}, and this is element {index} from its start")
        }
        (Cause::UseAfterFree, Some(_)) => "a pointer to the device's copy must not outlive its data region".into(),
        (Cause::NullPointer | Cause::WildPointer, _) if scene.is_openmp => {
            "is a `map` clause missing? Mapping a pointer, or a structure that holds one, does not map what it points to".into()
        }
        (Cause::StackOverflow { .. }, _) if scene.is_openmp => {
            "recurse less deeply, or raise the limit with `LIBOMPTARGET_STACK_SIZE`".into()
        }
        _ => return None,
    })
}

fn out_of_bounds(fault: &Fault, access: Access, object: &Object, shape: Shape) -> String {
    let element = u64::from(access.size.max(1));
    let offset = access.address.wrapping_sub(object.start) as i64;
    let Ok(offset) = u64::try_from(offset) else {
        return "the index is negative; is a lower bound missing, or did a 32-bit index overflow?".into();
    };
    let room = format!("room for {}", counted(object.size / element, &format!("{element}-byte element")));
    let index = offset / element;
    if object.kind == ObjectKind::DynamicShared {
        let needed = fault.addresses.end().wrapping_sub(object.start).saturating_add(element);
        format!("these accesses need {}; the third launch parameter counts bytes, not elements", bytes(needed))
    } else if offset < object.size {
        format!("the access begins inside the object, but is {} wide", bytes(element))
    } else if index == shape.rank(fault.thread) && matches!(object.kind, ObjectKind::Allocation) {
        format!("the launch has {} but there is {room}; is a bounds check missing?", counted(shape.threads(), "thread"))
    } else if index == u64::from(fault.thread.thread) {
        format!("a block has {} but there is {room}; is a bounds check missing?", counted(shape.block_size(), "thread"))
    } else if offset == object.size && fault.addresses.start() == fault.addresses.end() {
        format!("there is {room}, and this is the one after the last; is a bound off by one?")
    } else {
        format!("there is {room}, and this is element {index}")
    }
}
