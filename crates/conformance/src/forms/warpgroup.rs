//! `wgmma`, dense and sparse. Each combination of types is tried in each layout, and each width with one of them.

use super::matrix::{Product, bits, selectors};
use crate::form::{Form, expand, vector};
use crate::kernel::{MEMORY, THREADS};
use crate::values::Kind;

/// With the `k` of a dense product.
const TYPES: [(usize, &str); 5] = [
    (16, "(f32.f16.f16/f16.f16.f16/f32.bf16.bf16)"),
    (8, "f32.tf32.tf32"),
    (32, "(f16/f32).(e4m3/e5m2).(e4m3/e5m2)"),
    (32, "(satfinite./)s32.(u8/s8).(u8/s8)"),
    (256, "s32.b1.b1.and.popc"),
];

#[derive(Clone, Copy, Debug, Default)]
struct Layout {
    is_in_registers: bool,
    swizzle: usize,
    is_transposed: bool,
    /// Decides what is left: the selector, the signs, and whether the old sums count.
    turn: usize,
}

pub fn dense() -> Vec<Form> {
    forms("", 1, &TYPES)
}

pub fn sparse() -> Vec<Form> {
    forms(".sp", 2, &TYPES[..4])
}

fn forms(variant: &str, depth: usize, types: &[(usize, &str)]) -> Vec<Form> {
    let types: Vec<(usize, String)> =
        types.iter().flat_map(|&(k, pattern)| expand(pattern).into_iter().map(move |own| (depth * k, own))).collect();
    let mnemonic =
        |n, (k, types): &(usize, String)| format!("wgmma.mma_async{variant}.sync.aligned.m64n{n}k{k}.{types}");
    let mut forms = Vec::new();
    for own in &types {
        for choice in 0..if own.0 == 16 * depth { 16 } else { 8 } {
            let (is_in_registers, swizzle, is_transposed) = (choice % 2 == 1, choice / 2 % 4, choice >= 8);
            let layout = Layout { is_in_registers, swizzle, is_transposed, turn: forms.len() };
            forms.push(form(&Product::trials(&mnemonic(if is_transposed { 72 } else { 16 }, own))[0], layout));
        }
        forms.extend(Product::trials(&mnemonic(8, own)).get(1).map(|product| form(product, Layout::default())));
    }
    for (n, own) in (8..=256).step_by(8).zip(types.iter().filter(|(_, types)| !types.contains("s32")).cycle()) {
        forms.push(form(&Product::trials(&mnemonic(n, own))[0], Layout::default()));
    }
    forms
}

fn form(product: &Product, layout: Layout) -> Form {
    let Layout { is_in_registers, swizzle, is_transposed, turn } = layout;
    let source = if is_in_registers { "registers" } else { "memory" };
    let mut form =
        product.form(&format!(" from {source}, swizzle {swizzle}{}", if is_transposed { ", transposed" } else { "" }));
    let ([m, n, k], types, is_sparse) = (product.shape, &product.types, product.mnemonic.contains(".sp."));
    let mut code = ".reg .b32 own; .reg .b64 a, b; .reg .pred keep; mad.lo.u32 own, %thread, 8, %tile;\n".to_owned();
    let a = if is_in_registers {
        vector(product.fragment(types[1], 16 * k / (1 + usize::from(is_sparse))).map(|kind| form.input(kind)))
    } else {
        code += &describe(&mut form, "a", 0, m, swizzle, product.kind(types[1], 64));
        "a".to_owned()
    };
    code += &describe(&mut form, "b", MEMORY / 2, n, swizzle, product.kind(types[2], 64));
    let mut sums = Vec::new();
    for kind in product.fragment(types[0], 16 * n) {
        sums.push(form.output(kind));
        code += &format!("mov.b32 {}, {};", sums[sums.len() - 1], form.input(kind));
    }
    let mut operands = vec![vector(sums.into_iter()), a, "b".to_owned()];
    if is_sparse {
        operands.push(format!("{}, {}", form.input(product.metadata()), turn / 2 % selectors(product)));
    }
    operands.push("keep".to_owned());
    if types[0] != "s32" {
        operands.push(["1, 1", "-1, 1", "1, 1", "1, -1", "-1, -1"][turn % 5].to_owned());
    }
    if bits(types[1]) == 16 {
        let flags = usize::from(!is_in_registers) + 1;
        operands.extend(std::iter::repeat_n(u8::from(is_transposed).to_string(), flags));
    }
    code += &format!(
        "setp.ne.u32 keep, {}, 6; fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;\n{} {};\n\
         wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; bar.sync 0;",
        turn % 7,
        product.mnemonic,
        operands.join(", ")
    );
    Form { code, ..form }
}

/// Fills shared memory at an offset, and puts its descriptor in a register. The stride is one pattern of the swizzle
/// and the leading offset three, so parts of the matrix overlap, which is harmless.
fn describe(form: &mut Form, register: &str, offset: usize, lines: usize, swizzle: usize, kind: Kind) -> String {
    let (pattern, row) = (128 * [1, 8, 4, 2][swizzle], 8 * THREADS);
    let rows = (pattern * (lines / 8 + 9)).div_ceil(row);
    let stores =
        (0..rows).map(|index| format!("st.shared.b64 [own+{}], {};\n", offset + index * row, form.input(kind)));
    let fields = swizzle << 62 | (pattern / 16) << 32 | (3 * pattern / 16) << 16 | (offset / 16);
    stores.collect::<String>()
        + &format!(
            "cvt.u64.u32 {register}, %tile; bfe.u64 {register}, {register}, 4, 14; \
             add.u64 {register}, {register}, {fields:#x};\n"
        )
}
