//! From an instruction to its place in the program's source.

use rustc_hash::FxHashMap;

use crate::parse::Cursor;
use crate::{FunctionId, InstId, Module, Unit};

/// One frame of an instruction's stack of inlined calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct SourceFrame {
    /// As the compiler spelled it, so usually mangled.
    pub function: String,
    /// `None` without line information.
    pub file: Option<String>,
    pub line: u32,
    pub column: u32,
}

impl Module {
    /// The frames of an instruction, innermost first. There is always at least one.
    pub fn source_frames(&self, function: FunctionId, instruction: InstId) -> Vec<SourceFrame> {
        let own = self.function(function);
        let unit = &self.units[own.unit];
        let mut frames = Vec::new();
        if let Ok(body) = self.body(function) {
            // Line 0 marks code that the optimiser merged; the nearest line before it is the best guess.
            let earlier = body.instructions.iter().take(instruction.index() + 1).rev();
            let mut next = earlier.filter_map(|earlier| earlier.loc).find(|loc| body.locs[loc.index()].line != 0);
            while let Some(loc) = next.map(|loc| &body.locs[loc.index()]) {
                let name = loc.inlined.as_ref().map_or(own.name.as_str(), |(label, _)| unit.debug_string(label));
                let file = unit.files.get(&loc.file).cloned();
                frames.push(SourceFrame { function: name.to_owned(), file, line: loc.line, column: loc.column });
                next = loc.inlined.as_ref().map(|&(_, caller)| caller);
            }
        }
        if frames.is_empty() {
            frames.push(SourceFrame { function: own.name.clone(), file: None, line: 0, column: 0 });
        }
        frames
    }

    /// The instruction's line number in its PTX text, and the instruction as written there.
    pub fn ptx_line(&self, function: FunctionId, instruction: InstId) -> (usize, String) {
        let found = self.body(function).ok().and_then(|body| body.instructions.get(instruction.index()));
        let text = &self.units[self.function(function).unit].text;
        let (before, after) = text.split_at(found.map_or(0, |instruction| instruction.position));
        let words: Vec<&str> = after.split(';').next().unwrap_or_default().split_whitespace().collect();
        (memchr::memchr_iter(b'\n', before.as_bytes()).count() + 1, words.join(" "))
    }
}

impl Unit {
    fn debug_string(&self, label: &str) -> &str {
        self.debug_strings.get_or_init(|| self.read_debug_strings()).get(label).map_or("", String::as_str)
    }

    /// `.debug_str` holds a label and lists of bytes for each string.
    fn read_debug_strings(&self) -> FxHashMap<String, String> {
        let mut strings: Vec<(&str, Vec<u8>)> = Vec::new();
        for (_, range) in self.sections.iter().filter(|(name, _)| name == ".debug_str") {
            let mut cursor = Cursor::new(&self.text, range.clone());
            loop {
                if cursor.eat(b',') || cursor.directive().is_some() {
                    continue;
                }
                let Ok(word) = cursor.word() else { break };
                match (cursor.eat(b':'), strings.last_mut()) {
                    (true, _) => strings.push((word, Vec::new())),
                    (false, Some((_, bytes))) => bytes.extend(word.parse::<u8>().ok().filter(|&byte| byte != 0)),
                    (false, None) => {}
                }
            }
        }
        strings.into_iter().map(|(label, bytes)| (label.into(), String::from_utf8_lossy(&bytes).into())).collect()
    }
}
