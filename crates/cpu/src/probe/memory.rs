//! Memory as one thread of a scene sees it. Addresses are generic.

use host::{Object, ThreadId};
use ptx::{Space, Symbol, VarId};

use super::Scene;
use super::scene::value_in;
use crate::check;
use crate::code::Place;
use crate::memory::raw::Checked;
use crate::memory::{FRAME_BITS, Shadow, Window};
use crate::run::Cx;

/// Bytes, each with the mask of its undefined bits.
pub type Bytes = smallvec::SmallVec<[(u8, u8); 16]>;

/// Where a variable of the PTX is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variable {
    At(u64),
    /// A parameter or result of a call has no address.
    Holds(Bytes),
}

impl Scene<'_> {
    /// The generic address of a space's offset 0.
    pub fn base_of(&self, space: Space) -> u64 {
        self.launch.kernel.base_of(space)
    }

    /// Reads as far as the live object at the address goes.
    pub fn read(&mut self, id: ThreadId, address: u64, size: u64) -> Bytes {
        let mut bytes = self.with_context(id, |cx, lane| read(cx, lane, address, size)).unwrap_or_default();
        for (start, old) in self.replaced.iter().flat_map(|all| all.iter()) {
            for (at, &byte) in (*start..).zip(old) {
                bytes.get_mut(at.wrapping_sub(address) as usize).into_iter().for_each(|new| *new = byte);
            }
        }
        bytes
    }

    /// Says whether one live object had room.
    pub fn write(&mut self, id: ThreadId, address: u64, bytes: &[u8]) -> bool {
        let written = self.with_context(id, |cx, lane| {
            let (window, host, _) = find(cx, lane, address).filter(|&(.., room)| room >= bytes.len() as u64)?;
            // SAFETY: the object is live, no kernel runs, and it has room for the bytes.
            let (place, shadow) = unsafe { (Checked::new(host), window.shadow.get()) };
            place.write_slice(bytes);
            shadow.define(host..host + bytes.len());
            Some(())
        });
        let is_apart = |start: u64, size: usize| {
            start + size as u64 <= address || start - start.min(address) >= bytes.len() as u64
        };
        self.replaced.iter_mut().for_each(|all| all.retain(|(start, old)| is_apart(*start, old.len())));
        written.flatten().is_some()
    }

    /// The object that holds an address or lies near it, with its space and whether it is live.
    pub fn object(&mut self, id: ThreadId, address: u64) -> Option<(Object, Space, bool)> {
        self.with_context(id, |cx, lane| {
            let window = check::variable_at(cx, address, 1 << lane)
                .or_else(|| check::nearest(cx, address, Space::Generic, 1 << lane))?;
            Some((check::describe(cx, &window), check::space_of_object(cx, &window), window.live))
        })?
    }

    /// The static variables in order, then the dynamic part.
    pub fn shared_objects(&mut self, id: ThreadId) -> Vec<Object> {
        let all = |cx: &mut Cx, _| cx.block.shared.windows().iter().map(|window| check::describe(cx, window)).collect();
        self.with_context(id, all).unwrap_or_default()
    }

    /// One of the frame's own. `None` if it is in shared memory, or unused.
    pub fn own_variable(&self, id: ThreadId, depth: usize, own: VarId) -> Option<Variable> {
        let (kernel, (frame, lane)) = (&self.launch.kernel, self.frame(id, depth)?);
        let (function, body) = (kernel.module().function(frame.function), kernel.module().body(frame.function).ok()?);
        if let Some(index) = body.parameter_index(own).filter(|_| function.is_kernel) {
            return Some(Variable::At(self.base_of(Space::Param) + function.parameter_layout()[index].start as u64));
        }
        Some(match kernel.code(frame.function)?.map.variables.get(&own)? {
            &Place::Frame(offset) => {
                Variable::At(self.base_of(Space::Local) + (u64::from(frame.serial) << FRAME_BITS) + u64::from(offset))
            }
            Place::Words(words) => {
                let words = words.iter().map(|home| value_in(frame, home.value, lane));
                let bytes =
                    words.flat_map(|word| word.bits.to_le_bytes().into_iter().zip(word.undefined.to_le_bytes()));
                Variable::Holds(bytes.take(body.variable(own).size() as usize).collect())
            }
        })
    }

    /// The address of one of the kernel's in shared memory or of the module's, by its name in the PTX.
    pub fn common_variable(&mut self, id: ThreadId, name: &str) -> Option<u64> {
        let origin = self.with_context(id, |cx, _| cx.block.shared.origin).unwrap_or(0);
        let (kernel, shared) = (&self.launch.kernel, self.base_of(Space::Shared) + origin);
        if let Some(placed) = kernel.shared.variables.iter().find(|placed| placed.name == name) {
            return Some(shared + placed.offset);
        }
        let Symbol::Global(id) = kernel.module().lookup(name)? else { return None };
        if kernel.module().global(id).is_dynamic_shared() {
            return Some(shared + kernel.shared.dynamic_offset);
        }
        kernel.layout.variables[id.index()].map(|window| window.start)
    }
}

/// The live object at an address, the lane's host address, and how many bytes are left from there.
fn find(cx: &mut Cx, lane: usize, address: u64) -> Option<(Window, usize, u64)> {
    let window = check::hit(cx, address, 1 << lane).filter(|window| window.live && window.contains(address))?;
    let offset = address - window.start;
    Some((window, window.host + offset as usize + lane * window.lane_stride as usize, window.size - offset))
}

pub(super) fn read(cx: &mut Cx, lane: usize, address: u64, size: u64) -> Bytes {
    let Some((window, host, room)) = find(cx, lane, address) else { return Bytes::new() };
    // SAFETY: the object is live.
    let shadow: &Shadow = unsafe { window.shadow.get() };
    // SAFETY: each byte is inside it.
    let byte = |at| (unsafe { Checked::new(at) }.read(), shadow.read(at, 1).shadow.undefined as u8);
    (host..host + size.min(room) as usize).map(byte).collect()
}
