//! Arithmetic, logic and comparisons, and the operations across a warp.

use crate::form::{Form, all, expand};
use crate::tolerance::Tolerance::{self, Absolute, Logarithm, Relative, Sine, Ulps};
use crate::values::{Elements, Kind};

const INTEGER: &str = "(u16/s16/u32/s32/u64/s64)";
const BITS: &str = "(b16/b32/b64)";
const ROUND: &str = "(.rn/.rz/.rm/.rp)";
const UNARY: &str = ">0, <0";
const BINARY: &str = ">0, <0, <0";
const TERNARY: &str = ">0, <0, <0, <0";

pub fn integers() -> Vec<Form> {
    all(&[
        format!("(add/sub/mul.lo/mul.hi/div/rem/min/max).{INTEGER} {BINARY}"),
        format!("(mad.lo/mad.hi/sad).{INTEGER} {TERNARY}"),
        format!("((add/sub).sat.s32/(add/min/max).(u16x2/s16x2)/(min/max).relu.(s32/s16x2)) {BINARY}"),
        format!("mul24.(lo/hi).(u32/s32) {BINARY}"),
        format!("(mad24.(lo/hi).(u32/s32)/(mad/mad24).hi.sat.s32) {TERNARY}"),
        format!("(abs/neg).(s16/s32/s64) {UNARY}"),
        "mul.wide.((u16/s16) >b32/(u32/s32) >b64), <0, <0".into(),
        "mad.wide.((u16/s16) >b32, <0, <0, <b32/(u32/s32) >b64, <0, <0, <b64)".into(),
        format!("(dp4a/dp2a.lo/dp2a.hi).(u32/s32).(u32/s32) {TERNARY}"),
    ])
}

/// The flag comes from an addition or a subtraction, and is read by either.
pub fn carries() -> Vec<Form> {
    let ty = "(u32/s32/u64/s64)";
    let patterns = [
        format!("(add.cc/sub.cc/(addc/subc)(.cc/)).{ty} {BINARY}"),
        format!("(mad.(lo/hi).cc/madc.(lo/hi)(.cc/)).{ty} {TERNARY}"),
    ];
    let mut forms = Vec::new();
    for (before, after) in expand("(add/sub)").iter().flat_map(|before| [(before, "addc"), (before, "subc")]) {
        let (before, after) = (format!("{before}.cc.u32 >0, <0, <0;"), format!("{after}.u32 >0, <0, 0;"));
        forms.extend(all(&patterns).into_iter().map(|form| form.between(&before, &after)));
    }
    forms
}

pub fn bits() -> Vec<Form> {
    let mut patterns = vec![
        format!("(and/or/xor).(pred/{BITS}) {BINARY}"),
        format!("(not.pred/(not/cnot).{BITS}/brev.(b32/b64)) {UNARY}"),
        format!("(shl.{BITS}/shr.({BITS}/{INTEGER})) >0, <0, <u32"),
        format!("shf.(l/r).(clamp/wrap).b32 {TERNARY}"),
        "((popc/clz).(b32/b64)/bfind(.shiftamt/).(u32/s32/u64/s64)) >u32, <0".into(),
        "bfe.(u32/s32/u64/s64) >0, <0, (<u32, <u32/<lane, <lane)".into(),
        "bfi.(b32/b64) >0, <0, <0, (<u32, <u32/<lane, <lane)".into(),
        format!("(bmsk.(clamp/wrap).b32/szext.(clamp/wrap).(u32/s32)) {BINARY}"),
        "fns.b32 >0, <0, <lane, <s32".into(),
        format!("prmt.b32(/.f4e/.b4e/.rc8/.ecl/.ecr/.rc16) {TERNARY}"),
        "lop3.(and/or).b32 (>0/_)|>pred, <0, <0, <0, (0x80/0x96/0x40), <pred".into(),
        "mov.b32 (>0, {<b16, <b16}/{>b16, >b16}, <0)".into(),
        "mov.b64 (>0, {<b32, <b32}/{>b32, >b32}, <0/>0, {<b16, <b16, <b16, <b16}/{>b16, _, >b16, >b16}, <0)".into(),
    ];
    patterns.extend((0..256).map(|table| format!("lop3.b32 {TERNARY}, {table}")));
    all(&patterns)
}

pub fn floats() -> Vec<Form> {
    let (saturating, flushing) = ("((.ftz/)(.sat/).f32/.f64)", "((.ftz/).f32/.f64)");
    all(&[
        format!("(add/sub/mul)({ROUND}/){saturating} {BINARY}"),
        format!("(fma/mad){ROUND}{saturating} {TERNARY}"),
        format!("div{ROUND}{flushing} {BINARY}"),
        format!("((rcp/sqrt){ROUND}/abs/neg){flushing} {UNARY}"),
        format!("((min/max)((.ftz/)(.NaN/)(.xorsign.abs/).f32/.f64)/copysign.(f32/f64)) {BINARY}"),
        "testp.(finite/infinite/number/notanumber/normal/subnormal).(f32/f64) >pred, <0".into(),
    ])
}

pub fn halves() -> Vec<Form> {
    let (half, brain) = (".(f16/f16x2)", ".(bf16/bf16x2)");
    all(&[
        format!("(add/sub/mul)(.rn/)((.ftz/)(.sat/){half}/{brain}) {BINARY}"),
        format!(
            "fma.rn((.ftz/)(.sat/.relu/){half}/(.relu/){brain}/.oob((.sat/.relu/){half}/(.relu/){brain})) {TERNARY}"
        ),
        format!("(neg/abs)((.ftz/){half}/{brain}) {UNARY}"),
        format!("(min/max)((.ftz/)(.NaN/)(.xorsign.abs/){half}/(.NaN/)(.xorsign.abs/){brain}) {BINARY}"),
    ])
}

/// A product and a sum that name no rounding, which `ptxas` may fuse. `@` stands for the type.
pub fn contractions() -> Vec<Form> {
    let sums = [
        "(add/sub)@ >0, (p, <0/<0, p)",
        "(add/sub)@ >0, (p, q/q, p)",
        "add@ >0, p, p",
        "add.rn@ >0, p, <0",
        "add@ >0, p, <0; add@ >0, p, <0",
        "add@ >0, p, <0; add.rn@ >0, p, <0",
        "add@ >0, p, q; add.rn@ >0, p, <0",
        "add@ >0, p, q; add.rn@ >0, q, <0",
        "add@ >0, p, q; add@ >0, p, <0",
        "add@ >0, p, q; add@ >0, q, <0",
        "neg@ n, p; add@ >0, n, <0",
        "setp.gt@ g, <0, <0; @g bra over; st.volatile.shared.u32 [%tile], 0; over: add@ >0, p, <0",
    ];
    let mut forms = Vec::new();
    for (ty, bits) in [(".f32", 32), (".ftz.f32", 32), (".f64", 64), (".f16", 16), (".f16x2", 32), (".bf16x2", 32)] {
        let own = ty.rsplit('.').next().unwrap_or_default();
        let products =
            format!(".reg .pred g; .reg .b{bits} n, p, q; mul{ty} p, <{own}, <{own}; mul{ty} q, <{own}, <{own};");
        let sums = sums.iter().filter(|sum| !(sum.contains("setp") && ty.ends_with("x2")));
        let sums = sums.flat_map(|sum| expand(&sum.replace("@ ", &format!("{ty} "))));
        forms.extend(sums.map(|sum| Form::of(&sum).between(&products, "")));
    }
    for (product, sum) in [(".ftz", ""), ("", ".ftz"), (".sat", ""), ("", ".sat"), (".rn", "")] {
        forms.push(
            Form::of(&format!("add{sum}.f32 >0, p, <0"))
                .between(&format!(".reg .b32 p; mul{product}.f32 p, <f32, <f32;"), ""),
        );
    }
    // Which of two NaNs comes out depends on the order in which `ptxas` leaves the operands, so there are none.
    for kind in forms.iter_mut().flat_map(|form| &mut form.inputs) {
        if let Kind::Floats(format, count) = *kind {
            *kind = Kind::Elements(Elements::Fractions(format), count * format.bits());
        }
    }
    forms
}

pub fn approximations() -> Vec<Form> {
    let bounds: [(&str, Tolerance); 14] = [
        ("div.(approx/full)(.ftz/).f32 >0, <0, <0", Ulps(2)),
        ("rcp.approx(.ftz/).f32 >0, <0", Ulps(1)),
        ("sqrt.approx(.ftz/).f32 >0, <0", Relative(-23.0)),
        // The CPU engine rounds twice, and so uses up the ISA's error too.
        ("rsqrt.approx(.ftz/).f32 >0, <0", Relative(-22.9 + 1.0)),
        ("(sin/cos).approx(.ftz/).f32 >0, <0", Sine),
        ("lg2.approx(.ftz/).f32 >0, <0", Logarithm),
        ("ex2.approx(.ftz/).f32 >0, <0", Ulps(2)),
        ("tanh.approx.f32 >0, <0", Relative(-11.0)),
        ("tanh.approx.(f16/f16x2) >0, <0", Absolute(-10.987)),
        ("tanh.approx.(bf16/bf16x2) >0, <0", Absolute(-8.0)),
        ("ex2.approx.(f16/f16x2) >0, <0", Relative(-9.9)),
        ("ex2.approx.ftz.(bf16/bf16x2) >0, <0", Relative(-7.0)),
        // The ISA states no error for these. The first two have 20 bits of fraction.
        ("(rcp/rsqrt).approx.ftz.f64 >0, <0", Ulps(1 << 32)),
        ("rsqrt.approx.f64 >0, <0", Ulps(2)),
    ];
    let forms = |(pattern, tolerance)| all(&[pattern]).into_iter().map(move |form| form.within(tolerance));
    bounds.into_iter().flat_map(forms).collect()
}

pub fn comparisons() -> Vec<Form> {
    let (signed, float) = ("eq/ne/lt/le/gt/ge", "(eq/ne/lt/le/gt/ge/equ/neu/ltu/leu/gtu/geu/num/nan)");
    let (unsigned, signed) = (format!("({signed}/lo/ls/hi/hs)"), format!("({signed})"));
    let any = "(u32/s32/f32/f16/bf16)";
    // The comparisons, whether they may flush, the types that `set` gives, and the type compared.
    let rows = [
        ("(eq/ne)", "", any, BITS),
        (&unsigned, "", any, "(u16/u32/u64)"),
        (&signed, "", any, "(s16/s32/s64)"),
        (float, "(.ftz/)", "(u32/s32/f32/f16)", "f32"),
        (float, "", "bf16", "(f16/f32)"),
        (float, "", any, "f64"),
        (float, "(.ftz/)", "(u16/s16/u32/s32/f16)", "f16"),
        (float, "", "(u16/s16/u32/s32/bf16)", "bf16"),
        (float, "(.ftz/)", "(u32/s32/f16x2)", "f16x2"),
        (float, "", "(u32/s32/bf16x2)", "bf16x2"),
    ];
    let mut patterns = Vec::new();
    for (test, ftz, result, ty) in rows {
        patterns.push(format!("set.{test}{ftz}.{result}.{ty} >0, <1, <1"));
        patterns.push(format!("set.{test}.(and/or/xor){ftz}.{result}.{ty} >0, <1, <1, <pred"));
        if result != "bf16" {
            let results = if ty.ends_with("f16") { ">pred" } else { ">pred|>pred" };
            patterns.push(format!("setp.{test}{ftz}.{ty} {results}, <0, <0"));
            patterns.push(format!("setp.{test}.(and/or/xor){ftz}.{ty} {results}, <0, <0, (/!)<pred"));
        }
        if !ty.contains("f16") {
            patterns.push(format!("setp.{test}{ftz}.{ty} >pred, <0, <0"));
        }
    }
    let ty = format!("({BITS}/{INTEGER}/f32/f64)");
    patterns.push(format!("selp.{ty} {BINARY}, <pred"));
    patterns.push(format!("slct(.{ty}.s32/(.ftz/).{ty}.f32) {BINARY}, <1"));
    all(&patterns)
}

pub fn warps() -> Vec<Form> {
    let members = "(-1/<members)";
    let mut forms = all(&[
        "shfl.sync.(up/down/bfly/idx).b32 (>0/>0|>pred), <0, <lane, (<0/0/31/0x1807/0x1000), -1".into(),
        "shfl.sync.(up/down/bfly/idx).b32 >0|>pred, <0, <0, <0, -1".into(),
        format!("match.(any.sync.b32 >b32/all.sync.b32 >b32(/|>pred)), <votes32, {members}"),
        format!("match.(any.sync.b64 >b32/all.sync.b64 >b32(/|>pred)), <votes64, {members}"),
        format!("redux.sync.((add/min/max).(u32/s32)/(and/or/xor).b32) {UNARY}, {members}"),
        format!("elect.sync (>u32/_)|>pred, {members}"),
        "mov.u32 >0, %(laneid/lanemask_(eq/le/lt/ge/gt))".into(),
    ]);
    let votes = all(&[
        format!("vote.sync.((all/any/uni).pred/ballot.b32) >0, (/!)p, {members}"),
        "bar.red.(popc.u32/(and/or).pred) >0, 0, (/!)p".into(),
    ]);
    let before = ".reg .pred p; .reg .b32 bit; and.b32 bit, <votes32, 1; setp.ne.u32 p, bit, 0;";
    forms.extend(votes.into_iter().map(|form| form.between(before, "")));
    forms
}
