//! Completes commands, variables, members, functions and files.

use std::path::Path;

use ptx::FunctionId;

use super::table::{COMMANDS, Command, INFOS};
use super::{Shell, find, split};

impl Shell<'_> {
    /// Where the word at the end of a line starts, and what it may become.
    pub fn complete(&self, line: &str) -> (usize, Vec<String>) {
        let start = line.trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_').len();
        let (before, names) =
            (&line[..start], |all: &[Command]| all.iter().map(|own| own.names[0].to_owned()).collect());
        let mut all: Vec<String> = match find(COMMANDS, split(before).0, "").map_or("", |command| command.names[0]) {
            _ if before.trim().is_empty() => names(COMMANDS),
            "help" => names(COMMANDS),
            "info" => names(INFOS),
            "break" | "tbreak" | "until" | "clear" | "list" if !before.contains(" if ") => self.places(),
            _ => self.names(before),
        };
        all.retain(|word| word.starts_with(&line[start..]));
        all.sort_unstable();
        all.dedup();
        (start, all)
    }

    fn places(&self) -> Vec<String> {
        let Ok(kernel) = self.session.kernel() else { return Vec::new() };
        let mut all = Vec::new();
        for &function in &kernel.launch.functions {
            for site in kernel
                .symbols
                .routine(FunctionId(function))
                .sites
                .iter()
                .flat_map(|sites| sites.iter())
                .filter(|site| site.is_users)
            {
                let file = site.file.as_deref().and_then(|file| Path::new(file).file_name());
                all.extend(
                    file.map(|name| format!("{}:", name.display())).into_iter().chain([site.function.to_string()]),
                );
            }
        }
        all
    }

    /// The members of the operand before a `.` or `->`, or else the variables.
    pub fn names(&self, before: &str) -> Vec<String> {
        let inspector = self.session.inspector();
        let Some(operand) = before.strip_suffix('.').or_else(|| before.strip_suffix("->")) else {
            return inspector.names();
        };
        let operand = operand.rsplit([' ', '(', '*', '&']).next().unwrap_or_default();
        let Ok(ty) = crate::expression::parse(operand).and_then(|operand| inspector.type_of(&operand)) else {
            return Vec::new();
        };
        let ty = ty.as_pointer().map_or_else(|| ty.clone(), |pointer| (pointer.target)());
        ty.as_record().map_or(Vec::new(), |record| {
            record.members.iter().filter(|own| !own.is_base()).map(|own| own.name.clone()).collect()
        })
    }
}
