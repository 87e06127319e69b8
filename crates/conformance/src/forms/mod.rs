//! The forms, by family. Their patterns follow the grammar in the PTX ISA, as far as `ptxas` takes it for `sm_90a`.

mod arithmetic;
mod atomic;
mod convert;
mod matrix;
mod tiles;
mod video;
mod warpgroup;

use crate::form::Form;
use crate::kernel::THREADS;

pub struct Family {
    pub name: &'static str,
    pub forms: fn() -> Vec<Form>,
    pub cases: usize,
    /// How many of its forms share a kernel.
    pub batch: usize,
}

pub const FAMILIES: &[Family] = &[
    by_lane("integers", arithmetic::integers, 2048),
    by_lane("carries", arithmetic::carries, 2048),
    by_lane("bits", arithmetic::bits, 2048),
    by_lane("floats", arithmetic::floats, 2048),
    by_lane("halves", arithmetic::halves, 2048),
    by_lane("contractions", arithmetic::contractions, 2048),
    by_lane("approximations", arithmetic::approximations, 2048),
    by_lane("conversions", convert::forms, 2048),
    by_lane("comparisons", arithmetic::comparisons, 1024),
    by_lane("scalar-video", video::scalar, 1024),
    by_lane("simd-video", video::simd, 1024),
    by_lane("atomics", atomic::forms, 2048),
    by_lane("warps", arithmetic::warps, 2048),
    by_block("matrix-moves", tiles::moves),
    by_block("dense-mma", matrix::dense),
    by_block("sparse-mma", matrix::sparse),
    by_block("wmma", tiles::products),
    by_block("dense-wgmma", warpgroup::dense),
    by_block("sparse-wgmma", warpgroup::sparse),
];

const fn by_lane(name: &'static str, forms: fn() -> Vec<Form>, cases: usize) -> Family {
    Family { name, forms, cases, batch: 48 }
}

const fn by_block(name: &'static str, forms: fn() -> Vec<Form>) -> Family {
    Family { name, forms, cases: THREADS, batch: 8 }
}
