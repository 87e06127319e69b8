//! What each instruction does (PTX ISA, "Instructions"), one file for each family.

mod atomic;
mod barrier;
mod bits;
pub mod builtin;
mod bulk;
pub mod cluster;
mod compare;
mod convert;
mod copy;
mod device_runtime;
mod double;
mod float;
mod fp8;
pub mod globalized;
mod half;
mod integer;
mod lanewise;
#[cfg(test)]
mod manual;
mod marks;
mod matrix;
mod mbarrier;
pub mod memory;
mod moves;
mod printf;
mod runs;
pub mod special;
mod stack;
mod texture;
mod video;
mod warp;

pub use bits::{insert, shift_right};
pub use compare::select;
pub use convert::resize;
use definedness::Rule;
pub use float::floating;
pub use integer::add;
pub use moves::copy;
use ptx::{Instruction, Mnemonic, Opcode, Type};
pub use stack::ALLOCA_BYTES;

use crate::code::Handler;
use crate::lower::{Lowering, Result, unsupported};

type Family = fn(&mut Lowering, &Instruction) -> Result;

/// Lowers any instruction but a branch, call or return.
pub fn lower(lowering: &mut Lowering, instruction: &Instruction) -> Result {
    let mnemonic = &*instruction.mnemonic;
    let Some((family, known)) = family(mnemonic) else { return unsupported("the instruction is not implemented") };
    let is_known = |modifier: &str| {
        known
            .split_ascii_whitespace()
            .any(|word| word.strip_suffix('*').map_or(word == modifier, |prefix| modifier.starts_with(prefix)))
    };
    match mnemonic.modifiers.iter().find(|modifier| !is_known(modifier)) {
        Some(modifier) => unsupported(format!("`.{modifier}` is not implemented for this instruction")),
        None => lowering.with_purity(is_arithmetic(mnemonic.opcode), |lowering| family(lowering, instruction)),
    }
}

/// The common instructions that only compute.
fn is_arithmetic(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Mov | Cvt | Cvta | Add | Sub | Mul | Mad | Fma | Div | Rem | Neg | Min | Max | And | Or | Xor | Not | Shl | Shr
    )
}

/// The code for an instruction, and every modifier that this code honours or that changes no result.
fn family(mnemonic: &Mnemonic) -> Option<(Family, &'static str)> {
    use Opcode::*;
    let is_float = mnemonic.ty().is_some_and(Type::is_float);
    let is_half = is_float && !matches!(mnemonic.ty(), Some(Type::F32 | Type::F64));
    Some(match mnemonic.opcode {
        Add | Sub | Mul | Fma | Neg | Abs | Min | Max | Ex2 | Tanh if is_half => {
            (float::lower, "rn ftz sat relu oob approx NaN xorsign abs")
        }
        Add | Sub | Mul | Mad | Fma | Div | Neg | Abs | Min | Max | Rcp | Sqrt | Rsqrt | Sin | Cos | Lg2 | Ex2
        | Tanh | Copysign
            if is_float =>
        {
            (float::lower, "rn rz rm rp ftz sat approx full NaN xorsign abs")
        }
        Add | Addc | Sub | Subc | Mul | Mad | Madc | Mul24 | Mad24 | Div | Rem | Neg | Abs | Min | Max | Sad | Dp2a
        | Dp4a => (integer::lower, "lo hi wide cc sat relu"),
        Lop3 => (bits::lower_lookup, "and or"),
        And | Or | Xor | Not | Cnot | Shl | Shr | Shf | Popc | Clz | Brev | Bfind | Bfe | Bfi | Bmsk | Szext | Fns
        | Prmt => (bits::lower, "l r clamp wrap shiftamt f4e b4e rc8 ecl ecr rc16"),
        Setp | Set | Selp | Slct | Testp => (
            compare::lower,
            "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor ftz \
             finite infinite number notanumber normal subnormal",
        ),
        Cvt if mnemonic.has("pack") => (convert::lower_pack, "pack sat u2 s2 u4 s4"),
        Cvt if fp8::Quarter::of(mnemonic).is_some() => (fp8::lower, "rn satfinite relu e4m3x2 e5m2x2"),
        Cvt => (convert::lower, "rn rz rm rp rna rni rzi rmi rpi ftz sat relu satfinite"),
        Mov | Cvta | Isspacep => (moves::lower, "to shared::cluster"),
        Mapa | Getctarank => (cluster::address, "shared::cluster"),
        St | Red if mnemonic.has("async") => (
            cluster::asynchronous,
            "async weak relaxed cluster shared::cluster mbarrier::complete_tx::bytes and or xor add inc dec min max",
        ),
        Ld | Ldu | St => (
            memory::lower,
            "weak volatile relaxed acquire release mmio cta cluster gpu sys nc ca cg cs lu cv wb wt L1::* L2::* shared::cluster",
        ),
        Atom | Red => (
            atomic::lower,
            "relaxed acquire release acq_rel cta cluster gpu sys and or xor cas exch add inc dec min max noftz L2::* shared::cluster",
        ),
        Cp if mnemonic.has("bulk") => (
            bulk::lower,
            "async bulk bulk_group commit_group wait_group read mbarrier::complete_tx::bytes multicast::cluster prefetch \
             L2 L2::* shared::cluster tensor 1d 2d 3d 4d 5d tile im2col im2col_no_offs reduce and or xor add inc dec \
             min max noftz",
        ),
        Cp => (copy::lower, "async ca cg commit_group wait_group wait_all mbarrier arrive noinc L2::*"),
        Tensormap => (
            bulk::edit_map,
            "replace tile b1024 global_address rank box_dim global_dim global_stride element_stride elemtype \
             interleave_layout swizzle_mode fill_mode cp_fenceproxy tensormap::generic release cta cluster gpu sys sync \
             aligned",
        ),
        Mbarrier => (
            mbarrier::lower,
            "init inval arrive arrive_drop expect_tx complete_tx noComplete test_wait try_wait parity pending_count \
             relaxed acquire release cta cluster shared::cluster",
        ),
        Ldmatrix | Stmatrix | Movmatrix => (matrix::lower, "sync aligned m8n8 x1 x2 x4 trans"),
        Mma | Wmma | Wgmma => (
            matrix::lower,
            "sync aligned m8n* m16n* m32n* m64n* row col rn rz rm rp satfinite b1 s4 u4 e4m3 e5m2 and xor popc sp \
             sp::ordered_metadata load store mma a b c d mma_async fence commit_group wait_group",
        ),
        Shfl | Vote | Match | Redux | Elect | Activemask => {
            (warp::lower, "sync up down bfly idx all any uni ballot add min max and or xor")
        }
        Bar | Barrier if mnemonic.has("warp") => (warp::lower, "warp sync"),
        Barrier if mnemonic.has("cluster") => (cluster::barrier, "cluster arrive wait release relaxed acquire aligned"),
        Bar | Barrier => (barrier::lower, "cta sync arrive red popc and or aligned"),
        Membar | Fence => (barrier::fence, "*"),
        Nanosleep => (barrier::sleep, ""),
        Createpolicy => (moves::cache_policy, "*"),
        Prefetch | Prefetchu | Applypriority | Discard | Griddepcontrol | Pmevent | Setmaxnreg => (|_, _| Ok(()), "*"),
        Alloca | Stacksave | Stackrestore => (stack::lower, ""),
        opcode if opcode.video_parts().is_some() => (video::lower, video::MODIFIERS),
        opcode if opcode.is_texture() => (texture::family(mnemonic)?, texture::MODIFIERS),
        _ => return None,
    })
}

/// The instruction's first type.
fn type_of(instruction: &Instruction) -> Result<Type> {
    instruction.mnemonic.ty().map_or_else(|| unsupported("its type is missing or not implemented"), Ok)
}

fn wrong_type<T>() -> Result<T> {
    unsupported("it is not implemented for this type")
}

/// Lowers an instruction with one destination and sources of these types.
fn simple(lowering: &mut Lowering, instruction: &Instruction, run: Handler, result: Type, sources: &[Type]) -> Result {
    let Some((destination, operands)) = instruction.operands.split_first() else {
        return unsupported("it has no operands");
    };
    let ins = lowering.inputs(operands, sources)?;
    let out = lowering.output(destination, result)?;
    lowering.emit(run.by(Rule::of(instruction)), &ins, &[out]);
    Ok(())
}

/// Evaluates `$body` with `$T` as the Rust type of a 16-, 32- or 64-bit integer type.
macro_rules! with_integer {
    ($ty:expr, $T:ident => $body:expr) => {
        $crate::ops::with_integer!(@ $ty, $T => $body;
            B16 | U16: u16, S16: i16, B32 | U32: u32, S32: i32, B64 | U64: u64, S64: i64)
    };
    (@ $ty:expr, $T:ident => $body:expr; $($($name:ident)|+: $rust:ty),*) => {
        match $ty {
            $($(ptx::Type::$name)|+ => {
                type $T = $rust;
                $body
            })*
            _ => return $crate::ops::wrong_type(),
        }
    };
}
use with_integer;

/// Evaluates `$body` with `$T` as `u64` if `$wide` holds, and else as `u32`.
macro_rules! with_width {
    ($wide:expr, $T:ident => $body:expr) => {
        if $wide {
            type $T = u64;
            $body
        } else {
            type $T = u32;
            $body
        }
    };
}
use with_width;
