//! What the spelling of a matrix instruction says (PTX ISA, "Warp Level Matrix Multiply-Accumulate Instructions" and
//! "Asynchronous Warpgroup Level Matrix Multiply-Accumulate Instructions").

use crate::{Instruction, Mnemonic, Opcode, Operand};

/// The product of an `m` by `k` matrix and a `k` by `n` one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Shape {
    pub fn of(mnemonic: &Mnemonic) -> Option<Shape> {
        mnemonic.modifiers.iter().find_map(|word| {
            let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k')?;
            let size = |digits: &str| digits.parse().ok().filter(|size| (1..=256).contains(size));
            Some(Shape { m: size(m)?, n: size(n)?, k: size(k)? })
        })
    }
}

/// How many lines the matrix of a `wmma.load` or `wmma.store` has in memory, and how many elements each.
pub fn lines(mnemonic: &Mnemonic) -> Option<(u32, u32)> {
    let Shape { m, n, k } = Shape::of(mnemonic)?;
    let (rows, columns) = match mnemonic.which(&["a", "b", "c", "d"])? {
        "a" => (m as u32, k as u32),
        "b" => (k as u32, n as u32),
        _ => (m as u32, n as u32),
    };
    Some(if mnemonic.has("col") { (columns, rows) } else { (rows, columns) })
}

/// Whether A has only half of its elements.
pub fn is_sparse(mnemonic: &Mnemonic) -> bool {
    mnemonic.which(&["sp", "sp::ordered_metadata"]).is_some()
}

/// The operands of `wgmma.mma_async`.
pub struct WarpgroupProduct<'a> {
    pub shape: Shape,
    pub sums: &'a Operand,
    /// A vector of registers, or a descriptor of shared memory.
    pub a: &'a Operand,
    /// A descriptor.
    pub b: &'a Operand,
    /// If A is sparse, its metadata and the selector of the lanes that hold them.
    pub sparsity: Option<&'a [Operand; 2]>,
    /// For A and B: how many pieces a row or a column has in memory.
    pub depths: [u32; 2],
    /// A predicate. Unless it holds, the old sums are ignored.
    pub accumulates: &'a Operand,
    pub is_negated: bool,
    /// For A and B: whether neighbours in memory differ in their row or column, and not in their place along `k`.
    pub is_transposed: [bool; 2],
}

impl WarpgroupProduct<'_> {
    pub fn of(instruction: &Instruction) -> Option<WarpgroupProduct<'_>> {
        let mnemonic = &*instruction.mnemonic;
        let (Opcode::Wgmma, [sums, a, b, rest @ ..]) = (mnemonic.opcode, instruction.operands.as_slice()) else {
            return None;
        };
        let sparsity = if is_sparse(mnemonic) { Some(rest.first_chunk()?) } else { None };
        let (accumulates, options) = rest[sparsity.map_or(0, |both| both.len())..].split_first()?;
        let depths = [2, if sparsity.is_some() { 4 } else { 2 }];
        let (scales, transposes) = options.split_at(options.len().min(2));
        let is_transposed = match *transposes {
            [Operand::Int(a), Operand::Int(b)] => [a != 0, b != 0],
            [Operand::Int(b)] => [false, b != 0],
            _ => [false; 2],
        };
        let is_negated = scales.iter().filter(|scale| **scale == Operand::Int(-1)).count() == 1;
        Some(WarpgroupProduct {
            shape: Shape::of(mnemonic)?,
            sums,
            a,
            b,
            sparsity,
            depths,
            accumulates,
            is_negated,
            is_transposed,
        })
    }
}

/// The fields of a descriptor of shared memory, each as its lowest bit and its width.
pub mod descriptor {
    /// The first three count pieces of this many bytes.
    pub const PIECE: u32 = 16;
    pub const START: (u32, u32) = (0, 14);
    pub const LEADING: (u32, u32) = (16, 14);
    pub const STRIDE: (u32, u32) = (32, 14);
    /// The 128-byte line, of eight, at which the pattern of the swizzle begins.
    pub const PHASE: (u32, u32) = (49, 3);
    /// Indexes [`WIDTHS`].
    pub const SWIZZLE: (u32, u32) = (62, 2);
    /// The pieces in a row of each pattern.
    pub const WIDTHS: [u32; 4] = [1, 8, 4, 2];

    /// Where a piece of an operand lies before the swizzle: the multiples of the leading offset, of the stride and of
    /// one piece that lead there from the start.
    ///
    /// Each eight rows of A, or columns of B, have eight times `depth` pieces. These are the parts of each of them, or
    /// in a transposed operand all eight at each place along `k`.
    pub fn terms(piece: u32, depth: u32, width: u32, is_transposed: bool) -> [u32; 3] {
        let (eight, part, line) = (piece / 8 / depth, piece / 8 % depth, piece % 8);
        match (width, is_transposed) {
            (1, _) | (_, false) => [part / width, eight, line * width + part % width],
            (_, true) => [eight / width, part, line * width + eight % width],
        }
    }

    /// The offset of a piece in shared memory.
    pub fn address(descriptor: u64, piece: u32, depth: u32, is_transposed: bool) -> u32 {
        let field = |(first, bits): (u32, u32)| (descriptor >> first) as u32 % (1 << bits);
        let width = WIDTHS[field(SWIZZLE) as usize];
        let [leading, stride, rest] = terms(piece, depth, width, is_transposed);
        let plain = field(START) + leading * field(LEADING) + stride * field(STRIDE) + rest;
        (plain ^ (plain / 8).wrapping_sub(field(PHASE)) & (width - 1)) * PIECE
    }
}
