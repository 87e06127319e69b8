//! Turns host return addresses into functions and source lines.

use std::collections::HashMap;
use std::fs::File;

use addr2line::Loader;
use memmap2::Mmap;
use object::{Object, ObjectSymbol, SymbolKind};
use report::{Frame, names};

/// Opens each binary when its first frame turns up, so a run without findings opens none.
#[derive(Default)]
pub struct Symbols {
    binaries: HashMap<String, Binary>,
    has_lines: HashMap<String, bool>,
    resolved: HashMap<Frame, Vec<Frame>>,
}

impl Symbols {
    /// Demangles names, and replaces each host frame by the calls that were inlined at its address.
    pub fn resolve(&mut self, stack: &[Frame]) -> Vec<Frame> {
        let mut frames = Vec::new();
        let is_python = stack.iter().any(Frame::is_python);
        for frame in stack {
            // Above Python's frames only those with source lines are shown, and clients' libraries are huge.
            if let Some(path) = frame.binary.as_ref().filter(|_| is_python && !frame.is_python())
                && !*self.has_lines.entry(path.clone()).or_insert_with(|| has_lines(path))
            {
                continue;
            }
            let resolved = self.resolved.entry(frame.clone()).or_insert_with(|| {
                let found = match (&frame.binary, frame.offset) {
                    (Some(path), Some(offset)) => {
                        let binary = self.binaries.entry(path.clone()).or_insert_with(|| Binary::open(path));
                        // A return address may belong to the next line already; the byte before it is the call's.
                        binary.frames(frame, binary.with_line(offset.saturating_sub(1)))
                    }
                    _ => vec![frame.clone()],
                };
                found.into_iter().map(|frame| Frame { function: names::demangle(&frame.function), ..frame }).collect()
            });
            frames.extend_from_slice(resolved);
        }
        frames
    }
}

fn has_lines(path: &str) -> bool {
    let has_table = |contents: Mmap| object::File::parse(&*contents).is_ok_and(|file| file.has_debug_symbols());
    map(path).is_some_and(has_table)
}

fn map(path: &str) -> Option<Mmap> {
    // SAFETY: the file is a program that has just run, which is mapped on the same terms.
    File::open(path).and_then(|file| unsafe { Mmap::map(&file) }).ok()
}

/// Either part is absent if the file cannot be read, and its frames then keep their addresses.
struct Binary {
    debug_info: Option<Loader>,
    contents: Option<Mmap>,
}

impl Binary {
    fn open(path: &str) -> Self {
        Self { debug_info: Loader::new(path).ok(), contents: map(path) }
    }

    /// The address, or else the nearest before it in its function that has a line. clang gives none to some calls.
    fn with_line(&self, address: u64) -> u64 {
        const FARTHEST: usize = 1024;
        let line = |at: u64| Some(self.debug_info.as_ref()?.find_location(at).ok()??.line);
        let mut covered = (0..=address).rev().take(FARTHEST).map_while(|at| Some((at, line(at)?)));
        let found = covered.find(|(_, line)| line.is_some_and(|line| line != 0)).map(|(at, _)| at);
        found.filter(|&at| at == address || self.symbol(at) == self.symbol(address)).unwrap_or(address)
    }

    /// Columns are left out: the host compiler sees text that nvcc has rewritten, with the lines kept but not those.
    fn frames(&self, unresolved: &Frame, address: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        if let Some(mut calls) = self.debug_info.as_ref().and_then(|info| info.find_frames(address).ok()) {
            while let Ok(Some(call)) = calls.next() {
                let name = call.function.as_ref().and_then(|name| name.raw_name().ok());
                let (file, line) = call.location.map_or((None, None), |at| (at.file.map(str::to_owned), at.line));
                frames.push(Frame {
                    function: name.unwrap_or_default().into_owned(),
                    file,
                    line,
                    ..unresolved.clone()
                });
            }
        }
        // Debug information gives only the bare name of a static function, so the symbol table's is better.
        let mut outermost = frames.pop().unwrap_or_else(|| unresolved.clone());
        outermost.function = self.symbol(address).unwrap_or(outermost.function);
        frames.push(outermost);
        frames
    }

    fn symbol(&self, address: u64) -> Option<String> {
        let file = object::File::parse(self.contents.as_deref()?).ok()?;
        let mut functions =
            file.symbols().chain(file.dynamic_symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text);
        let symbol = functions.find(|symbol| address.wrapping_sub(symbol.address()) < symbol.size())?;
        // The optimiser's copies of a function have suffixes such as `.cold` or `.constprop.0`.
        symbol.name().ok()?.split('.').next().map(str::to_owned)
    }
}
