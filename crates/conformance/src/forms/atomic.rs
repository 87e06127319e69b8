//! `atom` and `red`. Each thread has 16 bytes of its own, which it sets before and reads afterwards.

use crate::form::{Form, expand, vector};
use crate::values::Kind;

const SCALAR: &str = "((and/or/xor).(b32/b64)/add.(u32/s32/u64/f32/f64)/(inc/dec).u32/(min/max).(u32/s32/u64/s64)\
                      /add.noftz.(f16/f16x2/bf16/bf16x2))";
const SWAPS: &str = "(exch.(b32/b64/b128)/cas.(b16/b32/b64/b128))";
const VECTORS: &str = "(add.(v2/v4).f32/(add/min/max).noftz.((v2/v4/v8).(f16/bf16)/(v2/v4).(f16x2/bf16x2)))";

const GLOBAL: &str = "mad.wide.u32 cell, %case, 16, %scratch;";
const SHARED: &str = "cvt.u64.u32 cell, %tile; mad.wide.u32 cell, %thread, 16, cell;";

pub fn forms() -> Vec<Form> {
    let generic_shared = format!("{SHARED} cvta.shared.u64 cell, cell;");
    let places = [(".global", GLOBAL), ("", GLOBAL), (".shared", SHARED), ("", &generic_shared)];
    // Ordering and scope change no result, so they take turns.
    let orders = expand("(/.relaxed/.release)(/.cta/.cluster/.gpu/.sys)");
    let (mut orders, mut forms) = (orders.iter().cycle(), Vec::new());
    for (space, address) in places {
        let vectors = if address == GLOBAL { format!("/{VECTORS}") } else { String::new() };
        let mnemonics = expand(&format!("(atom{space}.({SCALAR}/{SWAPS}{vectors})/red{space}.({SCALAR}{vectors}))"));
        let ordered = mnemonics.iter().zip(&mut orders).map(|(own, order)| own.replacen('.', &format!("{order}."), 1));
        forms.extend(ordered.map(|mnemonic| form(&mnemonic, space, address)));
    }
    forms
}

fn form(mnemonic: &str, space: &str, address: &str) -> Form {
    let is_huge = mnemonic.ends_with("b128");
    let kind = mnemonic.rsplit('.').next().and_then(Kind::named).unwrap_or(Kind::Votes(64));
    let length = [2, 4, 8].into_iter().find(|length| mnemonic.contains(&format!(".v{length}.")));
    let (count, mut form) = (length.unwrap_or(if is_huge { 2 } else { 1 }), Form::default());
    // The old value and the first operand come in turns, so that the first of each meet in every pair of edge values.
    let pairs: Vec<[String; 2]> = (0..count).map(|_| [form.input(kind), form.input(kind)]).collect();
    let mut sources = vec![pairs.iter().map(|[_, operand]| operand.clone()).collect::<Vec<_>>()];
    if mnemonic.contains(".cas.") {
        sources.push((0..count).map(|_| form.input(kind)).collect());
    }
    let (mut before, mut after) = (format!(".reg .b64 cell; .reg .b128 q<3>; {address}"), String::new());
    for (index, [old, _]) in pairs.iter().enumerate() {
        let (ty, place) = (format!("volatile{space}.b{}", 8 * kind.size()), format!("[cell+{}]", index * kind.size()));
        before += &format!(" st.{ty} {place}, {old};");
        after += &format!(" ld.{ty} {}, {place};", form.output(kind));
    }
    let joined = |all: Vec<String>| if count == 1 { all.concat() } else { vector(all.into_iter()) };
    let mut operands = vec!["[cell]".to_owned()];
    for (index, source) in (1..).zip(sources.into_iter().map(joined)) {
        if is_huge {
            before += &format!(" mov.b128 q{index}, {source};");
        }
        operands.push(if is_huge { format!("q{index}") } else { source });
    }
    if mnemonic.starts_with("atom") {
        let result = joined((0..count).map(|_| form.output(kind)).collect());
        if is_huge {
            after += &format!(" mov.b128 {result}, q0;");
        }
        operands.insert(0, if is_huge { "q0".to_owned() } else { result });
    }
    let instruction = format!("{mnemonic} {}", operands.join(", "));
    form.code = format!("{before} {instruction};{after}");
    form.name = format!("{instruction} in {} memory", if address == GLOBAL { "global" } else { "shared" });
    form
}
