//! Verdicts on single accesses.

mod common;

use common::{WORDS, kernel, launch, run};
use host::{Cause, DriverError, Fault, ObjectKind, ThreadId};
use ptx::Space;

#[track_caller]
fn only_fault(declarations: &str, body: &str, blocks: u32, threads: u32) -> (Fault, Vec<u32>) {
    let (mut outcome, words) = launch(&kernel(declarations, body), blocks, threads, true).unwrap();
    assert_eq!(outcome.faults.len(), 1, "{:#?}", outcome.faults);
    (outcome.faults.remove(0), words)
}

const HEAP: &str = ".extern .func (.param .b64 r) malloc(.param .b64 n); .extern .func free(.param .b64 p);";
const MALLOC: &str =
    "{ .param .b64 n; .param .b64 r; st.param.b64 [n], %d1; call (r), malloc, (n); ld.param.b64 %d0, [r]; }";
const FREE: &str = "{ .param .b64 p; st.param.b64 [p], %d0; call free, (p); }";

#[test]
fn many_guilty_threads_are_one_fault_led_by_the_lowest() {
    let (fault, words) = only_fault("", "st.global.u32 [%own], 1;", 400, 256);
    assert_eq!((&fault.cause, fault.count), (&Cause::OutOfBounds, 400 * 256 - WORDS as u64));
    assert_eq!(fault.threads, ThreadId { block: 16, thread: 0 }..=ThreadId { block: 399, thread: 255 });
    assert_eq!(fault.addresses.start() - fault.object.unwrap().start, 4 * WORDS as u64);
    assert_eq!(words, [1; WORDS]);
}

#[test]
fn a_bad_load_gives_zero_and_the_other_lanes_their_values() {
    let body = "st.global.u32 [%own], 5; xor.b32 %r3, %t, 0; mad.wide.s32 %d0, %r3, 4, %out;
        ld.global.u32 %r4, [%d0+-8]; st.global.u32 [%own], %r4;";
    let (fault, words) = only_fault("", body, 1, 32);
    assert_eq!((fault.count, &words[..4]), (2, &[0, 0, 5, 5][..]));
}

#[test]
fn an_overrun_that_lands_in_a_neighbour_is_still_caught() {
    let body = "mov.u32 %r3, b; mov.u32 %r4, a; sub.u32 %r5, %r3, %r4; st.global.u32 [%out], %r5;
        ld.global.u32 %r6, [%out]; add.u32 %r7, %r4, %r6; st.shared.u32 [%r7], 1;";
    let (fault, _) = only_fault(".shared .u32 a[4]; .shared .u32 b[4];", body, 1, 1);
    assert_eq!(fault.object.unwrap().kind, ObjectKind::Variable { name: "a".into(), space: Space::Shared });
}

#[test]
fn a_pointer_difference_may_lead_into_another_object() {
    let body = "mov.u64 %d0, other; sub.u64 %d1, %d0, %out; add.u64 %d2, %own, %d1; st.global.u32 [%d2], 9;
        ld.global.u32 %r3, [other+4]; st.global.u32 [%own], %r3;";
    assert_eq!(run(".global .u32 other[2];", body, 1, 2)[..2], [9, 9]);
}

#[test]
fn only_a_strong_word_may_straddle_the_end() {
    let bytes = ".global .align 4 .b8 bytes[5];";
    run(bytes, "atom.global.cas.b32 %r3, [bytes+4], 0, 1; ld.volatile.global.u32 %r3, [bytes+4];", 1, 1);
    assert_eq!(only_fault(bytes, "ld.global.u32 %r3, [bytes+4];", 1, 1).0.cause, Cause::OutOfBounds);
    assert_eq!(only_fault(bytes, "atom.global.add.u32 %r3, [bytes+8], 1;", 1, 1).0.cause, Cause::OutOfBounds);
}

#[test]
fn cp_async_reads_only_its_source_size() {
    let tile = ".shared .align 16 .b8 tile[16]; .global .align 16 .u32 short[1] = {7};";
    let copy = |bytes| {
        format!(
            "cp.async.cg.shared.global [tile], [short], 16, {bytes}; ld.shared.v2.u32 {{%r3, %r4}}, [tile]; st.global.v2.u32 [%out], {{%r3, %r4}};"
        )
    };
    assert_eq!(run(tile, &copy(4), 1, 1)[..2], [7, 0]);
    assert_eq!(only_fault(tile, &copy(8), 1, 1).0.cause, Cause::OutOfBounds);
}

#[test]
fn each_confusion_of_spaces_names_the_real_one() {
    let variables = ".shared .u32 s[4]; .const .u32 c[4];";
    for (body, actual) in [
        ("mov.u64 %d0, s; ld.u32 %r3, [%d0];", Space::Shared),
        ("mov.u64 %d0, c; ld.u32 %r3, [%d0];", Space::Const),
        (".local .u32 l[4]; mov.u64 %d0, l; ld.u32 %r3, [%d0];", Space::Local),
        ("cvta.shared.u64 %d0, s; ld.global.u32 %r3, [%d0];", Space::Shared),
        ("ld.shared.u32 %r3, [%out];", Space::Global),
        ("ld.local.u32 %r3, [%out];", Space::Global),
        ("cvta.const.u64 %d0, c; st.u32 [%d0], 1;", Space::Const),
    ] {
        assert_eq!(only_fault(variables, body, 1, 1).0.cause, Cause::WrongAddressSpace { actual }, "{body}");
    }
}

#[test]
fn heap_blocks_have_bounds_and_a_lifetime() {
    let cause = |body: String| only_fault(HEAP, &format!("mov.u64 %d1, 10; {MALLOC} {body}"), 1, 3).0.cause;
    assert_eq!(cause("st.u8 [%d0+10], 1;".into()), Cause::OutOfBounds);
    assert_eq!(cause(format!("{FREE} st.u8 [%d0], 1;")), Cause::UseAfterFree);
    assert_eq!(cause(format!("{FREE} {FREE}")), Cause::InvalidFree);
    assert_eq!(cause(format!("add.u64 %d0, %d0, 4; {FREE}")), Cause::InvalidFree);
}

#[test]
fn a_null_from_malloc_matters_only_when_it_is_used() {
    let body = format!("mov.u64 %d1, 3000000; {MALLOC}");
    let tested =
        format!("{body} setp.ne.u64 %p0, %d0, 0; @%p0 st.u8 [%d0], 1; selp.u32 %r3, 1, 0, %p0; st.u32 [%own], %r3;");
    assert_eq!(run(HEAP, &tested, 1, 3)[..3], [1, 1, 0]);
    let (fault, _) = only_fault(HEAP, &format!("{body} st.u8 [%d0+100000], 1;"), 1, 3);
    assert!(
        matches!(&fault.cause, Cause::HeapExhausted(shortage) if shortage.refusals[0].size == 3_000_000),
        "{fault:?}"
    );
}

#[test]
fn the_heap_is_reused_after_frees() {
    let body = format!(
        "mov.u64 %d1, 5000000; mov.u32 %r3, 0; NEXT: {MALLOC} st.u8 [%d0], 1; {FREE}
        add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 100; @%p0 bra NEXT; st.u32 [%own], %r3;"
    );
    assert_eq!(run(HEAP, &body, 1, 1)[0], 100);
}

#[test]
fn without_checks_a_stray_access_fails_the_launch() {
    let (outcome, _) = launch(&kernel("", "mov.u64 %d0, 8; st.u32 [%d0], 1;"), 1, 1, false).unwrap();
    assert_eq!((outcome.faults, outcome.failure), (vec![], Some(DriverError(700))));
}

#[test]
fn a_wait_for_a_dropped_store_ends_and_the_fault_is_reported() {
    let body = "st.volatile.global.u32 [%out+-4], 1; WAIT: ld.volatile.global.u32 %r3, [%out]; setp.eq.u32 %p0, %r3, 0; @%p0 bra WAIT;";
    assert_eq!(only_fault("", body, 1, 1).0.cause, Cause::OutOfBounds);
}
