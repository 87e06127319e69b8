//! Small changes that keep most of an input's structure, so that they get past the first check.

use fastrand::Rng;

/// Sizes and offsets at which arithmetic tends to go wrong.
const EDGES: [u64; 16] =
    [0, 1, 2, 3, 7, 32, 65, 255, 1025, 65536, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, (1 << 63) - 1, 1 << 63, !0];
const ODD_TOKENS: [&str; 24] = [
    "",
    "_",
    "{}",
    "()",
    "[]",
    "[0]",
    "{",
    "}",
    ";",
    ",",
    "|",
    "!",
    "-",
    "-1",
    "1.5",
    "0f7FC00000",
    "%tid.x",
    "%clock64",
    ".v4",
    ".pred",
    ".b128",
    ".texref",
    "é",
    "/*",
];

pub fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

/// Changes a few bytes and fields. Those at the ends, where headers and tables lie, get more than their share.
pub fn bytes(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..6) {
        let (length, near) = (bytes.len(), rng.usize(..bytes.len()) >> rng.u32(..10));
        let at = *pick(rng, &[near, length - 1 - near, near * 7 % length]);
        match rng.u8(..16) {
            0 => bytes.truncate(at + 1),
            1..5 => bytes[at] ^= 1 << rng.u8(..8),
            5..9 => bytes[at] = rng.u8(..),
            _ => {
                let (width, value) = (1 << rng.u8(..4), pick(rng, &EDGES).to_le_bytes());
                bytes[at / width * width..].iter_mut().zip(&value[..width]).for_each(|(byte, new)| *byte = *new);
            }
        }
    }
    bytes
}

/// Changes a few tokens and lines, mostly into others of the same text.
pub fn text(rng: &mut Rng, original: &str) -> String {
    let mut lines: Vec<String> = original.lines().map(str::to_owned).collect();
    for _ in 0..rng.usize(1..4) {
        let [at, other] = [(); 2].map(|()| rng.usize(..lines.len()));
        match rng.u8(..8) {
            0 => lines[at].clear(),
            1 => lines.swap(at, other),
            2 => lines.insert(at, lines[other].clone()),
            _ => lines[at] = line(rng, &lines[at], &lines[other]),
        }
    }
    lines.join("\n")
}

/// Changes one token or operand of a line. `donor` may supply its replacement.
pub fn line(rng: &mut Rng, original: &str, donor: &str) -> String {
    let split = if rng.bool() { tokens } else { operands };
    let (mut own, theirs) = (split(original), split(donor));
    if own.is_empty() || theirs.is_empty() {
        return donor.to_owned();
    }
    let (at, edge) = (rng.usize(..own.len()), pick(rng, &EDGES).to_string());
    let is_number = |token: &&str| token.starts_with(|first: char| first.is_ascii_digit());
    let numbers: Vec<usize> = (0..own.len()).filter(|&at| is_number(&own[at])).collect();
    let alike: Vec<&str> =
        theirs.iter().copied().filter(|token| token.chars().next() == own[at].chars().next()).collect();
    match rng.u8(..8) {
        0 | 1 if !numbers.is_empty() => own[*pick(rng, &numbers)] = &edge,
        2 | 3 if !alike.is_empty() => own[at] = pick::<&str>(rng, &alike),
        4 => own[at] = pick::<&str>(rng, &ODD_TOKENS),
        5 => own.insert(at, pick::<&str>(rng, &theirs)),
        6 => own[at] = pick::<&str>(rng, &theirs),
        _ => drop(own.remove(at)),
    }
    own.concat()
}

/// Changes the values of a few bytes in the `.section` blocks of debug PTX.
pub fn dwarf(rng: &mut Rng, original: &str) -> String {
    let (code, sections) = original.split_at(original.find(".section").expect("debug PTX"));
    let mut tokens = tokens(sections);
    let numbers: Vec<usize> = (0..tokens.len()).filter(|&at| tokens[at].parse::<u32>().is_ok()).collect();
    let references: Vec<usize> = numbers.iter().copied().filter(|&at| tokens[at - 2] == ".b32").collect();
    let values: Vec<String> = (0..rng.usize(1..6)).map(|_| (rng.u8(..) >> rng.u8(..4)).to_string()).collect();
    for value in &values {
        // A reference that takes another's value makes cycles among types.
        match rng.bool() && !references.is_empty() {
            true => tokens[*pick(rng, &references)] = tokens[*pick(rng, &references)],
            false => tokens[*pick(rng, &numbers)] = value,
        }
    }
    code.to_owned() + &tokens.concat()
}

/// Names, numbers, `.modifiers` and single other characters.
pub fn tokens(text: &str) -> Vec<&str> {
    let is_word = |letter: char| letter.is_alphanumeric() || "_$%:".contains(letter);
    cut(text, |before, letter| !(is_word(letter) && (is_word(before) || before == '.')))
}

/// Each but the first begins with its comma.
fn operands(line: &str) -> Vec<&str> {
    cut(line, |_, letter| matches!(letter, ',' | ';' | '\t'))
}

/// `begins_piece` is given a character and, first, the one before it.
fn cut(text: &str, begins_piece: impl Fn(char, char) -> bool) -> Vec<&str> {
    let pairs = text.chars().zip(text.char_indices().skip(1));
    let ends = pairs.filter(|&(before, (_, letter))| begins_piece(before, letter)).map(|(_, (at, _))| at);
    let pieces = ends.chain([text.len()]).scan(0, |start, end| Some(&text[std::mem::replace(start, end)..end]));
    pieces.filter(|piece| !piece.is_empty()).collect()
}
