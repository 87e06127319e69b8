//! A bit that is called defined must not depend on any undefined bit.
//!
//! Each warp runs the same random program on the same defined bits, with other values in the undefined ones.

mod common;

use common::{Bench, kernel};
use host::Checks;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed};

const WARPS: usize = 16;
const THREADS: usize = 32 * WARPS;

/// Where the inputs are, in words: defined bits and masks by lane, then undefined bits by thread, then the results.
const MASKS: usize = 96;
const GARBAGE: usize = 192;
const RESULTS: usize = GARBAGE + 3 * THREADS;

/// Each makes `%r6` from A, B and C, which stand for registers.
const STEPS: &[&str] = &[
    "add.u32 %r6, A, B;",
    "sub.s32 %r6, A, B;",
    "neg.s32 %r6, A;",
    "abs.s32 %r6, A;",
    "mul.lo.u32 %r6, A, B;",
    "mul.lo.u32 %r6, A, 256;",
    "mul.hi.s32 %r6, A, B;",
    "mad.lo.s32 %r6, A, B, C;",
    "mul.wide.s32 %d1, A, B; mov.b64 {_, %r6}, %d1;",
    "mov.b64 %d2, {B, C}; mad.wide.u32 %d1, A, 6, %d2; mov.b64 {_, %r6}, %d1;",
    "cvt.u16.u32 %h1, A; cvt.u16.u32 %h2, B; mul.wide.s16 %r6, %h1, %h2;",
    "cvt.u16.u32 %h1, A; cvt.u16.u32 %h2, B; add.s16 %h1, %h1, %h2; shr.s16 %h1, %h1, 3; mov.b32 %r6, {%h1, %h2};",
    "cvt.u16.u32 %h1, A; shl.b16 %h1, %h1, 9; cvt.rn.f32.s16 %r6, %h1;",
    "add.cc.u32 %r6, A, B; addc.u32 %r6, C, 0;",
    "rem.u32 %r6, A, B;",
    "min.s32 %r6, A, B;",
    "max.u32 %r6, A, B;",
    "and.b32 %r6, A, B;",
    "and.b32 %r6, A, 0xFF0F;",
    "or.b32 %r6, A, B;",
    "xor.b32 %r6, A, B;",
    "not.b32 %r6, A;",
    "cnot.b32 %r6, A;",
    "lop3.b32 %r6, A, B, C, TABLE;",
    "shl.b32 %r6, A, SMALL;",
    "shr.s32 %r6, A, SMALL;",
    "and.b32 %r7, B, 7; shr.u32 %r6, A, %r7;",
    "shf.l.wrap.b32 %r6, A, B, C;",
    "prmt.b32 %r6, A, B, C;",
    "prmt.b32 %r6, A, B, 0x9c50;",
    "bfe.s32 %r6, A, SMALL, 5;",
    "bfi.b32 %r6, A, B, SMALL, 9;",
    "brev.b32 %r6, A;",
    "popc.b32 %r6, A;",
    "clz.b32 %r6, A;",
    "bfind.s32 %r6, A;",
    "bfind.shiftamt.u32 %r6, A;",
    "cvt.s32.s8 %r6, A;",
    "cvt.s64.s32 %d1, A; shr.u64 %d1, %d1, SMALL; cvt.u32.u64 %r6, %d1;",
    "cvt.sat.u8.s32 %r6, A;",
    "mul.f32 %r6, A, B;",
    "add.f16x2 %r6, A, B;",
    "cvt.rn.f16x2.f32 %r6, A, B;",
    "set.lt.u32.f16x2 %r6, A, B;",
    "vadd4.u32.u32.u32 %r6, A, B, C;",
    "vsub2.s32.u32.s32.sat %r6.h1, A.h03, B.h21, C;",
    "vset4.u32.s32.lt.add %r6.b20, A.b7010, B, C;",
    "vmin.s32.s32.u32 %r6.b2, A.h1, B.b0, C;",
    "vmad.s32.s32.u32.shr7 %r6, -A.b3, B.h0, C;",
    "cvt.pack.sat.s4.s32.b32 %r6, A, B, C;",
    "setp.COMPARE %p1, A, B; lop3.or.b32 _|%p2, A, B, C, TABLE, %p1; selp.b32 %r6, 1, 0, %p2;",
    "slct.b32.s32 %r6, A, B, C;",
    "setp.COMPARE %p1, A, B; selp.b32 %r6, B, C, %p1;",
    "setp.COMPARE %p1, A, B; setp.COMPARE.or %p2|%p3, B, C, !%p1; and.pred %p1, %p1, %p3; selp.b32 %r6, 1, 0, %p1;",
    "set.COMPARE_AS_NUMBER %r6, A, B;",
    "setp.COMPARE %p1, A, B; mov.b32 %r6, C; @%p1 mov.b32 %r6, A;",
    "setp.COMPARE %p1, A, B; mov.b32 %r6, C; @%p1 bra LABEL; add.u32 %r6, %r6, 1; LABEL:",
    "mov.b32 %r6, 0; and.b32 %r7, A, 3; LABEL: add.u32 %r6, %r6, 1; setp.le.u32 %p1, %r6, %r7; @%p1 bra LABEL;",
    "st.local.u32 [own], C; setp.COMPARE %p1, A, B; @%p1 bra LABEL; st.local.u16 [own+2], 7; LABEL: ld.local.u32 %r6, [own];",
    "st.local.u32 [own], A; st.local.u8 [own+1], B; ld.local.s16 %r6, [own];",
    "{ .param .b32 a; .param .b32 b; .param .b32 r; st.param.b32 [a], A; st.param.b32 [b], B;
       call (r), lesser, (a, b); ld.param.b32 %r6, [r]; }",
    "st.shared.u32 [%r9], A; atom.shared.ATOMIC %r7, [%r9], B; ld.shared.u32 %r6, [%r9];",
    "st.shared.u32 [%r9], A; atom.shared.cas.b32 %r7, [%r9], 3, C; ld.shared.u32 %r6, [%r9];",
    "shfl.sync.bfly.b32 %r6, A, SMALL, 31, -1;",
    "shfl.sync.up.b32 %r7|%p1, A, SMALL, 0, -1; @%p1 add.s32 %r7, %r7, A; add.s32 %r7, B, %r7; sub.s32 %r6, %r7, A;",
    "add.s32 %r7, A, B; setp.COMPARE %p1, B, C; selp.b32 %r7, %r7, A, %p1; sub.s32 %r6, %r7, A;",
    "shfl.sync.idx.b32 %r6, A, B, 31, -1;",
    "setp.COMPARE %p1, A, B; vote.sync.ballot.b32 %r6, %p1, -1;",
    "setp.COMPARE %p1, A, B; vote.sync.any.pred %p1, %p1, -1; selp.b32 %r6, 1, 0, %p1;",
    "redux.sync.add.u32 %r6, A, -1;",
    "match.any.sync.b32 %r6, A, -1;",
];

const DECLARATIONS: &str = "
    .shared .align 4 .b32 cells[512];
    .func (.param .b32 r) lesser(.param .b32 a, .param .b32 b) {
        .reg .b32 %a, %b; .reg .pred %p;
        ld.param.b32 %a, [a]; ld.param.b32 %b, [b];
        setp.lt.u32 %p, %a, %b; @%p bra FIRST;
        st.param.b32 [r], %b; ret;
        FIRST: st.param.b32 [r], %a; ret;
    }";

fn step() -> impl Strategy<Value = String> {
    let comparisons = prop::sample::select(vec!["eq.u32", "ne.s32", "lt.s32", "le.u32", "gt.u32", "ge.s32", "lt.f32"]);
    let atomics =
        prop::sample::select(vec!["add.u32", "and.b32", "or.b32", "xor.b32", "min.s32", "exch.b32", "inc.u32"]);
    let parts = (prop::sample::select(STEPS), [3..6, 3..6, 3..6, 3..6], any::<u8>(), comparisons, atomics);
    parts.prop_map(|(text, [a, b, c, to], byte, comparison, atomic)| {
        let text = text.replace("COMPARE_AS_NUMBER", &comparison.replace('.', ".u32.")).replace("ATOMIC", atomic);
        let text = text.replace("COMPARE.or", &comparison.replace('.', ".or.")).replace("COMPARE", comparison);
        let text =
            text.replace("TABLE", &byte.to_string()).replace("SMALL", &(byte % 32).to_string()).replace("LABEL", "@@");
        let text = [('A', a), ('B', b), ('C', c)]
            .iter()
            .fold(text, |text, (name, reg)| text.replace(*name, &format!("%r{reg}")));
        format!("{text} mov.b32 %r{to}, %r6;")
    })
}

/// Mostly values and masks with few bits, where rules are at their most precise.
fn word() -> impl Strategy<Value = u32> {
    prop_oneof![
        Just(0),
        0..8u32,
        (0..32).prop_map(|bit| 1u32 << bit),
        (0..32).prop_map(|bit| u32::MAX << bit),
        any::<u32>()
    ]
}

fn program(steps: &[String]) -> String {
    let mut body = String::from(
        ".local .align 4 .b8 own[4]; mov.u32 %r8, %laneid; mad.wide.u32 %d0, %r8, 4, %out;
        mov.u32 %r9, cells; mad.lo.u32 %r9, %t, 4, %r9;",
    );
    for input in 0..3 {
        let (known, mask, garbage) = (128 * input, 4 * MASKS + 128 * input, 4 * (GARBAGE + THREADS * input));
        body += &format!(
            "ld.global.u32 %r6, [%d0+{known}]; ld.global.u32 %r7, [%d0+{mask}]; ld.global.u32 %r8, [%own+{garbage}];
            lop3.b32 %r{}, %r7, %r8, %r6, 0xCA;\n",
            3 + input
        );
    }
    body.extend(steps.iter().enumerate().map(|(number, step)| step.replace("@@", &format!("L{number}")) + "\n"));
    body.extend((0..3).map(|at| format!("st.global.u32 [%own+{}], %r{};", 4 * (RESULTS + THREADS * at), 3 + at)));
    kernel(DECLARATIONS, &body)
}

/// The results, and their undefined bits.
fn results(steps: &[String], inputs: &[u32], seed: u32) -> (Vec<u32>, Vec<u32>) {
    let bench = Bench::new(Checks { uninit: true, ..Checks::MEMORY }, None);
    let scrambled = |at: usize| (at as u32 ^ seed).wrapping_mul(0x9E37_79B9).rotate_left(15).wrapping_mul(0x85EB_CA6B);
    let garbage = |at: usize| [0, !0].get(at % THREADS / 32).copied().unwrap_or(scrambled(at));
    bench.upload(0, inputs);
    bench.poke(GARBAGE, &(0..3 * THREADS).map(garbage).collect::<Vec<_>>());
    assert_eq!(bench.launch(&program(steps), 1, THREADS as u32).unwrap().faults, []);
    (bench.words().split_off(RESULTS), bench.undefined().split_off(RESULTS))
}

proptest! {
    #![proptest_config(Config { cases: 600, max_shrink_iters: 100, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn defined_bits_do_not_depend_on_undefined_ones(
        steps in prop::collection::vec(step(), 1..4),
        inputs in prop::collection::vec(word(), GARBAGE),
        seed: u32,
    ) {
        let (values, undefined) = results(&steps, &inputs, seed);
        for at in 0..3 * THREADS {
            for warp in 0..WARPS {
                let other = at / THREADS * THREADS + 32 * warp + at % 32;
                prop_assert_eq!((values[at] ^ values[other]) & !undefined[at], 0, "word {} against {}", at, other);
            }
        }
    }
}

/// Calling everything undefined would be sound too.
#[test]
fn every_step_keeps_defined_inputs_defined() {
    let inputs: Vec<u32> = (0..GARBAGE as u32).map(|at| if at < MASKS as u32 { at * at } else { 0 }).collect();
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    for _ in 0..20 {
        let steps: Vec<_> = (0..20).map(|_| step().new_tree(&mut runner).unwrap().current()).collect();
        assert!(results(&steps, &inputs, 1).1[..3 * THREADS].iter().all(|&undefined| undefined == 0), "{steps:?}");
    }
}
