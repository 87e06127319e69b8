//! What stands between a function's braces.

use std::ops::Range;
use std::sync::OnceLock;

use super::{InstId, Instruction, LabelId, LocId, Opcode, Operand, RegId, Space, Type, VarId, Variable};

#[derive(Debug, Default, PartialEq)]
pub struct Body {
    /// The declarations, in order of their first register.
    pub declarations: Vec<RegDeclaration>,
    /// The type of every register.
    pub registers: Vec<Type>,
    /// The function's results, then its parameters, then the variables that it declares.
    pub variables: Vec<Variable>,
    pub results: Range<u32>,
    pub parameters: Range<u32>,
    /// The registers that stand for results and parameters declared with `.reg`.
    pub in_register: Vec<(VarId, RegId)>,
    pub instructions: Vec<Instruction>,
    pub labels: Vec<Label>,
    pub locs: Vec<Loc>,
    /// The textual order of everything, for printing.
    pub statements: Vec<Statement>,
    /// Whether any instruction reads each register.
    pub(crate) is_read: OnceLock<Vec<bool>>,
}

/// `.reg .b32 name;` or `.reg .b32 name<count>;`. The name is unique in its function, whatever scope it had.
#[derive(Debug, PartialEq)]
pub struct RegDeclaration {
    pub name: String,
    pub first: RegId,
    pub count: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub struct Label {
    /// Unique in its function.
    pub name: String,
    pub meaning: LabelMeaning,
}

#[derive(Debug, PartialEq)]
pub enum LabelMeaning {
    /// The instruction that follows, which is one past the last at the end of the body.
    Code(InstId),
    /// `.branchtargets`
    BranchTargets(Vec<LabelId>),
    /// `.callprototype` or `.calltargets`, as written.
    CallDescription(String),
}

#[derive(Debug, PartialEq)]
pub enum Statement {
    Instruction(InstId),
    Label(LabelId),
    Declare(VarId),
    /// A directive that changes no result, as written: `.pragma "nounroll";`.
    Hint(String),
    Open,
    Close,
}

/// A source position from `.loc`.
#[derive(Clone, Debug, PartialEq)]
pub struct Loc {
    pub file: u32,
    pub line: u32,
    pub column: u32,
    /// For inlined code: the label of its function's name in `.debug_str`, and where it was called.
    pub inlined: Option<(Box<str>, LocId)>,
}

impl Body {
    pub fn variable(&self, id: VarId) -> &Variable {
        &self.variables[id.index()]
    }

    pub fn instruction(&self, id: InstId) -> &Instruction {
        &self.instructions[id.index()]
    }

    pub fn reg_type(&self, reg: RegId) -> Type {
        self.registers[reg.index()]
    }

    pub fn numbered(&self) -> impl Iterator<Item = (InstId, &Instruction)> {
        (0..).map(InstId).zip(&self.instructions)
    }

    /// How many instructions write each register, saturating.
    pub fn write_counts(&self) -> Vec<u8> {
        let mut writes = vec![0u8; self.registers.len()];
        for destination in self.instructions.iter().filter_map(Instruction::destination) {
            destination.for_each_reg(&mut |reg| writes[reg.index()] = writes[reg.index()].saturating_add(1));
        }
        writes
    }

    /// How many elements of its vector a load or store needs. Compilers widen a load from shared memory as far as its
    /// alignment allows, even past the end of the array, and leave the last elements unread.
    pub fn needed_elements(&self, instruction: &Instruction) -> u32 {
        let mnemonic = &instruction.mnemonic;
        if mnemonic.opcode != Opcode::Ld
            || mnemonic.vector == 1
            || mnemonic.space() != Space::Shared
            || mnemonic.is_strong()
        {
            return mnemonic.vector;
        }
        let is_read = self.is_read.get_or_init(|| {
            let mut is_read = vec![false; self.registers.len()];
            let sources = self.instructions.iter().flat_map(Instruction::sources);
            sources.for_each(|source| source.for_each_reg(&mut |reg| is_read[reg.index()] = true));
            self.in_register.iter().for_each(|(_, reg)| is_read[reg.index()] = true);
            is_read
        });
        let elements = instruction.destination().map_or(&[][..], Operand::elements);
        let last = elements.iter().rposition(|element| element.reg().is_some_and(|reg| is_read[reg.index()]));
        last.map_or(mnemonic.vector, |last| last as u32 + 1)
    }

    /// Which parameter of the function `variable` is.
    pub fn parameter_index(&self, variable: VarId) -> Option<usize> {
        self.parameters.contains(&variable.0).then(|| (variable.0 - self.parameters.start) as usize)
    }

    pub fn register_of(&self, variable: VarId) -> Option<RegId> {
        self.in_register.iter().find(|(own, _)| *own == variable).map(|&(_, reg)| reg)
    }

    /// The instructions that a branch to `label` can reach.
    pub fn targets(&self, label: LabelId) -> Vec<InstId> {
        let code = |label: &LabelId| match self.labels[label.index()].meaning {
            LabelMeaning::Code(instruction) => Some(instruction),
            _ => None,
        };
        match &self.labels[label.index()].meaning {
            LabelMeaning::BranchTargets(labels) => labels.iter().filter_map(code).collect(),
            _ => code(&label).into_iter().collect(),
        }
    }
}
