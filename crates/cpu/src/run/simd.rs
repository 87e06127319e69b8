//! Compiles hot code for the best instructions that this processor has.
//!
//! The code that is passed in, and everything hot inside it, must be `#[inline(always)]`, or it keeps the
//! baseline's instructions. Iterator adaptors such as `fold` are often not inlined, so hot loops are `for` loops.

use super::Cx;
use crate::code::{Handler, Op};

#[inline(always)]
pub fn handler(body: impl Fn(&mut Cx, &Op) + Send + Sync + 'static) -> Handler {
    #[cfg(target_arch = "x86_64")]
    if *avx2::PRESENT {
        // SAFETY: the processor has every feature that the function enables.
        return unsafe { avx2::handler(body) };
    }
    Handler::new(body)
}

/// For code that many handlers share. Inlining it into each would only fill the instruction cache.
#[inline(always)]
pub fn run<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if *avx2::PRESENT {
        // SAFETY: the processor has every feature that the function enables.
        return unsafe { avx2::run(body) };
    }
    baseline(body)
}

#[inline(never)]
fn baseline<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::is_x86_feature_detected as has;
    use std::sync::LazyLock;

    use super::{Cx, Handler, Op};

    pub static PRESENT: LazyLock<bool> = LazyLock::new(|| {
        has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt")
    });

    /// A closure inherits the features of the function that makes it.
    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
    pub fn handler(body: impl Fn(&mut Cx, &Op) + Send + Sync + 'static) -> Handler {
        Handler::new(move |cx, op| body(cx, op))
    }

    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
    #[inline(never)]
    pub fn run<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
}

/// A bit for each lane of a warp for which something holds. Compilers make slow code of the plain loop.
#[inline(always)]
pub fn ballot(holds: impl Fn(usize) -> bool) -> u32 {
    let mut bytes = [0u8; 32];
    for (lane, byte) in bytes.iter_mut().enumerate() {
        *byte = u8::from(holds(lane)).wrapping_neg();
    }
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_movemask_epi8};
        let [low, high]: [__m128i; 2] = bytemuck::cast(bytes);
        // SAFETY: every x86-64 processor has SSE2.
        unsafe { (_mm_movemask_epi8(low) | _mm_movemask_epi8(high) << 16) as u32 }
    }
    #[cfg(not(target_arch = "x86_64"))]
    (0..32).fold(0, |all, lane| all | u32::from(bytes[lane] & 1) << lane)
}

/// A handler whose body works on vectors of lanes.
macro_rules! vectorized {
    (|$cx:ident, $op:ident| $body:expr) => {
        $crate::run::simd::handler(
            #[inline(always)]
            move |$cx, $op| $body,
        )
    };
}
pub(crate) use vectorized;

/// Evaluates an expression out of line, with SIMD.
macro_rules! shared {
    ($body:expr) => {
        $crate::run::simd::run(
            #[inline(always)]
            move || $body,
        )
    };
}
pub(crate) use shared;
