//! Affine registers, shared slots and skipped blending are shortcuts. Random programs must not be able to tell.

mod common;

use common::{Bench, WORDS, kernel};
use host::{Cause, Checks, Geometry};
use proptest::prelude::*;

const REGISTERS: usize = 7;

/// Each operation's PTX, and the same on one thread. `d`, `a` and `b` stand for its registers.
type Operation = (&'static str, fn(u32, u32) -> u32);
const OPERATIONS: [Operation; 19] = [
    ("add.s32 d, a, b;", u32::wrapping_add),
    ("sub.s32 d, a, b;", u32::wrapping_sub),
    ("mul.lo.s32 d, a, b;", u32::wrapping_mul),
    ("or.b32 d, a, b;", |a, b| a | b),
    ("and.b32 d, a, b;", |a, b| a & b),
    ("shr.u32 d, a, b;", u32::unbounded_shr),
    ("mad.lo.u32 d, a, b, %laneid; sub.u32 d, d, %laneid;", u32::wrapping_mul),
    ("setp.eq.s32 %p1, a, b; selp.b32 d, 1, 0, %p1;", |a, b| u32::from(a == b)),
    ("cvt.u64.u32 %d0, a; cvt.u64.u32 %d1, b; sub.u64 %d0, %d0, %d1; mov.b64 {_, d}, %d0;", |a, b| {
        0u32.wrapping_sub((a < b).into())
    }),
    ("shl.b32 d, a, b;", u32::unbounded_shl),
    ("shr.s32 d, a, b;", |a, b| (a as i32).unbounded_shr(b) as u32),
    ("mov.b32 d, b;", |_, b| b),
    ("mul.wide.s32 %d0, a, b; mov.b64 {_, d}, %d0;", |a, b| ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u32),
    ("mul.wide.u32 %d0, a, b; mov.b64 {_, d}, %d0;", |a, b| ((u64::from(a) * u64::from(b)) >> 32) as u32),
    ("cvt.s64.s32 %d0, a; mov.b64 {_, d}, %d0;", |a, _| (a as i32 >> 31) as u32),
    ("cvt.s32.s8 d, a;", |a, _| a as i8 as u32),
    ("cvt.u16.u32 %h0, a; cvt.u32.u16 d, %h0;", |a, _| a & 0xFFFF),
    ("setp.lt.s32 %p1, a, b; selp.b32 d, a, b, %p1;", |a, b| (a as i32).min(b as i32) as u32),
    ("setp.ge.u32 %p1, a, b; selp.b32 d, a, b, %p1;", u32::max),
];

#[derive(Clone, Debug)]
enum Statement {
    /// The operation, its three registers, and a constant in place of the last.
    Compute(usize, [usize; 3], Option<u32>),
    /// Runs where a register is below a constant.
    If(usize, u32, Vec<Statement>),
    /// Runs as many times as a register's low two bits say.
    Repeat(usize, Vec<Statement>),
}

fn statements() -> impl Strategy<Value = Vec<Statement>> {
    let register = || 0..REGISTERS;
    let constant = || {
        prop_oneof![
            0..8u32,
            (0..9u32).prop_map(|bits| (1 << bits) - 1),
            0..300u32,
            0x7FFF_FF80..=0x8000_0000u32,
            0xFFFF_FF00..=u32::MAX
        ]
    };
    let compute = (0..OPERATIONS.len(), [register(), register(), register()], proptest::option::of(constant()));
    let leaf = compute.prop_map(|(operation, registers, constant)| Statement::Compute(operation, registers, constant));
    let tree = leaf.prop_recursive(3, 24, 4, move |inner| {
        let body = proptest::collection::vec(inner, 1..5);
        prop_oneof![
            (register(), constant(), body.clone()).prop_map(|(reg, limit, body)| Statement::If(reg, limit, body)),
            (register(), body).prop_map(|(reg, body)| Statement::Repeat(reg, body)),
        ]
    });
    proptest::collection::vec(tree, 1..8)
}

fn text(statements: &[Statement]) -> String {
    let name = |reg: &usize| format!("%r{}", reg + 3);
    let one = |statement: &Statement| match statement {
        Statement::Compute(operation, [d, a, b], constant) => {
            let b = constant.map_or(name(b), |constant| constant.to_string());
            let text = OPERATIONS[*operation]
                .0
                .replace(" d,", &format!(" {},", name(d)))
                .replace(" d}", &format!(" {}}}", name(d)));
            let text = text.replace(" a,", &format!(" {},", name(a))).replace(" a;", &format!(" {};", name(a)));
            text.replace(" b,", &format!(" {b},")).replace(" b;", &format!(" {b};"))
        }
        Statement::If(reg, limit, body) => {
            format!("{{ setp.ge.u32 %p0, {}, {limit}; @%p0 bra END; {} END: }}", name(reg), text(body))
        }
        Statement::Repeat(reg, body) => format!(
            "{{ .reg .b32 n; and.b32 n, {}, 3; TOP: setp.eq.u32 %p0, n, 0; @%p0 bra END; {} sub.u32 n, n, 1; bra TOP; END: }}",
            name(reg),
            text(body)
        ),
    };
    statements.iter().map(one).collect::<Vec<_>>().join("\n")
}

fn evaluate(statements: &[Statement], registers: &mut [u32; REGISTERS]) {
    for statement in statements {
        match statement {
            Statement::Compute(operation, [d, a, b], constant) => {
                registers[*d] = OPERATIONS[*operation].1(registers[*a], constant.unwrap_or(registers[*b]));
            }
            Statement::If(reg, limit, body) if registers[*reg] < *limit => evaluate(body, registers),
            Statement::If(..) => {}
            Statement::Repeat(reg, body) => (0..registers[*reg] & 3).for_each(|_| evaluate(body, registers)),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_gang_computes_what_each_thread_would_alone(statements in statements(), threads in 1..300u32) {
        let start = "mov.u32 %r3, %t; mad.lo.u32 %r4, %t, 4, 0x7FFFFF00; mov.u32 %r5, 3; sub.u32 %r6, 90, %t; mul.lo.u32 %r7, %t, %t;
            mov.u32 %r8, %laneid; mov.u32 %r9, %warpid;";
        let stores: String = (0..REGISTERS).map(|reg| format!("st.global.u32 [%own+{}], %r{};", 1200 * reg, reg + 3)).collect();
        let words = common::run("", &format!("{start}\n{}\n{stores}", text(&statements)), 1, threads);
        for t in 0..threads {
            let mut registers = [t, 4 * t + 0x7FFF_FF00, 3, 90u32.wrapping_sub(t), t * t, t % 32, t / 32];
            evaluate(&statements, &mut registers);
            prop_assert_eq!(std::array::from_fn(|reg| words[300 * reg + t as usize]), registers, "thread {}", t);
        }
    }

    #[test]
    fn a_block_of_any_shape_reads_its_own_tile(
        width in prop::sample::select(vec![1, 2, 8, 16, 24, 32, 64, 128]),
        height in 1..=4u32,
        (across, down, start) in (-2..3i32, -70..70i32, 0..1500i32),
    ) {
        let body = format!(
            "mov.u32 %r3, %tid.y; mad.lo.s32 %r4, %r2, {across}, {start}; mad.lo.s32 %r4, %r3, {down}, %r4;
            mad.wide.s32 %d0, %r4, 4, %out; ld.global.u32 %r5, [%d0];
            mad.lo.u32 %r6, %r3, %r1, %r2; mad.wide.u32 %d1, %r6, 4, %out; st.global.u32 [%d1+12000], %r5;"
        );
        let bench = Bench::new(Checks::MEMORY, None);
        bench.upload(0, &(1..=WORDS as u32).collect::<Vec<_>>());
        let geometry = Geometry { grid: [1; 3], block: [width, height, 1], ..Geometry::default() };
        let faults = bench.launch_as(&kernel("", &body), geometry, &Default::default()).unwrap().faults;

        // A read before the allocation gives zero.
        let word = |t: u32| (start + across * (t % width) as i32 + down * (t / width) as i32 + 1).max(0) as u32;
        let expected: Vec<u32> = (0..width * height).map(word).collect();
        prop_assert_eq!(&bench.words()[3000..][..expected.len()], &expected[..]);
        let guilty: u64 = faults.iter().filter(|fault| fault.cause == Cause::OutOfBounds).map(|fault| fault.count).sum();
        prop_assert_eq!(guilty, expected.iter().filter(|&&word| word == 0).count() as u64);
    }
}
