//! The verdict on one thread's access. These are the rules of `docs/checks.md`.

use host::{Access, AccessKind, Cause};
use ptx::{InstId, Space};

use super::faults::{Guilt, record};
use super::{Site, cluster, objects, tag};
use crate::code::{Class, Value};
use crate::memory::{What, Window, space_of};
use crate::run::{Cx, Mask, lanes};

/// A pointer below this that came from no object is null.
const NULL_PAGE: u64 = 4096;

enum Verdict {
    /// The object, and the generic address in it.
    Allowed(Window, u64),
    Guilty(Cause, Option<Window>, u64),
}

/// Gives the locator the host address of each allowed lane, and returns those lanes. It records the others, unless
/// they are excused.
#[cold]
pub fn each_lane(cx: &mut Cx, site: &Site, [address, tag]: [Value; 2], instruction: InstId) -> Mask {
    let (mut allowed, mut guilty) = (0, Vec::<Guilt>::new());
    for lane in lanes(cx.mask) {
        let (raw, tag) = (raw_address(cx, site, address, lane), cx.registers.lane(tag, lane));
        match judge(cx, site, raw, tag, 1 << lane) {
            Verdict::Allowed(window, address) => {
                allowed |= 1 << lane;
                cx.worker.locator.addresses[lane] =
                    window.host + (address - window.start) as usize + lane * window.lane_stride as usize;
                cx.worker.locator.shadows[lane] = window.shadow;
            }
            Verdict::Guilty(..) if cx.worker.locator.excused >> lane & 1 != 0 => {}
            Verdict::Guilty(cause, object, address) => {
                let access = Some(Access { kind: site.kind, space: site.space, address, size: site.size });
                guilty.push(Guilt { lane, cause, access, object });
            }
        }
    }
    if !guilty.is_empty() {
        record(cx, instruction, guilty);
    }
    allowed
}

/// The address as the instruction has it.
#[inline]
pub fn raw_address(cx: &Cx, site: &Site, address: Value, lane: usize) -> u64 {
    let raw = cx.registers.lane(address, lane).wrapping_add_signed(site.offset);
    if address.class == Class::Narrow { u64::from(raw as u32) } else { raw }
}

pub fn generic_address(cx: &Cx, site: &Site, address: Value, lane: usize) -> u64 {
    generic(site, raw_address(cx, site, address, lane))
}

/// Hardware looks only at the low bits, so a generic address of the instruction's own space works too.
fn generic(site: &Site, raw: u64) -> u64 {
    let is_own_generic = matches!(site.space, Space::Shared | Space::Local) && space_of(raw) == site.space;
    if is_own_generic { raw } else { raw.wrapping_add(site.base) }
}

/// Kernels can only read their parameters and constants.
fn is_writable(cx: &Cx, site: &Site, window: &Window) -> bool {
    site.kind == AccessKind::Read || !matches!(space_of_object(cx, window), Space::Const | Space::Param)
}

pub fn space_of_object(cx: &Cx, window: &Window) -> Space {
    if cx.launch.kernel.layout.constants.contains(&window.start) { Space::Const } else { space_of(window.start) }
}

fn judge(cx: &mut Cx, site: &Site, raw: u64, tag: u64, lane: Mask) -> Verdict {
    let address = generic(site, raw);
    if let Some((mistake, own)) = cluster::mistake(cx, site, address) {
        return Verdict::Guilty(Cause::Cluster(mistake), objects::nearest(cx, own, Space::Shared, lane), own);
    }
    let owner = objects::owner(cx, tag, lane).map(|owner| cluster::counterpart(cx, owner, address));
    let hit = match owner {
        Some(owner) if owner.contains(address) => Some(owner),
        _ => objects::hit(cx, address, lane),
    };
    if let Some((actual, object)) = wrong_space(cx, site, raw, tag, owner, hit, lane) {
        return Verdict::Guilty(Cause::WrongAddressSpace { actual }, object, raw);
    }
    let object = match (owner, hit) {
        (Some(owner), Some(hit)) if owner != hit && may_leave(site, tag, &owner, &hit, address) => hit,
        (Some(object), _) | (None, Some(object)) => object,
        (None, None) => match objects::nearest(cx, address, site.space, lane) {
            Some(nearest) => nearest,
            None => return Verdict::Guilty(stray(cx, site, raw, tag), None, raw),
        },
    };
    let is_inside = object.holds(address, site.size) || site.may_straddle() && object.contains(address);
    let cause = match object.what {
        What::Frame(_) | What::Array(_) if !object.live => Cause::UseAfterScope,
        _ if !object.live => {
            let barrier = cx.launch.device.map.read_recursive().barrier(object.start, cx.launch.seat);
            barrier.map_or(Cause::UseAfterFree, Cause::OtherDevice)
        }
        _ if !is_inside => Cause::OutOfBounds,
        _ if !address.is_multiple_of(site.align.into()) => Cause::Misaligned,
        _ if !is_writable(cx, site, &object) => Cause::WrongAddressSpace { actual: space_of_object(cx, &object) },
        _ => return Verdict::Allowed(object, address),
    };
    Verdict::Guilty(cause, Some(object), address)
}

/// Whether an access outside its owner is to be checked against the object that it hits instead.
fn may_leave(site: &Site, tag: u64, owner: &Window, hit: &Window, address: u64) -> bool {
    // A pointer that arrived at the very start of an array may be the end pointer of the one before.
    let may_be_end_pointer =
        tag == owner.start && address < owner.start && matches!(owner.what, What::Array(_) | What::Globalized);
    // In a pool it may also lead to the pool's own header.
    let is_just_below = || hit.live && hit.contains(owner.start - 1) && address < owner.start;
    let is_at_seam = tag == owner.start && matches!(owner.what, What::Part | What::Region) && is_just_below();
    (site.loose || may_be_end_pointer || is_at_seam) && hit.holds(address, site.size) && (hit.live || owner.live)
}

/// The space that an address really belongs to, if the instruction takes it for another.
fn wrong_space(
    cx: &mut Cx,
    site: &Site,
    raw: u64,
    tag: u64,
    owner: Option<Window>,
    hit: Option<Window>,
    lane: Mask,
) -> Option<(Space, Option<Window>)> {
    let named = |cx: &Cx, window: Window| (space_of_object(cx, &window), Some(window));
    match site.space {
        Space::Global if space_of(raw) != Space::Global => Some((space_of(raw), hit.or(owner))),
        _ if hit.is_some() => None,
        Space::Generic | Space::Global if raw >> 32 != 0 || site.from_host || tag == 0 => None,
        Space::Generic | Space::Global => match owner {
            Some(owner) => Some(named(cx, owner)).filter(|(space, _)| *space != Space::Global),
            None => [Space::Shared, Space::Local, Space::Const].into_iter().find_map(|space| {
                let window = objects::hit(cx, cx.launch.kernel.base_of(space) + raw, lane)?;
                Some(named(cx, window)).filter(|(actual, _)| *actual == space && window.size > 0)
            }),
        },
        space => {
            let window = owner.or_else(|| objects::hit(cx, raw, lane))?;
            Some(named(cx, window))
                .filter(|(actual, _)| *actual != space || space == Space::Const && window.contains(raw))
        }
    }
}

/// The cause when the pointer came from no object and the access is near none.
fn stray(cx: &Cx, site: &Site, raw: u64, tag: u64) -> Cause {
    if raw >= NULL_PAGE && (tag >= NULL_PAGE || site.loose && raw >> 32 != 0) {
        return Cause::WildPointer;
    }
    let may_be_refused = !site.from_host && (tag < NULL_PAGE || tag == tag::UNKNOWN);
    may_be_refused.then(|| cx.launch.heap().shortage()).flatten().unwrap_or(Cause::NullPointer)
}
