//! `cvt` between any two types, and its packing forms.

use crate::form::{Form, all};

const INTEGERS: [&str; 8] = ["u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64"];
const FLOATS: [&str; 4] = ["f16", "bf16", "f32", "f64"];

pub fn forms() -> Vec<Form> {
    let types = || INTEGERS.into_iter().chain(FLOATS);
    let pairs = types().flat_map(|to| types().map(move |from| (to, from)));
    let mut patterns: Vec<String> =
        pairs.filter_map(|(to, from)| Some(format!("cvt{}.{to}.{from} >0, <1", modifiers(to, from)?))).collect();
    let others = [
        "cvt.(rn/rz)(.relu(.satfinite/)/.satfinite).(f16/bf16).f32 >0, <1",
        "cvt.(rn/rz)(.relu/)(.satfinite/).(f16x2/bf16x2).f32 >0, <1, <1",
        "cvt.(rna(.satfinite/)/(rn/rz)(.relu/)).tf32.f32 >0, <1",
        "cvt.rn.satfinite(.relu/).(e4m3x2/e5m2x2).(f32 >0, <1, <1/f16x2 >0, <1)",
        "cvt.rn(.relu/).f16x2.(e4m3x2/e5m2x2) >0, <b16",
        "cvt.pack.sat.((u16/s16).s32 >b32, <s32, <s32/(u8/s8/u4/s4/u2/s2).s32.b32 >b32, <s32, <s32, <b32)",
        // Registers may be wider than their types.
        "cvt.(u8/s8/u16/s16/u32/s32).(s8/u16/s32) >b64, <b64",
        "cvt.rzi.(u8/s8/u16/s16/u32/s32).f32 >b64, <1",
        "cvt.(u8/s8).(u8/s8) >b16, <b16",
    ];
    patterns.extend(others.map(String::from));
    all(&patterns)
}

/// The pattern of all that may stand before the types.
fn modifiers(to: &str, from: &str) -> Option<String> {
    let (nearest, whole) = ("(.rn/.rz/.rm/.rp)", "(.rni/.rzi/.rmi/.rpi)");
    let bits = |ty: &str| ty.trim_start_matches(char::is_alphabetic).parse::<u32>().unwrap_or_default();
    let has = |ty| to == ty || from == ty;
    let round = match (FLOATS.contains(&to), FLOATS.contains(&from)) {
        (false, false) => {
            let fits = if to[..1] == from[..1] { bits(to) >= bits(from) } else { to < "u" && bits(to) > bits(from) };
            return Some(if fits { "" } else { "(.sat/)" }.to_owned());
        }
        _ if has("bf16") && (has("u8") || has("s8")) => return None,
        (false, true) => whole.to_owned(),
        (true, true) if to == from => format!("({whole}/)"),
        (true, true) if bits(to) >= bits(from) && has("bf16") => format!("({nearest}/)"),
        (true, true) if bits(to) > bits(from) => String::new(),
        (true, _) => nearest.to_owned(),
    };
    Some(round + if has("f32") { "(.ftz/)" } else { "" } + if has("bf16") { "" } else { "(.sat/)" })
}
