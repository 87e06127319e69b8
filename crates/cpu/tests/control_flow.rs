//! Divergence, calls, barriers and threads that wait for each other.

mod common;

use common::{kernel, launch, run};

#[test]
fn lanes_keep_their_values_through_divergent_loops() {
    let words = run(
        "",
        "add.u32 %r3, %t, 1; mov.u32 %r4, 0;
         AGAIN: setp.eq.u32 %p0, %r3, 1; @%p0 bra DONE;
         and.b32 %r5, %r3, 1; setp.eq.u32 %p1, %r5, 0; add.u32 %r4, %r4, 1; @%p1 bra EVEN;
         mad.lo.u32 %r3, %r3, 3, 1; bra AGAIN;
         DONE: st.global.u32 [%own], %r4; ret;
         EVEN: shr.u32 %r3, %r3, 1; bra AGAIN;",
        3,
        200,
    );
    let steps = |start: u32| {
        let next = |&n: &u32| (n != 1).then_some(if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
        std::iter::successors(Some(start), next).count() as u32 - 1
    };
    assert_eq!(words[..600], (1..=600).map(steps).collect::<Vec<_>>());
}

#[test]
fn lanes_meet_again_even_when_a_side_is_laid_out_last() {
    let body = "and.b32 %r3, %t, 1; setp.eq.u32 %p0, %r3, 0; @%p0 bra SIDE;
        JOIN: activemask.b32 %r4; st.global.u32 [%own], %r4; ret;
        SIDE: add.u32 %r3, %r3, 1; bra JOIN;";
    assert_eq!(run("", body, 1, 64)[..64], [u32::MAX; 64]);
}

const FIBONACCI: &str = ".func (.param .b32 result) fib(.param .b32 n) {
    .reg .pred %p; .reg .b32 %n, %a, %b;
    ld.param.b32 %n, [n]; setp.lt.u32 %p, %n, 2; @%p bra SMALL;
    { .param .b32 x; .param .b32 y; sub.u32 %a, %n, 1; st.param.b32 [x], %a; call (y), fib, (x); ld.param.b32 %a, [y]; }
    { .param .b32 x; .param .b32 y; sub.u32 %b, %n, 2; st.param.b32 [x], %b; call (y), fib, (x); ld.param.b32 %b, [y]; }
    add.u32 %n, %a, %b;
    SMALL: st.param.b32 [result], %n; ret; }
    .func (.param .b32 result) twice(.param .b32 n) {
    .reg .b32 %n; ld.param.b32 %n, [n]; add.u32 %n, %n, %n; st.param.b32 [result], %n; ret; }
    .global .u64 table[2] = {fib, twice};";

#[test]
fn recursive_and_indirect_calls_differ_by_lane() {
    let body = "and.b32 %r3, %t, 1; mov.u64 %d0, table; mad.wide.u32 %d0, %r3, 8, %d0; ld.global.u64 %d1, [%d0];
        shr.u32 %r4, %t, 1;
        { .param .b32 x; .param .b32 y; st.param.b32 [x], %r4; shape: .callprototype (.param .b32 _) _ (.param .b32 _);
          call (y), %d1, (x), shape; ld.param.b32 %r5, [y]; }
        st.global.u32 [%own], %r5;";
    assert_eq!(run(FIBONACCI, body, 1, 16)[..16], [0, 0, 1, 2, 1, 4, 2, 6, 3, 8, 5, 10, 8, 12, 13, 14]);
}

#[test]
fn endless_recursion_overflows_the_stack() {
    let text = kernel(".func forever() { call forever; ret; }", "call forever;");
    let (outcome, _) = launch(&text, 1, 40, true).unwrap();
    assert!(matches!(
        outcome.faults[..],
        [host::Fault { cause: host::Cause::StackOverflow { limit: 1024, .. }, count: 40, .. }]
    ));
}

#[test]
fn a_lock_passes_between_lanes_warps_and_blocks() {
    let body = "SPIN: atom.global.cas.b32 %r3, [%out], 0, 1; setp.ne.u32 %p0, %r3, 0; @%p0 bra SPIN;
        ld.volatile.global.u32 %r4, [%out+4]; add.u32 %r4, %r4, 1; st.volatile.global.u32 [%out+4], %r4;
        membar.gl; atom.global.exch.b32 %r3, [%out], 0;";
    assert_eq!(run("", body, 4, 160)[1], 640);
}

#[test]
fn a_block_can_wait_for_one_that_has_not_started() {
    let body = "atom.global.add.u32 %r3, [%out], 1;
        WAIT: ld.acquire.gpu.u32 %r3, [%out]; setp.lt.u32 %p0, %r3, 200; @%p0 bra WAIT;
        st.global.u32 [%own+4], %r3;";
    assert_eq!(run("", body, 100, 2)[1..201], [200; 200]);
}

#[test]
fn shuffles_meet_across_branches() {
    let body = "and.b32 %r3, %t, 1; setp.eq.u32 %p0, %r3, 0; @%p0 bra EVEN;
        add.u32 %r4, %t, 100; shfl.sync.bfly.b32 %r5, %r4, 1, 31, -1; bra JOIN;
        EVEN: shfl.sync.bfly.b32 %r5, %t, 1, 31, -1;
        JOIN: st.global.u32 [%own], %r5;";
    let expected: Vec<u32> = (0..160).map(|t| if t % 2 == 0 { t + 101 } else { t - 1 }).collect();
    assert_eq!(run("", body, 1, 160)[..160], expected);
}

#[test]
fn half_warps_reduce_apart() {
    let body = "setp.lt.u32 %p0, %t, 16; selp.b32 %r3, 0xFFFF, 0xFFFF0000, %p0;
        redux.sync.add.u32 %r4, %t, %r3; st.global.u32 [%own], %r4;";
    assert_eq!(run("", body, 1, 32)[..32], [[120; 16], [376; 16]].concat());
}

#[test]
fn barriers_count_votes_and_ignore_threads_that_have_exited() {
    let body = "setp.ge.u32 %p0, %t, 300; @%p0 exit; rem.u32 %r3, %t, 3; setp.eq.u32 %p1, %r3, 0;
        bar.red.popc.u32 %r4, 0, %p1; st.global.u32 [%own], %r4;";
    assert_eq!(run("", body, 1, 512)[..301], [&[100; 300][..], &[0]].concat());
}

#[test]
fn a_named_barrier_hands_over_between_warps() {
    let body = "setp.ge.u32 %p0, %t, 32; @%p0 bra LATER;
        bar.sync 1, 64; ld.shared.u32 %r3, [note]; st.global.u32 [%own], %r3; ret;
        LATER: setp.lt.u32 %p1, %t, 224; @%p1 exit; st.shared.u32 [note], 7; bar.arrive 1, 64;";
    assert_eq!(run(".shared .u32 note;", body, 1, 256)[..32], [7; 32]);
}

#[test]
fn barriers_that_cannot_complete_are_an_error_and_no_hang() {
    let text = kernel("", "shr.u32 %r3, %t, 5; bar.sync %r3;");
    assert!(matches!(launch(&text, 1, 64, true), Err(cpu::Error::Deadlock { block: 0 })));
}

#[test]
fn an_unimplemented_instruction_matters_only_when_it_is_reached() {
    let text = kernel("", "setp.eq.u32 %p0, %t, 40; @%p0 frobnicate.b32 %r3, %t;");
    assert!(launch(&text, 1, 40, true).is_ok());
    let error = launch(&text, 1, 41, true).unwrap_err().to_string();
    assert!(error.contains("frobnicate.b32 %r3, %t") && error.contains("line 11 of the PTX"), "{error}");
    let error = launch(&kernel("", "add.novel.u32 %r3, %t, 1;"), 1, 1, true).unwrap_err().to_string();
    assert!(error.contains("`.novel`"), "{error}");
}

#[test]
fn an_mbarrier_orders_a_bulk_copy() {
    let body = "st.global.u32 [%own], %t; setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [gate], 1; bar.sync 0;
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%out], 256, [gate];
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gate], 256;
        WAIT: mbarrier.try_wait.parity.shared.b64 %p1, [gate], 0; @!%p1 bra WAIT;
        mov.u32 %r3, tile; mad.lo.u32 %r3, %t, -4, %r3; ld.shared.u32 %r4, [%r3+252]; st.global.u32 [%own], %r4;";
    let words = run(".shared .b64 gate; .shared .align 16 .b8 tile[256];", body, 1, 64);
    assert_eq!(words[..64], (0..64).rev().collect::<Vec<_>>());
}
