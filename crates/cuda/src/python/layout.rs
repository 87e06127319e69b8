//! Reads the calling thread's Python stack, without the interpreter's lock.
//!
//! Clients release that lock around CUDA calls and hold locks of their own meanwhile, so taking it could deadlock.
//! The frames of a thread that is inside a call do not change, and keep their code and its strings alive. But the only
//! way to them is through private structures that differ between versions. So their offsets are found at start-up, by
//! searching a stack whose two innermost frames are known.

use std::ffi::{CStr, c_int};

use crate::abi::is_readable;

const WORD: usize = size_of::<usize>();
/// How far to search a thread's state, a frame and a code object.
const STATE_WORDS: usize = 24;
const FRAME_WORDS: usize = 12;
const CODE_WORDS: usize = 24;
/// A frame's reference to its code may have flags in these bits.
const TAG_BITS: usize = 3;
/// Where an object has its type, in a build that has the lock and in one that does not.
const TYPE_OFFSETS: [usize; 2] = [WORD, 3 * WORD];
/// In Python 3.11, where a frame points to its instruction, and where a code object's instructions begin.
const INSTRUCTION_IN_3_11: usize = 7 * WORD;
const BYTECODE_IN_3_11: usize = 23 * WORD;
const VERSION_3_11: u64 = 0x030b;
const LONGEST_TEXT: usize = 4096;

/// Addresses of objects: the code of the two innermost frames, and the file's and function's name of the first.
pub struct Sample {
    pub code: usize,
    pub caller: usize,
    pub file: usize,
    pub name: usize,
}

pub struct Layout {
    thread_state: extern "C" fn() -> usize,
    /// The offsets that lead from a thread's state to its innermost frame.
    path: Vec<usize>,
    frame: FrameLayout,
    object_type: usize,
    code_type: usize,
    file: usize,
    name: usize,
    line: Line,
    copy_text: extern "C" fn(usize, *mut u32, isize) -> isize,
}

#[derive(Clone, Copy)]
struct FrameLayout {
    code: usize,
    previous: usize,
}

#[derive(Clone, Copy)]
enum Line {
    OfFrame(extern "C" fn(usize) -> c_int),
    /// Python 3.11 has only this, which takes a code object and an offset in its instructions.
    OfCode(extern "C" fn(usize, c_int) -> c_int),
}

/// A call in progress. Texts are code points, which is how Python hands them over without allocating.
pub struct Call<'a> {
    pub file: &'a [u32],
    pub function: &'a [u32],
    pub line: u32,
}

impl Layout {
    pub fn learn(sample: &Sample) -> Option<Self> {
        // SAFETY: these are the functions' signatures in every version that has them.
        let (thread_state, copy_text) = unsafe {
            (
                function::<extern "C" fn() -> usize>(c"PyGILState_GetThisThreadState")?,
                function(c"PyUnicode_AsWideChar")?,
            )
        };
        let state = thread_state();
        // Python 3.11 and 3.12 keep the innermost frame in a further structure.
        let direct = offsets(STATE_WORDS).map(|offset| vec![offset]);
        let indirect = offsets(STATE_WORDS).flat_map(|first| offsets(2).map(move |second| vec![first, second]));
        let (path, frame) = direct.chain(indirect).find_map(|path| {
            let innermost = path.iter().try_fold(state, |base, offset| probe(base.wrapping_add(*offset)))?;
            Some((path, FrameLayout::learn(innermost, sample)?))
        })?;
        let code_type = symbol(c"PyCode_Type")?;
        let in_code = |value| offsets(CODE_WORDS).find(|offset| probe(sample.code + offset) == Some(value));
        let object_type = TYPE_OFFSETS.into_iter().find(|offset| probe(sample.code + offset) == Some(code_type))?;
        let (file, name, line) = (in_code(sample.file)?, in_code(sample.name)?, Line::find()?);
        Some(Self { thread_state, path, frame, object_type, code_type, file, name, line, copy_text })
    }

    /// An address in the interpreter's own code.
    pub fn interpreter(&self) -> usize {
        self.thread_state as usize
    }

    /// Visits the calling thread's innermost frames, from the inside out.
    pub fn walk(&self, most: usize, mut visit: impl FnMut(Call)) {
        let read = |base: usize, offset: usize| match base {
            0 => 0,
            // SAFETY: each address is a field, at the offset learnt for it, of this thread's state, one of its frames
            // or their code; see this file's header.
            _ => unsafe { *((base + offset) as *const usize) },
        };
        let innermost = self.path.iter().fold((self.thread_state)(), |base, &offset| read(base, offset));
        let frames = std::iter::successors(Some(innermost), |&frame| Some(read(frame, self.frame.previous)));
        let (mut file, mut function) = (Vec::with_capacity(LONGEST_TEXT), Vec::with_capacity(LONGEST_TEXT));
        for frame in frames.take_while(|&frame| frame != 0).take(most) {
            let code = read(frame, self.frame.code) & !TAG_BITS;
            // The frames through which C enters the interpreter have no code.
            if read(code, self.object_type) != self.code_type {
                continue;
            }
            let line = match self.line {
                Line::OfFrame(line) => line(frame),
                Line::OfCode(line) => {
                    line(code, read(frame, INSTRUCTION_IN_3_11).wrapping_sub(code + BYTECODE_IN_3_11) as c_int)
                }
            };
            self.text(read(code, self.file), &mut file);
            self.text(read(code, self.name), &mut function);
            visit(Call { file: &file, function: &function, line: line.max(0) as u32 });
        }
    }

    fn text(&self, string: usize, buffer: &mut Vec<u32>) {
        let length = (self.copy_text)(string, buffer.as_mut_ptr(), buffer.capacity() as isize);
        // SAFETY: Python has written this many characters, within the capacity that it was given.
        unsafe { buffer.set_len(length.max(0) as usize) };
    }
}

impl FrameLayout {
    fn learn(innermost: usize, sample: &Sample) -> Option<Self> {
        let holds =
            |frame: usize, offset, code| probe(frame.wrapping_add(offset)).is_some_and(|word| word & !TAG_BITS == code);
        let code = offsets(FRAME_WORDS).find(|&offset| holds(innermost, offset, sample.code))?;
        let leads_on =
            |offset: &usize| probe(innermost + offset).is_some_and(|outer| holds(outer, code, sample.caller));
        Some(Self { code, previous: offsets(FRAME_WORDS).find(leads_on)? })
    }
}

impl Line {
    fn find() -> Option<Self> {
        // SAFETY: these are the functions' signatures. None allocates or needs the lock: fault handlers call them.
        unsafe {
            match symbol(c"Py_Version").and_then(probe).map(|version| version as u64 >> 16) {
                None => function(c"PyFrame_GetLineNumber").map(Self::OfFrame),
                Some(VERSION_3_11) => function(c"PyCode_Addr2Line").map(Self::OfCode),
                Some(_) => function(c"PyUnstable_InterpreterFrame_GetLine").map(Self::OfFrame),
            }
        }
    }
}

fn offsets(words: usize) -> impl Iterator<Item = usize> {
    (0..words).map(|word| word * WORD)
}

/// The word at what may not be an address at all.
fn probe(address: usize) -> Option<usize> {
    const NULL_PAGE: usize = 4096;
    // SAFETY: the word is aligned, so it lies in the page that has just been found readable.
    let read = || unsafe { (address as *const usize).read_volatile() };
    (address >= NULL_PAGE && address.is_multiple_of(WORD) && is_readable(address as u64)).then(read)
}

pub fn symbol(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize).filter(|&address| address != 0)
}

/// # Safety
/// `F` is the type of a pointer to the function of this name.
pub unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}
