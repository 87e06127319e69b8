//! warpgrind's own suppressions, in TOML.

use regex_lite::Regex;
use report::present::main_frame;
use report::{Frame, Kind, Role};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::subject::{Call, Subject};
use super::{Condition, Kinds, Origin, Suppression};
use crate::failure::Failure;
use crate::pattern;
use crate::text_file::{TextFile, items};

pub const TABLE: &str = "suppression";
pub(super) const AT: &str = " at ";
const ANY_FRAMES: &str = "...";
const MOST_FRAMES: usize = 256;
const KEYS: &str = "a `[[suppression]]` has a `kind` and a `reason`, and may have `frames`, `kernel` and `message`";

/// All of its parts must match.
#[derive(Default)]
pub(super) struct Rule {
    frames: Vec<Step>,
    kernel: Option<Regex>,
    message: Option<Regex>,
}

enum Step {
    AnyFrames,
    Frame { function: Regex, file: Option<Regex>, line: Option<u32> },
}

impl Rule {
    /// Either access of a race may turn out to be the finding's own.
    pub fn matches(&self, subject: &Subject) -> bool {
        self.kernel.as_ref().is_none_or(|kernel| subject.kernel.iter().any(|name| kernel.is_match(name)))
            && self.message.as_ref().is_none_or(|message| message.is_match(&subject.finding.message))
            && subject.own_and(Role::OtherAccess).any(|stack| self.matches_stack(stack))
    }

    fn matches_stack(&self, stack: &[Call]) -> bool {
        let frames: Vec<Frame> = stack.iter().map(|call| call.frame.clone()).collect();
        // The frames at which the next step may begin, in order.
        let mut starts: Vec<usize> = (0..=shown_frame(&frames)).collect();
        for step in &self.frames {
            starts = match (step, starts.first()) {
                (_, None) => return false,
                (Step::AnyFrames, Some(&first)) => (first..=stack.len()).collect(),
                _ => {
                    let fits = |at: &usize| stack.get(*at).is_some_and(|call| step.matches(call));
                    starts.into_iter().filter(fits).map(|at| at + 1).collect()
                }
            };
        }
        !starts.is_empty()
    }
}

/// The index of the frame whose source a report shows. Those inside it are a library's.
pub(super) fn shown_frame(stack: &[Frame]) -> usize {
    main_frame(stack).and_then(|shown| stack.iter().position(|frame| frame == shown)).unwrap_or(0)
}

impl Step {
    /// `FUNCTION`, `FUNCTION at FILE`, `FUNCTION at FILE:LINE` or `...`.
    fn parse(text: &str) -> Result<Self, String> {
        if text == ANY_FRAMES {
            return Ok(Self::AnyFrames);
        }
        let (function, place) = text.split_once(AT).map_or((text, None), |(function, place)| (function, Some(place)));
        let numbered = place.and_then(|place| place.rsplit_once(':'));
        let (file, line) = numbered.and_then(|(file, line)| Some((file, line.parse().ok()?))).unzip();
        let file = file.or(place).map(pattern::path_wildcards).transpose()?;
        Ok(Self::Frame { function: pattern::wildcards(function)?, file, line })
    }

    fn matches(&self, Call { frame, names }: &Call) -> bool {
        let Self::Frame { function, file, line } = self else { return true };
        line.is_none_or(|line| frame.line == Some(line))
            && names.iter().any(|name| function.is_match(name))
            && file.as_ref().is_none_or(|file| frame.file.iter().chain(&frame.binary).any(|path| file.is_match(path)))
    }
}

pub(super) fn read(file: &TextFile) -> Result<Vec<Suppression>, Failure> {
    let top = file.toml()?;
    match top.keys().find(|key| *key.get_ref() != TABLE) {
        Some(key) => {
            let cure = "a file of suppressions holds `version` and `[[suppression]]` tables";
            Err(file.complain(key.span().start, format!("unknown key `{key}`"), cure))
        }
        None => tables(file, &top),
    }
}

pub(super) fn read_among_options(file: &TextFile) -> Result<Vec<Suppression>, Failure> {
    tables(file, &file.toml()?)
}

fn tables(file: &TextFile, top: &DeTable) -> Result<Vec<Suppression>, Failure> {
    top.get(TABLE).into_iter().flat_map(items).map(|table| suppression(file, table)).collect()
}

fn suppression(file: &TextFile, table: &Spanned<DeValue>) -> Result<Suppression, Failure> {
    let start = table.span().start;
    let entries = table.get_ref().as_table().ok_or_else(|| file.complain(start, "this is not a table", KEYS))?;
    let (mut rule, mut kinds, mut reason) = (Rule::default(), None, "");
    for (key, value) in entries {
        let mut take = || {
            match key.get_ref().as_ref() {
                "kind" => kinds = Some(parse_kinds(value)?),
                "reason" => reason = string(value)?.trim(),
                "frames" => rule.frames = parse_frames(value)?,
                "kernel" => rule.kernel = Some(pattern::wildcards(string(value)?)?),
                "message" => rule.message = Some(pattern::wildcards(string(value)?)?),
                _ => return Err("there is no such key".to_owned()),
            }
            Ok(())
        };
        take().map_err(|problem| file.complain(key.span().start, format!("`{key}`: {problem}"), KEYS))?;
    }
    let is_unconditional = rule.frames.is_empty() && rule.kernel.is_none() && rule.message.is_none();
    let problem = match kinds {
        None => "this suppression has no `kind`",
        Some(_) if reason.is_empty() => "this suppression has no `reason`",
        Some(None) if is_unconditional => "this suppression would hide every finding",
        Some(kinds) => {
            return Ok(Suppression {
                origin: Origin::new(file, start, reason),
                kinds,
                condition: Condition::Rule(rule),
            });
        }
    };
    Err(file.complain(start, problem, KEYS))
}

fn string<'a>(value: &'a Spanned<DeValue>) -> Result<&'a str, String> {
    value.get_ref().as_str().ok_or_else(|| "expected a string".to_owned())
}

fn parse_kinds(value: &Spanned<DeValue>) -> Result<Kinds, String> {
    if string(value) == Ok("*") {
        return Ok(None);
    }
    let kind = |item| {
        let name = string(item)?;
        Kind::from_name(name).ok_or_else(|| format!("there is no kind `{name}`; `warpgrind explain` lists them"))
    };
    let kinds = items(value).iter().map(kind).collect::<Result<Vec<_>, _>>()?;
    if kinds.is_empty() { Err("the list is empty".to_owned()) } else { Ok(Some(kinds)) }
}

fn parse_frames(value: &Spanned<DeValue>) -> Result<Vec<Step>, String> {
    if items(value).len() > MOST_FRAMES {
        return Err(format!("there are more than {MOST_FRAMES}"));
    }
    items(value).iter().map(|item| Step::parse(string(item)?.trim())).collect()
}
