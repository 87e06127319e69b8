//! PTX for targets after `sm_90a` runs until a thread reaches an instruction that is new.

mod common;

use common::{Bench, kernel};
use cpu::Error;
use host::Checks;

const TARGETS: [&str; 5] = ["sm_100a", "sm_100f", "sm_103a", "sm_110", "sm_120a"];

const DECLARATIONS: &str = r#"
    .shared .align 16 .b8 tile[512];
    .func (.reg .b32 twice) helper(.reg .b32 once) .abi_preserve 8 .abi_preserve_control 2 { add.u32 twice, once, once; ret; }
    .entry clustered() .reqntid 32 .reqnctapercluster 2 .blocksareclusters { .pragma "enable_smem_spilling"; ret; }"#;

const NEW: &[&str] = &[
    "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [tile], 32",
    "tcgen05.ld.sync.aligned.16x32bx2.x2.pack::16b.b32 {%r4, %r5}, [%r3+16], 8",
    "tcgen05.mma.cta_group::1.kind::f16.collector::a::fill [%r3], [%r4], %d1, %r5, {%r6, %r6, %r6, %r6}, %p1, 3",
    "tcgen05.cp.cta_group::1.64x128b.warpx2::02_13.b8x16.b6x16_p32 [%r3], %d1",
    "tcgen05.fence::before_thread_sync",
    "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [tile], [tile+16]",
    "clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {%r4, %r5, %r6, _}, %q",
    "st.bulk.weak.shared::cta [tile], 512, 0",
    "fma.rn.f32x2 %d1, %d2, %d3, %d4",
    "add.rn.f32.bf16 %r4, %h1, %r5",
    "fma.rn.f32.f16 %r4, %h1, %h2, %r5",
    "max.abs.f32 %r4, %r5, %r6, %r7",
    "redux.sync.max.f32 %r4, %r5, -1",
    "cvt.rs.f16x2.f32 %r4, %r5, %r6, %r7",
    "cvt.rs.satfinite.e4m3x4.f32 %r4, {%r5, %r6, %r7, %r8}, %r9",
    "cvt.rn.satfinite.e2m3x2.f32 %h1, %r5, %r6",
    "cvt.rn.bf16x2.ue8m0x2 %r4, %h1",
    "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%r4, %r5}, [tile]",
    "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [tile], {%r4}",
    "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0 \
     {%r4, %r5, %r6, %r7}, {%t, %t, %t, %t}, {%t, %t}, {%t, %t, %t, %t}, %r8, {0, 1}, %r9, {2, 3}",
];

/// The threads from `first` on reach the instruction.
fn run(target: &str, instruction: &str, first: u32) -> Result<Vec<u32>, Error> {
    let body = format!(
        ".reg .b128 %q; setp.lt.u32 %p0, %t, {first}; @%p0 bra old; {instruction};
         old: call (%r12), helper, (%t); st.global.u32 [%own], %r12;"
    );
    let text = kernel(DECLARATIONS, &body).replace("8.5\n.target sm_90", &format!("9.1\n.target {target}"));
    let bench = Bench::new(Checks::ALL, None);
    let outcome = bench.launch(&text, 1, 32)?;
    assert_eq!(outcome.faults, [], "{instruction}");
    Ok(bench.words()[..32].to_vec())
}

#[test]
fn a_new_instruction_that_no_thread_reaches_is_harmless() {
    for (instruction, target) in NEW.iter().zip(TARGETS.iter().cycle()) {
        let words = run(target, instruction, 32).unwrap_or_else(|error| panic!("{instruction}: {error}"));
        assert_eq!(words, (0..64).step_by(2).collect::<Vec<_>>(), "{instruction}");
    }
}

#[test]
fn a_new_instruction_is_named_when_a_thread_reaches_it() {
    for (new, target) in NEW.iter().zip(TARGETS.iter().cycle()) {
        match run(target, new, 0) {
            Err(Error::Unsupported { instruction, .. }) => {
                assert_eq!(instruction.split(' ').next(), new.split(' ').next())
            }
            other => panic!("{new}: {other:?}"),
        }
    }
}
