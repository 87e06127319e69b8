//! The instructions that move matrices to and from memory, and `wmma`, whose operands come from there.

use super::matrix::{Product, bits};
use crate::form::{Form, expand, vector};
use crate::values::{Elements, Kind};

/// The bytes that a warp has for one matrix of `wmma`.
const AREA: usize = 2048;
/// Those that a warp moves with one access of 8 bytes in each lane.
const ROW: usize = 256;
const ANY: Kind = Kind::Elements(Elements::Bits, 32);

pub fn moves() -> Vec<Form> {
    let mut forms = vec![Form::of("movmatrix.sync.aligned.m8n8.trans.b16 >b32, <b32")];
    for mnemonic in expand("(ld/st)matrix.sync.aligned.m8n8.(x1/x2/x4)(.trans/)(.shared/).b16") {
        let count = [1, 2, 4].into_iter().find(|count| mnemonic.contains(&format!(".x{count}"))).unwrap_or(1);
        let space = if mnemonic.contains(".shared") { ".shared" } else { "" };
        let mut form = Form { name: mnemonic.clone(), ..Form::default() };
        let mut code = warp_areas(space) + &fill(&mut form, space, 0, Kind::Elements(Elements::Bits, 64), 2);
        code += "bar.warp.sync -1; .reg .b32 row; .reg .b64 line;";
        if mnemonic.starts_with("ld") {
            code += &format!("mad.wide.u32 line, {}, 16, area;", form.input(Kind::Below(32, 1)));
            code += &format!("{mnemonic} {}, [line];", vector((0..count).map(|_| form.output(ANY))));
        } else {
            code += "mad.lo.u32 row, lane, 13, 5; and.b32 row, row, 31; mad.wide.u32 line, row, 16, area;";
            code += &format!("{mnemonic} [line], {};", vector((0..count).map(|_| form.input(ANY))));
            code += &read_back(&mut form, space, 0, Kind::Integer(64), 2);
        }
        forms.push(Form { code: code + "bar.warp.sync -1;", ..form });
    }
    // The ISA leaves these fragments open, but programs rely on them all the same.
    let loads = expand(
        "wmma.load.(\
         (a/b).sync.aligned.(row/col).((m16n16k16/m8n32k16/m32n8k16).shared.(f16/bf16/s8)\
         /m16n16k8.shared.tf32/m8n8k4.shared.f64)\
         /(a.sync.aligned.row/b.sync.aligned.col).(m8n8k32.shared.u4/m8n8k128.shared.b1)\
         /c.sync.aligned.(row/col).((m16n16k16/m8n32k16/m32n8k16).shared.(f16/f32/s32)\
         /m16n16k8.shared.f32/m8n8k4.shared.f64/(m8n8k32/m8n8k128).shared.s32))",
    );
    forms.extend(loads.iter().map(|mnemonic| load(&Product::trials(mnemonic)[0])));
    forms
}

fn load(product: &Product) -> Form {
    let ([m, n, k], ty, mut form) = (product.shape, product.types[0], product.form(""));
    let role = &product.mnemonic["wmma.".len()..][.."load.a".len()];
    let elements = [("load.a", m * k), ("load.b", n * k)].iter().find(|own| own.0 == role).map_or(m * n, |own| own.1);
    let (words, width) = ((elements * bits(ty) / 8).div_ceil(ROW), bits(ty).max(32) as u32);
    let code = warp_areas(".shared") + &fill(&mut form, ".shared", 0, Kind::Elements(Elements::Bits, 64), words);
    let fragment = vector((0..registers(product, role, ty, elements)).map(|_| form.output(Kind::Integer(width))));
    Form {
        code: format!("{code} bar.warp.sync -1; {} {fragment}, [area]; bar.warp.sync -1;", product.mnemonic),
        ..form
    }
}

/// A factor in half precision always has eight.
fn registers(product: &Product, role: &str, ty: &str, elements: usize) -> usize {
    if ty == "f16" && matches!(role, "load.a" | "load.b") { 8 } else { product.fragment(ty, elements).count() }
}

pub fn products() -> Vec<Form> {
    let mnemonics = expand(
        "wmma.mma(.sync.aligned.(\
         (row/col).(row/col).(\
         (m16n16k16/m8n32k16/m32n8k16).((f16/f32).(f16/f32)/f32.bf16.bf16.f32/s32.(s8.s8/u8.u8).s32(.satfinite/))\
         /m16n16k8.f32.tf32.tf32.f32/m8n8k4(/.rn/.rz/.rm/.rp).f64.f64.f64.f64)\
         /row.col.m8n8k32.s32.(s4.s4/u4.u4).s32(.satfinite/))\
         /.(and/xor).popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32)",
    );
    // The sums' layouts, the space and the stride take turns.
    let settings = expand("(row/col) (row/col) (.shared/.global/) (tight/padded)");
    let mut settings = settings.iter().cycle().step_by(7);
    let mut forms = Vec::new();
    for product in mnemonics.iter().flat_map(|mnemonic| Product::trials(mnemonic)) {
        if !product.has_fractions {
            forms.extend(settings.next().map(|setting| form(&product, setting)));
        } else if product.mnemonic.contains("row.col") {
            forms.push(form(&product, "row row .shared tight"));
        }
    }
    forms
}

fn form(product: &Product, setting: &str) -> Form {
    let [old_layout, new_layout, space, stride] = setting.split(' ').collect::<Vec<_>>()[..] else { unreachable!() };
    let ([m, n, k], mut form) = (product.shape, product.form(&format!(" ({setting})")));
    let [new, a, b, old] = match product.types[..] {
        [new, old] => [new, "f16", "f16", old],
        _ => std::array::from_fn(|index| product.types[index]),
    };
    let layouts: Vec<&str> = product.mnemonic.split('.').filter(|word| matches!(*word, "row" | "col")).collect();
    let matrices = [
        ("load.a", a, layouts[0], [m, k]),
        ("load.b", b, layouts[1], [k, n]),
        ("load.c", old, old_layout, [m, n]),
        ("store.d", new, new_layout, [m, n]),
    ];
    let (mut code, mut fragments) = (warp_areas(space), Vec::new());
    for (index, (role, ty, layout, [rows, columns])) in matrices.into_iter().enumerate() {
        let (lines, length) = if layout == "row" { (rows, columns) } else { (columns, rows) };
        let (pitch, offset) = (if stride == "padded" { 2 * length } else { length }, index * AREA);
        let (words, kind) = ((lines * pitch * bits(ty) / 8).div_ceil(ROW), product.kind(ty, 64));
        let count = registers(product, role, ty, rows * columns);
        let fragment = vector((0..count).map(|register| format!("f{index}_{register}")));
        let mnemonic = format!("wmma.{role}.sync.aligned.{layout}.m{m}n{n}k{k}{space}.{ty}");
        let stride = if stride == "padded" { format!(", {pitch}") } else { String::new() };
        code += &format!(".reg .b{} f{index}_<{count}>;", bits(ty).max(32));
        code += &(fill(&mut form, space, offset, kind, words) + "bar.warp.sync -1;");
        if role.starts_with("load") {
            code += &format!("{mnemonic} {fragment}, [area+{offset}]{stride};\n");
        } else {
            code += &format!("{} {fragment}, {};\n", product.mnemonic, fragments.join(", "));
            code += &format!("{mnemonic} [area+{offset}], {fragment}{stride};\n");
            code += &read_back(&mut form, space, offset, kind, words);
        }
        fragments.push(fragment);
    }
    Form { code: code + "bar.warp.sync -1;", ..form }
}

/// Points `area` to the warp's memory, and `own` to the lane's 8 bytes in it. A generic address is of shared memory.
fn warp_areas(space: &str) -> String {
    let base = match space {
        ".global" => "mov.u64 area, %scratch;",
        ".shared" => "cvt.u64.u32 area, %tile;",
        _ => "cvt.u64.u32 area, %tile; cvta.shared.u64 area, area;",
    };
    format!(
        ".reg .b32 warp, lane; .reg .b64 area, own; shr.u32 warp, %thread, 5; and.b32 lane, %thread, 31; {base} \
         mad.wide.u32 area, warp, {}, area; mad.wide.u32 own, lane, 8, area;\n",
        4 * AREA
    )
}

fn fill(form: &mut Form, space: &str, offset: usize, kind: Kind, words: usize) -> String {
    (0..words).map(|word| format!("st{space}.b64 [own+{}], {};\n", offset + word * ROW, form.input(kind))).collect()
}

fn read_back(form: &mut Form, space: &str, offset: usize, kind: Kind, words: usize) -> String {
    let loads = (0..words).map(|word| format!("ld{space}.b64 {}, [own+{}];\n", form.output(kind), offset + word * ROW));
    "bar.warp.sync -1;".to_owned() + &loads.collect::<String>()
}
