//! Where a kernel's variables lie in shared memory.

use ptx::{FunctionId, GlobalId, VarId, Variable};

use crate::memory::{FIRST_SHARED_OFFSET, SHARED_OFFSET_LIMIT};

/// The most that any supported device gives a block.
pub const MOST_SHARED: u64 = 228 << 10;

/// The gap after a variable, where the shared window has room for it.
const GAP: u64 = 2048;

/// A variable of this size may be the box of a tensor copy, whose swizzles repeat after so many bytes.
const SMALLEST_TILE: u64 = 16;
const WHOLE_SWIZZLE: u64 = 1024;

/// Holds the offset of the shared memory that the system sets aside for cooperative groups, whose headers count on
/// [`RESERVED_SIZE`] bytes there.
pub const RESERVED_REGISTER: &str = "%reserved_smem_offset_1";
const RESERVED_SIZE: u64 = 288;

/// Names a variable, whichever scope declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableId {
    Global(GlobalId),
    Own(FunctionId, VarId),
    Reserved,
}

pub struct Placed {
    pub id: VariableId,
    pub name: String,
    pub offset: u64,
    pub size: u64,
}

pub struct SharedLayout {
    /// The static ones, in order of address.
    pub variables: Vec<Placed>,
    /// What they take on hardware, without gaps.
    pub static_size: u64,
    pub dynamic_offset: u64,
}

impl SharedLayout {
    /// `declared` are all in shared memory, and no larger than [`MOST_SHARED`] together.
    pub fn new(mut declared: Vec<(VariableId, &Variable)>, uses_reserved: bool, copies_tensors: bool) -> SharedLayout {
        let has_dynamic = declared.iter().any(|(_, variable)| variable.is_dynamic_shared());
        declared.retain(|(_, variable)| !variable.is_dynamic_shared());
        let static_size = declared.iter().fold(0, |end: u64, (_, v)| end.next_multiple_of(v.align.into()) + v.size());

        // Gaps must leave room for the largest dynamic size below the limit.
        let needed = if has_dynamic { MOST_SHARED } else { static_size.min(MOST_SHARED) };
        let spare = SHARED_OFFSET_LIMIT - 2 * FIRST_SHARED_OFFSET - RESERVED_SIZE - needed;
        let gap = (spare / declared.len().max(1) as u64).min(GAP);
        let (mut variables, mut next) = (Vec::new(), FIRST_SHARED_OFFSET);
        let mut place = |id, name: &str, size, align: u32, gap| {
            let offset = next.next_multiple_of(u64::from(align).max(16));
            next = offset + size + gap;
            variables.push(Placed { id, name: name.into(), offset, size });
        };
        for (id, variable) in declared {
            // Programs count on the alignment that `ptxas` happens to give a tile, so it gets all that one can need.
            let slack = if copies_tensors && variable.size() >= SMALLEST_TILE && gap >= WHOLE_SWIZZLE {
                WHOLE_SWIZZLE
            } else {
                0
            };
            place(id, &variable.name, variable.size(), variable.align.max(slack as u32), gap - slack);
        }
        if uses_reserved {
            place(VariableId::Reserved, RESERVED_REGISTER, RESERVED_SIZE, 1, 0);
        }
        SharedLayout { variables, static_size, dynamic_offset: next.next_multiple_of(1024) }
    }

    pub fn offset_of(&self, id: VariableId) -> Option<u64> {
        self.variables.iter().find(|variable| variable.id == id).map(|variable| variable.offset)
    }
}
