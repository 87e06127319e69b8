//! Wraps a batch of forms in one kernel, in which each thread tries one case of each.

use std::collections::HashMap;
use std::fmt::Write;

use crate::form::Form;
use crate::recording::digest;
use crate::values::{self, Kind};

pub const THREADS: usize = 128;
/// Of `%tile` for each block, and of `%scratch` for all.
pub const MEMORY: usize = 40 << 10;

pub struct Kernel<'a> {
    pub forms: &'a [Form],
    pub cases: usize,
    pub ptx: String,
    pub input: Vec<u8>,
    /// For each form, where its inputs start, and a digest of them and of its code.
    starts: Vec<usize>,
    pub keys: Vec<u64>,
}

impl<'a> Kernel<'a> {
    pub fn new(forms: &'a [Form], cases: usize) -> Kernel<'a> {
        let mut kernel = Kernel { forms, cases, ptx: prologue(), input: Vec::new(), starts: vec![], keys: vec![] };
        let (mut placed, mut written) = (HashMap::new(), 0);
        for form in forms {
            let (start, values) = *placed.entry(&form.inputs).or_insert_with(|| {
                let start = kernel.input.len();
                kernel.input.extend(values::columns(&form.inputs, cases).concat());
                (start, digest(&kernel.input[start..]))
            });
            kernel.starts.push(start);
            kernel.keys.push(values ^ digest(form.code.as_bytes()) ^ size(&form.outputs, cases) as u64);
            kernel.add(form, start, written).expect("a string takes any text");
            written += size(&form.outputs, cases);
        }
        kernel.ptx += "ret;\n}\n";
        kernel
    }

    pub fn output_size(&self) -> usize {
        self.forms.iter().map(|form| size(&form.outputs, self.cases)).sum()
    }

    /// Each form's part of the output.
    pub fn split<'b>(&self, mut output: &'b [u8]) -> impl Iterator<Item = &'b [u8]> {
        self.forms.iter().filter_map(move |form| output.split_off(..size(&form.outputs, self.cases)))
    }

    /// The bytes of a form's inputs, one operand after the other.
    pub fn inputs_of(&self, index: usize) -> &[u8] {
        &self.input[self.starts[index]..][..size(&self.forms[index].inputs, self.cases)]
    }

    fn add(&mut self, form: &Form, mut read: usize, mut written: usize) -> std::fmt::Result {
        let ptx = &mut self.ptx;
        *ptx += "{\n";
        for (letter, kinds) in [('x', &form.inputs), ('y', &form.outputs)] {
            for (index, kind) in kinds.iter().enumerate() {
                match kind {
                    Kind::Predicate => write!(ptx, ".reg .pred {letter}{index}; ")?,
                    _ => write!(ptx, ".reg .b{} {letter}{index}; ", 8 * kind.size())?,
                }
            }
        }
        for (index, kind) in form.inputs.iter().enumerate() {
            match kind.size() {
                1 => write!(ptx, "\nld.global.u8 %byte, [%in1+{read}]; setp.ne.u32 x{index}, %byte, 0;")?,
                size => write!(ptx, "\nld.global.b{} x{index}, [%in{size}+{read}];", 8 * size)?,
            }
            read += kind.size() * self.cases;
        }
        writeln!(ptx, "\n{}", form.code)?;
        for (index, kind) in form.outputs.iter().enumerate() {
            match kind.size() {
                1 => writeln!(ptx, "selp.u32 %byte, 1, 0, y{index}; st.global.u8 [%out1+{written}], %byte;")?,
                size => writeln!(ptx, "st.global.b{} [%out{size}+{written}], y{index};", 8 * size)?,
            }
            written += kind.size() * self.cases;
        }
        writeln!(ptx, "}}")
    }
}

fn size(kinds: &[Kind], cases: usize) -> usize {
    kinds.iter().map(|kind| kind.size() * cases).sum()
}

/// `%in4` points to the thread's own place in an array of 4-byte values, and so on.
fn prologue() -> String {
    let places = [1, 2, 4, 8].map(|size| {
        format!("mad.wide.u32 %in{size}, %case, {size}, %in0; mad.wide.u32 %out{size}, %case, {size}, %out0;\n")
    });
    format!(
        ".version 9.0\n.target sm_90a\n.address_size 64\n\
         .visible .entry forms(.param .u64 in, .param .u64 out, .param .u64 scratch) {{\n\
         .shared .align 1024 .b8 tile[{MEMORY}];\n\
         .reg .b32 %byte, %case, %thread, %tile; .reg .b64 %in<9>, %out<9>, %scratch;\n\
         ld.param.u64 %in0, [in]; ld.param.u64 %out0, [out]; ld.param.u64 %scratch, [scratch];\n\
         mov.u32 %tile, tile; mov.u32 %thread, %tid.x; mov.u32 %case, %ctaid.x;\n\
         mad.lo.u32 %case, %case, {THREADS}, %thread;\n{}",
        places.concat()
    )
}
