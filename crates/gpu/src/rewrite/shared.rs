//! Moves shared variables to module scope, and lists them for the runtime's look-ups.

use host::ObjectKind;
use ptx::print::declaration;
use ptx::{FunctionId, Linkage, Module, ParseError, Reachable, Space, Symbol, VarId, Variable};

/// A shared variable under its name in the rewritten module.
#[derive(PartialEq)]
pub struct Shared<'a> {
    name: String,
    variable: &'a Variable,
}

pub fn hoisted_name(function: FunctionId, id: VarId, variable: &Variable) -> String {
    format!("{}$wg_{}_{}", variable.name, function.0, id.0)
}

/// The shared variables that some instruction names.
pub fn used<'a>(module: &'a Module, reachable: &Reachable) -> Result<Vec<Shared<'a>>, ParseError> {
    let globals = reachable.globals.iter().map(|&id| module.global(id)).filter(|global| global.space == Space::Shared);
    let mut all: Vec<Shared> = globals.map(|variable| Shared { name: variable.name.clone(), variable }).collect();
    for &function in &reachable.functions {
        let body = module.body(function)?;
        let mut own = std::collections::BTreeSet::new();
        for instruction in &body.instructions {
            instruction.for_each_symbol(|symbol| match symbol {
                Symbol::Own(id) if body.variable(id).space == Space::Shared => _ = own.insert(id),
                _ => {}
            });
        }
        let own = own.into_iter().map(|id| (id, body.variable(id)));
        all.extend(own.map(|(id, variable)| Shared { name: hoisted_name(function, id, variable), variable }));
    }
    Ok(all)
}

impl Shared<'_> {
    pub fn declaration(&self) -> String {
        let linkage = if self.variable.is_dynamic_shared() { Linkage::Extern } else { Linkage::Private };
        format!("{};\n", declaration(&Variable { name: self.name.clone(), linkage, ..self.variable.clone() }))
    }

    pub fn kind(&self) -> ObjectKind {
        super::sites::shared_kind(self.variable)
    }
}

/// The body of `__wg_shared_object`, which gives the generic address and the size of `listed[index]`.
pub fn lister(listed: &[&Shared]) -> String {
    let mut text = String::from(
        "\t.reg .pred %chosen;\n\t.reg .b32 %index, %size;\n\t.reg .b64 %start, %length;\n\
         \tld.param.b32 %index, [index];\n\tmov.b64 %start, 0;\n\tmov.b32 %size, 0;\n",
    );
    for (index, Shared { name, variable }) in listed.iter().enumerate() {
        let size = if variable.is_dynamic_shared() { "%dynamic_smem_size".into() } else { variable.size().to_string() };
        text += &format!("\tsetp.eq.b32 %chosen, %index, {index};\n");
        text += &format!("\t@%chosen mov.u64 %start, {name};\n\t@%chosen mov.u32 %size, {size};\n");
    }
    text + "\tcvta.shared.u64 %start, %start;\n\tcvt.u64.u32 %length, %size;\n\
            \tst.param.b64 [object], %start;\n\tst.param.b64 [object+8], %length;\n\tret;\n"
}
