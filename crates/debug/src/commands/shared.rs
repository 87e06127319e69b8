//! Draws a block's shared memory: its objects, which of their bytes are written, and what points into them.

use std::ops::Range;

use report::present::counted;

use super::{Shell, say_table};
use crate::error::{Result, say};
use crate::inspect::{Inspector, View};
use crate::wire::{Object, ObjectKind, Request};

/// Of an object's bar, in characters.
const WIDTH: u64 = 32;

pub fn draw(shell: &mut Shell, _: &str) -> Result {
    let (kernel, inspector) = (shell.session.kernel()?, shell.session.inspector());
    let mut objects: Vec<Object> = kernel.ask(&Request::SharedObjects(inspector.thread))?;
    objects.retain(|object| object.size > 0);
    let (block, total) = (kernel.block_name(inspector.thread.block), objects.iter().map(|object| object.size).sum());
    if objects.is_empty() {
        say!("Block {block} has no shared memory.");
        return Ok(());
    }
    say!("Shared memory of block {block}: {}", counted(total, "byte", "bytes"));
    let mut rows = vec![["Offset", "Bytes", "Name", "Contents"].map(str::to_owned).to_vec()];
    for object in &objects {
        let (data, (name, _)) = (inspector.read(object.start, object.size)?, inspector.identify(object, object.start));
        let written = bar(object, |bytes| match data.part(bytes) {
            part if part.is_defined() => '#',
            part if part.is_undefined() => '.',
            _ => ':',
        });
        let count = data.undefined.iter().filter(|&&mask| mask == 0).count();
        let offset = format!("{:#x}", object.start - kernel.launch.bases[0]);
        rows.push(vec![
            offset,
            object.size.to_string(),
            name.clone(),
            format!("[{written}]"),
            format!("{count} initialized"),
        ]);
        rows.extend(
            views(&inspector, object)?.iter().filter(|view| view.name != name).map(|view| view_row(object, view)),
        );
    }
    say_table(&rows);
    say!("# initialized   : partly   . uninitialized   = an array's extent   ^ a pointer");
    Ok(())
}

/// Every `extern __shared__` array is a view of all dynamic shared memory.
fn views(inspector: &Inspector, object: &Object) -> Result<Vec<View>> {
    let module = &inspector.kernel()?.symbols.module;
    let pointing: Vec<View> = inspector.stack.iter().flat_map(|frame| inspector.views(frame, object)).collect();
    if object.kind != ObjectKind::DynamicShared {
        return Ok(pointing);
    }
    let reachable = module
        .reachable([ptx::Symbol::Function(ptx::FunctionId(inspector.kernel()?.launch.kernel))])
        .unwrap_or_default();
    let declared = reachable.globals.iter().map(|&id| module.global(id)).filter(|own| own.is_dynamic_shared());
    let whole = |own: &ptx::Variable| View {
        name: host::variable_name(&own.name),
        bytes: object.start..object.start + object.size,
    };
    let declared = declared.map(whole);
    let mut all: Vec<View> = declared.filter(|own| pointing.iter().all(|other| other.name != own.name)).collect();
    all.extend(pointing);
    Ok(all)
}

fn view_row(object: &Object, view: &View) -> Vec<String> {
    let (start, end) = (view.bytes.start - object.start, view.bytes.end - object.start);
    let (mark, text) =
        if start == end { ('^', format!("points to +{start}")) } else { ('=', format!("covers {start}..{end}")) };
    let marks = bar(object, |bytes| if bytes.start < end.max(start + 1) && start < bytes.end { mark } else { ' ' });
    vec![String::new(), String::new(), format!("  {}", view.name), format!(" {marks} "), text]
}

/// `mark` is given the offsets that each character stands for.
fn bar(object: &Object, mark: impl Fn(Range<u64>) -> char) -> String {
    (0..WIDTH).map(|cell| mark(cell * object.size / WIDTH..((cell + 1) * object.size).div_ceil(WIDTH))).collect()
}
