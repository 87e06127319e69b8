//! From a function's IR to blocks of operations.
//!
//! An instruction that is not implemented becomes a block end that fails, so it only matters if it is reached.

mod calls;
mod cancel;
mod contraction;
mod invariants;
mod operands;
mod probes;
mod slots;
mod tags;

use origin::Plan;
use ptx::cfg::{Cfg, branch_targets};
use ptx::contraction::Contractions;
use ptx::{Body, FunctionId, InstId, Instruction, Opcode, RegId, Type, VarId};
use rustc_hash::FxHashMap;

use crate::code::{BasicBlock, BlockId, Class, Code, CodeMap, End, Handler, Home, Op, Place, Value};
use crate::kernel::Kernel;
use crate::ops;

/// Why an instruction cannot be lowered.
pub struct Unsupported(pub String);

pub type Result<T = ()> = std::result::Result<T, Unsupported>;

pub fn unsupported<T>(reason: impl Into<String>) -> Result<T> {
    Err(Unsupported(reason.into()))
}

/// Marks a branch target that still names a block of the control-flow graph.
const UNPLACED: BlockId = 1 << 31;

pub struct Lowering<'a> {
    pub kernel: &'a Kernel,
    pub body: &'a Body,
    pub plan: &'a Plan,
    function: FunctionId,
    /// The instruction that is being lowered.
    pub at: InstId,
    guard: Option<Value>,
    blocks: Vec<BasicBlock>,
    ops: Vec<Op>,
    waits: bool,
    /// Whether the operations that are being added are pure.
    is_pure: bool,
    /// Of each virtual register. The function's own registers come first, then its tags.
    classes: Vec<Class>,
    /// The register of a special value that has been read for one use.
    pub fresh: Option<u32>,
    /// Conversions that must follow the next operation.
    fixups: Vec<(Handler, Value, Value)>,
    upper_halves: FxHashMap<u32, Value>,
    carry: Option<Value>,
    contractions: Contractions,
    /// By the subtraction that they are for.
    remainders: FxHashMap<InstId, Value>,
    /// The 8-byte words of each parameter variable.
    words: FxHashMap<VarId, Vec<Value>>,
    written_words: rustc_hash::FxHashSet<u32>,
    /// Where variables are in the frame's local memory.
    locals: FxHashMap<VarId, u32>,
    /// Where the area for `alloca` is, and the register that holds how much of it is in use.
    pub alloca: Option<(u32, Value)>,
}

pub fn lower(kernel: &Kernel, function: FunctionId, body: &Body, plan: &Plan) -> Code {
    let mut classes: Vec<Class> = body.registers.iter().map(|&ty| class_of(ty)).collect();
    classes.extend((0..plan.tags).map(|_| Class::Wide));
    let (cfg, module) = (Cfg::new(body), kernel.module());
    let is_optimised = !module.units[module.function(function).unit].target.iter().any(|word| word == "debug");
    let contractions = if is_optimised { Contractions::of(body, &cfg) } else { Contractions::default() };
    let mut lowering = Lowering {
        kernel,
        body,
        plan,
        function,
        at: InstId(0),
        guard: None,
        blocks: Vec::new(),
        ops: Vec::new(),
        waits: false,
        is_pure: false,
        classes,
        fresh: None,
        fixups: Vec::new(),
        upper_halves: FxHashMap::default(),
        carry: None,
        contractions,
        remainders: FxHashMap::default(),
        words: FxHashMap::default(),
        written_words: rustc_hash::FxHashSet::default(),
        locals: FxHashMap::default(),
        alloca: None,
    };
    let fixed_size = lowering.place_locals();
    let frame_size = lowering.place_alloca(fixed_size);
    let parameters = lowering.prologue();
    let starts = lowering.control_flow(&cfg);
    let in_frame = |array: &origin::FrameArray| {
        let depot = *lowering.locals.get(&array.depot)?;
        Some(depot + array.bytes.start as u32..depot + array.bytes.end as u32)
    };
    let arrays = plan.arrays.iter().filter_map(in_frame).collect();
    let hoists = lowering.is_kernel() && !lowering.is_observed();
    let unwritten = kernel.definedness(function).map_or(&[][..], |plan| &plan.unwritten);
    let setup =
        if hoists { invariants::hoist(&mut lowering.blocks, lowering.classes.len(), unwritten) } else { vec![] };
    let mut code = Code {
        function,
        setup,
        blocks: std::mem::take(&mut lowering.blocks),
        parameters,
        slots: 0,
        predicates: 0,
        frame_size,
        fixed_size,
        arrays,
        unwritten: Vec::new(),
        map: CodeMap::default(),
        choices: Default::default(),
    };
    let assign = if lowering.is_observed() { slots::assign_apart } else { slots::assign };
    let homes = assign(&mut code, &lowering.classes);
    code.map = lowering.map(starts, homes);
    let at_entry = unwritten.iter().flat_map(|&reg| code.map.homes_of(reg)).filter(|home| home.is_held_at(0));
    code.unwritten = at_entry.map(|home| home.value).collect();
    code
}

pub fn class_of(ty: Type) -> Class {
    match ty {
        Type::Pred => Class::Predicate,
        _ if ty.size() > 4 => Class::Wide,
        _ => Class::Narrow,
    }
}

impl Lowering<'_> {
    fn map(&self, blocks: FxHashMap<InstId, BlockId>, mut homes: Vec<Home>) -> CodeMap {
        let home = |value: &Value| homes[value.slot as usize].clone();
        let upper_halves = self.upper_halves.iter().map(|(&reg, upper)| (RegId(reg), home(upper))).collect();
        let words = self.words.iter().map(|(&id, words)| (id, Place::Words(words.iter().map(home).collect())));
        let variables = words.chain(self.locals.iter().map(|(&id, &offset)| (id, Place::Frame(offset)))).collect();
        homes.truncate(self.body.registers.len());
        CodeMap { blocks, homes, upper_halves, variables }
    }

    /// Returns where each block of the graph begins.
    fn control_flow(&mut self, cfg: &Cfg) -> FxHashMap<InstId, BlockId> {
        let mut placed = vec![0; cfg.blocks.len()];
        let graph_block =
            |at: usize| UNPLACED | cfg.blocks.partition_point(|block| block.instructions.start < at) as BlockId;
        self.end_block(End::Jump(UNPLACED));
        for index in cfg.convergent_order() {
            placed[index] = self.blocks.len() as BlockId;
            let range = cfg.blocks[index].instructions.clone();
            let mut end = None;
            for at in range.clone() {
                self.at = InstId(at as u32);
                let instruction = &self.body.instructions[at];
                let targets: Vec<_> =
                    branch_targets(self.body, instruction).iter().map(|t| graph_block(t.index())).collect();
                end = self.instruction(instruction, targets, graph_block(range.end));
            }
            let end = end.unwrap_or_else(|| {
                if range.is_empty() { self.return_end() } else { End::Jump(graph_block(range.end)) }
            });
            self.end_block(end);
        }
        for block in &mut self.blocks {
            slots::for_each_target(&mut block.end, |target| {
                if *target & UNPLACED != 0 {
                    *target = placed[(*target ^ UNPLACED) as usize];
                }
            });
        }
        cfg.blocks.iter().map(|block| InstId(block.instructions.start as u32)).zip(placed).collect()
    }

    /// Returns the end of the block, if the instruction is an unguarded terminator or a branch.
    fn instruction(&mut self, instruction: &Instruction, targets: Vec<BlockId>, next: BlockId) -> Option<End> {
        let guard = instruction.guard.filter(|guard| self.body.reg_type(guard.predicate) == Type::Pred);
        self.guard = guard.map(|guard| Value { bits: guard.negated.into(), ..self.register(guard.predicate) });
        if self.is_observed() {
            self.probe_before(instruction);
        }
        let lowered = match (instruction.opcode(), targets.as_slice(), self.guard) {
            _ if guard != instruction.guard => unsupported("its guard is not a predicate"),
            (Opcode::Bra, &[taken], Some(condition)) => {
                return Some(End::Branch { condition, taken, otherwise: next, instruction: self.at });
            }
            (Opcode::Bra, &[target], None) => Ok(Some(End::Jump(target))),
            (Opcode::Brx, [_, ..], _) => {
                let index = self.input(&instruction.operands[0], Type::U32);
                index.map(|index| Some(End::Switch { index, targets, instruction: self.at }))
            }
            (Opcode::Ret, ..) => Ok(Some(self.return_end())),
            (Opcode::Exit, ..) => Ok(Some(End::Exit)),
            (Opcode::Trap, ..) => Ok(Some(End::Trap(self.at))),
            (Opcode::Brkpt, ..) => {
                self.breakpoint();
                Ok(None)
            }
            (Opcode::Call, ..) => self.call(instruction).map(|()| None),
            _ => {
                let lower = |this: &mut Self| this.with_remainders(instruction, |this| this.operation(instruction));
                self.with_tags(lower).map(|()| None)
            }
        };
        if self.is_observed() && lowered.is_ok() {
            self.probe_after(instruction);
        }
        let end = lowered.unwrap_or_else(|Unsupported(reason)| Some(End::Fail(self.at, reason)))?;
        self.fixups.clear();
        if self.guard.is_none() && ptx::cfg::is_terminator(instruction) {
            return Some(end);
        }
        self.guarded_end(|_| end);
        None
    }

    /// Ends the block for the lanes that pass the guard. `end` is told the block in which the others go on.
    fn guarded_end(&mut self, end: impl FnOnce(BlockId) -> End) {
        if let Some(condition) = self.guard {
            let taken = self.blocks.len() as BlockId + 1;
            self.end_block(End::Branch { condition, taken, otherwise: taken + 1, instruction: self.at });
        }
        let end = end(self.blocks.len() as BlockId + 1);
        self.end_block(end);
    }

    /// Ends the threads that pass the guard.
    pub fn exit(&mut self) {
        self.guarded_end(|_| End::Exit);
    }

    fn end_block(&mut self, end: End) {
        let (ops, waits) = (std::mem::take(&mut self.ops), std::mem::take(&mut self.waits));
        self.blocks.push(BasicBlock { ops, waits, end, live: Default::default() });
    }

    pub fn temporary(&mut self, class: Class) -> Value {
        self.classes.push(class);
        Value::whole(class, self.classes.len() as u32 - 1)
    }

    /// Adds an operation under the instruction's guard.
    pub fn emit(&mut self, run: Handler, ins: &[Value], outs: &[Value]) {
        self.ops.push(Op {
            run,
            guard: self.guard,
            ins: ins.into(),
            outs: outs.into(),
            is_pure: self.is_pure,
            instruction: self.at,
        });
        while let Some(index) = self.fixups.iter().position(|(_, from, _)| outs.contains(from)) {
            let (run, from, to) = self.fixups.remove(index);
            self.emit(run, &[from], &[to]);
        }
    }

    /// Adds an operation that may have to wait for other threads. It begins a block, so that it can run again.
    pub fn emit_waiting(&mut self, run: Handler, ins: &[Value], outs: &[Value]) {
        if !self.ops.is_empty() {
            self.end_block(End::Jump(self.blocks.len() as BlockId + 1));
        }
        self.waits = true;
        self.emit(run, ins, outs);
    }

    /// Adds an operation that has no effect but its result, which is new. It needs no guard.
    pub fn compute(&mut self, run: Handler, ins: &[Value], class: Class) -> Value {
        let out = self.temporary(class);
        self.ops.push(Op {
            run,
            guard: None,
            ins: ins.into(),
            outs: [out].into(),
            is_pure: self.is_pure,
            instruction: self.at,
        });
        out
    }

    /// Runs `lower`, whose operations are all pure or all not.
    pub fn with_purity<T>(&mut self, is_pure: bool, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.is_pure, is_pure);
        let result = lower(self);
        self.is_pure = outer;
        result
    }

    /// Copies a value. One that the last operation has just made for this purpose is made in place instead.
    pub fn copy(&mut self, from: Value, to: Value) {
        let is_fresh = from.class == to.class && from.bits == 0 && Some(from.slot) == self.fresh.take();
        match self.ops.last_mut().filter(|last| is_fresh && matches!(*last.outs, [out] if out.slot == from.slot)) {
            Some(last) if self.guard.is_none() && self.fixups.is_empty() => last.outs[0] = to,
            _ => self.with_purity(true, |this| this.emit(ops::copy(to.class), &[from], &[to])),
        }
    }

    /// The flag that `add.cc` and its kin set.
    pub fn carry(&mut self) -> Value {
        let carry = self.carry.unwrap_or_else(|| self.temporary(Class::Predicate));
        *self.carry.insert(carry)
    }
}
