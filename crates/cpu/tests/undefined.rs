//! Which uses of undefined bits are reported, and with what origin. The allocation starts undefined.

mod common;

use common::{Bench, kernel};
use host::{Action, Cause, Checks, Effect, Fault, MaskMistake, ObjectKind, Origin, Rows, UndefinedRun, Usage};

fn bench() -> Bench {
    Bench::new(Checks { uninit: true, ..Checks::MEMORY }, None)
}

fn faults(bench: &Bench, declarations: &str, body: &str) -> Vec<Fault> {
    bench.launch(&kernel(declarations, body), 1, 32).unwrap().faults
}

/// For each fault, the effect that hangs on its branch, or `None` for an address.
#[track_caller]
fn uses(declarations: &str, body: &str) -> Vec<Option<Effect>> {
    let usage = |fault: Fault| match fault.cause {
        Cause::Uninitialized { usage: Usage::Address, .. } => None,
        Cause::Uninitialized { usage: Usage::Branch { effect, .. }, .. } => Some(effect),
        other => panic!("{other:?}"),
    };
    faults(&bench(), declarations, body).into_iter().map(usage).collect()
}

/// The undefined bits of the word that thread 0 leaves in `%r4`, with an undefined `%r3` to start from.
#[track_caller]
fn shadow(body: &str) -> u32 {
    let bench = bench();
    assert_eq!(faults(&bench, "", &format!("ld.global.u32 %r3, [%own]; {body} st.global.u32 [%own], %r4;")), []);
    bench.undefined()[0]
}

fn download(bench: &Bench, words: std::ops::Range<usize>) -> Vec<UndefinedRun> {
    let from = bench.rows(words);
    bench.transfer(Action::Copy { from, to: Rows { start: 4096, ..from }, to_host: true }).undefined
}

const CONDITION: &str = "ld.global.u32 %r3, [%own]; setp.eq.u32 %p1, %r3, 0;";

#[test]
fn rules_are_exact_where_code_relies_on_it() {
    assert_eq!(shadow("and.b32 %r4, %r3, 0;"), 0);
    assert_eq!(shadow("or.b32 %r4, %r3, 0xFF;"), !0xFF);
    assert_eq!(shadow("shl.b32 %r4, %r3, 28; add.u32 %r4, %r4, 5;"), 0xF << 28);
    assert_eq!(shadow("and.b32 %r4, %r3, 1; add.u32 %r4, %r4, 1;"), 3);
    assert_eq!(shadow("or.b32 %r4, %r3, 4; setp.eq.u32 %p1, %r4, 0; selp.u32 %r4, %r3, 1, %p1;"), 0);
    assert_eq!(shadow("and.b32 %r4, %r3, 7; setp.lt.s32 %p1, %r4, 8; selp.u32 %r4, 1, 2, %p1;"), 0);
    assert_eq!(shadow("cvt.u16.u32 %h1, %r3; mov.b16 %h2, 1; mov.b32 %r4, {%h2, %h1};"), 0xFFFF << 16);
    assert_eq!(shadow("mul.f32 %r4, %r3, 0f00000000;"), !0);
    assert_eq!(
        shadow(
            "setp.eq.u32 %p1, %t, 9; selp.u32 %r3, %r3, 0, %p1; setp.eq.u32 %p1, %r3, 0;
        vote.sync.ballot.b32 %r4, %p1, -1;"
        ),
        1 << 9
    );
    assert_eq!(shadow("setp.eq.u32 %p1, %r3, 0; bar.red.or.pred %p1, 0, %p1; selp.u32 %r4, 1, 0, %p1;"), 1);
    assert_eq!(
        shadow(
            "setp.eq.u32 %p1, %t, 9; setp.eq.or.u32 %p1, %r3, 0, %p1; bar.red.or.pred %p1, 0, %p1;
        selp.u32 %r4, 1, 0, %p1;"
        ),
        0
    );
}

#[test]
fn parts_that_are_not_selected_do_not_matter() {
    let low_byte = "and.b32 %r3, %r3, 0xFF;";
    assert_eq!(shadow(&format!("{low_byte} vadd.u32.u32.u32 %r4, %r3.b1, %r3.h1;")), 0);
    assert_eq!(shadow(&format!("{low_byte} vadd4.u32.u32.u32 %r4, %r3.b1023, %t, %r3;")), 0xFF << 16);
    assert_eq!(shadow(&format!("{low_byte} vadd4.u32.u32.u32.add %r4.b321, %r3, %t, 0;")), 0);
    assert_eq!(shadow("vmax.u32.u32.u32 %r4.b1, %t, %t, %r3;"), !0xFF00);
    assert_eq!(shadow("cvt.pack.sat.u8.s32.b32 %r4, %t, %t, %r3;"), 0xFFFF << 16);
}

#[test]
fn only_the_selected_metadata_of_a_sparse_product_matters() {
    let product = |selector| {
        shadow(&format!(
            "and.b32 %r5, %t, 3; setp.eq.u32 %p1, %r5, 1; selp.b32 %r3, %r3, 0x44444444, %p1;
             mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {{%r4, %r5}}, {{%t, %t}}, {{%t, %t}}, {{%t, %t}}, %r3, {selector};"
        ))
    };
    assert_eq!([0, 1, 2].map(product), [0, !0, 0]);
}

#[test]
fn a_condition_is_reported_only_if_an_effect_hangs_on_it() {
    assert_eq!(uses("", &format!("{CONDITION} @%p1 st.global.u32 [%own], 1;")), [Some(Effect::Store)]);
    assert_eq!(uses("", &format!("{CONDITION} @!%p1 bra A; red.global.add.u32 [%own], 1; A:")), [Some(Effect::Atomic)]);
    assert_eq!(uses("", &format!("{CONDITION} @%p1 trap;")), [Some(Effect::Trap)]);
    assert_eq!(uses("", &format!("{CONDITION} @%p1 bra A; mad.wide.u32 %d1, %r3, 4, %out; ld.u32 %r4, [%d1]; A:")), []);
}

#[test]
fn a_generic_store_is_an_effect_if_it_turns_out_not_to_be_local() {
    let store = ".func put(.reg .b64 %to) { st.u32 [%to], 1; ret; }";
    let body = |pointer| {
        format!(".local .b32 own; cvta.local.u64 %d1, own; {CONDITION} @%p1 bra A; call put, ({pointer}); A:")
    };
    assert_eq!(uses(store, &body("%own")), [Some(Effect::Store)]);
    assert_eq!(uses(store, &body("%d1")), []);
    assert_eq!(
        uses(store, &(body("%d1") + "ld.local.u32 %r4, [own]; mad.wide.u32 %d2, %r4, 4, %out; ld.u32 %r4, [%d2];")),
        [None]
    );
}

#[test]
fn one_source_gives_one_fault_and_two_give_two() {
    let wild = "mad.wide.u32 %d1, %r3, 4, %out; st.global.u32 [%d1], 1;";
    assert_eq!(uses("", &format!("{CONDITION} {wild} @%p1 bar.sync 0; {wild}")), [None]);
    assert_eq!(uses("", &format!("{CONDITION} {wild} @%p2 bar.sync 0;")), [None, Some(Effect::Barrier)]);
}

#[test]
fn a_register_is_undefined_until_its_own_lane_writes_it() {
    let found = faults(
        &bench(),
        "",
        "setp.lt.u32 %p1, %t, 30; @%p1 mov.u32 %r3, 0; mad.wide.u32 %d1, %r3, 4, %out; st.u32 [%d1], 1;",
    );
    assert!(matches!(found[0].cause, Cause::Uninitialized { origin: Some(Origin::Register { .. }), .. }));
    assert_eq!((found.len(), found[0].thread.thread, found[0].count), (1, 30, 2));
}

#[test]
fn an_origin_outlives_launches_and_copies() {
    let bench = bench();
    let stage = "ld.shared.u32 %r3, [tile+8]; add.u32 %r3, %r3, 1; st.global.u32 [%own], %r3;";
    assert_eq!(faults(&bench, ".shared .b32 tile[4];", stage), []);
    bench.transfer(Action::Copy { from: bench.rows(0..32), to: bench.rows(100..132), to_host: false });
    let found = faults(&bench, "", "ld.global.u32 %r3, [%own+400]; setp.eq.u32 %p1, %r3, 0; @%p1 bar.sync 0;");
    let Cause::Uninitialized { origin: Some(Origin::Memory { object: Some(object), address, load, .. }), .. } =
        &found[0].cause
    else {
        panic!("{found:?}")
    };
    assert!(matches!(&object.kind, ObjectKind::Variable { name, .. } if name == "tile") && !load.is_empty());
    assert_eq!(address - object.start, 8);
    assert_eq!(download(&bench, 0..32), [], "it has been reported");
}

#[test]
fn a_copy_to_the_host_tells_computed_bytes_from_moved_ones() {
    let bench = bench();
    bench.upload(0, &[0]);
    let body =
        "ld.global.u32 %r3, [%out+4]; st.global.u32 [%out+8], %r3; not.b32 %r3, %r3; st.global.u32 [%out+12], %r3;";
    assert_eq!(faults(&bench, "", body), []);
    let runs = download(&bench, 0..8)
        .into_iter()
        .map(|run| (run.range.start - bench.out, run.range.end - bench.out, run.computed));
    assert_eq!(runs.collect::<Vec<_>>(), [(12, 16, true), (16, 32, false)]);
}

#[test]
fn memory_is_undefined_anew_for_each_block_call_and_malloc() {
    let declarations =
        ".shared .b32 cell; .extern .func (.param .b64 r) malloc(.param .b64 n); .extern .func free(.param .b64 p);
        .func (.reg .b32 %old) swap() { .local .b32 own; ld.local.u32 %old, [own]; st.local.u32 [own], 0; ret; }";
    let heap = "call (%d1), malloc, (4); ld.u32 %r3, [%d1]; st.u32 [%d1], 0; call free, (%d1);";
    for fetch in ["ld.shared.u32 %r3, [cell]; st.shared.u32 [cell], 0;", "call (%r3), swap; call (%r3), swap;", heap] {
        let bench = bench();
        bench.upload(0, &[0; 8]);
        bench.launch(&kernel(declarations, &format!("{fetch} st.global.u32 [%own], %r3;")), 8, 1).unwrap();
        assert_eq!((&bench.undefined()[..8], &bench.words()[..8]), (&[!0; 8][..], &[0xCDCD_CDCD; 8][..]), "{fetch}");
    }
}

#[test]
fn a_byte_is_swapped_into_a_word_whose_other_bytes_are_undefined() {
    let bench = bench();
    let body = "setp.gt.u32 %p1, %t, 2; @%p1 ret; shl.b32 %r5, %t, 3; ld.volatile.global.u32 %r3, [%out];
        A: mov.u32 %r4, %r3; bfi.b32 %r6, 0xCD, %r4, %r5, 8; atom.global.cas.b32 %r3, [%out], %r4, %r6;
        setp.ne.u32 %p1, %r3, %r4; @%p1 bra A;";
    assert_eq!(faults(&bench, "", body), []);
    assert_eq!(bench.undefined()[0], 0xFF << 24);
}

#[test]
fn a_value_from_an_absent_lane_is_reported_when_it_is_stored() {
    let shuffle = "setp.ge.u32 %p1, %t, 20; @%p1 ret; shfl.sync.down.b32 %r3, %t, 4, 31, 0xFFFFF;";
    assert_eq!(
        faults(&bench(), "", &format!("{shuffle} setp.lt.u32 %p1, %t, 16; @%p1 st.global.u32 [%own], %r3;")),
        []
    );
    let found = faults(&bench(), "", &format!("{shuffle} st.global.u32 [%own], %r3;"));
    assert!(matches!(
        found[..],
        [Fault { cause: Cause::WarpMask(MaskMistake::AbsentSource { lane: Some(20), .. }), count: 4, .. }]
    ));
}

#[test]
fn a_huge_allocation_holds_the_pattern_too() {
    let (bench, size) = (bench(), (1 << 30) + 5);
    let start = bench.device.allocate(size, cpu::MemoryKind::Device).unwrap();
    for offset in [0, size / 2, size - 1] {
        // SAFETY: the byte is in a live allocation.
        assert_eq!(unsafe { *bench.device.host_pointer(start + offset, 1).unwrap() }, 0xCD);
    }
}

#[test]
fn an_exclusive_scan_does_not_depend_on_the_threads_own_input() {
    let step =
        |by| format!("shfl.sync.up.b32 %r5|%p1, %r4, {by}, 0, -1; @%p1 add.s32 %r5, %r5, %r4; mov.u32 %r4, %r5;");
    let bench = bench();
    bench.upload(0, &[1; 20]);
    let scan = [1, 2, 4, 8, 16].map(step).concat();
    let body = format!(
        "ld.global.u32 %r3, [%own]; mov.u32 %r4, %r3; {scan} sub.s32 %r4, %r4, %r3; st.global.u32 [%own], %r4;"
    );
    assert_eq!(faults(&bench, "", &body), []);
    assert_eq!((bench.words()[20], &bench.undefined()[19..22]), (20, &[0, 0, !0][..]));
}
