//! The rules of the race check that plain vector clocks do not have, and the ways in which waiting goes wrong.

mod common;

use common::{Bench, WORDS, kernel};
use cpu::Work;
use host::{AccessKind, Awaited, Cause, Checks, DriverError, Footprint, Geometry, MaskMistake, Missing, Unordered};

const DECLARATIONS: &str = ".shared .align 16 .b32 tile[256]; .shared .align 8 .b64 gate;";

/// Puts the address of the thread's own word of the tile in `%r9`.
const OWN: &str = "mov.u32 %r9, tile; mad.lo.u32 %r9, %r2, 4, %r9; add.u32 %r8, %t, 1;";

fn bench(seed: Option<u64>) -> Bench {
    let bench = Bench::new(Checks::ALL, seed);
    bench.upload(0, &[0; WORDS]);
    bench
}

fn causes(body: &str, blocks: u32, threads: u32) -> Vec<Cause> {
    let outcome = bench(None).launch(&kernel(DECLARATIONS, &format!("{OWN} {body}")), blocks, threads).unwrap();
    outcome.faults.into_iter().map(|fault| fault.cause).collect()
}

/// What is missing, for each different race.
#[track_caller]
fn races(body: &str, blocks: u32, threads: u32) -> Vec<Missing> {
    let missing = |cause| match cause {
        Cause::DataRace { missing, .. } => missing,
        other => panic!("{other:?}"),
    };
    let mut all: Vec<_> = causes(body, blocks, threads).into_iter().map(missing).collect();
    all.dedup();
    all
}

/// Block 0 writes and sets a flag, for which block 1 waits before it reads.
fn message(release: &str, acquire: &str) -> Vec<Missing> {
    let body = format!(
        "setp.ne.u32 %p1, %r0, 0; setp.eq.u32 %p2, %r2, 0; @%p1 bra R;
        st.global.u32 [%own+64], %r8; {release} @%p2 st.volatile.global.u32 [%out], 1; ret;
        R: @!%p2 bra G; W: ld.volatile.global.u32 %r3, [%out]; setp.eq.u32 %p3, %r3, 0; @%p3 bra W;
        G: {acquire} ld.global.u32 %r3, [%own+-192];"
    );
    races(&body, 2, 64)
}

#[test]
fn a_report_says_what_would_order_the_accesses() {
    let exchange = |by| format!("st.shared.u32 [%r9], %r8; xor.b32 %r9, %r9, {by}; ld.shared.u32 %r3, [%r9];");
    assert_eq!(races(&exchange(4), 1, 64), [Missing::WarpBarrier]);
    assert_eq!(races(&exchange(128), 1, 64), [Missing::BlockBarrier]);
    assert_eq!(races(&exchange(4).replace(".shared", ".volatile.shared"), 1, 64), [Missing::Lockstep]);
    assert_eq!(races("st.global.u32 [%out], %r8;", 2, 1), [Missing::KernelBoundary]);
    assert_eq!(races("red.cta.global.add.u32 [%out], 1;", 2, 1), [Missing::WiderScope]);
    assert_eq!(message("bar.sync 0;", "membar.gl; bar.sync 0;"), [Missing::Fence]);
    assert_eq!(message("bar.sync 0; membar.cta;", "membar.cta; bar.sync 0;"), [Missing::WiderScope]);
    assert_eq!(message("bar.sync 0; membar.gl;", "bar.sync 0;"), [Missing::Acquire]);
}

#[test]
fn a_fence_may_be_on_either_side_of_a_barrier() {
    assert_eq!(message("bar.sync 0; membar.gl;", "membar.gl; bar.sync 0;"), []);
    assert_eq!(message("membar.gl; bar.sync 0;", "bar.sync 0; membar.gl;"), []);
    assert_eq!(message("@%p2 membar.gl; bar.sync 0;", "membar.gl; bar.sync 0;"), [Missing::Fence]);
}

#[test]
fn equal_stores_are_fine_and_so_is_reading_ones_own() {
    assert_eq!(races("st.global.u32 [%out], 7; ld.global.u32 %r3, [%out];", 64, 256), []);
    let some_store = "setp.ge.u32 %p1, %r2, 40; @%p1 st.shared.u32 [tile], 7; ld.shared.u32 %r3, [tile];";
    assert_eq!(races(some_store, 1, 64), [Missing::BlockBarrier]);
}

#[test]
fn the_last_to_take_a_ticket_may_reset_it_and_no_other() {
    let reset = |ticket| {
        format!("atom.global.add.u32 %r3, [%out], 1; setp.eq.u32 %p1, %r3, {ticket}; @%p1 st.global.u32 [%out], 999;")
    };
    assert_eq!(races(&reset(199), 200, 1), []);
    assert!(!races(&reset(3), 200, 1).is_empty());
    assert!(!races("red.shared.add.u32 [tile], 1; ld.shared.u32 %r3, [tile];", 1, 64).is_empty());
}

#[test]
fn a_retry_loop_may_start_from_a_plain_load() {
    let body = "ld.global.u32 %r3, [%out]; A: mov.u32 %r4, %r3; add.u32 %r5, %r4, 1;
        atom.global.cas.b32 %r3, [%out], %r4, %r5; setp.ne.u32 %p1, %r3, %r4; @%p1 bra A;";
    assert_eq!(races(body, 4, 40), []);
}

#[test]
fn neighbouring_bytes_do_not_race() {
    assert_eq!(races("cvt.u64.u32 %d1, %t; add.u64 %d1, %d1, %out; st.global.u8 [%d1], %r8;", 5, 33), []);
}

#[test]
fn a_copy_is_in_use_until_it_is_waited_for() {
    let copy = |then: &str| {
        let body = format!(
            "cp.async.ca.shared.global [%r9], [%own], 4; cp.async.commit_group; {then} xor.b32 %r9, %r9, 128; ld.shared.u32 %r3, [%r9];"
        );
        causes(&body, 1, 64)
    };
    assert_eq!(copy("cp.async.wait_group 0; bar.sync 0;"), []);
    assert!(matches!(copy("cp.async.wait_group 1; bar.sync 0;")[..], [Cause::AsyncHazard { .. }]));
    assert!(matches!(copy("st.global.u32 [%own], 1; cp.async.wait_all; bar.sync 0;")[..], [Cause::AsyncHazard { .. }]));
    assert!(matches!(copy("bar.sync 0; cp.async.wait_all;")[..], [Cause::DataRace { .. }]));
}

#[test]
fn an_mbarrier_orders_a_bulk_copy_for_those_who_wait() {
    let start = "setp.eq.u32 %p1, %r2, 0; @%p1 mbarrier.init.shared.b64 [gate], 1; bar.sync 0;
        @%p1 mbarrier.arrive.expect_tx.shared.b64 _, [gate], 1024;
        @%p1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%out], 1024, [gate];";
    let wait = "W: mbarrier.try_wait.parity.shared.b64 %p2, [gate], 0; @!%p2 bra W;";
    assert_eq!(causes(&format!("{start} {wait} ld.shared.u32 %r3, [%r9];"), 2, 256), []);
    let unawaited = causes(&format!("{start} bar.sync 0; ld.shared.u32 %r3, [%r9];"), 2, 256);
    assert!(matches!(unawaited[..], [Cause::AsyncHazard { .. }]), "{unawaited:?}");
}

#[test]
fn only_aligned_unnamed_barriers_must_be_the_same_for_all() {
    let apart = |split: u32, barrier: &str, after: &str| {
        causes(
            &format!(
                "setp.lt.u32 %p1, %r2, {split}; @%p1 bra A; {barrier} {after} ret; A: {barrier} st.global.u32 [%own], 1;"
            ),
            1,
            64,
        )
    };
    let store = "st.global.u32 [%own], 2;";
    assert!(matches!(apart(32, "bar.sync 0;", store)[..], [Cause::BarrierDivergence { .. }]));
    assert!(matches!(apart(16, "bar.sync 1, 64;", store)[..], [Cause::BarrierDivergence { .. }]));
    assert_eq!(apart(32, "bar.sync 1, 64;", store), []);
    assert_eq!(apart(16, "barrier.sync 0;", store), []);
    assert_eq!(apart(32, "bar.sync 0;", ""), []);
}

#[test]
fn a_mask_must_name_the_lanes_that_come() {
    assert_eq!(causes("bar.warp.sync 0xFFFF;", 1, 32), [Cause::WarpMask(MaskMistake::OwnLaneMissing { mask: 0xFFFF })]);
    let half = "setp.lt.u32 %p1, %r2, 16; @%p1 bar.warp.sync -1;";
    assert_eq!(
        causes(&format!("{half} bar.sync 0;"), 1, 32),
        [Cause::WarpMask(MaskMistake::NeverArrive { mask: !0, absent: 0xFFFF_0000 })]
    );
    assert_eq!(causes(half, 1, 32), []);
}

#[test]
fn a_deadlock_says_who_waits_for_what() {
    let awaited = |body: &str, blocks| {
        let outcome = bench(None).launch(&kernel(DECLARATIONS, body), blocks, 64).unwrap();
        assert_eq!(outcome.failure, Some(DriverError(719)));
        let [host::Fault { cause: Cause::Deadlock { groups }, .. }] = &outcome.faults[..] else {
            panic!("{outcome:?}")
        };
        groups.iter().map(|group| (group.awaits, group.count)).collect::<Vec<_>>()
    };
    let barrier = |id| Awaited::Barrier { id, threads: None };
    assert_eq!(awaited("shr.u32 %r3, %r2, 5; bar.sync %r3;", 1), [(barrier(0), 32), (barrier(1), 32)]);
    let spin = "setp.ne.u32 %p1, %r2, 0; @%p1 bra A; W: atom.global.cas.b32 %r3, [%out], 0, 1; setp.ne.u32 %p2, %r3, 0; @%p2 bra W; A: bar.sync 0;";
    assert_eq!(awaited(spin, 5), [(Awaited::Memory, 4), (barrier(0), 4 * 63)]);
    let phase = "mbarrier.init.shared.b64 [gate], 1; bar.sync 0; W: mbarrier.try_wait.parity.shared.b64 %p2, [gate], 0; @!%p2 bra W;";
    assert_eq!(awaited(phase, 1), [(Awaited::Phase, 64)]);
}

#[test]
fn a_wait_that_gives_up_is_no_deadlock() {
    let body = "mov.u32 %r4, 0; W: ld.volatile.global.u32 %r3, [%out]; add.u32 %r4, %r4, 1; add.u32 %r3, %r3, %r4; setp.lt.u32 %p1, %r3, 3000; @%p1 bra W;";
    assert_eq!(causes(body, 2, 1), []);
}

#[test]
fn a_seed_replays_its_schedule_and_others_differ() {
    let tickets = |seed| {
        let bench = bench(Some(seed));
        bench.launch(&kernel("", "atom.global.add.u32 %r3, [%out], 1; st.global.u32 [%own+4], %r3;"), 6, 256).unwrap();
        bench.words()
    };
    assert_eq!(tickets(1), tickets(1));
    assert!((2..6).all(|seed| tickets(seed) != tickets(1)));
}

#[test]
fn views_of_dynamic_shared_memory_may_be_reused_in_turn() {
    let aliases = |body: &str, size| {
        let text = kernel(".extern .shared .align 4 .b8 a[]; .extern .shared .align 4 .b8 b[];", body);
        let geometry = Geometry { grid: [1; 3], block: [1; 3], dynamic_shared: size, ..Geometry::default() };
        let alias = |fault: host::Fault| match fault.cause {
            Cause::SharedAlias(alias) => (alias.read.is_some(), alias.overlap[0].clone(), alias.unused.len()),
            other => panic!("{other:?}"),
        };
        bench(None)
            .launch_as(&text, geometry, &Work::default())
            .unwrap()
            .faults
            .into_iter()
            .map(alias)
            .collect::<Vec<_>>()
    };
    let (a, b) = ("st.shared.u32 [a], 1;", "st.shared.u32 [b], 2;");
    assert_eq!(aliases(&format!("{a} {b} ld.shared.u32 %r3, [a];"), 8), [(true, 0..4, 1)]);
    assert_eq!(aliases(&format!("{a} ld.shared.u32 %r3, [a]; {b} ld.shared.u32 %r3, [b];"), 8), []);
    assert_eq!(aliases(&format!("{a} st.shared.u32 [a], 2;"), 8), [(false, 0..4, 1)]);
    assert_eq!(aliases(&format!("{a} st.shared.u32 [a], 2;"), 4), []);
    assert_eq!(aliases(&format!("{a} setp.eq.u32 %p1, %t, 0; @%p1 st.shared.u32 [a], 2;"), 8), []);
}

#[test]
fn unordered_work_conflicts_only_on_the_bytes_that_it_touches() {
    let bench = bench(None);
    let launch = |id, body: &str, launches: &[u32], transfers: &[Footprint]| {
        let unordered = Unordered { launches: launches.into(), transfers: transfers.into(), may_be_listed: true };
        let geometry = Geometry { grid: [2, 1, 1], block: [64, 1, 1], ..Geometry::default() };
        let other = |fault: host::Fault| match fault.cause {
            Cause::StreamRace { other, .. } => other,
            other => panic!("{other:?}"),
        };
        bench
            .launch_as(&kernel("", body), geometry, &Work { id, unordered, ..Work::default() })
            .unwrap()
            .faults
            .into_iter()
            .map(other)
            .collect::<Vec<_>>()
    };
    let count = "red.global.add.u32 [%out+1000], 1;";
    assert_eq!(launch(1, &format!("st.global.u8 [%own], 1; {count}"), &[], &[]), [0; 0]);
    assert_eq!(launch(2, &format!("st.global.u8 [%own+1], 1; {count}"), &[1], &[]), [0; 0]);
    assert_eq!(launch(3, "ld.global.u8 %r3, [%own+1];", &[1, 2], &[]), [2]);
    let copy = |kind, words| Footprint { transfer: 4, kind, rows: bench.rows(words) };
    assert_eq!(
        launch(
            5,
            "ld.global.u32 %r3, [%own];",
            &[],
            &[copy(AccessKind::Read, 0..9), copy(AccessKind::Write, 128..200)]
        ),
        [0; 0]
    );
    assert_eq!(launch(6, "ld.global.u32 %r3, [%own];", &[], &[copy(AccessKind::Write, 127..200)]), [4]);
}

#[test]
fn blocks_that_signal_may_work_in_place() {
    // Each block reads the other's word. Block 0 writes its own after block 1's signal, and block 1 at once.
    let in_place = |early: &str| {
        let body = format!(
            "xor.b64 %d1, %own, 4; ld.global.u32 %r3, [%d1]; setp.eq.u32 %p1, %r0, 0; @%p1 bra W;
            st.relaxed.gpu.global.u32 [%out+64], 1; st.global.u32 [%own], {early}; ret;
            W: ld.relaxed.gpu.global.u32 %r4, [%out+64]; setp.eq.u32 %p2, %r4, 0; @%p2 bra W; st.global.u32 [%own], 5;"
        );
        races(&body, 2, 1)
    };
    assert_eq!(in_place("0"), []);
    assert_eq!(in_place("1").len(), 1);
}

#[test]
fn stores_to_a_spare_slot_race_only_if_it_is_read() {
    let then = |rest: &str| races(&format!("st.shared.u32 [tile], %r8; bar.sync 0; {rest}"), 1, 32);
    assert_eq!(then("ld.shared.u32 %r3, [tile+4];"), []);
    assert_eq!(then("st.shared.u32 [tile], 0; bar.sync 0; ld.shared.u32 %r3, [tile];"), []);
    assert_eq!(then("ld.shared.u8 %r3, [tile+3];"), [Missing::WarpBarrier]);
}

#[test]
fn a_load_that_was_lifted_out_of_its_condition_does_not_race() {
    let lifted =
        "setp.eq.u32 %p1, %t, 0; @%p1 st.shared.u32 [tile], 1; ld.shared.u32 %r3, [tile]; selp.u32 %r4, %r3, 0, %p1;";
    assert_eq!(races(&format!("{lifted} st.global.u32 [%own], %r4;"), 1, 32), []);
    assert_eq!(races(&format!("{lifted} st.global.u32 [%own], %r3;"), 1, 32), [Missing::WarpBarrier]);
}

#[test]
fn dropped_history_is_owned_up_to() {
    let run = |reads: u32| {
        let body = format!(
            "st.local.u64 [own], %own; ld.local.u64 %d1, [own]; mov.u32 %r4, 0;
            A: ld.u32 %r3, [%d1]; add.u32 %r4, %r4, 1; setp.lt.u32 %p1, %r4, {reads}; @%p1 bra A; st.u32 [%d1], 1;"
        );
        bench(None).launch(&kernel("", &format!(".local .b64 own; {body}")), 1, 32).unwrap().has_dropped_history
    };
    assert_eq!([run(10), run(5000)], [false, true]);
}
