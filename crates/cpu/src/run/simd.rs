//! Compiles each handler for the best instructions that this processor has.

use super::Cx;
use crate::code::{Handler, Op};

/// `body` and everything hot inside it must be `#[inline(always)]`, or it keeps the baseline's instructions.
#[inline(always)]
pub fn handler(body: impl Fn(&mut Cx, &Op) + Send + Sync + 'static) -> Handler {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        // SAFETY: the processor has every feature that `with_avx2` enables.
        return unsafe { with_avx2(body) };
    }
    Box::new(body)
}

#[cfg(target_arch = "x86_64")]
fn has_avx2() -> bool {
    use std::arch::is_x86_feature_detected as has;
    has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt")
}

/// A closure inherits the features of the function that makes it.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
#[expect(clippy::redundant_closure, reason = "the new closure is what carries the features")]
fn with_avx2(body: impl Fn(&mut Cx, &Op) + Send + Sync + 'static) -> Handler {
    Box::new(move |cx, op| body(cx, op))
}

/// A handler for an operation on one or two vectors of lanes.
macro_rules! vectorized {
    (|$cx:ident, $op:ident| $body:expr) => {
        $crate::run::simd::handler(
            #[inline(always)]
            move |$cx, $op| $body,
        )
    };
}
pub(crate) use vectorized;
