//! What the stub in each process of the program and the debugger say to each other.
//!
//! The stub speaks first. After any [`Notice`] but `Finished` it answers [`Request`]s until it is told to resume.
//! Addresses are generic, and functions, instructions and registers have the numbers that `ptx` gives them.

mod link;

use std::ops::Range;

pub use link::{Link, listen};
use report::Finding;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Launching(Launch),
    Halted(Halt),
    /// The kernel has ended.
    Finished,
    /// An API call has sent a new finding.
    Reported,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// Unique in the process.
    pub module: u32,
    pub kernel: u32,
    /// The kernel and all that it can call.
    pub functions: Vec<u32>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The generic addresses of offset 0 in shared, local and constant memory.
    pub bases: [u64; 3],
}

/// Linear indices, with x varying fastest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub block: u64,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    pub function: u32,
    pub instruction: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Halt {
    pub cause: Cause,
    /// Each since the last halt, earliest first.
    pub hits: Vec<Hit>,
    pub touches: Vec<Touch>,
    /// The blocks that have started and not finished.
    pub residents: Vec<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Cause {
    /// The hits or touches are all there is.
    Triggered,
    /// The plan's motion has come to its end.
    Arrived,
    /// This thread was about to run.
    Paused(Thread),
    Finding(Thread, Box<Finding>),
}

/// Threads of one block that have come to a breakpoint together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hit {
    pub block: u64,
    pub threads: Vec<u32>,
    pub at: Position,
    /// The instruction is `brkpt`.
    pub is_compiled_in: bool,
}

impl Hit {
    pub fn includes(&self, thread: Thread) -> bool {
        self.block == thread.block && self.threads.contains(&thread.index)
    }
}

/// An access to watched memory. It has just been made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Touch {
    pub watch: u32,
    pub thread: Thread,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub motion: Motion,
    pub breakpoints: Vec<Position>,
    pub watches: Vec<Watch>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Motion {
    #[default]
    Run,
    /// Until any thread comes to an instruction.
    Pause,
    Step(Step),
    /// Starts a block while all others wait, and runs it until its threads are at an instruction or about to exit.
    /// Breakpoints do not stop them.
    Visit {
        block: u64,
        at: Position,
    },
}

/// Runs a thread until it returns from its frame at `depth`, or comes to an instruction there that is not `quiet`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub thread: Thread,
    /// Zero for the kernel's own frame.
    pub depth: usize,
    /// In order.
    pub quiet: Vec<Range<u32>>,
    /// The functions in which it ends too, however deep their calls are.
    pub enters: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub number: u32,
    pub bytes: Range<u64>,
    /// For shared and local memory, whose addresses every block or thread has.
    pub block: Option<u64>,
    pub thread: Option<u32>,
    pub on_read: bool,
    pub on_write: bool,
}

/// Each with the type of its answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// None.
    Resume(Plan),
    /// None. It is the only request that a running kernel hears.
    Interrupt,
    /// `Vec<String>`: the texts that the kernel's module was linked from.
    Ptx,
    /// [`Stage`]
    Stage(u64),
    /// `Vec<Whereabouts>`, for each thread of a block.
    Threads(u64),
    /// `Vec<Position>`: the next instruction, then the call in each caller. Empty unless the thread is live.
    Stack(Thread),
    /// A `Vec` with the answer of each thread.
    Each { block: u64, threads: Vec<u32>, question: Question },
    /// `bool`
    SetRegister { thread: Thread, depth: usize, register: u32, bits: u64 },
    /// `Option<u64>`: the address of a shared or module-wide variable, by its name in the PTX.
    CommonVariable { thread: Thread, name: String },
    /// `bool`
    Write { thread: Thread, address: u64, bytes: Vec<u8> },
    /// `Option<Object>`: the one that holds the address or lies near it.
    Object { thread: Thread, address: u64 },
    /// `Vec<Object>`: the static variables in order, then the dynamic part.
    SharedObjects(Thread),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    NotStarted,
    Resident,
    Finished,
    /// Another block is in the middle of an instruction.
    Hidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Whereabouts {
    /// `None` once it has exited.
    pub at: Option<Position>,
    /// At a barrier, or for its warp.
    pub is_waiting: bool,
}

/// For one thread, each with the type of its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Question {
    /// [`Cell`]
    Register { depth: usize, register: u32 },
    /// `u64`: when the thread last came to it in this call, or zero.
    Arrival { depth: usize, instruction: u32 },
    /// `Option<Variable>`, for one that the frame's function declares.
    Variable { depth: usize, variable: u32 },
    /// [`Data`], as far as the live object at the address goes.
    Read { address: u64, size: u64 },
}

/// A register's bits, the mask of the undefined ones, and when the thread last wrote it in this call, or zero.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cell(pub u64, pub u64, pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Data {
    pub bytes: Vec<u8>,
    /// For each byte, the mask of its undefined bits.
    pub undefined: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Variable {
    At(u64),
    Holds(Data),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    /// As PTX spells it.
    pub space: String,
    pub kind: ObjectKind,
    pub start: u64,
    pub size: u64,
    pub is_live: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectKind {
    Allocation,
    /// By its name in the PTX or, in a frame, in the source.
    Variable(String),
    DynamicShared,
    Frame,
    Parameters,
    HeapBlock,
}
