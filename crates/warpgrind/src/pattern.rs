//! Wildcards and regular expressions. Matching takes time in proportion to the pattern's length times the text's.

use regex_lite::{Regex, RegexBuilder};

pub const MOST_BYTES: usize = 1024;
/// Of a compiled expression. Counted repetitions can make a short one huge.
const MOST_COMPILED_BYTES: usize = 256 << 10;
const DEEPEST_NESTING: u32 = 50;

pub fn compile(expression: &str) -> Result<Regex, String> {
    let mut builder = RegexBuilder::new(expression);
    builder.size_limit(MOST_COMPILED_BYTES).nest_limit(DEEPEST_NESTING).dot_matches_new_line(true);
    builder.build().map_err(|error| error.to_string())
}

/// Matches a whole text. `*` stands for any run of characters, and `?` for any one.
pub fn wildcards(pattern: &str) -> Result<Regex, String> {
    compile(&format!("^{}$", translate(pattern)?))
}

/// Like [`wildcards`], for the last components of a path.
pub fn path_wildcards(pattern: &str) -> Result<Regex, String> {
    compile(&format!("(?:^|/){}$", translate(pattern)?))
}

fn translate(pattern: &str) -> Result<String, String> {
    if pattern.is_empty() || pattern.len() > MOST_BYTES {
        return Err(format!("a pattern must have from 1 to {MOST_BYTES} bytes"));
    }
    let piece = |c| match c {
        '*' => ".*".to_owned(),
        '?' => ".".to_owned(),
        _ => regex_lite::escape(c.encode_utf8(&mut [0; 4])),
    };
    Ok(pattern.chars().map(piece).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stars_and_question_marks_are_special() {
        let matches = |pattern, text| wildcards(pattern).unwrap().is_match(text);
        assert!(matches("f(int*)", "f(int*)") && matches("cub::*", "cub::a::b") && matches("?", "é"));
        assert!(!matches("a.c", "abc") && !matches("fill", "fill2") && !matches("[a]", "a"));
        let path = path_wildcards("src/k.cu").unwrap();
        assert_eq!(["src/k.cu", "/a/src/k.cu", "/a/mysrc/k.cu"].map(|text| path.is_match(text)), [true, true, false]);
    }

    /// A matcher that backtracks would not finish these.
    #[test]
    fn no_pattern_takes_exponential_time_or_room() {
        let text = "a".repeat(200);
        assert!(!wildcards(&("*a".repeat(100) + "b")).unwrap().is_match(&text));
        assert!(!compile("^(a+)+b").unwrap().is_match(&text));
        assert!(wildcards(&"*".repeat(MOST_BYTES)).is_ok() && wildcards(&"*".repeat(MOST_BYTES + 1)).is_err());
        for huge in ["((a{1000}){1000}){1000}".to_owned(), "(".repeat(10_000) + &")".repeat(10_000)] {
            assert!(compile(&huge).is_err());
        }
    }
}
