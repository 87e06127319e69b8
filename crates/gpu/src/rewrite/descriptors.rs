//! Checks the operands that `wgmma` reads from shared memory, by the first and the last of their pieces.

use host::AccessKind;
use origin::{Origin, Pointer};
use ptx::matrix::{WarpgroupProduct, descriptor};
use ptx::{InstId, Operand, Space, Type};

use super::access::{Access, Size};
use super::annex::OFFSET_BITS;
use super::arithmetic::ZERO;
use super::code::{Code, compute};
use super::function::Writer;
use super::segment::Check;
use super::tags::Extent;

impl Writer<'_> {
    /// Comes before the instruction, which runs anyway.
    pub fn check_descriptors(&mut self, at: InstId) {
        let instruction = self.body.instruction(at);
        let Some(product) = WarpgroupProduct::of(instruction) else { return };
        let operands = [(product.a, product.shape.m), (product.b, product.shape.n)].into_iter().enumerate();
        let variables = self.shared_extents.take().unwrap_or_else(|| self.find_shared_extents());
        self.when_guarded(instruction, |writer| {
            for (index, (operand, lines)) in operands.filter(|(_, (own, _))| !matches!(own, Operand::Vector(_))) {
                let bits = compute!(writer.code, Type::B64, "mov.b64", "{}", writer.printer.operand(operand));
                let (depth, is_transposed) = (product.depths[index], product.is_transposed[index]);
                let [first, last] = [0, depth * lines as u32 - 1]
                    .map(|piece| address(&mut writer.code, &bits, piece, depth, is_transposed));
                writer.check_pieces(at, [first, last], &variables);
            }
        });
        self.shared_extents = Some(variables);
    }

    /// The shared variables that the function names.
    fn find_shared_extents(&self) -> Vec<Extent> {
        let mut symbols = Vec::new();
        for instruction in &self.body.instructions {
            instruction.for_each_symbol(|symbol| _ = super::intern(&mut symbols, symbol));
        }
        let extents = symbols.into_iter().filter_map(|symbol| self.extent(Origin::Variable(symbol)));
        extents.filter(|extent| extent.space == Space::Shared).collect()
    }

    /// The runtime is asked about a piece that is in none of the variables.
    fn check_pieces(&mut self, at: InstId, pieces: [String; 2], variables: &[Extent]) {
        // A descriptor leaves out the bits that name the block in its cluster.
        let own = variables.first().map_or(ZERO.to_owned(), |variable| self.address(variable.symbol, Type::B32));
        let block = self.code.and(Type::B32, &own, &(u32::MAX << OFFSET_BITS).to_string());
        let pieces = pieces.map(|piece| self.code.or(Type::B32, &piece, &block));
        let [first_is_stray, last_is_stray] = pieces.each_ref().map(|piece| {
            let always = compute!(self.code, Type::Pred, "mov.pred", "1");
            variables.iter().fold(always, |so_far, variable| {
                let leaves = self.leaves_extent(piece, Type::B32, 0, descriptor::PIECE, variable);
                compute!(self.code, Type::Pred, "and.pred", "{so_far}, {leaves}")
            })
        });
        let failed = compute!(self.code, Type::Pred, "or.pred", "{first_is_stray}, {last_is_stray}");
        let main = self.code.divert(&failed);
        let stray = self.code.select(Type::B32, &last_is_stray, &pieces[1], &pieces[0]);
        let base = Operand::Special(self.code.resize(&stray, 32, 64).into());
        let size = Size::Fixed(descriptor::PIECE);
        let access = Access { operand: 0, kind: AccessKind::Read, space: Space::Shared, size, alignment: 1 };
        let pointer = Pointer { origin: Origin::Unknown, loose: true };
        self.ask(at, &Check { access, pointer, base, offset: 0, needs_bounds: true, needs_alignment: false });
        self.code.resume(main);
    }
}

/// [`descriptor::address`], for a descriptor in a register.
fn address(code: &mut Code, bits: &str, piece: u32, depth: u32, is_transposed: bool) -> String {
    let (halves, ty) = (code.halves(bits), Type::B32);
    let [start, leading, stride, phase, swizzle] =
        [descriptor::START, descriptor::LEADING, descriptor::STRIDE, descriptor::PHASE, descriptor::SWIZZLE]
            .map(|(first, width)| code.field(&halves[first as usize / 32], first % 32, width));
    // Each term fits in a byte, so a word holds it for all four swizzles.
    let place = code.shift_left(ty, &swizzle, 3);
    let mut by_swizzle = |term: &dyn Fn(u32) -> u32| {
        let table = u32::from_le_bytes(descriptor::WIDTHS.map(|width| term(width) as u8));
        compute!(code, ty, "bfe.u32", "{table}, {place}, 8")
    };
    let [leadings, strides, rest] =
        [0, 1, 2].map(|index| by_swizzle(&|width| descriptor::terms(piece, depth, width, is_transposed)[index]));
    let mask = by_swizzle(&|width| width - 1);
    let plain = code.add(ty, &start, &rest);
    let plain = compute!(code, ty, "mad.lo.u32", "{leadings}, {leading}, {plain}");
    let plain = compute!(code, ty, "mad.lo.u32", "{strides}, {stride}, {plain}");
    let line = compute!(code, ty, "shr.u32", "{plain}, 3");
    let line = code.subtract(ty, &line, &phase);
    let flipped = code.and(ty, &line, &mask);
    let swizzled = code.xor(ty, &plain, &flipped);
    code.shift_left(ty, &swizzled, descriptor::PIECE.ilog2())
}
