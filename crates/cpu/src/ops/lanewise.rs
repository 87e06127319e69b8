//! Turns a function of one lane into a handler for a gang.
//!
//! Common instructions get a vectorised loop of their own. Rare ones share [`scalar`], which keeps the code small.

use crate::code::{Class, Handler, Op};
use crate::run::simd::vectorized;
use crate::run::{Affine, Cx, LANES, Raw, lanes, warps};

/// A type that an instruction computes with.
pub trait Lane: Copy + Send + Sync + 'static {
    type Raw: Raw;
    fn get(raw: Self::Raw) -> Self;
    /// Signed values are extended to fill the lane.
    fn put(self) -> Self::Raw;

    #[inline(always)]
    fn from_lane(bits: u64) -> Self {
        Self::get(Self::Raw::truncate(bits))
    }
}

macro_rules! lane {
    ($($ty:ty: $raw:ty, |$r:ident| $get:expr, |$v:ident| $put:expr;)*) => {$(
        impl Lane for $ty {
            type Raw = $raw;

            #[inline(always)]
            fn get($r: $raw) -> $ty {
                $get
            }

            #[inline(always)]
            fn put(self) -> $raw {
                let $v = self;
                $put
            }
        }
    )*};
}

lane! {
    u8: u32, |raw| raw as u8, |value| value.into();
    i8: u32, |raw| raw as i8, |value| value as u32;
    u16: u32, |raw| raw as u16, |value| value.into();
    i16: u32, |raw| raw as i16, |value| value as u32;
    u32: u32, |raw| raw, |value| value;
    i32: u32, |raw| raw as i32, |value| value as u32;
    u64: u64, |raw| raw, |value| value;
    i64: u64, |raw| raw as i64, |value| value as u64;
    f32: u32, |raw| f32::from_bits(raw), |value| value.to_bits();
    f64: u64, |raw| f64::from_bits(raw), |value| value.to_bits();
}

/// Defines a plain and an affine-aware handler for functions of some number of inputs. The `shape` of the latter
/// gives the result for inputs that are all affine but not all uniform, where that result is affine too.
macro_rules! arity {
    ($plain:ident, $shaped:ident: $($T:ident $x:ident $index:literal),*) => {
        #[inline(always)]
        pub fn $plain<$($T: Lane,)* D: Lane>(f: impl Fn($($T),*) -> D + Send + Sync + 'static) -> Handler {
            $shaped(|$($x),*| { $(let _: Affine = $x;)* None }, f)
        }

        #[inline(always)]
        pub fn $shaped<$($T: Lane,)* D: Lane>(
            shape: impl Fn($(affine!($T)),*) -> Option<Affine> + Send + Sync + 'static,
            f: impl Fn($($T),*) -> D + Send + Sync + 'static,
        ) -> Handler {
            vectorized!(|cx, op| {
                let out = op.outs[0];
                if let ($(Some($x),)*) = ($(cx.registers.affine(op.ins[$index]),)*) {
                    let result = match 0 $(| $x.step | $x.jump)* {
                        0 => Some(Affine::uniform(f($($T::from_lane($x.base)),*).put().into())),
                        _ => shape($($x),*),
                    };
                    if let Some(result) = result {
                        return cx.write_affine::<D::Raw>(out, result);
                    }
                }
                $(let $x = cx.registers.rows::<$T::Raw>(op.ins[$index], $index);)*
                let rows = cx.begin::<D::Raw>(out, 0);
                for (warp, _) in warps(cx.mask) {
                    $(let $x = cx.registers.row::<$T::Raw>($x, warp);)*
                    let mut row = [D::Raw::default(); 32];
                    for lane in 0..32 {
                        row[lane] = f($($T::get($x[lane])),*).put();
                    }
                    *cx.registers.row_mut(rows, warp) = row;
                }
                cx.commit::<D::Raw>(out, rows);
            })
        }
    };
}

macro_rules! affine {
    ($T:ident) => {
        Affine
    };
}

arity!(unary, unary_shaped: A a 0);
arity!(binary, binary_shaped: A a 0, B b 1);
arity!(ternary, ternary_shaped: A a 0, B b 1, C c 2);

/// The most inputs and outputs of a scalar operation.
pub const SCALAR_INPUTS: usize = 5;
pub type Inputs = [u64; SCALAR_INPUTS];

/// A handler for values of any class. Inputs are raw lanes, with stray bits above their type.
pub fn scalar(f: impl Fn(Inputs) -> u64 + Send + Sync + 'static) -> Handler {
    scalar_pair(move |inputs| [f(inputs), 0])
}

/// Like [`scalar`], for one or two outputs.
pub fn scalar_pair(f: impl Fn(Inputs) -> [u64; 2] + Send + Sync + 'static) -> Handler {
    Handler::new(move |cx, op| run_scalar(cx, op, &f))
}

fn run_scalar(cx: &mut Cx, op: &Op, f: &dyn Fn(Inputs) -> [u64; 2]) {
    let inputs = |cx: &Cx, lane| {
        std::array::from_fn(|index| op.ins.get(index).map_or(0, |&value| cx.registers.lane(value, lane)))
    };
    let is_uniform =
        op.ins.iter().all(|&value| value.class != Class::Predicate && cx.registers.uniform(value).is_some());
    if is_uniform || cx.mask.is_power_of_two() {
        let results = f(inputs(cx, cx.first_lane()));
        return op.outs.iter().zip(results).for_each(|(&out, bits)| cx.write_uniform(out, bits));
    }
    let mut results = [[0; LANES]; 2];
    for lane in lanes(cx.mask) {
        [results[0][lane], results[1][lane]] = f(inputs(cx, lane));
    }
    op.outs.iter().zip(&results).for_each(|(&out, values)| cx.write_lanes(out, values));
}

/// The value of a lane's low bits as an integer of type `ty`.
#[inline]
pub fn integer(bits: u64, ty: ptx::Type) -> i128 {
    let unused = 64 - ty.bits().min(64);
    if ty.is_signed() { i128::from((bits << unused) as i64 >> unused) } else { i128::from(bits << unused >> unused) }
}

/// The nearest value that an integer of type `ty` can hold.
pub fn saturate(value: i128, ty: ptx::Type) -> i128 {
    let bits = ty.bits().min(64);
    if ty.is_signed() { value.clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { value.clamp(0, (1 << bits) - 1) }
}

/// A narrow affine value as a wide one, unless it wraps somewhere across the gang.
#[inline(always)]
pub fn widen<T: Lane + Into<i64>>(affine: Affine) -> Option<Affine> {
    let extend = |bits: u64| i64::from(bits as i32) as u64;
    let base = T::from_lane(affine.base).into() as u64;
    let wide = Affine { base, step: extend(affine.step), jump: extend(affine.jump), ..affine };
    let ((least, greatest), fits) = (wide.range(), |value: i64| T::from_lane(value as u64).into() == value);
    (fits(least) && fits(greatest)).then_some(wide)
}
