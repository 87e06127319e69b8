//! `mma`, dense and sparse, and what it shares with the other matrix products.
//!
//! The ISA leaves open how a product of floats is rounded. So each is tried on small whole numbers, where nothing is
//! rounded and every bit must match, and again on fractions.

use crate::form::{Form, expand, vector};
use crate::format::Format;
use crate::tolerance::Tolerance;
use crate::values::{Elements, Kind};

/// What a mnemonic says, and how it is tried.
pub struct Product<'a> {
    pub mnemonic: &'a str,
    pub shape: [usize; 3],
    /// In the order written.
    pub types: Vec<&'a str>,
    pub has_fractions: bool,
}

impl<'a> Product<'a> {
    /// On whole numbers, and on fractions if it can take them.
    pub fn trials(mnemonic: &'a str) -> Vec<Product<'a>> {
        let sizes = |word: &str| word.strip_prefix('m')?.split(['n', 'k']).map(|size| size.parse().ok()).collect();
        let shape: Option<Vec<usize>> = mnemonic.split('.').find_map(sizes);
        let shape = shape.and_then(|shape| shape.try_into().ok()).expect("a product has a shape");
        let types: Vec<&str> = mnemonic.split('.').filter(|word| bits(word) != 0).collect();
        let trials = if Format::named(types[0]).is_some() { &[false, true][..] } else { &[false] };
        trials.iter().map(|&has_fractions| Product { mnemonic, shape, types: types.clone(), has_fractions }).collect()
    }

    /// `width` bits full of elements.
    pub fn kind(&self, ty: &str, width: u32) -> Kind {
        let elements = match Format::named(ty) {
            Some(format) if self.has_fractions => Elements::Fractions(format),
            Some(format) => Elements::Whole(format),
            None if ty == "s32" => Elements::Sums,
            None => Elements::Bits,
        };
        Kind::Elements(elements, width)
    }

    /// The registers in which a warp has this many elements.
    pub fn fragment(&self, ty: &str, elements: usize) -> impl Iterator<Item = Kind> + use<> {
        let width = bits(ty).max(32);
        std::iter::repeat_n(self.kind(ty, width as u32), elements * bits(ty) / width / 32)
    }

    /// Every pair of places that a sparse matrix may keep.
    pub fn metadata(&self) -> Kind {
        Kind::Nibbles(match self.types[1] {
            "tf32" => &[0b0100, 0b1110],
            _ if self.mnemonic.contains("ordered") => &[0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b1110],
            _ => &[1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 14],
        })
    }

    /// A form without code yet. In double precision, each step is an exact `fma`.
    pub fn form(&self, detail: &str) -> Form {
        let precision = match self.types[0] {
            _ if self.types.last() == Some(&"f16") && self.types.len() != 3 => Format::F16.fraction,
            "f16" => Format::F16.fraction,
            // The ISA promises only more than half precision.
            _ if self.types.len() == 3 && bits(self.types[1]) == 8 => Format::F16.fraction + 1,
            _ => Format::F32.fraction,
        };
        let is_rounded = self.has_fractions && self.types[0] != "f64";
        Form {
            name: format!("{}{detail}{}", self.mnemonic, if self.has_fractions { " on fractions" } else { "" }),
            tolerance: is_rounded.then_some(Tolerance::Sum(self.shape[2] + 1, precision)),
            ..Form::default()
        }
    }
}

/// Of an element, or zero if the word is no type.
pub fn bits(ty: &str) -> usize {
    let integer = || ty.strip_prefix(['b', 's', 'u'])?.parse().ok();
    Format::named(ty).map(|format| format.bits() as usize).or_else(integer).unwrap_or(0)
}

pub fn dense() -> Vec<Form> {
    let mnemonics = expand(
        "mma.sync.aligned.(\
         m8n8k4.(row/col).(row/col).(f16.f16.f16.f16/f32.f16.f16.(f16/f32))\
         /m16n8k(8/16).row.col.(f16.f16.f16.f16/f32.f16.f16.f32/f32.bf16.bf16.f32)\
         /m16n8k(4/8).row.col.f32.tf32.tf32.f32\
         /m16n8k(16/32).row.col.(f16.(e4m3/e5m2).(e4m3/e5m2).f16/f32.(e4m3/e5m2).(e4m3/e5m2).f32)\
         /(m8n8k4/m16n8k(4/8/16)).row.col(/.rn/.rz/.rm/.rp).f64.f64.f64.f64\
         /(m8n8k16/m16n8k(16/32)).row.col(.satfinite/).s32.(u8/s8).(u8/s8).s32\
         /(m8n8k32/m16n8k(32/64)).row.col(.satfinite/).s32.(u4/s4).(u4/s4).s32\
         /(m8n8k128/m16n8k(128/256)).row.col.s32.b1.b1.s32.(and/xor).popc)",
    );
    mnemonics.iter().flat_map(|mnemonic| Product::trials(mnemonic)).map(|product| form(&product, None)).collect()
}

pub fn sparse() -> Vec<Form> {
    let mnemonics = expand(
        "mma.(sp/sp::ordered_metadata).sync.aligned.(\
         m16n8k(16/32).row.col.(f16.f16.f16.f16/f32.f16.f16.f32/f32.bf16.bf16.f32)\
         /m16n8k(8/16).row.col.f32.tf32.tf32.f32\
         /m16n8k64.row.col.f32.(e4m3/e5m2).(e4m3/e5m2).f32\
         /m16n8k(32/64).row.col(.satfinite/).s32.(u8/s8).(u8/s8).s32\
         /m16n8k(64/128).row.col(.satfinite/).s32.(u4/s4).(u4/s4).s32)",
    );
    let mut forms = Vec::new();
    for product in mnemonics.iter().flat_map(|mnemonic| Product::trials(mnemonic)) {
        let count = if product.has_fractions { 1 } else { selectors(&product) };
        forms.extend((0..count).map(|selector| form(&product, Some(selector))));
    }
    forms
}

/// How many products' metadata fit in the registers of a warp.
pub fn selectors(product: &Product) -> usize {
    let width = bits(product.types[1]);
    (if width >= 16 { 1024 } else { 512 }) / (product.shape[2] * width)
}

fn form(product: &Product, selector: Option<usize>) -> Form {
    let mut form = product.form(&selector.map_or(String::new(), |selector| format!(" with selector {selector}")));
    let ([m, n, k], types) = (product.shape, &product.types);
    // In this shape a warp makes four products.
    let count = if k == 4 && types[1] == "f16" { 4 } else { 1 };
    let kept = if selector.is_some() { k / 2 } else { k };
    let mut operands = vec![vector(product.fragment(types[0], count * m * n).map(|kind| form.output(kind)))];
    for (ty, elements) in types[1..].iter().zip([m * kept, n * k, m * n]) {
        operands.push(vector(product.fragment(ty, count * elements).map(|kind| form.input(kind))));
    }
    operands.extend(selector.map(|selector| format!("{}, {selector}", form.input(product.metadata()))));
    Form { code: format!("{} {};", product.mnemonic, operands.join(", ")), ..form }
}
