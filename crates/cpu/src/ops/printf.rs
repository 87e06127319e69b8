//! Device `printf`. As with a real driver, the host's C library formats each conversion.

use std::ffi::{CString, c_char};

pub trait Memory {
    /// `None` after a bad access, which the reader has reported.
    fn read(&mut self, address: u64, size: u32) -> Option<u64>;
    fn string(&mut self, address: u64, most: usize) -> Vec<u8>;
}

/// Wider or more precise conversions are held to this.
const WIDEST: i64 = 1 << 16;

enum Argument {
    Integer(u64),
    Float(f64),
    Text(CString),
}

/// The arguments lie one after the other, each aligned to its size.
struct Arguments {
    next: u64,
    count: u64,
}

impl Arguments {
    fn take(&mut self, memory: &mut impl Memory, size: u32) -> u64 {
        let address = self.next.wrapping_add(u64::from(size) - 1) & !(u64::from(size) - 1);
        (self.next, self.count) = (address.wrapping_add(size.into()), self.count + 1);
        memory.read(address, size).unwrap_or(0)
    }

    /// A width or precision: digits, or `*` for the next argument.
    fn amount(&mut self, memory: &mut impl Memory, rest: &mut &[u8]) -> i64 {
        if !take_while(rest, b"*").is_empty() {
            return i64::from(self.take(memory, 4) as i32).clamp(-WIDEST, WIDEST);
        }
        take_while(rest, b"0123456789")
            .iter()
            .fold(0, |value, digit| (10 * value + i64::from(digit - b'0')).min(WIDEST))
    }
}

fn take_while<'a>(rest: &mut &'a [u8], set: &[u8]) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| set.contains(byte)).count());
    taken
}

/// The text, and how many arguments it took, which is what device `printf` returns.
pub fn format(memory: &mut impl Memory, format: u64, arguments: u64) -> (Vec<u8>, u64) {
    let (format, mut text) = (memory.string(format, usize::MAX), Vec::new());
    let (mut rest, mut arguments) = (format.as_slice(), Arguments { next: arguments, count: 0 });
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        let whole = &rest[percent..];
        text.extend(&rest[..percent]);
        rest = &whole[1..];
        let flags = String::from_utf8_lossy(take_while(&mut rest, b"-+ #0"));
        let width = arguments.amount(memory, &mut rest);
        let precision = if take_while(&mut rest, b".").is_empty() { -1 } else { arguments.amount(memory, &mut rest) };
        let length = take_while(&mut rest, b"hlzjtL");
        let conversion = rest.split_off_first().copied().unwrap_or(0);
        let (length, argument) = match (conversion, length) {
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', [] | [b'h'] | [b'h', b'h']) | (b'c', _) => (
                &"hh"[..if conversion == b'c' { 0 } else { length.len() }],
                Argument::Integer(arguments.take(memory, 4)),
            ),
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', _) => ("ll", Argument::Integer(arguments.take(memory, 8))),
            (b'p', _) => ("", Argument::Integer(arguments.take(memory, 8))),
            (b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A', _) => {
                ("", Argument::Float(f64::from_bits(arguments.take(memory, 8))))
            }
            (b's', _) => {
                let bytes = match arguments.take(memory, 8) {
                    0 => b"(null)".to_vec(),
                    address => memory.string(address, precision as usize),
                };
                ("", Argument::Text(CString::new(bytes).unwrap_or_default()))
            }
            _ => {
                text.extend(if conversion == b'%' { b"%" } else { &whole[..whole.len() - rest.len()] });
                continue;
            }
        };
        text.extend(convert(
            &format!("%{flags}*.*{length}{}\0", conversion as char),
            width as i32,
            precision as i32,
            &argument,
        ));
    }
    text.extend(rest);
    (text, arguments.count)
}

fn convert(specification: &str, width: i32, precision: i32, argument: &Argument) -> Vec<u8> {
    let own = if let Argument::Text(text) = argument { text.count_bytes() } else { 0 };
    // The longest double has 309 digits before its point.
    let mut buffer = vec![0u8; 400 + own + width.unsigned_abs() as usize + precision.max(0) as usize];
    let (target, room, specification) =
        (buffer.as_mut_ptr().cast::<c_char>(), buffer.len(), specification.as_ptr().cast::<c_char>());
    // SAFETY: the specification ends in NUL and holds one conversion, of two `int`s and the type that is passed.
    // A 64-bit register serves for any integer or pointer. At most `room` bytes are written.
    let length = unsafe {
        match argument {
            Argument::Integer(value) => libc::snprintf(target, room, specification, width, precision, *value),
            Argument::Float(value) => libc::snprintf(target, room, specification, width, precision, *value),
            Argument::Text(text) => libc::snprintf(target, room, specification, width, precision, text.as_ptr()),
        }
    };
    buffer.truncate((length.max(0) as usize).min(room - 1));
    buffer
}
