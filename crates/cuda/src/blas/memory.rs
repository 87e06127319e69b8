//! Operands in the device's memory. Each load and store has its bounds checked and its place in stream order.

use host::{AccessKind, Handle, Queue, Request, Rows, Side, Span};

use super::matrix::Matrix;
use super::number::Number;
use crate::caller::{self, Program};
use crate::driver::DEVICE;
use crate::hooks;
use crate::process::{self, session};

/// A matrix that lies column by column. A vector lies as one row, with its increment as the leading dimension.
#[derive(Clone, Copy)]
pub struct Operand {
    pub number: Number,
    /// The pointer that the program gave, and the bytes from there to the first element.
    pub pointer: u64,
    pub offset: u64,
    /// Rows and columns, as they lie.
    pub stored: [u64; 2],
    pub leading: u64,
    /// How the routine sees it. A vector with a negative increment is reversed.
    pub is_transposed: bool,
    pub is_conjugated: bool,
    pub is_reversed: bool,
}

impl Operand {
    pub fn scalar(number: Number, pointer: u64) -> Self {
        let (is_transposed, is_conjugated, is_reversed) = Default::default();
        Self { number, pointer, offset: 0, stored: [1, 1], leading: 1, is_transposed, is_conjugated, is_reversed }
    }

    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// Rows and columns, as the routine sees it.
    pub fn shape(&self) -> [usize; 2] {
        self.turned(self.stored.map(|size| size as usize))
    }

    fn turned(&self, [row, column]: [usize; 2]) -> [usize; 2] {
        if self.is_transposed { [column, row] } else { [row, column] }
    }

    /// Each of these rows is one of the columns.
    fn bytes(&self) -> Rows {
        let [width, pitch] = [self.stored[0], self.leading].map(|n| n.saturating_mul(self.number.size() as u64));
        Rows {
            start: self.pointer.wrapping_add(self.offset),
            extent: [width, self.stored[1], 1],
            pitch,
            slice_pitch: 0,
        }
    }

    /// Where the host has each column, in the routine's order, with its address on the device.
    fn columns(&self, first: *mut u8) -> impl Iterator<Item = (*mut u8, u64)> + use<> {
        let (Rows { start, pitch, .. }, count, is_reversed) = (self.bytes(), self.stored[1], self.is_reversed);
        let offsets = (0..count).map(move |column| pitch * if is_reversed { count - 1 - column } else { column });
        offsets.map(move |offset| (first.wrapping_add(offset as usize), start + offset))
    }
}

/// The device's memory, for work in one stream. Its methods give `None`, with a finding, for an operand that no live
/// object holds.
pub struct Memory {
    /// `None` if nothing is checked.
    queue: Option<Queue>,
}

impl Memory {
    pub fn new(stream: Handle) -> Self {
        Self { queue: process::is_checking().then(|| hooks::queue_of(stream)) }
    }

    pub fn load(&self, operand: &Operand) -> Option<Matrix> {
        if operand.stored.contains(&0) {
            return Some(Matrix::zeros(operand.shape()));
        }
        let (number, first, bytes) = (operand.number, self.reach(operand, AccessKind::Read)?, operand.bytes());
        let ([rows, columns], width) = (operand.stored.map(|size| size as usize), bytes.extent[0] as usize);
        let mut matrix = Matrix { shape: [rows, columns], steps: [1, rows], ..Matrix::default() };
        matrix.real.reserve_exact(rows * columns);
        let sign = if operand.is_conjugated { -1.0 } else { 1.0 };
        for (column, _) in operand.columns(first) {
            // SAFETY: `reach` has found every column within one live object.
            for element in unsafe { std::slice::from_raw_parts(column, width) }.chunks_exact(number.size()) {
                let [real, imaginary] = number.read(element);
                matrix.real.push(real);
                matrix.imaginary.extend(number.is_complex().then_some(sign * imaginary));
            }
        }
        if process::checks().uninit && DEVICE.has_undefined(bytes.hull()) {
            let mut states = vec![cpu::DEFINED; width];
            for (_, address) in operand.columns(first) {
                DEVICE.read_states(address, &mut states);
                let undefined = || states.iter().position(|&state| state != cpu::DEFINED);
                matrix.origin = matrix.origin.or_else(|| Some(DEVICE.origin_of(address + undefined()? as u64)));
                matrix.states.extend(states.chunks_exact(number.size()).flat_map(|element| element.iter().max()));
            }
        }
        Some(if operand.is_transposed { matrix.transposed() } else { matrix })
    }

    /// The operand is not empty, and has the matrix's shape.
    pub fn store(&self, operand: &Operand, matrix: impl FnOnce() -> Option<Matrix>) -> Option<()> {
        // This comes first so that no absurd size is ever allocated.
        self.locate(operand, AccessKind::Write)?;
        let (matrix, first) = (matrix()?, self.reach(operand, AccessKind::Write)?);
        let (number, width) = (operand.number, operand.bytes().extent[0] as usize);
        for (index, (column, address)) in operand.columns(first).enumerate() {
            let place = |row| operand.turned([row, index]);
            // SAFETY: `reach` has found every column within one live object.
            let elements = unsafe { std::slice::from_raw_parts_mut(column, width) }.chunks_exact_mut(number.size());
            elements.enumerate().for_each(|(row, element)| number.write(element, matrix.value(place(row))));
            if let Some(origin) = matrix.origin {
                let states: Vec<u8> = (0..width).map(|byte| matrix.state(place(byte / number.size()))).collect();
                DEVICE.write_states(address, &states, origin);
            }
        }
        Some(())
    }

    /// One of the pointers in an array of them.
    pub fn pointer(&self, array: u64, index: u64) -> Option<u64> {
        let slot = Operand { offset: index.saturating_mul(8), ..Operand::scalar(Number::F64, array) };
        // SAFETY: `reach` has found these eight bytes within a live object.
        self.reach(&slot, AccessKind::Read).map(|place| unsafe { place.cast::<u64>().read_unaligned() })
    }

    /// The operand was not written because of a finding. It counts as written, so that nothing else is reported.
    pub fn abandon(&self, operand: &Operand) {
        if let Some(queue) = self.queue {
            let to = Some(Side { rows: Rows { start: operand.pointer, ..operand.bytes() }, on_device: true });
            caller::quietly(|| session().abandon_transfer(&Request { from: None, to, queue, is_async: true }, None));
        }
    }

    /// Where the host has the operand's first byte. Bytes that are about to be written count as defined from here on.
    fn reach(&self, operand: &Operand, kind: AccessKind) -> Option<*mut u8> {
        let (first, rows) = (self.locate(operand, kind)?, operand.bytes());
        if let Some(queue) = self.queue {
            let rows = if rows.pitch <= rows.extent[0] { Rows::linear(rows.hull()) } else { rows };
            let side = Some(Side { rows, on_device: true });
            let (from, to) = if kind == AccessKind::Read { (side, None) } else { (None, side) };
            caller::quietly(|| session().begin_transfer(&Request { from, to, queue, is_async: true }, &Program));
        }
        Some(first)
    }

    fn locate(&self, operand: &Operand, kind: AccessKind) -> Option<*mut u8> {
        let hull = operand.bytes().hull();
        // A batch's stride may be negative.
        let pointer = operand.pointer.min(hull.start);
        let span = Span { kind, pointer, offset: hull.start - pointer, size: hull.end - hull.start, on_device: true };
        caller::quietly(|| hooks::check_transfer(&[span])).ok()?;
        let found = DEVICE.host_pointer(hull.start, span.size);
        if found.is_none() && self.queue.is_some() {
            session().transfer_refused(&[span], |_| false, &Program);
        }
        found
    }
}
