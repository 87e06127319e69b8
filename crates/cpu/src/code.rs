//! The pre-decoded form of a function.

use std::ops::Range;
use std::sync::Arc;

use definedness::Rule;
use ptx::{FunctionId, InstId, RegId, VarId};
use rustc_hash::FxHashMap;

use crate::run::Cx;
use crate::undefined::{Choices, Flow};

/// Where a value lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Predicate,
    /// Up to 32 bits. Readers ignore the bits above their own type.
    Narrow,
    Wide,
    Constant,
}

/// An operand. While a function is lowered, `slot` is a virtual register; afterwards it is a place in the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub class: Class,
    /// How many of its low bits the operation looks at.
    pub width: u8,
    pub slot: u32,
    /// A constant's bits. For a predicate, 1 negates it.
    pub bits: u64,
}

impl Value {
    pub fn constant(bits: u64) -> Value {
        Value { bits, ..Value::whole(Class::Constant, 0) }
    }

    pub fn whole(class: Class, slot: u32) -> Value {
        let width = match class {
            Class::Predicate => 1,
            Class::Narrow => 32,
            Class::Wide | Class::Constant => 64,
        };
        Value { class, width, slot, bits: 0 }
    }

    /// The same register, of which only what fits `ty` matters.
    pub fn cut(self, ty: ptx::Type) -> Value {
        if self.class == Class::Constant {
            self
        } else {
            Value { width: self.width.min(ty.bits().min(64) as u8), ..self }
        }
    }

    pub fn negated(self) -> Value {
        Value { bits: self.bits ^ 1, ..self }
    }
}

type Body = Box<dyn Fn(&mut Cx, &Op) + Send + Sync>;

/// What an operation does.
pub struct Handler {
    body: Body,
    pub flow: Flow,
}

impl Handler {
    /// One undefined bit in its inputs makes its outputs undefined.
    #[inline(always)]
    pub fn new(body: impl Fn(&mut Cx, &Op) + Send + Sync + 'static) -> Handler {
        Handler { body: Box::new(body), flow: Flow::Rule(Rule::Whole) }
    }

    pub fn with(self, flow: Flow) -> Handler {
        Handler { flow, ..self }
    }

    pub fn by(self, rule: Rule) -> Handler {
        self.with(Flow::Rule(rule))
    }

    #[inline(always)]
    pub fn call(&self, cx: &mut Cx, op: &Op) {
        (self.body)(cx, op);
    }
}

pub struct Op {
    pub run: Handler,
    pub guard: Option<Value>,
    pub ins: Box<[Value]>,
    pub outs: Box<[Value]>,
    /// It has no effect but its results, which depend only on its inputs and on the launch.
    pub is_pure: bool,
    pub instruction: InstId,
}

/// Indexes [`Code::blocks`]. Waiting lanes run lowest block first, which makes them meet again.
pub type BlockId = u32;

pub struct BasicBlock {
    pub ops: Vec<Op>,
    /// The first operation may have to wait for other threads, and then runs again.
    pub waits: bool,
    pub end: End,
    pub live: Arc<SlotSet>,
}

pub enum End {
    Jump(BlockId),
    Branch {
        condition: Value,
        taken: BlockId,
        otherwise: BlockId,
        instruction: InstId,
    },
    Switch {
        index: Value,
        targets: Vec<BlockId>,
        instruction: InstId,
    },
    Call(Box<Call>),
    Return(Vec<Value>),
    Exit,
    Trap(InstId),
    /// An instruction that cannot be run, and why.
    Fail(InstId, String),
}

pub struct Call {
    pub callee: Callee,
    /// The words of each argument, then the tags.
    pub arguments: Vec<Value>,
    pub results: Vec<Value>,
    pub resume: BlockId,
    pub instruction: InstId,
}

pub enum Callee {
    Direct(FunctionId),
    Indirect(Value),
}

pub struct Code {
    pub function: FunctionId,
    /// Sets the slots that hold the same for every thread of a launch. No block writes them.
    pub setup: Vec<Op>,
    pub blocks: Vec<BasicBlock>,
    /// In the order of [`Call::arguments`].
    pub parameters: Vec<Value>,
    pub slots: u32,
    pub predicates: u32,
    /// The bytes of local memory in each thread's frame.
    pub frame_size: u32,
    /// The part of them that is not for `alloca`.
    pub fixed_size: u32,
    /// The arrays in the frame, in order.
    pub arrays: Vec<Range<u32>>,
    /// The registers that start undefined.
    pub unwritten: Vec<Value>,
    pub map: CodeMap,
    pub choices: Choices,
}

/// Where the parts of the function's PTX have gone.
#[derive(Default)]
pub struct CodeMap {
    /// By the first instruction of each of the PTX's basic blocks.
    pub blocks: FxHashMap<InstId, BlockId>,
    /// By register.
    pub homes: Vec<Home>,
    /// Those of the upper halves of 128-bit registers.
    pub upper_halves: FxHashMap<RegId, Home>,
    pub variables: FxHashMap<VarId, Place>,
}

/// A register's slot.
#[derive(Clone)]
pub struct Home {
    pub value: Value,
    /// The blocks at whose start no other register has the slot. None, if it holds the same for a whole launch.
    pub blocks: Range<BlockId>,
}

pub enum Place {
    /// An offset in the frame's local memory.
    Frame(u32),
    Words(Vec<Home>),
}

impl CodeMap {
    pub fn homes_of(&self, reg: RegId) -> impl Iterator<Item = &Home> {
        self.homes.get(reg.index()).into_iter().chain(self.upper_halves.get(&reg))
    }
}

impl Home {
    pub fn is_held_at(&self, block: BlockId) -> bool {
        self.blocks.contains(&block)
    }
}

/// A set of the narrow and wide slots of a frame.
#[derive(Clone, Debug, Default)]
pub struct SlotSet(Vec<u64>);

impl FromIterator<u32> for SlotSet {
    fn from_iter<I: IntoIterator<Item = u32>>(slots: I) -> SlotSet {
        let mut set = SlotSet::default();
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}

impl SlotSet {
    #[inline]
    pub fn contains(&self, slot: u32) -> bool {
        self.0.get(slot as usize / 64).is_some_and(|word| word >> (slot % 64) & 1 != 0)
    }

    pub fn insert(&mut self, slot: u32) {
        self.grow(slot as usize / 64 + 1);
        self.0[slot as usize / 64] |= 1 << (slot % 64);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn add(&mut self, other: &SlotSet) {
        self.grow(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours |= theirs);
    }

    /// Adds what is in `other` but not in `except`, and says whether that was anything new.
    pub fn add_except(&mut self, other: &SlotSet, except: &SlotSet) -> bool {
        self.grow(other.0.len());
        let mut added = 0;
        for (index, (ours, theirs)) in self.0.iter_mut().zip(&other.0).enumerate() {
            let fresh = theirs & !except.0.get(index).unwrap_or(&0) & !*ours;
            *ours |= fresh;
            added |= fresh;
        }
        added != 0
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let words = (0..).step_by(64).zip(&self.0);
        words.flat_map(|(first, &word)| crate::run::lanes(word.into()).map(move |bit| first + bit as u32))
    }

    fn grow(&mut self, words: usize) {
        if self.0.len() < words {
            self.0.resize(words, 0);
        }
    }
}
