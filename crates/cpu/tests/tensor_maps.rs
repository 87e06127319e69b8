//! Tensor copies that hardware refuses, each of which ends its launch.

mod common;

use common::{Bench, kernel};
use host::tensor::TensorMap;
use host::{Cause, Checks};

const DECLARATIONS: &str = ".shared .align 128 .b8 tile[256]; .shared .align 128 .b8 draft[128];";

/// The reason for which a store through a map of 8 rows of 16 words is refused, or nothing.
fn refusal(copy: &str, change: impl Fn(&mut TensorMap)) -> String {
    let bench = Bench::new(Checks::MEMORY, None);
    let mut map = TensorMap { address: bench.out + 1024, last_dimension: 1, element: 2, ..TensorMap::default() };
    (map.sizes, map.strides, map.box_sizes, map.steps) = ([16, 8, 0, 0, 0], [64, 0, 0, 0], [8, 8, 0, 0, 0], [1; 5]);
    change(&mut map);
    bench.upload(0, &map.to_bytes().as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect::<Vec<_>>());
    let body = format!("cvta.shared.u64 %d0, draft; cp.async.bulk.tensor.{copy}, [tile];");
    let outcome = bench.launch(&kernel(DECLARATIONS, &body), 1, 1).unwrap();
    assert_eq!(outcome.failure.is_some(), !outcome.faults.is_empty());
    match outcome.faults.first().map(|fault| &fault.cause) {
        Some(Cause::BadTensorMap(reason)) => reason.clone(),
        Some(other) => panic!("{other:?}"),
        None => String::new(),
    }
}

#[test]
fn a_refused_copy_names_its_reason() {
    let at = |place: &str| format!("2d.global.shared::cta.bulk_group [{place}]");
    assert_eq!(refusal(&at("%out, {12, 4}"), |_| ()), "");
    for (reason, wanted) in [
        (refusal(&at("%out, {3, 0}"), |_| ()), "starts at byte 12"),
        (refusal(&at("%out, {0, -1}"), |_| ()), "negative coordinate"),
        (refusal(&at("%d0, {0, 0}"), |_| ()), "in shared memory"),
        (refusal(&at("%out, {0, 0}"), |map| map.last_dimension = 2), "has 3 dimensions"),
        (refusal(&at("%out, {0, 0}"), |map| map.strides[0] = 40), "is 40 bytes"),
        (refusal(&at("%out, {0, 0}"), |map| map.is_im2col = 1), "im2col mode"),
    ] {
        assert!(reason.contains(wanted), "{wanted:?} is not in {reason:?}");
    }
}
