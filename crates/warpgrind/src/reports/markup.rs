//! Text inside XML and HTML.

use std::fmt::{self, Display, Write};

/// Unicode has a visible symbol for each ASCII control character from here on.
const CONTROL_PICTURES: u32 = 0x2400;

/// Displays as an element's content.
pub(super) struct Text<'a>(pub &'a str);

/// Displays as an attribute's value, where a parser would turn plain line breaks and tabs into spaces.
pub(super) struct Value<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\n' | '\t' => f.write_char(c),
            '\0'..' ' => f.write_char(char::from_u32(CONTROL_PICTURES + c as u32).unwrap_or_default()),
            // XML forbids some of these, and the rest would reorder the text around them.
            '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                f.write_char(char::REPLACEMENT_CHARACTER)
            }
            _ => f.write_char(c),
        })
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Text(self.0).to_string().replace('\n', "&#10;").replace('\t', "&#9;"))
    }
}

/// What `write` puts together. Writing to a string cannot fail.
pub(super) fn document(write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    let mut text = String::new();
    let _ = write(&mut text);
    text
}
