//! Shows source lines and PTX.

use std::path::Path;

use super::{Shell, breakpoints};
use crate::error::{Result, bail, error, say};
use crate::symbols::{Place, Site, is_same_file};
use crate::wire::Position;

const LISTED_LINES: u32 = 10;

/// How many instructions are shown on each side of the next one.
const SURROUNDING_INSTRUCTIONS: u32 = 8;

/// Where `list` goes on.
#[derive(Default)]
pub struct Listing {
    pub file: Option<String>,
    /// The lines that were listed last. It is empty, and at the first line to list, after a stop.
    shown: std::ops::Range<u32>,
}

pub fn lines(file: &str) -> Result<Vec<String>> {
    // Reading a pipe or a terminal might never end.
    let bytes = Path::new(file).is_file().then(|| std::fs::read(file).ok()).flatten();
    let bytes = bytes.ok_or_else(|| error!("{file}: No such file or directory."))?;
    Ok(String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect())
}

/// Relative to the current directory, if it lies there.
pub fn short(file: &str) -> String {
    report::present::short_path(file, &std::env::current_dir().unwrap_or_default())
}

/// "at file:line"
pub fn at(site: &Site) -> String {
    site.file.as_ref().map_or("without line information".to_owned(), |file| format!("at {}:{}", short(file), site.line))
}

fn first_around(line: u32) -> u32 {
    line.saturating_sub(LISTED_LINES / 2).max(1)
}

impl Shell<'_> {
    /// Shows the selected frame's line, or its instruction where it has none.
    pub(super) fn show_line(&mut self, shows_instruction: bool) -> Result {
        let (kernel, frame) = (self.session.kernel()?, self.session.inspector().frame()?.clone());
        if let Site { file: Some(file), line, .. } = &frame.site {
            let text = lines(file).ok().and_then(|lines| lines.into_iter().nth(line.checked_sub(1)? as usize));
            say!("{line}\t{}", text.unwrap_or_else(|| format!("in {}", short(file))));
            self.listing = Listing { file: Some(file.to_string()), shown: first_around(*line)..first_around(*line) };
        }
        if shows_instruction || frame.site.file.is_none() {
            let (line, text) = kernel.symbols.instruction(frame.at);
            say!("=> {line}:\t{text};");
        }
        Ok(())
    }

    /// The file that the user means by the last parts of a path.
    pub(super) fn full_path(&self, given: &str) -> String {
        let in_module = self
            .session
            .kernel()
            .ok()
            .and_then(|kernel| kernel.symbols.files().find(|own| is_same_file(own, given)).map(str::to_owned));
        in_module
            .or_else(|| self.default_file().filter(|own| is_same_file(own, given)))
            .unwrap_or_else(|| given.to_owned())
    }

    /// The one that was shown last, or else a source file on the command line.
    fn default_file(&self) -> Option<String> {
        let mut words = self.session.invocation.command.iter().filter_map(|word| word.to_str());
        self.listing
            .file
            .clone()
            .or_else(|| words.find(|word| word.ends_with(".cu") || word.ends_with(".py")).map(str::to_owned))
    }

    /// The file and line of a place.
    fn find_line(&self, text: &str) -> Result<(Option<String>, u32)> {
        let place = breakpoints::place(self, text)?;
        if let Place::Line(file, line) = place {
            return Ok((file.map(|file| self.full_path(&file)), line));
        }
        let kernel = self
            .session
            .kernel()
            .map_err(|_| error!("Functions are known while their kernel runs; try `list FILE:LINE`."))?;
        let locations = kernel.symbols.locate(&place, &kernel.launch);
        let location =
            locations.first().ok_or_else(|| error!("Function \"{place}\" is not part of the running kernel."))?;
        let routine = kernel.symbols.routine(ptx::FunctionId(location.at.function));
        Ok((location.site.file.as_deref().map(str::to_owned), routine.first_line(&location.site)))
    }
}

pub fn list(shell: &mut Shell, text: &str) -> Result {
    let shown = shell.listing.shown.clone();
    let (file, first, last) = match text.rsplit_once(',').filter(|(_, last)| !last.contains(['>', ')'])) {
        None if text.is_empty() => (None, shown.end.max(1), None),
        None if text == "-" && shown.start <= 1 => bail!("Already at the start of the file."),
        None if text == "-" => (None, shown.start.saturating_sub(LISTED_LINES).max(1), Some(shown.start - 1)),
        None => shell.find_line(text).map(|(file, line)| (file, first_around(line), None))?,
        Some((first, last)) => {
            let last = Some(last.trim()).filter(|last| !last.is_empty()).map(breakpoints::parse_number).transpose()?;
            shell.find_line(first).map(|(file, line)| (file, line.max(1), last))?
        }
    };
    let Some(file) = file.or_else(|| shell.default_file()) else {
        bail!("No source file is known yet; try `list FILE:LINE`.")
    };
    let lines = lines(&file)?;
    if first as usize > lines.len() {
        bail!("Line number {first} out of range; \"{}\" has {} lines.", short(&file), lines.len());
    }
    let last = last.unwrap_or(first + LISTED_LINES - 1).min(lines.len() as u32);
    (first..=last).for_each(|number| say!("{number}\t{}", lines[number as usize - 1]));
    shell.listing = Listing { file: Some(file), shown: first..last + 1 };
    Ok(())
}

pub fn disassemble(shell: &mut Shell, _: &str) -> Result {
    let (kernel, frame) = (shell.session.kernel()?, shell.session.inspector().frame()?);
    let end = (frame.at.instruction + SURROUNDING_INSTRUCTIONS + 1).min(frame.routine.sites.len() as u32);
    let mut latest = None;
    for instruction in frame.at.instruction.saturating_sub(SURROUNDING_INSTRUCTIONS)..end {
        let place = frame.routine.sites[instruction as usize].last().filter(|site| site.file.is_some()).map(at);
        if let Some(place) = place.filter(|place| latest.as_ref() != Some(place)) {
            say!("{}", latest.insert(place));
        }
        let (line, text) = kernel.symbols.instruction(Position { instruction, ..frame.at });
        say!("{} {line}:\t{text};", if instruction == frame.at.instruction { "=>" } else { "  " });
    }
    Ok(())
}
