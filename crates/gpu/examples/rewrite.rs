//! Prints the checked version of a PTX file's kernels: `cargo run --example rewrite FILE.ptx [KERNEL [REGISTERS]]`.
//! `CHECKS=uninit,race` in the environment adds those checks.

use std::error::Error;
use std::sync::Arc;

use gpu::rewrite::{Coverage, Request, Target, register_limit, rewrite};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("usage: rewrite FILE.ptx [KERNEL [REGISTERS]]")?;
    let module = Arc::new(ptx::Module::parse(std::fs::read_to_string(path)?)?);
    let name = arguments.next().unwrap_or_default();
    let registers = register_limit(arguments.next().map_or(Ok(64), |count| count.parse())?);
    let chosen = module.kernels().filter(|&kernel| module.function(kernel).name.contains(&name));
    let kernels: Vec<_> = chosen.map(|kernel| (kernel, registers)).collect();
    let target = Target { arch: 90, driver_version: 13000 };
    let has = |check| std::env::var("CHECKS").is_ok_and(|checks| checks.contains(check));
    let checks = host::Checks { memory: true, uninit: has("uninit"), race: has("race") };
    let coverage = &Coverage::Rivalled(Vec::new());
    print!(
        "{}",
        rewrite(&Request {
            module: &module,
            kernels: &kernels,
            functions: &[],
            target,
            checks,
            can_halt: false,
            coverage
        })?
        .text
    );
    Ok(())
}
