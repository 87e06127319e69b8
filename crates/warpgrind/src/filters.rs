//! The options that choose which launches are checked.

use clap::Args;
use report::wire::{KernelPattern, LaunchFilter};

use crate::pattern;

#[derive(Debug, Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Check only these kernels: a name with * and ?, or kns=PART, kne=NAME or regex=EXPRESSION for the mangled name
    #[arg(long, value_name = "PATTERN", alias = "kernel-regex", value_parser = parse_patterns)]
    kernel_name: Vec<Patterns>,

    /// Do not check these kernels
    #[arg(long, value_name = "PATTERN", alias = "kernel-regex-exclude", value_parser = parse_patterns)]
    kernel_name_exclude: Vec<Patterns>,

    /// Do not check the first N launches of the chosen kernels
    #[arg(long, short = 's', value_name = "N", default_value_t = 0)]
    launch_skip: u64,

    /// Check only N launches after those, or with 0 all
    #[arg(long, short = 'c', value_name = "N", default_value_t = 0)]
    launch_count: u64,
}

#[derive(Clone, Debug)]
struct Patterns(Vec<KernelPattern>);

impl Filters {
    pub fn for_the_library(&self) -> LaunchFilter {
        let all = |lists: &[Patterns]| lists.iter().flat_map(|list| list.0.clone()).collect();
        LaunchFilter {
            include: all(&self.kernel_name),
            exclude: all(&self.kernel_name_exclude),
            skip: self.launch_skip,
            count: Some(self.launch_count).filter(|&count| count != 0),
        }
    }
}

/// Names and regular expressions may hold commas, so each takes all the rest.
fn parse_patterns(text: &str) -> Result<Patterns, String> {
    if !text.contains('=') {
        return Ok(Patterns(vec![KernelPattern::Demangled(pattern::wildcards(text)?.to_string())]));
    }
    let (mut patterns, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let (item, after) = rest.split_once(',').filter(|_| !rest.starts_with("regex=")).unwrap_or((rest, ""));
        let expression = match item.split_once('=').filter(|(_, value)| !value.is_empty()) {
            Some(("kns" | "kernel_substring", part)) => regex_lite::escape(part),
            Some(("kne" | "kernel_name", name)) => format!("^{}$", regex_lite::escape(name)),
            Some(("regex", expression)) => expression.to_owned(),
            _ => return Err(format!("`{item}` is none of `kns=PART`, `kne=NAME` and `regex=EXPRESSION`")),
        };
        pattern::compile(&expression)?;
        patterns.push(KernelPattern::Mangled(expression));
        rest = after;
    }
    Ok(Patterns(patterns))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_separate_patterns_up_to_a_regular_expression() {
        let expected = [r"a\.b", "^_Z1f$", "x{1,2}"].map(|text| KernelPattern::Mangled(text.into()));
        assert_eq!(parse_patterns("kns=a.b,kernel_name=_Z1f,regex=x{1,2}").unwrap().0, expected);
        assert_eq!(parse_patterns("f<1,*>").unwrap().0, [KernelPattern::Demangled("^f<1,.*>$".into())]);
        for bad in ["", "kns=", "name=f", "kns=a,b", "regex=(", "regex=(?=a)"] {
            assert!(parse_patterns(bad).is_err(), "{bad}");
        }
    }
}
