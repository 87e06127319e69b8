//! Expressions that need no kernel.

use std::cell::RefCell;

use crate::inspect::{History, Inspector, Style, Value};
use crate::symbols::Type;
use crate::wire::{Data, Thread};

/// `$low` has only its low byte defined, `$none` nothing, and `$many` is an array with a long repeat.
fn print(text: &str) -> String {
    let int = Type::integer(4, true);
    let bytes: Vec<u8> = [1u32, 2, 2].into_iter().chain([0; 12]).flat_map(u32::to_le_bytes).collect();
    let many = Value::holding(int.array(16), Data { undefined: vec![0; bytes.len()], bytes });
    let named = [("low", Value::from_bits(int.clone(), 0x2a, !0xff)), ("none", Value::undefined(int)), ("many", many)];
    let history = RefCell::new(History {
        named: named.map(|(name, own)| (name.to_owned(), own)).into_iter().collect(),
        values: vec![],
    });
    let inspector = Inspector::new(None, Thread::default(), &[], &history);
    inspector
        .evaluate_text(text)
        .and_then(|value| inspector.show(&value, Style::default()))
        .unwrap_or_else(|error| error.0)
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    cases.iter().for_each(|&(text, expected)| assert_eq!(print(text), expected, "{text}"));
}

#[test]
fn operators_bind_and_convert_as_in_c() {
    check(&[
        ("1 + 2 * 3 - 8 / 3 % 2", "7"),
        ("1 << 2 + 1 | 1", "9"),
        ("-7 / 2", "-3"),
        ("-1 < 0u", "false"),
        ("0u - 1", "4294967295"),
        ("2147483647 + 1", "-2147483648"),
        ("0xffffffff + 1L", "4294967296"),
        ("0 ? 1 : 0 ? 2 : 3", "3"),
        ("0 && 1 / 0", "false"),
        ("not 1 == 2 and True", "true"),
        ("(unsigned char)321", "65 'A'"),
        ("(short)-1.5", "-1"),
        ("'a' + 010", "105"),
        ("(long *)8 + 2", "(long *) 0x18"),
        ("(int *)16 - (int *)24", "-2"),
        ("sizeof(float[3][2]) + sizeof 1L", "32"),
        ("(float (*)[4])0", "(float (*)[4]) 0x0"),
        ("($a = 2) + ($a += 3)", "7"),
    ]);
}

#[test]
fn floats_print_as_in_gdb() {
    check(&[("0.1f", "0.100000001"), ("0.1", "0.10000000000000001"), ("5 / 2.", "2.5"), ("1e20f", "1.00000002e+20")]);
    check(&[
        ("1e-5", "1.0000000000000001e-05"),
        ("-1.0 / 0", "-inf"),
        ("0.0 / 0 != 0.0 / 0", "true"),
        ("100.0", "100"),
    ]);
}

#[test]
fn undefined_bits_are_followed() {
    check(&[
        ("$none + 1", "<uninitialized>"),
        ("$low", "0x0000002a <partly defined, mask 0x000000ff>"),
        ("$low & 0xf", "10"),
        ("(char)$low", "42 '*'"),
        ("$none || 1", "true"),
        ("$none && 1", "<uninitialized>"),
        ("$many", "{1, 2, 2, 0 <repeats 12 times>, <uninitialized>}"),
        ("$many[$none]", "The index is uninitialized."),
    ]);
}

#[test]
fn mistakes_are_named() {
    check(&[
        ("1 +", "A syntax error in expression, near `'."),
        ("(1 2", "A syntax error in expression, near `2'."),
        ("1 % 0", "Division by zero"),
        ("0x", "Invalid number \"0x\"."),
        ("1 # 2", "Invalid character '#' in expression."),
        ("1.5 & 1", "Integer-only operation `&` on a floating-point number."),
        ("$many[16]", "Index 16 is outside the array's 16 elements."),
        ("$3", "History has not yet reached $3."),
        ("int", "Attempt to use a type name as an expression."),
        (&"(".repeat(100_000), "The expression is too long."),
        (&"(".repeat(200), "A syntax error in expression, near `'."),
    ]);
}
