//! Moves fragments to and from memory. Each of a warp's first lanes accesses one line of the matrix, with the checks of
//! a load or a store.

use host::AccessKind;
use ptx::{InstId, Instruction, Opcode, Operand, Type, matrix};

use super::element::Element;
use super::fragment::{Fragment, Place, Role};
use super::{Team, addresses, emit, order_lanes, with_lanes};
use crate::check::Site;
use crate::code::{Class, Value};
use crate::lower::{Lowering, Result, unsupported};
use crate::ops::runs::Runs;
use crate::ops::{shift_right, wrong_type};
use crate::run::{Cx, LANES, Mask, WARPS, lanes};
use crate::undefined;

/// How the fragment's lines lie in memory.
#[derive(Clone, Copy)]
enum Order {
    Plain,
    Transposed,
    /// Each eight by eight block by itself.
    TransposedBlocks,
}

struct Layout {
    fragment: Fragment,
    order: Order,
    /// The lines in memory, and the bytes of each.
    lines: u32,
    length: u32,
}

/// `ldmatrix`, `stmatrix` and `movmatrix`, for up to four blocks of 16-bit elements.
pub fn lower_rows(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let ([element], [first, second]) = (&Element::all_in(mnemonic)[..], instruction.operands.as_slice()) else {
        return wrong_type();
    };
    let lines = mnemonic.which(&["x2", "x4"]).map_or(8, |count| if count == "x2" { 16 } else { 32 });
    let layout =
        |order| Ok(Layout { fragment: Fragment::new(Role::A, *element, lines as usize, 8)?, order, lines, length: 16 });
    let own = layout(if mnemonic.has("trans") { Order::TransposedBlocks } else { Order::Plain })?;
    if element.bits() != 16 {
        return wrong_type();
    }
    if mnemonic.opcode != Opcode::Movmatrix {
        return access(lowering, instruction, own, None);
    }
    let plain = layout(Order::Plain)?;
    let (ins, outs) = (plain.fragment.inputs(lowering, second)?, own.fragment.outputs(lowering, first)?);
    emit(lowering, Team::Warp, &ins, &outs, move |cx, op| {
        let runs = plain.pack(cx, &op.ins, op.instruction);
        own.unpack(cx, &runs, &op.outs);
    });
    Ok(())
}

/// `wmma.load` and `wmma.store`.
pub fn lower_tile(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let (&[element], Some((lines @ ..=32, count))) = (&Element::all_in(mnemonic)[..], matrix::lines(mnemonic)) else {
        return wrong_type();
    };
    let role = mnemonic.which(&["a", "b"]).map_or(Role::Sums, |name| if name == "a" { Role::A } else { Role::B });
    let stride = lowering.input(instruction.operands.get(2).unwrap_or(&Operand::Int(count.into())), Type::U32)?;
    // Smaller elements move as the bytes that they fill.
    let (element, count, stride) = match 8 / element.bits() {
        0 | 1 => (element, count, stride),
        per_byte => {
            let ins = [stride, Value::constant(per_byte.ilog2().into())];
            (Element::Unsigned(8), count / per_byte, lowering.compute(shift_right(Type::S32)?, &ins, Class::Narrow))
        }
    };
    let (order, own_lines, own_length) = match mnemonic.has("col") == (role == Role::B) {
        true => (Order::Plain, lines, count),
        false => (Order::Transposed, count, lines),
    };
    let fragment = Fragment::new(role, element, own_lines as usize, own_length as usize)?;
    access(lowering, instruction, Layout { fragment, order, lines, length: count * element.bits() / 8 }, Some(stride))
}

/// With a `stride` in elements, all lanes have the address of the first line. Without, each has that of its own.
fn access(lowering: &mut Lowering, instruction: &Instruction, layout: Layout, stride: Option<Value>) -> Result {
    let is_store = matches!(instruction.operands.first(), Some(Operand::Address(..)));
    let (kind, address) = if is_store { (AccessKind::Write, 0) } else { (AccessKind::Read, 1) };
    let (mut site, pointer) =
        lowering.access(instruction, address, instruction.mnemonic.space(), kind, layout.length)?;
    let Some(data) = instruction.operands.get(1 - address) else { return unsupported("its fragment is missing") };
    let has_stride = stride.is_some();
    if has_stride {
        site.align = layout.size() as u32;
    }
    let (mut ins, mut outs) = ([&pointer[..], &[stride.unwrap_or(Value::constant(0))]].concat(), Vec::new());
    if is_store {
        ins.extend(layout.fragment.inputs(lowering, data)?);
    } else {
        outs = layout.fragment.outputs(lowering, data)?;
    }
    let accessing: Mask = bytemuck::cast([u32::MAX >> (32 - layout.lines); WARPS]);
    emit(lowering, Team::Warp, &ins, &outs, move |cx, op| {
        let (at, mut pointer, mut accessing) = (op.instruction, [op.ins[0], op.ins[1]], accessing);
        let mut runs = layout.pack(cx, &op.ins[3..], at);
        if has_stride {
            accessing &= !undefined_addresses(cx, &site, [op.ins[0], op.ins[2]], at);
            pointer[0] = layout.line_addresses(cx, op.ins[0], op.ins[2]);
        }
        order_lanes(cx);
        with_lanes(cx, accessing, |cx| {
            _ = if is_store { runs.write(cx, &site, pointer, at) } else { runs.read(cx, &site, pointer, at) };
        });
        order_lanes(cx);
        layout.unpack(cx, &runs, &op.outs);
    });
    Ok(())
}

/// Reports and returns the lanes in which one of the parts of an address is undefined.
fn undefined_addresses(cx: &mut Cx, site: &Site, parts: [Value; 2], at: InstId) -> Mask {
    parts.into_iter().fold(0, |all, part| all | undefined::report_address(cx, part, Some(site), at))
}

impl Layout {
    /// Of an element.
    fn size(&self) -> usize {
        self.fragment.element.bits() as usize / 8
    }

    /// Where an element is among the runs of a gang.
    #[inline(always)]
    fn offset(&self, Place { warp, line, along }: Place, size: usize) -> usize {
        let (lane, index) = match self.order {
            Order::Plain => (line, along),
            Order::Transposed => (along, line),
            Order::TransposedBlocks => (line / 8 * 8 + along, line % 8),
        };
        (32 * warp + lane) * self.length as usize + index * size
    }

    fn pack(&self, cx: &mut Cx, registers: &[Value], at: InstId) -> Runs {
        let (mut runs, size) = (Runs::for_each_lane(self.length as usize), self.size());
        self.fragment.read(cx, registers, |place, bits| runs.set(self.offset(place, size), size, bits));
        self.fragment.read_marks(cx, registers, at, |place, mark| runs.marks.add(self.offset(place, size), mark));
        runs
    }

    fn unpack(&self, cx: &mut Cx, runs: &Runs, registers: &[Value]) {
        let size = self.size();
        self.fragment.write(cx, registers, |place| runs.get(self.offset(place, size), size));
        if runs.marks.any() {
            self.fragment.write_marks(cx, registers, |place| runs.marks.get(self.offset(place, size), size));
        }
    }

    fn line_addresses(&self, cx: &mut Cx, first: Value, stride: Value) -> Value {
        let mut all = [0; LANES];
        for lane in lanes(cx.mask) {
            let pitch = i64::from(cx.registers.lane(stride, lane) as i32) * self.size() as i64;
            all[lane] = cx.registers.lane(first, lane).wrapping_add_signed(pitch * (lane % 32) as i64);
        }
        addresses(cx, if first.class == Class::Narrow { Class::Narrow } else { Class::Wide }, &all)
    }
}
