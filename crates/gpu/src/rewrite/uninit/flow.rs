//! What each instruction does with definedness, and the cheapest way to follow it.

use definedness::Rule;
use ptx::{Body, Instruction, Opcode, Operand, RegId, Space, Type};

/// How a register's shadow is kept. Each form can be turned into the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// There is none: the value is always defined.
    #[default]
    Defined,
    /// A word that is not zero if the value is undefined, and then all of it was computed.
    Whole,
    /// Two bits for each byte, as in memory.
    Bytes,
    /// A bit for each bit.
    Exact,
}

/// What a register's readers need to know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    #[default]
    Nothing,
    /// Whether any bit is undefined.
    Any,
    /// Which bits are.
    Bits,
    /// Also whether they were computed, because they may be stored.
    Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    /// Its results, if it has any, count as defined.
    Opaque,
    Copy,
    Compute(Rule),
    Load,
    Store,
    Atomic,
    /// It writes memory with what is not in a register, or with a matrix fragment.
    Transfer,
    /// It needs an `mbarrier` to have been initialized. Its results count as defined.
    Barrier,
    Shuffle,
    /// A vote, match or reduction across the warp.
    Poll,
}

/// How the shadow of a computed result is found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// It is undefined if any source is.
    Join,
    /// A sum of values in byte form is undefined from its lowest undefined byte up.
    Ripple,
    /// A `selp` that chooses between shadows as it does between values.
    Pick,
    /// `and` or `or` of predicates.
    Logic,
    /// By the rule, bit for bit.
    Exact,
}

impl Flow {
    pub fn of(body: &Body, instruction: &Instruction) -> Flow {
        use Opcode::*;
        let mnemonic = &*instruction.mnemonic;
        let has_target = matches!(instruction.operands.first(), Some(Operand::Address(..)));
        let mut is_too_wide = false;
        for operand in &instruction.operands {
            operand.for_each_reg(&mut |reg| is_too_wide |= body.reg_type(reg) == Type::B128);
        }
        let is_scalar = instruction.operands.iter().all(|operand| !matches!(operand, Operand::Vector(_)));
        match mnemonic.opcode {
            St | Stmatrix | Wmma | Cp if has_target && (mnemonic.has("prefetch") || mnemonic.has("arrive")) => {
                Flow::Opaque
            }
            St => Flow::Store,
            Atom | Red => Flow::Atomic,
            Stmatrix | Wmma | Cp | Tensormap if has_target => Flow::Transfer,
            Mbarrier if mnemonic.has("init") => Flow::Transfer,
            Mbarrier if mnemonic.space() == Space::Shared && !mnemonic.has("inval") => Flow::Barrier,
            _ if is_too_wide || instruction.destination().is_none() => Flow::Opaque,
            Ld | Ldu if mnemonic.space() != Space::Const => Flow::Load,
            Shfl => Flow::Shuffle,
            Vote | Match | Redux => Flow::Poll,
            Mov | Cvta if is_scalar && mnemonic.ty() != Some(Type::Pred) => Flow::Copy,
            // A lane's results of a matrix operation do not depend on that lane's sources in any simple way.
            Ld | Ldmatrix | Wmma | Wgmma | Mbarrier | Bar | Barrier | Elect | Call | Alloca | Multimem => Flow::Opaque,
            Mma | Movmatrix => Flow::Opaque,
            Getctarank | Istypep | Other => Flow::Opaque,
            opcode if opcode.is_texture() => Flow::Opaque,
            _ => Flow::Compute(Rule::of(instruction)),
        }
    }
}

impl Method {
    /// `widest` is the form of the sources' shadows; for a `selp`, `is_steered` says that its predicate has one.
    pub fn of(instruction: &Instruction, rule: Rule, demand: Demand, widest: Form, is_steered: bool) -> Method {
        use Rule::*;
        let is_predicate = instruction.mnemonic.ty() == Some(Type::Pred);
        match rule {
            And | Or if is_predicate => Method::Logic,
            _ if is_predicate => Method::Join,
            Whole | Count => Method::Join,
            Select if is_steered && demand > Demand::Any => Method::Exact,
            Select => Method::Pick,
            _ if demand == Demand::Any && loses_no_bits(instruction, rule) => Method::Join,
            Add | Subtract | Xor | Equal | Less { .. } | Least { .. } | Greatest { .. } | Highest
                if widest == Form::Whole =>
            {
                Method::Join
            }
            // A short sum may only pack two bytes, which computes nothing.
            Add | Subtract if widest == Form::Bytes && instruction.mnemonic.ty().is_some_and(|ty| ty.size() > 2) => {
                Method::Ripple
            }
            _ => Method::Exact,
        }
    }

    pub fn result(self, rule: Rule, widest: Form) -> Form {
        match (self, rule) {
            (Method::Join | Method::Logic, _) | (_, Rule::Equal | Rule::Less { .. } | Rule::Highest) => Form::Whole,
            (Method::Ripple | Method::Pick, _) => widest,
            (Method::Exact, _) => Form::Exact,
        }
    }
}

/// What must be known of source number `index` to meet the demand on the result.
pub fn demand_on_source(instruction: &Instruction, rule: Rule, index: usize, demand: Demand) -> Demand {
    use Rule::*;
    match rule {
        _ if demand == Demand::Nothing => demand,
        Whole | Count | Pack => Demand::Any,
        Move { data } if index >= data => Demand::Any,
        Select => demand,
        _ if demand == Demand::Any && loses_no_bits(instruction, rule) => demand,
        Equal | Less { .. } | Highest | Subtract | Parts(_) => Demand::Bits,
        _ => demand.max(Demand::Bits),
    }
}

/// Whether a source with an undefined byte always gives a result with an undefined bit. Indices are scaled like this.
fn loses_no_bits(instruction: &Instruction, rule: Rule) -> bool {
    let mnemonic = &instruction.mnemonic;
    match (rule, instruction.sources()) {
        (Rule::Add | Rule::Subtract | Rule::Xor, _) => true,
        (Rule::Multiply { .. }, [_, Operand::Int(factor), ..]) => {
            factor.trailing_zeros() < if mnemonic.has("wide") { 32 } else { 8 }
        }
        (Rule::Move { .. }, [_, Operand::Int(0..8)]) => mnemonic.opcode == Opcode::Shl,
        (Rule::Move { .. }, [_]) if mnemonic.opcode == Opcode::Cvt => {
            matches!(*mnemonic.types, [to, from] if to.size() >= from.size() && from.size() >= 4)
        }
        _ => false,
    }
}

/// The bits that a conversion reads, if its source register has more.
pub fn narrow_source(body: &Body, instruction: &Instruction) -> Option<u32> {
    let (Opcode::Cvt, [Operand::Reg(source)]) = (instruction.opcode(), instruction.sources()) else { return None };
    Some(instruction.mnemonic.types.last()?.bits()).filter(|&bits| bits < body.reg_type(*source).bits())
}

/// The carry flag is shadowed like one more predicate.
pub fn carry(body: &Body) -> RegId {
    RegId(body.registers.len() as u32)
}

pub fn reads_carry(instruction: &Instruction) -> bool {
    matches!(instruction.opcode(), Opcode::Addc | Opcode::Subc | Opcode::Madc)
}

pub fn registers_in(operand: &Operand) -> Vec<RegId> {
    let mut registers = Vec::new();
    operand.for_each_reg(&mut |reg| registers.push(reg));
    registers
}

/// The registers that an instruction computes with, each with the number of its source.
pub fn inputs(body: &Body, instruction: &Instruction) -> Vec<(usize, RegId)> {
    let sources = instruction.sources().iter().enumerate();
    let registers = sources.flat_map(|(index, source)| registers_in(source).into_iter().map(move |reg| (index, reg)));
    registers.chain(reads_carry(instruction).then(|| (usize::MAX, carry(body)))).collect()
}

/// The registers that an instruction sets.
pub fn outputs(body: &Body, instruction: &Instruction) -> Vec<RegId> {
    let registers = instruction.destination().map(registers_in).unwrap_or_default();
    registers.into_iter().chain(instruction.mnemonic.has("cc").then(|| carry(body))).collect()
}

/// The register whose value decides whether an instruction runs, or where it branches to.
pub fn condition(instruction: &Instruction) -> Option<RegId> {
    let index = instruction.operands.first().filter(|_| instruction.opcode() == Opcode::Brx).and_then(Operand::reg);
    index.or(instruction.guard.map(|guard| guard.predicate))
}

/// The space of an address operand. Only copies name two.
pub fn space_of(instruction: &Instruction, operand: usize) -> Space {
    let mnemonic = &instruction.mnemonic;
    mnemonic.spaces.get(1).filter(|_| operand == 1).copied().unwrap_or(mnemonic.space())
}
