//! `warpgrind.toml`. Its keys are the long options, and it is turned into their words, so the two cannot drift apart.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use toml::Spanned;
use toml::de::DeValue;

use crate::failure::Failure;
use crate::suppressions;
use crate::text_file::{TextFile, items};

const FILE_NAME: &str = "warpgrind.toml";
const COMMAND_LINE_ONLY: [&str; 4] = ["config", "no-config", "help", "print-header"];
/// Each value is tried on the grammar, so that a complaint can name its line.
const MOST_VALUES: usize = 1024;

/// In the current folder or the nearest above it, up to the root of a repository.
pub fn find() -> Option<PathBuf> {
    let mut folder = PathBuf::new();
    for (depth, absolute) in std::env::current_dir().ok()?.ancestors().enumerate() {
        // Anybody could have put a file into a folder like /tmp, and options name files to overwrite.
        let is_public = || absolute.metadata().is_ok_and(|folder| folder.mode() & 0o1002 == 0o1002);
        if absolute.join(FILE_NAME).exists() && (depth == 0 || !is_public()) {
            return Some(folder.join(FILE_NAME));
        }
        if absolute.join(".git").exists() {
            break;
        }
        folder.push("..");
    }
    None
}

/// The words for the file's options, but for those that the command line has `given`.
pub fn read(path: &Path, grammar: &Command, given: &ArgMatches) -> Result<Vec<OsString>, Failure> {
    words(&TextFile::read(path)?, grammar, given)
}

fn words(file: &TextFile, grammar: &Command, given: &ArgMatches) -> Result<Vec<OsString>, Failure> {
    let is_given = |id: &str| given.value_source(id) == Some(ValueSource::CommandLine);
    let (mut words, mut trial) = (Vec::new(), grammar.clone());
    for (key, value) in file.toml()?.iter().filter(|(key, _)| *key.get_ref() != suppressions::TABLE) {
        let (name, at) = (key.get_ref().as_ref(), key.span().start);
        let Some(option) = options(grammar).find(|option| option.get_long() == Some(name)) else {
            return Err(file.complain(at, format!("there is no option `{name}`"), suggestion(name, grammar)));
        };
        let own = words_of(file, option, value).map_err(|reason| file.complain(at, reason, help(option)))?;
        for word in &own {
            trial.try_get_matches_from_mut(["warpgrind".into(), word.clone(), "program".into()]).map_err(|error| {
                let text = error.render().to_string();
                file.complain(at, text.lines().next().unwrap_or_default().trim_start_matches("error: "), help(option))
            })?;
        }
        let is_overridden = is_given(option.get_id().as_str()) || (name == "check" && is_given("tool"));
        if !is_overridden || name == "suppressions" {
            words.extend(own);
        }
    }
    Ok(words)
}

fn options(grammar: &Command) -> impl Iterator<Item = &Arg> {
    let is_allowed = |name| !COMMAND_LINE_ONLY.contains(&name);
    grammar.get_arguments().filter(move |option| option.get_long().is_some_and(is_allowed))
}

fn words_of(file: &TextFile, option: &Arg, value: &Spanned<DeValue>) -> Result<Vec<OsString>, String> {
    let name = option.get_long().unwrap_or_default();
    if !option.get_action().takes_values() {
        let is_on = value.get_ref().as_bool().ok_or(format!("`{name}` must be `true` or `false`"))?;
        return Ok(is_on.then(|| format!("--{name}").into()).into_iter().collect());
    }
    let texts: Option<Vec<String>> = items(value).iter().map(|item| text_of(item.get_ref())).collect();
    let mut texts = texts.ok_or(format!("`{name}` must be a string, a number, `true` or `false`"))?;
    if name == "check" {
        texts = vec![if texts.is_empty() { "none".to_owned() } else { texts.join(",") }];
    } else if texts.len() != 1 && !matches!(option.get_action(), ArgAction::Append) {
        return Err(format!("`{name}` takes one value, and not a list"));
    } else if texts.len() > MOST_VALUES {
        return Err(format!("`{name}` has more than {MOST_VALUES} values"));
    }
    let is_path = option.get_value_names().is_some_and(|names| names[0].starts_with("FILE"));
    let folder = file.path.parent().filter(|_| is_path).unwrap_or(Path::new(""));
    Ok(texts
        .iter()
        .map(|text| OsString::from_iter([format!("--{name}=").into(), folder.join(text).into_os_string()]))
        .collect())
}

fn text_of(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(answer) => Some(answer.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

fn help(option: &Arg) -> String {
    let choices: Vec<_> = option.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
    match choices.len() {
        // Switches have a dozen spellings.
        2..=4 => format!("choose from {}", choices.join(", ")),
        _ => format!("see `--{}` in `warpgrind --help`", option.get_long().unwrap_or_default()),
    }
}

fn suggestion(key: &str, grammar: &Command) -> String {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "").trim_end_matches('s').to_owned();
    match options(grammar).filter_map(Arg::get_long).find(|name| plain(name) == plain(key)) {
        Some(name) => format!("write `{name}`"),
        None => "the keys are the long options that `warpgrind --help` lists, outside any table".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::command_line::grammar;
    use crate::mutation;

    const SAMPLE: &str = "version = 1\ncheck = ['memory', 'race']\nseed = 0x10\ndeny-warnings = true\n\
                          suppressions = ['a b.toml', '/c.xml']\n[[suppression]]\nkind = 'leak'\n";

    fn read(text: &str, command_line: &str) -> Result<Vec<OsString>, String> {
        let given = grammar().get_matches_from(format!("warpgrind {command_line} app").split_whitespace());
        let file = TextFile::new(Path::new("../warpgrind.toml"), text.to_owned());
        words(&file, &grammar(), &given).map_err(|Failure { message, cure }| format!("{message}; {cure}"))
    }

    #[test]
    fn keys_become_words_unless_the_command_line_has_them() {
        let suppressions = ["--suppressions=../a b.toml", "--suppressions=/c.xml"];
        let all = [&["--check=memory,race", "--deny-warnings=true", "--seed=16"], &suppressions[..]].concat();
        assert_eq!(read(SAMPLE, "").unwrap(), all);
        let overriding = "--seed 1 --tool memcheck --deny-warnings=no --suppressions d.toml";
        assert_eq!(read(SAMPLE, overriding).unwrap(), suppressions);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("deny_warnings = true", "there is no option `deny_warnings`; write `deny-warnings`"),
            ("[options]", "there is no option `options`"),
            ("config = 'x'", "there is no option `config`"),
            ("engine = 'tpu'", "invalid value 'tpu' for '--engine <ENGINE>'; choose from `auto`, `cpu`, `gpu`"),
            ("seed = [1, 2]", "`seed` takes one value"),
            ("seed = 'x'", "invalid value 'x'"),
            ("version = 2", "this release of warpgrind reads only `version = 1`"),
            ("seed = ", ""),
            (&format!("seed = {}", "[".repeat(100_000)), ""),
        ] {
            let error = read(&format!("# first\r\n{text}"), "--seed 1").unwrap_err();
            assert!(error.starts_with(&format!("../warpgrind.toml:2: {expected}")), "{error}");
        }
    }

    proptest! {
        #![proptest_config(mutation::seeded(200))]

        #[test]
        fn a_damaged_file_gives_valid_options_or_a_complaint(bytes in mutation::of(SAMPLE)) {
            match read(&String::from_utf8_lossy(&bytes), "") {
                Ok(words) => {
                    let line = ["warpgrind".into()].into_iter().chain(words).chain(["app".into()]);
                    prop_assert!(grammar().try_get_matches_from(line).is_ok());
                }
                Err(error) => prop_assert!(error.starts_with("../warpgrind.toml:")),
            }
        }
    }
}
