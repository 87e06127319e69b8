//! Which rule an instruction follows.

use ptx::{Instruction, Mnemonic, Opcode, Operand, Type};

/// How a result's shadow follows from the sources. [`Rule::apply`] is the definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// One undefined bit in a source makes the whole result undefined.
    Whole,
    /// Like `Whole`, for each part of this many bits by itself.
    Parts(u32),
    /// Like `Whole`, with the first source for the upper 16 bits and the second for the lower.
    Pack,
    /// The bits of the first `data` sources only move, and the other sources steer them. The instruction itself, run
    /// on the shadows of the data, gives the result's shadow. If a steering source is undefined, so is the result.
    Move {
        data: usize,
    },
    /// The first source if the third holds, and else the second.
    Select,
    And,
    Or,
    /// Also `not`, which has no second source.
    Xor,
    /// `lop3`, with its table.
    Lookup(u8),
    Add,
    /// Also `neg`, whose one source is subtracted from zero.
    Subtract,
    /// The low or the wide product, plus a third source if there is one.
    Multiply {
        signed: bool,
    },
    Least {
        signed: bool,
    },
    Greatest {
        signed: bool,
    },
    /// Whether two integers are equal, or whether they differ.
    Equal,
    /// Whether the first is less than the second, or the opposite; `swapped` exchanges them.
    Less {
        signed: bool,
        swapped: bool,
    },
    /// The place of the highest set bit.
    Highest,
    /// The number of set bits.
    Count,
}

impl Rule {
    /// The rule of an instruction that only computes. For a `setp` or `set` with a predicate source, it is that of
    /// the comparison alone. An instruction with a carry also reads or writes that flag, by `Whole`.
    pub fn of(instruction: &Instruction) -> Rule {
        use Opcode::*;
        let mnemonic = &*instruction.mnemonic;
        let Some(&source) = mnemonic.types.last() else { return Rule::Whole };
        let is_exact = mnemonic.types.iter().all(|ty| ty.is_integer())
            && mnemonic.which(&["sat", "cc", "relu", "hi", "pack"]).is_none();
        let signed = source.is_signed();
        match mnemonic.opcode {
            Mov | Brev | Shl | Shr | Bfe | Szext => Rule::Move { data: 1 },
            Shf | Prmt | Bfi | Slct => Rule::Move { data: 2 },
            Selp => Rule::Select,
            And => Rule::And,
            Or => Rule::Or,
            Xor | Not => Rule::Xor,
            Lop3 => match instruction.operands.get(4) {
                Some(&Operand::Int(table)) => Rule::Lookup(table as u8),
                _ => Rule::Whole,
            },
            Cvt if is_exact => Rule::Move { data: 1 },
            Cvt if is_pair(mnemonic.types[0]) && source == Type::F32 => Rule::Pack,
            Setp | Set if source.is_integer() => comparison(mnemonic, signed),
            Add | Cvta if is_exact => Rule::Add,
            Sub | Neg if is_exact => Rule::Subtract,
            Mul | Mad if is_exact => Rule::Multiply { signed },
            Min if is_exact => Rule::Least { signed },
            Max if is_exact => Rule::Greatest { signed },
            Clz | Bfind if !signed => Rule::Highest,
            Popc => Rule::Count,
            Cnot => Rule::Equal,
            Cvt | Setp => Rule::Whole,
            Set if instruction.sources().len() > 2 => Rule::Whole,
            opcode if opcode.video_parts().is_some() => video(instruction),
            _ if is_pair(source) => Rule::Parts(16),
            _ => Rule::Whole,
        }
    }
}

fn is_pair(ty: Type) -> bool {
    matches!(ty, Type::F16x2 | Type::Bf16x2 | Type::U16x2 | Type::S16x2)
}

fn comparison(mnemonic: &Mnemonic, signed: bool) -> Rule {
    match mnemonic.which(&["lt", "lo", "ge", "hs", "gt", "hi", "le", "ls"]) {
        Some("lt" | "lo" | "ge" | "hs") => Rule::Less { signed, swapped: false },
        Some(_) => Rule::Less { signed, swapped: true },
        None => Rule::Equal,
    }
}

/// SIMD video instructions, such as `vadd4`, treat each part by itself unless they sum the parts or select among them.
fn video(instruction: &Instruction) -> Rule {
    let selects = instruction.operands.iter().any(|operand| matches!(operand, Operand::Selected(..)));
    match instruction.opcode().video_parts() {
        Some(parts @ 2..) if !selects && !instruction.mnemonic.has("add") => Rule::Parts(32 / parts),
        _ => Rule::Whole,
    }
}
