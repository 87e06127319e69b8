//! Words, punctuation, strings and comments.

use std::ops::Range;

use super::{MAX_NESTING, ParseError, Result};

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, range: Range<usize>) -> Self {
        Cursor { text: &text[..range.end], at: range.start, depth: 0 }
    }

    fn byte(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn skip_past(&mut self, end: &str) {
        let found = memchr::memmem::find(&self.text.as_bytes()[self.at..], end.as_bytes());
        self.at = found.map_or(self.text.len(), |offset| self.at + offset + end.len());
    }

    pub fn skip_line(&mut self) {
        let found = memchr::memchr(b'\n', &self.text.as_bytes()[self.at..]);
        self.at = found.map_or(self.text.len(), |offset| self.at + offset + 1);
    }

    /// The next byte that is neither space nor comment, or 0 at the end.
    #[inline]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.byte(0) {
                b' ' | b'\t' | b'\n' | b'\r' | 0x0c => self.at += 1,
                b'/' if self.byte(1) == b'/' => self.skip_line(),
                b'/' if self.byte(1) == b'*' => {
                    self.at += 2;
                    self.skip_past("*/");
                }
                byte => return byte,
            }
        }
    }

    pub fn at_end(&mut self) -> bool {
        self.peek() == 0
    }

    pub fn position(&mut self) -> usize {
        self.peek();
        self.at
    }

    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        if found {
            self.at += 1;
        }
        found
    }

    pub fn eat_text(&mut self, text: &str) -> bool {
        let found = self.looking_at(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    pub fn looking_at(&mut self, text: &str) -> bool {
        self.peek();
        self.text.as_bytes()[self.at..].starts_with(text.as_bytes())
    }

    pub fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(self.error(format!("expected `{}`", byte as char))) }
    }

    fn take_while(&mut self, start: usize, keep: impl Fn(u8) -> bool) -> &'a str {
        while keep(self.byte(0)) {
            self.at += 1;
        }
        self.since(start)
    }

    /// An identifier or an integer.
    pub fn word(&mut self) -> Result<&'a str> {
        let start = self.position();
        self.at += usize::from(self.byte(0) == b'%');
        match self.take_while(start, is_word_byte) {
            "" => Err(self.error("expected a name")),
            word => Ok(word),
        }
    }

    /// `.name`, without the dot.
    pub fn directive(&mut self) -> Option<&'a str> {
        self.eat(b'.').then(|| self.take_while(self.at, is_word_byte))
    }

    /// The `x` of `%tid.x`: a dot with no space before it, and a word.
    pub fn suffix(&mut self) -> Option<&'a str> {
        if self.byte(0) == b'.' { self.directive() } else { None }
    }

    /// Goes on from the first word of a mnemonic, which began at `start`.
    pub fn rest_of_mnemonic(&mut self, start: usize) -> &'a str {
        self.take_while(start, |byte| is_word_byte(byte) || matches!(byte, b'.' | b':'))
    }

    /// A number of any form, such as `0x1F`, `0f3F800000` or `1.5e-3`.
    pub fn number(&mut self) -> &'a str {
        let start = self.position();
        let head = self.take_while(start, |byte| is_word_byte(byte) || byte == b'.');
        let is_decimal = head.bytes().rev().skip(1).all(|byte| byte.is_ascii_digit() || byte == b'.');
        if is_decimal && head.ends_with(['e', 'E']) && matches!(self.byte(0), b'+' | b'-') {
            self.at += 1;
            return self.take_while(start, |byte| byte.is_ascii_digit());
        }
        head
    }

    /// A quoted string, with its escapes resolved.
    pub fn string(&mut self) -> Result<String> {
        self.expect(b'"')?;
        let mut bytes = Vec::new();
        loop {
            let (byte, length) = match (self.byte(0), self.byte(1)) {
                (0 | b'\n', _) => return Err(self.error("unterminated string")),
                (b'"', _) => break,
                (b'\\', b'0'..=b'3') if self.byte(2).is_ascii_digit() && self.byte(3).is_ascii_digit() => {
                    ((1..4).fold(0u8, |value, at| value.wrapping_mul(8).wrapping_add(self.byte(at) - b'0')), 4)
                }
                (b'\\', escaped @ (b'"' | b'\\')) => (escaped, 2),
                (byte, _) => (byte, 1),
            };
            bytes.push(byte);
            self.at += length;
        }
        self.at += 1;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Skips a balanced `{ ... }` and returns the place of its contents.
    pub fn braces(&mut self) -> Result<Range<usize>> {
        self.expect(b'{')?;
        let (opened, mut depth) = (self.clone(), 1usize);
        while let Some(offset) = memchr::memchr3(b'{', b'}', b'/', &self.text.as_bytes()[self.at..]) {
            self.at += offset;
            match (self.byte(0), self.byte(1)) {
                (b'/', b'/' | b'*') => {
                    self.peek();
                    continue;
                }
                (b'{', _) => depth += 1,
                (b'}', _) => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Ok(opened.at..self.at - 1);
            }
        }
        Err(opened.error("this `{` is never closed"))
    }

    /// Everything from `start` up to and including the next `;`.
    pub fn through_semicolon(&mut self, start: usize) -> &'a str {
        self.skip_past(";");
        self.since(start)
    }

    /// Runs a recursive step of the grammar.
    pub fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.error(format!("more than {MAX_NESTING} levels of nesting")));
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    /// Items separated by commas, up to and including `close`.
    pub fn list<T>(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(b',') {
                return Err(self.error(format!("expected `,` or `{}`", close as char)));
            }
            items.push(self.nested(&mut item)?);
        }
        Ok(items)
    }

    pub fn error(&self, message: impl Into<String>) -> ParseError {
        self.error_at(self.at, message)
    }

    pub fn error_at(&self, position: usize, message: impl Into<String>) -> ParseError {
        let (before, after) = self.text.as_bytes().split_at(position);
        let start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
        let end = position + memchr::memchr(b'\n', after).unwrap_or(after.len());
        let words: Vec<&str> = self.text[start..end].split_whitespace().take(16).collect();
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        ParseError { line, message: message.into(), text: words.join(" ").chars().take(120).collect() }
    }
}
