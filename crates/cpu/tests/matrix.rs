//! Matrix instructions in kernels that no compiler would write. `tests/programs` has their results.

mod common;

use common::{Bench, kernel};
use cpu::Error;
use host::{Cause, Checks};

const TILE: &str = ".shared .align 16 .b8 tile[512];";

/// Each lane fills a row of the tile, whose address it then has in `%r3`.
const FILL: &str = "mov.u32 %r3, tile; mad.lo.u32 %r3, %t, 16, %r3; st.shared.v4.u32 [%r3], {%t, %t, %t, %t};";

fn run(body: &str, seed: Option<u64>) -> Result<(Vec<Cause>, Vec<u32>), Error> {
    let bench = Bench::new(Checks::ALL, seed);
    let outcome = bench.launch(&kernel(TILE, &format!("{FILL} {body}")), 1, 32)?;
    Ok((outcome.faults.into_iter().map(|fault| fault.cause).collect(), bench.words()[..32].to_vec()))
}

#[test]
fn lanes_wait_for_one_that_is_late() {
    let body = "setp.ne.u32 %p0, %t, 0; @%p0 bra joined; mov.u32 %r4, 0;
        again: nanosleep.u32 1; add.u32 %r4, %r4, 1; setp.lt.u32 %p1, %r4, 100; @%p1 bra again;
        joined: ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r5}, [%r3]; st.global.u32 [%own], %r5;";
    for seed in [None, Some(1), Some(2)] {
        assert_eq!(run(body, seed).unwrap(), (vec![], (0..32).map(|lane| lane / 4).collect()));
    }
}

#[test]
fn lanes_that_never_meet_end_the_run() {
    let load = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r5}, [%r3];";
    let outcome = run(&format!("setp.lt.u32 %p0, %t, 16; @%p0 bra other; {load} ret; other: {load}"), None);
    assert!(matches!(outcome, Err(Error::Unsupported { .. })), "{outcome:?}");
}

#[test]
fn a_row_must_be_aligned() {
    let (causes, _) = run("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r5}, [%r3+8];", None).unwrap();
    assert_eq!(causes, [Cause::Misaligned]);
}

#[test]
fn what_is_not_implemented_is_named() {
    for instruction in [
        "mma.sp.sync.aligned.m16n8k32.row.col.f16.f16.f16.f16 {%r4, %r5}, {%t, %t, %t, %t}, {%t, %t, %t, %t}, {%t, %t}, %t, 2;",
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r4}, {%t}, {%t}, {%t};",
        "wgmma.mma_async.sync.aligned.m64n8k8.f32.f16.f16 {%r4, %r5, %r6, %r7}, %d0, %d0, 0, 1, 1, 0, 0;",
    ] {
        assert!(matches!(run(instruction, None), Err(Error::Unsupported { .. })), "{instruction}");
    }
}

#[test]
fn a_whole_warp_must_take_part() {
    let body = "setp.lt.u32 %p0, %t, 16; @%p0 ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r5}, [%r3]; bar.sync 0;";
    let (causes, _) = run(body, None).unwrap();
    assert!(matches!(causes[..], [Cause::WarpMask(_)]), "{causes:?}");
}
