//! `cublasSetMatrix` and its kin, which are ordinary copies.

use host::Handle;

use super::{Arguments, Refusal, Result};
use crate::abi::{Copy3d, CopyEnd, In, Layer, MemoryType};

/// Each also has an `Async` form.
pub(super) const CALLS: [&str; 4] = ["SetMatrix", "GetMatrix", "SetVector", "GetVector"];

/// `None` for a call of another sort.
pub fn serve(name: &str, arguments: &mut Arguments) -> Option<Result> {
    let synchronous = name.trim_end_matches("Async");
    CALLS.contains(&synchronous).then(|| copy(arguments, synchronous.ends_with("Matrix"), synchronous != name))
}

fn copy(arguments: &mut Arguments, is_matrix: bool, is_async: bool) -> Result {
    let rows = if is_matrix { arguments.size("rows")? } else { 1 };
    let (columns, element) = (arguments.size(if is_matrix { "cols" } else { "n" })?, arguments.size("elemSize")?);
    let mut end = || match (arguments.word(), arguments.integer()) {
        (device, step @ 1..) if element > 0 => {
            let pitch = element.saturating_mul(step as u64);
            Ok(CopyEnd { pitch, ..CopyEnd::linear(MemoryType::UNIFIED, device) })
        }
        _ => Err(Refusal::InvalidValue("the element's size and both strides must be positive".into())),
    };
    let (from, to, width) = (end()?, end()?, rows.saturating_mul(element));
    let is_dense = from.pitch == width && to.pitch == width;
    let extent = if is_dense { [width.saturating_mul(columns), 1, 1] } else { [width, columns, 1] };
    let copy = Copy3d { from, to, extent };
    Ok(match is_async {
        true => Layer::Checked.cuMemcpy3DAsync_v2(In::to(&copy), Handle(arguments.word() as usize)),
        false => Layer::Checked.cuMemcpy3D_v2(In::to(&copy)),
    }?)
}
