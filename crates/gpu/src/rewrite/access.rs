//! Which bytes an instruction touches (PTX ISA, "Data Movement and Conversion Instructions").

use host::AccessKind;
use host::tensor::{PIECE, TensorMap};
use ptx::{Body, Instruction, Mnemonic, Opcode, Operand, RegId, Space, Type};

use super::tensors::TensorCopy;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    /// Which of the instruction's operands is the address.
    pub operand: usize,
    pub kind: AccessKind,
    pub space: Space,
    pub size: Size,
    pub alignment: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Fixed(u32),
    /// `register * scale + extra` bytes.
    Linear {
        register: RegId,
        scale: u32,
        extra: u32,
    },
    /// Nothing if the predicate holds.
    Unless(RegId, u32),
    /// Nothing in any but the warp's first lanes.
    FirstLanes(u32, u32),
}

/// The instruction's accesses, or `None` if it touches memory in a way that is not modelled.
pub fn accesses(body: &Body, instruction: &Instruction) -> Option<Vec<Access>> {
    use AccessKind::{Atomic, Read, Write};
    let mnemonic = &*instruction.mnemonic;
    let Some(first) = instruction.operands.iter().position(|operand| matches!(operand, Operand::Address(..))) else {
        return Some(Vec::new());
    };
    let one =
        |kind, size, alignment| Some(vec![Access { operand: first, kind, space: mnemonic.space(), size, alignment }]);
    let whole = |kind, size| one(kind, Size::Fixed(size), size);
    let value = mnemonic.ty().map(|ty| ty.size() * mnemonic.vector);
    match instruction.opcode() {
        Opcode::Prefetch | Opcode::Prefetchu | Opcode::Applypriority | Opcode::Discard => Some(Vec::new()),
        Opcode::Fence | Opcode::Createpolicy => Some(Vec::new()),
        Opcode::Txq | Opcode::Suq => Some(Vec::new()),
        Opcode::Cp if mnemonic.has("prefetch") => Some(Vec::new()),
        Opcode::Cp if mnemonic.has("tensor") => {
            // Only the start of the box is known here.
            let copy = TensorCopy::of(instruction)?;
            let (kind, size) = (if copy.is_load { Write } else { Read }, Size::Fixed(PIECE));
            let tile = Access { operand: first, kind, space: Space::Shared, size, alignment: TensorMap::BOX_ALIGNMENT };
            Some(with_barrier(instruction, vec![tile]))
        }
        Opcode::Cp if mnemonic.has("arrive") => whole(Atomic, 8),
        Opcode::Cp => Some(with_barrier(instruction, copy(body, instruction)?)),
        Opcode::St if mnemonic.has("async") => Some(with_barrier(instruction, whole(Write, value?)?)),
        Opcode::Red if mnemonic.has("async") => Some(with_barrier(instruction, whole(Atomic, value?)?)),
        Opcode::Tensormap => {
            let (size, alignment) = (Size::Fixed(TensorMap::SIZE as u32), TensorMap::ALIGNMENT);
            let source = mnemonic.spaces.get(1).map(|&space| Access { operand: 1, kind: Read, space, size, alignment });
            Some(one(Write, size, alignment)?.into_iter().chain(source).collect())
        }
        _ if mnemonic.has("async") || mnemonic.has("bulk") => None,
        Opcode::Ld | Opcode::Ldu => whole(Read, value?),
        Opcode::St => whole(Write, value?),
        Opcode::Atom | Opcode::Red => whole(Atomic, value?),
        Opcode::Mbarrier => whole(Atomic, 8),
        Opcode::Ldmatrix | Opcode::Stmatrix if mnemonic.has("m8n8") => {
            let rows = 8 * mnemonic.which(&["x1", "x2", "x4"])?[1..].parse::<u32>().ok()?;
            one(if first == 0 { Write } else { Read }, Size::FirstLanes(rows, 16), 16)
        }
        Opcode::Wmma => {
            let stride = instruction.operands.get(2);
            let element = mnemonic.ty()?.size();
            one(if first == 0 { Write } else { Read }, matrix_size(mnemonic, element, stride)?, element)
        }
        _ => None,
    }
}

/// Adds the `mbarrier` that an instruction tells of its bytes, if there is one. It is the last address.
fn with_barrier(instruction: &Instruction, mut accesses: Vec<Access>) -> Vec<Access> {
    let last = instruction.operands.iter().rposition(|operand| matches!(operand, Operand::Address(..)));
    let (kind, space) = (AccessKind::Atomic, instruction.mnemonic.space());
    let barrier = last.map(|operand| Access { operand, kind, space, size: Size::Fixed(8), alignment: 8 });
    accesses.extend(barrier.filter(|_| instruction.mnemonic.has("mbarrier::complete_tx::bytes")));
    accesses
}

/// `cp.async` and `cp.async.bulk`.
fn copy(body: &Body, instruction: &Instruction) -> Option<Vec<Access>> {
    let (&[to, from], [_, _, size, rest @ ..]) = (instruction.mnemonic.spaces.as_slice(), &*instruction.operands)
    else {
        return None;
    };
    let bytes = |operand: &Operand| match *operand {
        Operand::Int(bytes) => u32::try_from(bytes).ok().map(Size::Fixed),
        Operand::Reg(register) => Some(Size::Linear { register, scale: 1, extra: 0 }),
        _ => None,
    };
    let written = bytes(size)?;
    let has_source_size = rest.len() > usize::from(instruction.mnemonic.has("L2::cache_hint"));
    let (read, alignment) = match (written, rest.first()) {
        _ if instruction.mnemonic.has("bulk") => (written, 16),
        (Size::Fixed(size), _) if !has_source_size => (written, size),
        (Size::Fixed(size), Some(&Operand::Reg(ignore))) if body.reg_type(ignore) == Type::Pred => {
            (Size::Unless(ignore, size), size)
        }
        (Size::Fixed(size), Some(source_size)) => (bytes(source_size)?, size),
        _ => return None,
    };
    alignment.is_power_of_two().then(|| {
        vec![
            Access { operand: 0, kind: AccessKind::Write, space: to, size: written, alignment },
            Access { operand: 1, kind: AccessKind::Read, space: from, size: read, alignment },
        ]
    })
}

/// From the first element of a `wmma` matrix to its last.
fn matrix_size(mnemonic: &Mnemonic, element: u32, stride: Option<&Operand>) -> Option<Size> {
    let (lines, length) = ptx::matrix::lines(mnemonic)?;
    let (scale, extra) = (lines.checked_sub(1)? * element, length * element);
    let fixed = |stride: u32| Some(Size::Fixed(scale.checked_mul(stride)?.checked_add(extra)?));
    match stride {
        None => fixed(length),
        Some(&Operand::Int(stride)) => fixed(u32::try_from(stride).ok()?),
        Some(other) => Some(Size::Linear { register: other.reg()?, scale, extra }),
    }
}

/// Whether a thread may run the instruction on a path of its own, or leave it out, without stranding others.
pub fn is_solitary(instruction: &Instruction) -> bool {
    use Opcode::*;
    let mnemonic = &instruction.mnemonic;
    let collective = matches!(mnemonic.opcode, Bar | Barrier | Shfl | Vote | Activemask | Mbarrier | Other);
    let stateful = matches!(mnemonic.opcode, Alloca | Stacksave | Stackrestore | Brkpt | Griddepcontrol | Tensormap);
    let awaited = mnemonic.which(&["sync", "aligned", "bulk", "mbarrier", "mbarrier::complete_tx::bytes"]).is_some();
    !(collective || stateful || awaited || mnemonic.opcode.is_texture() || transfers_control(instruction))
}

/// Whether a load or store may be meant to meet one of another thread with nothing else to order them. Code that is
/// older than the memory model does so by passing by the first cache.
pub fn is_coherent(mnemonic: &Mnemonic) -> bool {
    let is_plain = matches!(mnemonic.opcode, Opcode::Ld | Opcode::St) && !mnemonic.has("nc");
    mnemonic.is_strong() || (is_plain && mnemonic.which(&["cg", "cv", "wt"]).is_some())
}

pub fn transfers_control(instruction: &Instruction) -> bool {
    instruction.opcode() == Opcode::Call || ptx::cfg::is_terminator(instruction)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(line: &str) -> Option<Vec<Size>> {
        let text = format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n.entry k() {{ .reg .b32 r; .reg .pred p; .reg .b64 a; {line} }}"
        );
        let module = ptx::Module::parse(text).unwrap();
        let body = module.body(ptx::FunctionId(0)).unwrap();
        Some(accesses(body, &body.instructions[0])?.iter().map(|access| access.size).collect())
    }

    #[test]
    fn a_vector_counts_every_element() {
        assert_eq!(sizes("ld.global.v4.u32 {r, r, r, r}, [a];"), Some(vec![Size::Fixed(16)]));
    }

    #[test]
    fn an_asynchronous_copy_reads_only_its_source_size() {
        let copy = |rest| sizes(&format!("cp.async.ca.shared.global{rest};")).unwrap()[1];
        assert_eq!(copy(" [r], [a], 16, 4"), Size::Fixed(4));
        assert_eq!(copy(" [r], [a], 16, p"), Size::Unless(RegId(1), 16));
        assert_eq!(copy(".L2::cache_hint [r], [a], 16, a"), Size::Fixed(16));
    }

    #[test]
    fn a_matrix_ends_with_its_last_line() {
        let load = "wmma.load.a.sync.aligned.col.m32n8k16.global.f16 {r, r}, [a], 40;";
        assert_eq!(sizes(load), Some(vec![Size::Fixed((15 * 40 + 32) * 2)]));
    }

    #[test]
    fn an_unknown_way_to_touch_memory_is_not_passed_over() {
        assert_eq!(sizes("multimem.st.relaxed.gpu.b32 [a], r;"), None);
        assert_eq!(sizes("prefetch.global.L2 [a];"), Some(vec![]));
    }
}
