//! Host stacks in a Python process: the native calls above the interpreter, and then Python's own.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use host::Stack;
use parking_lot::Mutex;
use report::Frame;
use rustc_hash::{FxHashMap, FxHasher};

use super::layout::{Call, Layout};
use crate::stack;

/// Frameworks put dozens of frames between the user's line and a launch.
const MOST_FRAMES: usize = 128;
/// Past this many, stacks are no longer shared with earlier ones.
const MOST_STACKS: usize = 1 << 16;

struct Interpreter {
    layout: Layout,
    /// The folder of warpgrind's own hooks.
    hidden: String,
    /// The executable, which Python frames name as their binary.
    python: String,
    /// The executable or library that evaluates Python code.
    binary: Option<String>,
    /// By a hash of the native stack and of Python's.
    stacks: Mutex<FxHashMap<u64, Stack>>,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

pub(super) fn start(layout: Layout, hidden: String, python: String) {
    let binary = stack::frames(&[layout.interpreter()]).first().and_then(|frame| frame.binary.clone());
    _ = INTERPRETER.set(Interpreter { layout, hidden, python, binary, stacks: Mutex::default() });
}

pub(super) fn is_ready() -> bool {
    INTERPRETER.get().is_some()
}

/// `native` is the calling thread's stack, and stays at its address for good. It is all that there is outside Python.
pub fn with_python_frames(native: Stack) -> Stack {
    let Some(interpreter) = INTERPRETER.get() else { return native };
    let (mut hasher, mut depth) = (FxHasher::default(), 0);
    native.as_ptr().hash(&mut hasher);
    interpreter.layout.walk(MOST_FRAMES, |call| {
        (call.file, call.function, call.line).hash(&mut hasher);
        depth += 1;
    });
    if depth == 0 {
        return native;
    }
    let mut stacks = interpreter.stacks.lock();
    if stacks.len() == MOST_STACKS {
        stacks.clear();
    }
    stacks.entry(hasher.finish()).or_insert_with(|| interpreter.stack(&native)).clone()
}

impl Interpreter {
    fn stack(&self, native: &[Frame]) -> Stack {
        let mut frames: Vec<Frame> = native.iter().take_while(|frame| frame.binary != self.binary).cloned().collect();
        self.layout.walk(MOST_FRAMES, |call| frames.extend(self.frame(&call)));
        frames.into()
    }

    fn frame(&self, call: &Call) -> Option<Frame> {
        let text = |points: &[u32]| -> String {
            points.iter().map(|&point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        };
        let mut file = text(call.file);
        if file.starts_with(&self.hidden) || file.starts_with("<frozen ") || file == "<shim>" {
            return None;
        }
        // The command line has another working directory.
        if let Ok(path) = std::path::absolute(&file)
            && path.is_file()
        {
            file = path.to_string_lossy().into_owned();
        }
        Some(Frame::python(&self.python, text(call.function), &file, call.line))
    }
}
