//! From the words of a command line, and from `warpgrind.toml`, to [`Options`].

use std::ffi::OsString;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches};

use crate::configuration;
use crate::failure::Failure;
use crate::options::Options;
use crate::sanitizer::ignored;

/// A link with this name stands for `warpgrind --tool memcheck`.
const SANITIZER_NAME: &str = "compute-sanitizer";

/// `words` begin with the command's own name.
pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Options, clap::Error> {
    let (grammar, mut words) = (grammar(), words.into_iter().collect::<Vec<_>>());
    join_answers(&grammar, &mut words);
    let mut matches = grammar.clone().try_get_matches_from(&words)?;
    let given = Options::from_arg_matches(&matches)?;
    if given.print_header {
        return Ok(given);
    }

    let file = given.config.or_else(|| configuration::find().filter(|_| !given.no_config));
    let mut added = match &file {
        Some(path) => configuration::read(path, &grammar, &matches).map_err(as_usage_error)?,
        None => Vec::new(),
    };
    if Path::new(&words[0]).ends_with(SANITIZER_NAME) {
        added.insert(0, "--tool=memcheck".into());
    }
    if !added.is_empty() {
        words.splice(1..1, added);
        matches = grammar.try_get_matches_from(words)?;
    }
    let mut options = Options::from_arg_matches(&matches)?;
    (options.config, options.notes) = (file, ignored::notes(&matches).collect());
    Ok(options)
}

/// Scripts often add to a list of options, so the last of two wins.
pub fn grammar() -> Command {
    let version = Arg::new("v").short('v').action(ArgAction::Version).hide(true);
    Options::command().args_override_self(true).args(ignored::arguments()).arg(version)
}

/// Turns `--switch yes` into `--switch=yes`, up to the program's name.
fn join_answers(grammar: &Command, words: &mut Vec<OsString>) {
    let mut next = 1;
    while let Some(word) = words.get(next).filter(|word| word.as_encoded_bytes().starts_with(b"-") && *word != "--") {
        let is_named = |option: &&Arg| {
            let longs = option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default());
            let mut names = longs.map(|name| format!("--{name}")).chain(option.get_short().map(|c| format!("-{c}")));
            names.any(|name| *word == *name)
        };
        let option = grammar.get_arguments().find(is_named);
        next += 1;
        if option.is_some_and(Arg::is_require_equals_set) {
            if words.get(next).is_some_and(|answer| answer == "yes" || answer == "no") {
                let answer = words.remove(next);
                words[next - 1].extend(["=".into(), answer]);
            }
        } else if option.is_some_and(|option| option.get_action().takes_values()) {
            next += 1;
        }
    }
}

fn as_usage_error(Failure { message, cure }: Failure) -> clap::Error {
    clap::Error::raw(ErrorKind::InvalidValue, format!("{message}\nhelp: {cure}\n"))
}

#[cfg(test)]
mod tests {
    use report::wire::Checks;

    use super::*;

    fn parsed(line: &str) -> Options {
        let (name, rest) = line.split_once(' ').unwrap();
        parse([name, "--no-config"].into_iter().chain(rest.split(' ')).map(OsString::from)).unwrap()
    }

    #[test]
    fn a_switch_may_have_an_answer_and_the_program_keeps_its_own() {
        let options = parsed("warpgrind -c 1 --xml no --prefix --xml --deny-warnings yes --kill app --xml no");
        assert!(options.deny_warnings);
        assert_eq!(options.command, ["app", "--xml", "no"]);
        assert_eq!(options.notes.len(), 3);
        assert!(!parsed("warpgrind --deny-warnings --deny-warnings=no app").deny_warnings);
    }

    #[test]
    fn a_tool_brings_defaults_that_other_options_override() {
        let race = Checks { race: true, ..Checks::NONE };
        let summary = |line| {
            let options = parsed(line);
            (options.check, options.status_on_error(), options.most_printed())
        };
        assert_eq!(summary("warpgrind app"), (Checks::ALL, 1, usize::MAX));
        assert_eq!(summary("/bin/compute-sanitizer app"), (Checks::MEMORY, 0, 100));
        assert_eq!(summary("compute-sanitizer --tool racecheck --print-limit 0 app"), (race, 0, usize::MAX));
        assert_eq!(summary("warpgrind --check race --tool=memcheck --error-exitcode=9 app"), (race, 9, 100));
        assert_eq!(summary("warpgrind --tool memcheck --deny-warnings app").1, 1);
    }
}
