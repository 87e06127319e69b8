//! The parts of the device runtime that a module needs: routines from `device/runtime.cu`, and the hooks they call.

use std::sync::LazyLock;

use ptx::print::{self, Printer};
use ptx::{Function, Linkage, Module, Opcode, Operand, ParseError, Statement, Symbol};

use super::annex::Annex;
use super::code::{Argument, Code, compute, emit};
use super::features::Features;
use super::shared::{self, Shared};

const TEXT: &str = include_str!("../../device/runtime.ptx");
static NARROW: LazyLock<Result<Module, ParseError>> = LazyLock::new(|| Module::parse(TEXT.to_owned()));
static WIDE: LazyLock<Result<Module, ParseError>> =
    LazyLock::new(|| Module::parse(TEXT.replace("/*if wide", "").replace("else*/", "/*").replace("/*end*/", "*/")));

/// The size of the driver's workspace for grid-wide barriers is not published. This is a generous bound.
const WORKSPACE_BYTES: u32 = 4096;

/// A wide one exchanges 16 bytes in one step.
pub fn parsed(is_wide: bool) -> Result<&'static Module, ParseError> {
    if is_wide { &WIDE } else { &NARROW }.as_ref().map_err(Clone::clone)
}

/// The routines that `code` calls, and all that they need but for the system calls.
pub fn needed_by(
    runtime: &Module,
    code: &str,
    listed: &[&Shared],
    features: &Features,
    annex: Option<&Annex>,
) -> Result<String, ParseError> {
    let is_named = |function: &&Function| function.is_defined() && code.contains(&function.name);
    let roots = runtime.functions.iter().filter(is_named).filter_map(|function| runtime.lookup(&function.name));
    let (mut declarations, mut definitions) = (String::new(), String::new());
    for id in runtime.reachable(roots)?.functions {
        let function = runtime.function(id);
        let (signature, body) = match function.name.as_str() {
            "__wg_shared_object" => (
                ".func (.param .align 16 .b8 object[16]) __wg_shared_object(.param .b32 index)".to_owned(),
                shared::lister(listed, annex),
            ),
            "__wg_shared_shadow" => {
                (".func (.param .b64 shadow) __wg_shared_shadow(.param .b32 address)".to_owned(), Annex::locator(annex))
            }
            "__wg_is_unchecked_window" => (
                ".func (.param .b32 result) __wg_is_unchecked_window(.param .b64 address)".to_owned(),
                unchecked_windows(features),
            ),
            _ if function.is_defined() => {
                let printer = Printer { module: runtime, body: runtime.body(id)? };
                let statements =
                    printer.body.statements.iter().map(|statement| format!("{}\n", printer.statement(statement)));
                (private_signature(function), printer.registers().to_string() + &statements.collect::<String>())
            }
            _ => {
                declarations += &format!("{};\n", print::signature(function, &[], &[]));
                continue;
            }
        };
        declarations.extend((!function.is_kernel).then(|| format!("{signature};\n")));
        definitions += &format!("{signature}\n{{\n{body}}}\n");
    }
    Ok(declarations + &definitions)
}

/// Writes the body of a routine that has no result in place of a call, which the assembler would not inline.
pub fn inline(runtime: &Module, code: &mut Code, routine: &str, arguments: &[Argument]) {
    let found = runtime.lookup(routine).and_then(|symbol| match symbol {
        Symbol::Function(id) => Some(Printer { module: runtime, body: runtime.body(id).ok()? }),
        _ => None,
    });
    let Some(printer) = found else { return code.call(routine, arguments, &[]) };
    // The routine's own registers may hide those that the arguments are in.
    let copies: Vec<String> = arguments.iter().map(|(ty, value)| compute!(code, *ty, "mov.{ty}", "{value}")).collect();
    let end = code.label();
    code.verbatim(format_args!("\t{{\n{}", printer.registers()));
    for statement in &printer.body.statements {
        let Statement::Instruction(at) = statement else {
            code.verbatim(printer.statement(statement));
            continue;
        };
        let instruction = printer.body.instruction(*at);
        let variable = instruction.sources().first().and_then(Operand::own_variable);
        match (instruction.opcode(), variable.and_then(|(variable, _)| printer.body.parameter_index(variable))) {
            (Opcode::Ret, _) => emit!(code, "{}bra {end}", printer.guard(instruction)),
            (Opcode::Ld, Some(index)) => {
                emit!(
                    code,
                    "mov.{} {}, {}",
                    arguments[index].0,
                    printer.operand(&instruction.operands[0]),
                    copies[index]
                );
            }
            _ => code.verbatim(printer.statement(statement)),
        }
    }
    code.verbatim("\t}");
    code.place(&end);
}

fn private_signature(function: &Function) -> String {
    let signature = print::signature(function, &[], &[]);
    if function.linkage == Linkage::Visible && !function.is_kernel {
        signature.replacen(".visible ", "", 1)
    } else {
        signature
    }
}

/// The body of the hook that says whether an address lies in valid memory whose objects are not known.
fn unchecked_windows(features: &Features) -> String {
    let mut text = String::from(
        "\t.reg .pred %inside;\n\t.reg .b32 %result, %high, %low;\n\t.reg .b64 %address, %distance;\n\
         \tld.param.b64 %address, [address];\n\tmov.b32 %result, 0;\n",
    );
    let mut window = |test: &str| text += &format!("\t{test};\n\t@%inside mov.b32 %result, 1;\n");
    if features.generic_parameters {
        window("isspacep.param %inside, %address");
    }
    if features.driver_workspace {
        window(&format!(
            "mov.b32 %high, %envreg1;\n\tmov.b32 %low, %envreg2;\n\tmov.b64 %distance, {{%low, %high}};\n\
             \tsetp.ne.b64 %inside, %distance, 0;\n\tsub.s64 %distance, %address, %distance;\n\
             \tsetp.lt.and.u64 %inside, %distance, {WORKSPACE_BYTES}, %inside"
        ));
    }
    text + "\tst.param.b32 [result], %result;\n\tret;\n"
}
