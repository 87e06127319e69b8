//! Reduces a function to how values flow between its registers and parameter words.

use std::sync::Arc;

use ptx::openmp::Globalized;
use ptx::{Body, FunctionId, InstId, Instruction, Module, Opcode, Operand, RegId, Space, Symbol, Type, VarId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{FrameArray, Origin};

/// A register (by its own index), an 8-byte word of a parameter variable, or an intermediate value.
pub type Node = usize;

/// An 8-byte word of a function's parameter or result: which one, and the offset in it.
pub type Slot = (usize, i64);

#[derive(Clone, Debug)]
pub enum Rule {
    /// An integer computed from these.
    Number(SmallVec<[Node; 3]>),
    /// An integer that may hold the upper half of an address.
    UpperHalf,
    /// The constant 0, which is null where it joins a pointer.
    Zero,
    Address(Origin),
    Argument(usize),
    /// 64 bits of unknown meaning, in the register that the definition writes.
    Arrives,
    /// A word that the caller or the callee wrote, and whose tag it hands over.
    Handed,
    Move(Node),
    /// `st.param` of this register.
    Pass(RegId),
    /// `cvta`: whatever it takes is a pointer.
    Convert(Node),
    Truncate(Node),
    Add(Node, Node),
    Subtract(Node, Node),
    Select(RegId, Node, Node),
}

#[derive(Debug)]
pub struct Definition {
    /// `None` for what holds from the function's start.
    pub instruction: Option<InstId>,
    pub target: Node,
    pub rule: Rule,
}

#[derive(Debug)]
pub struct CallSite {
    pub instruction: InstId,
    pub callee: FunctionId,
    pub arguments: Vec<(Slot, Node)>,
    pub results: Vec<(Slot, Node)>,
}

pub struct Flow<'a> {
    pub module: &'a Module,
    pub body: &'a Body,
    pub nodes: usize,
    /// In textual order.
    pub definitions: Vec<Definition>,
    /// Each `[address]` operand, and its base.
    pub accesses: Vec<(InstId, usize, Node)>,
    pub arrays: Vec<FrameArray>,
    pub parameters: Vec<(Slot, Node)>,
    pub results: Vec<(Slot, Node)>,
    pub calls: Vec<CallSite>,
    pub arguments: FxHashMap<InstId, usize>,
    pub globalized: Arc<Globalized>,
    constant: Node,
    words: FxHashMap<VarId, Vec<(i64, Node)>>,
    /// The variables whose words come with tags.
    handed: Vec<bool>,
    /// `%SP` and `%SPL`.
    frame_pointers: Vec<RegId>,
}

impl<'a> Flow<'a> {
    pub fn new(module: &'a Module, id: FunctionId, body: &'a Body, passes_tags: &dyn Fn(FunctionId) -> bool) -> Self {
        let is_frame_pointer = |name: &str| matches!(name, "%SP" | "%SPL");
        let mut flow = Flow {
            module,
            body,
            nodes: body.registers.len() + 1,
            constant: body.registers.len(),
            definitions: Vec::with_capacity(body.instructions.len()),
            accesses: Vec::new(),
            arrays: Vec::new(),
            parameters: Vec::new(),
            results: Vec::new(),
            calls: Vec::new(),
            arguments: argument_loads(module, id, body),
            globalized: Arc::new(module.globalized(id)),
            words: FxHashMap::default(),
            handed: vec![false; body.variables.len()],
            frame_pointers: body.declarations.iter().filter(|d| is_frame_pointer(&d.name)).map(|d| d.first).collect(),
        };
        flow.find_arrays(id);
        body.parameters.clone().for_each(|parameter| flow.handed[parameter as usize] = passes_tags(id));
        let direct = || body.numbered().filter_map(|(at, inst)| Some((at, inst.as_call()?, inst.as_call()?.direct()?)));
        for (_, call, _) in direct().filter(|&(_, _, callee)| passes_tags(callee)) {
            call.results.iter().filter_map(own_variable).for_each(|result| flow.handed[result.index()] = true);
        }
        for &(_, reg) in &body.in_register {
            flow.define(None, reg.index(), Rule::UpperHalf);
        }
        for (at, instruction) in body.numbered() {
            flow.instruction(at, instruction);
        }
        flow.parameters = flow.slots(body.parameters.clone().map(|index| Some(VarId(index))));
        flow.results = flow.slots(body.results.clone().map(|index| Some(VarId(index))));
        for (instruction, call, callee) in direct().filter(|&(_, _, callee)| module.function(callee).is_defined()) {
            let arguments = flow.slots(call.arguments.iter().map(own_variable));
            let results = flow.slots(call.results.iter().map(own_variable));
            flow.calls.push(CallSite { instruction, callee, arguments, results });
        }
        flow
    }

    fn slots(&self, variables: impl Iterator<Item = Option<VarId>>) -> Vec<(Slot, Node)> {
        let words = variables.enumerate().filter_map(|(index, variable)| Some((index, self.words.get(&variable?)?)));
        words.flat_map(|(index, words)| words.iter().map(move |&(offset, node)| ((index, offset), node))).collect()
    }

    /// The offset in `add.u64 r, %SP, offset`, which is how compilers take the address of a frame's array.
    fn array_start(&self, instruction: &Instruction) -> Option<u64> {
        match (instruction.opcode(), instruction.mnemonic.ty(), instruction.operands.as_slice()) {
            (Opcode::Add, Some(Type::U64), [_, Operand::Reg(base), Operand::Int(offset)]) => {
                self.frame_pointers.contains(base).then_some(*offset as u64)
            }
            _ => None,
        }
    }

    fn find_arrays(&mut self, function: FunctionId) {
        let depot = self.body.instructions.iter().find_map(|instruction| match instruction.operands.as_slice() {
            [Operand::Reg(reg), source] if self.frame_pointers.contains(reg) => own_variable(source),
            _ => None,
        });
        let Some(depot) = depot else { return };
        let size = self.body.variable(depot).size();
        let starts = self.body.instructions.iter().filter_map(|instruction| self.array_start(instruction));
        let declared =
            self.module.frame_variables(function, depot).iter().map(|variable| (variable.offset, variable.size));
        let mut pieces: Vec<_> =
            starts.map(|start| (start, None)).chain(declared).filter(|piece| piece.0 < size).collect();
        // Of the pieces with one start the largest comes first, and one of unknown size reaches to the next.
        pieces.sort_unstable_by_key(|&(start, size)| (start, std::cmp::Reverse(size)));
        for (index, &(start, own)) in pieces.iter().enumerate() {
            let next = || pieces[index..].iter().map(|piece| piece.0).find(|&next| next > start).unwrap_or(size);
            match self.arrays.last_mut().filter(|last| start < last.bytes.end) {
                Some(last) => last.bytes.end = last.bytes.end.max(start.saturating_add(own.unwrap_or(0)).min(size)),
                None => {
                    let end = own.map_or_else(next, |own| start.saturating_add(own).min(size));
                    self.arrays.push(FrameArray { depot, bytes: start..end });
                }
            }
        }
    }

    fn define(&mut self, instruction: Option<InstId>, target: Node, rule: Rule) {
        self.definitions.push(Definition { instruction, target, rule });
    }

    fn fresh(&mut self) -> Node {
        self.nodes += 1;
        self.nodes - 1
    }

    fn intermediate(&mut self, rule: Rule) -> Node {
        let node = self.fresh();
        self.define(None, node, rule);
        node
    }

    fn node(&mut self, operand: &Operand) -> Node {
        match operand {
            Operand::Reg(reg) | Operand::RegPlus(reg, _) => reg.index(),
            Operand::Symbol(Symbol::Function(_), _) => self.constant,
            Operand::Symbol(symbol, _) => self.intermediate(Rule::Address(Origin::Variable(*symbol))),
            Operand::Int(0) => self.intermediate(Rule::Zero),
            _ => self.constant,
        }
    }

    fn word(&mut self, variable: VarId, offset: i64) -> Node {
        let known = self.words.get(&variable).and_then(|words| words.iter().find(|word| word.0 == offset));
        if let Some(&(_, node)) = known {
            return node;
        }
        let node = if self.handed[variable.index()] { self.intermediate(Rule::Handed) } else { self.fresh() };
        self.words.entry(variable).or_default().push((offset, node));
        node
    }

    fn instruction(&mut self, at: InstId, instruction: &Instruction) {
        let is_parameter = instruction.mnemonic.space() == Space::Param;
        for (index, operand) in instruction.operands.iter().enumerate() {
            let is_fixed = is_parameter && (operand.own_variable().is_some() || self.arguments.contains_key(&at));
            if let (Operand::Address(base, _), false) = (operand, is_fixed) {
                let base = self.node(base);
                self.accesses.push((at, index, base));
            }
        }
        if is_parameter && instruction.mnemonic.ty().is_some_and(is_address_sized) && self.parameter(at, instruction) {
            return;
        }
        let Some(destination) = instruction.destination() else { return };
        if let Some(variable) = destination.reg().filter(|_| self.globalized.on_stack.contains_key(&at)) {
            return self.define(Some(at), variable.index(), Rule::Arrives);
        }
        let body = self.body;
        destination.for_each_reg(&mut |reg| {
            if body.reg_type(reg).is_integer() {
                let rule = destination.reg().and_then(|_| self.pointer_rule(instruction));
                let rule = rule.unwrap_or_else(|| other_rule(body, instruction, reg));
                self.define(Some(at), reg.index(), rule);
            }
        });
    }

    /// Handles a 64-bit `ld.param` or `st.param` at a fixed place, and says whether it did.
    fn parameter(&mut self, at: InstId, instruction: &Instruction) -> bool {
        let [first, second] = instruction.operands.as_slice() else { return false };
        let is_load = instruction.opcode() == Opcode::Ld;
        let (values, address) = if is_load { (first, second) } else { (second, first) };
        let argument = self.arguments.get(&at).copied();
        let place = address.own_variable().filter(|(variable, _)| !is_load || self.handed[variable.index()]);
        for (index, value) in values.elements().iter().enumerate() {
            let word = place.map(|(variable, offset)| self.word(variable, offset.wrapping_add(8 * index as i64)));
            match (is_load, value.reg(), argument, word) {
                (true, Some(reg), Some(offset), _) => {
                    self.define(Some(at), reg.index(), Rule::Argument(offset + 8 * index))
                }
                (true, Some(reg), _, Some(word)) => self.define(Some(at), reg.index(), Rule::Move(word)),
                (false, reg, _, Some(word)) => {
                    self.define(Some(at), word, reg.map_or(Rule::Move(self.constant), Rule::Pass))
                }
                _ => {}
            }
        }
        argument.is_some() || place.is_some()
    }

    /// The rule for an instruction that can carry a pointer through.
    fn pointer_rule(&mut self, instruction: &Instruction) -> Option<Rule> {
        let mnemonic = &instruction.mnemonic;
        let ty = mnemonic.ty().filter(|ty| ty.is_integer() && ty.size() >= 4)?;
        if let Some(start) = self.array_start(instruction) {
            let array = self.arrays.iter().position(|array| array.bytes.contains(&start));
            return array.map(|array| Rule::Address(Origin::Array(array)));
        }
        Some(match (instruction.opcode(), instruction.sources()) {
            (Opcode::Mov, [source]) if !matches!(source, Operand::Vector(_)) => Rule::Move(self.node(source)),
            // Engines take the same variable in every block of a cluster for one origin.
            (Opcode::Mapa, [source, _]) => Rule::Move(self.node(source)),
            (Opcode::Cvta, [source]) => Rule::Convert(self.node(source)),
            (Opcode::Cvt, [source]) => {
                let from = mnemonic.types.get(1).filter(|from| from.is_integer() && from.size() >= 4)?;
                if from.size() > ty.size() { Rule::Truncate(self.node(source)) } else { Rule::Move(self.node(source)) }
            }
            (Opcode::Add | Opcode::Or | Opcode::Xor, [a, b]) if !mnemonic.has("cc") => {
                Rule::Add(self.node(a), self.node(b))
            }
            (Opcode::Sub, [a, b]) if !mnemonic.has("cc") => Rule::Subtract(self.node(a), self.node(b)),
            (Opcode::Mad, [a, b, c]) if !mnemonic.has("hi") => {
                let product = Rule::Number([self.node(a), self.node(b)].into_iter().collect());
                Rule::Add(self.intermediate(product), self.node(c))
            }
            (Opcode::And, [value, mask @ Operand::Int(_)] | [mask @ Operand::Int(_), value]) => {
                let keeps_low_bits_only = mask.constant_bits(ty)? < 1 << 31;
                if keeps_low_bits_only { Rule::Number(SmallVec::new()) } else { Rule::Move(self.node(value)) }
            }
            (Opcode::Selp, [a, b, Operand::Reg(predicate)]) => Rule::Select(*predicate, self.node(a), self.node(b)),
            _ => return None,
        })
    }
}

/// The rule for a register that no pointer reaches intact.
fn other_rule(body: &Body, instruction: &Instruction, reg: RegId) -> Rule {
    use Opcode::*;
    let ty = instruction.mnemonic.ty();
    let is_wide = body.reg_type(reg).size() == 8 && ty.is_none_or(is_address_sized);
    match (instruction.opcode(), instruction.sources()) {
        (Ld | Ldu | Atom | Call | Mov | Bfi | And | Min | Max | Slct | Alloca | Stacksave, _) if is_wide => {
            Rule::Arrives
        }
        (Ld | Ldu | Atom | Call, _) => Rule::Number(SmallVec::new()),
        (Shl, [_, Operand::Int(32..)]) => Rule::UpperHalf,
        (_, sources) => {
            let mut inputs = SmallVec::new();
            sources.iter().for_each(|source| source.for_each_reg(&mut |input| inputs.push(input.index())));
            Rule::Number(inputs)
        }
    }
}

fn is_address_sized(ty: Type) -> bool {
    ty.is_integer() && ty.size() == 8
}

fn own_variable(operand: &Operand) -> Option<VarId> {
    match operand {
        Operand::Symbol(Symbol::Own(variable), _) => Some(*variable),
        _ => None,
    }
}

/// A kernel's loads from fixed places in its argument buffer, by name or through a register that is set only once.
fn argument_loads(module: &Module, id: FunctionId, body: &Body) -> FxHashMap<InstId, usize> {
    let mut loads = FxHashMap::default();
    if !module.function(id).is_kernel {
        return loads;
    }
    let layout = module.function(id).parameter_layout();
    let writes = body.write_counts();
    let mut known: FxHashMap<RegId, (usize, i64)> = FxHashMap::default();
    for (at, instruction) in body.numbered() {
        let place = |operand: &Operand, extra: i64| {
            let (parameter, offset) = match operand {
                Operand::Symbol(Symbol::Own(variable), offset) => (body.parameter_index(*variable)?, *offset),
                _ => *known.get(&operand.reg()?)?,
            };
            Some((parameter, offset.checked_add(extra)?))
        };
        let (reg, found) = match (instruction.opcode(), instruction.operands.as_slice()) {
            (Opcode::Mov, [Operand::Reg(reg), source]) => (reg, place(source, 0)),
            (Opcode::Add, [Operand::Reg(reg), source, Operand::Int(extra)]) => (reg, place(source, *extra)),
            (Opcode::Ld, [_, Operand::Address(base, extra)]) if instruction.mnemonic.space() == Space::Param => {
                let size = instruction.mnemonic.ty().map_or(0, Type::size) * instruction.mnemonic.vector;
                let inside = place(base, *extra).and_then(|(parameter, offset)| {
                    let start = layout[parameter].start.checked_add(usize::try_from(offset).ok()?)?;
                    (start + size as usize <= layout[parameter].end).then_some(start)
                });
                loads.extend(inside.map(|start| (at, start)));
                continue;
            }
            _ => continue,
        };
        known.extend(found.filter(|_| writes[reg.index()] == 1).map(|found| (*reg, found)));
    }
    loads
}
