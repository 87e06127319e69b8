//! The commands that set, change and list breakpoints and watchpoints.

use report::present::counted;

use super::{Shell, count, say_table, source, split};
use crate::error::{Result, bail, error, say};
use crate::session::{Breakpoint, Code, Trigger, parse_condition};
use crate::symbols::{Place, is_same_file};

pub fn set(shell: &mut Shell, text: &str, is_temporary: bool) -> Result {
    let (text, condition) = split_condition(text);
    let mut code = Code::new(place(shell, text)?);
    if let Place::Line(Some(file), line) = &code.place
        && source::lines(&shell.full_path(file)).is_ok_and(|lines| *line as usize > lines.len())
    {
        bail!("No line {line} in file \"{file}\".");
    }
    let locations = shell.session.kernel().map_or(0, |kernel| code.locations(&kernel).len());
    let breakpoint = shell.session.breakpoints.add(Trigger::Code(code), condition)?;
    breakpoint.is_temporary = is_temporary;
    match (breakpoint.code().and_then(Code::first_location), breakpoint.code()) {
        (Some(location), _) if locations > 1 => {
            say!("{} {}. ({locations} locations)", breakpoint.title(), source::at(&location.site))
        }
        (Some(location), _) => say!("{} {}.", breakpoint.title(), source::at(&location.site)),
        (None, code) => {
            say!("{} ({}) pending.", breakpoint.title(), code.map(|code| code.place.to_string()).unwrap_or_default())
        }
    }
    Ok(())
}

pub fn watch(shell: &mut Shell, text: &str, on_read: bool, on_write: bool) -> Result {
    let (text, condition) = split_condition(text);
    let text = ["-location ", "-l "].iter().find_map(|option| text.strip_prefix(option)).unwrap_or(text);
    say!("{}: {text}", shell.session.watch(text, on_read, on_write, condition)?.title());
    Ok(())
}

fn split_condition(text: &str) -> (&str, Option<&str>) {
    let is_word = |&(at, _): &(usize, &str)| (at == 0 || text[..at].ends_with(' ')) && split(&text[at..]).0 == "if";
    text.match_indices("if")
        .find(is_word)
        .map_or((text, None), |(at, _)| (text[..at].trim_end(), Some(&text[at + 2..])))
}

/// A line without a file is in the one that was shown last.
pub fn place(shell: &Shell, text: &str) -> Result<Place> {
    let text = text.trim().trim_matches(['\'', '"']);
    let (file, rest) = match text.split_once(':').filter(|(_, rest)| !rest.starts_with(':')) {
        Some((file, rest)) => (Some(file.trim().trim_matches(['\'', '"']).to_owned()), rest.trim()),
        None => (None, text),
    };
    if rest.is_empty() || rest.starts_with(['+', '-']) {
        let site = &shell
            .session
            .inspector()
            .frame()
            .map_err(|_| error!("No default breakpoint location now selected."))?
            .site;
        let offset = if rest.is_empty() { Ok(0) } else { rest.parse() };
        let line = offset.ok().and_then(|offset| site.line.checked_add_signed(offset)).filter(|_| site.file.is_some());
        return Ok(Place::Line(
            site.file.as_deref().map(source::short),
            line.ok_or_else(|| error!("There is no such line."))?,
        ));
    }
    match rest.parse() {
        Ok(line) => Ok(Place::Line(file.or_else(|| shell.listing.file.as_deref().map(source::short)), line)),
        Err(_) if rest.starts_with(|first: char| first.is_alphabetic() || first == '_') => {
            Ok(Place::Function(rest.to_owned()))
        }
        Err(_) => bail!("\"{text}\" is neither a line nor a function."),
    }
}

pub fn condition(shell: &mut Shell, text: &str) -> Result {
    let (number, text) = split(text);
    let (number, condition) = (parse_number(number)?, parse_condition(Some(text).filter(|text| !text.is_empty()))?);
    shell.session.breakpoints.get(number)?.condition = condition;
    if text.is_empty() {
        say!("Breakpoint {number} now unconditional.");
    }
    Ok(())
}

pub fn ignore(shell: &mut Shell, text: &str) -> Result {
    let (number, text) = split(text);
    let (number, times) = (parse_number(number)?, count(&shell.session.inspector(), text, 0)?);
    shell.session.breakpoints.get(number)?.ignored = times;
    say!("Will ignore next {} of breakpoint {number}.", counted(times, "crossing", "crossings"));
    Ok(())
}

pub fn delete(shell: &mut Shell, text: &str) -> Result {
    chosen(shell, text)?.into_iter().for_each(|number| shell.session.breakpoints.remove(number));
    Ok(())
}

pub fn enable(shell: &mut Shell, text: &str, is_enabled: bool) -> Result {
    chosen(shell, text)?
        .into_iter()
        .try_for_each(|number| shell.session.breakpoints.get(number).map(|own| own.is_enabled = is_enabled))
}

pub fn clear(shell: &mut Shell, text: &str) -> Result {
    let place = place(shell, text)?;
    let is_there = |code: &Code| match (&place, code.first_location().map(|location| &location.site)) {
        _ if code.place == place => true,
        (Place::Line(Some(file), line), Some(site)) => {
            site.line == *line && site.file.as_ref().is_some_and(|own| is_same_file(own, file))
        }
        _ => false,
    };
    let gone = shell.session.breakpoints.all.extract_if(.., |own| own.code().is_some_and(is_there));
    match gone.map(|own| own.number.to_string()).collect::<Vec<_>>() {
        numbers if numbers.is_empty() => bail!("No breakpoint at {place}."),
        numbers => say!("Deleted breakpoint {}", numbers.join(" ")),
    }
    Ok(())
}

/// Numbers and ranges such as `2-4`, or else all.
fn chosen(shell: &mut Shell, text: &str) -> Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for word in text.split_whitespace().filter(|word| !"breakpoints".starts_with(word)) {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        for number in parse_number(first)?..=parse_number(last)? {
            numbers.push(shell.session.breakpoints.get(number)?.number);
        }
    }
    let is_for_all = text.split_whitespace().all(|word| "breakpoints".starts_with(word));
    Ok(if is_for_all { shell.session.breakpoints.all.iter().map(|own| own.number).collect() } else { numbers })
}

pub fn parse_number(word: &str) -> Result<u32> {
    word.parse().map_err(|_| error!("Expected a number, and not \"{word}\"."))
}

pub fn list(shell: &mut Shell, _: &str) -> Result {
    let all = &shell.session.breakpoints.all;
    if all.is_empty() {
        say!("No breakpoints or watchpoints.");
        return Ok(());
    }
    let heading = ["Num", "Type", "Disp", "Enb", "What"].map(str::to_owned).to_vec();
    say_table(&[heading].into_iter().chain(all.iter().flat_map(rows)).collect::<Vec<_>>());
    Ok(())
}

fn rows(breakpoint: &Breakpoint) -> impl Iterator<Item = Vec<String>> {
    let Breakpoint { number, condition, is_enabled, is_temporary, hits, ignored, .. } = breakpoint;
    let (kind, what) = match &breakpoint.trigger {
        Trigger::Code(code) => (
            "breakpoint",
            match code.first_location() {
                Some(location) => format!("in {} {}", location.site.function, source::at(&location.site)),
                None => format!("<PENDING> {}", code.place),
            },
        ),
        Trigger::Memory(memory) if !memory.watch.on_read => ("watchpoint", memory.text.clone()),
        Trigger::Memory(memory) => {
            (if memory.watch.on_write { "acc watchpoint" } else { "read watchpoint" }, memory.text.clone())
        }
    };
    let first = [
        &*number.to_string(),
        kind,
        if *is_temporary { "del" } else { "keep" },
        if *is_enabled { "y" } else { "n" },
        &what,
    ]
    .map(str::to_owned);
    let remarks = [
        condition.as_ref().map(|(text, _)| format!("stop only if {text}")),
        (*hits > 0).then(|| format!("breakpoint already hit {}", counted(*hits, "time", "times"))),
        (*ignored > 0).then(|| format!("will ignore next {}", counted(*ignored, "crossing", "crossings"))),
    ];
    [first.to_vec()].into_iter().chain(remarks.into_iter().flatten().map(|remark| vec![format!("\t{remark}")]))
}
