//! `info locals`, `info args` and `info registers`.

use super::{Shell, say_table, tell};
use crate::error::{Result, error, say};
use crate::inspect::{Number, Style};

pub fn variables(shell: &mut Shell, parameters: bool) -> Result {
    let inspector = shell.session.inspector();
    let frame = inspector.frame()?;
    let all = inspector.variables(frame, parameters);
    for (name, value) in &all {
        tell(&inspector, &format!("{name} = {}", inspector.text_or_error(value, shell.style)));
    }
    if frame.routine.subprogram(&frame.site).is_none() {
        say!("No symbol table info available. Variables need `nvcc -G` or numba's `debug=True`; see `info registers`.");
    } else if all.is_empty() {
        say!("No {}.", if parameters { "arguments" } else { "locals" });
    }
    Ok(())
}

pub fn registers(shell: &mut Shell, names: &str) -> Result {
    let inspector = shell.session.inspector();
    let named = |name: &str| {
        let name = name.trim_start_matches(['$', '%']);
        Ok((format!("%{name}"), inspector.machine_value(name)?.ok_or_else(|| error!("Invalid register `{name}'"))?))
    };
    inspector.frame()?;
    let all = if names.is_empty() {
        inspector.written_registers()?
    } else {
        names.split_whitespace().map(named).collect::<Result<_>>()?
    };
    let mut rows = Vec::new();
    for (name, value) in all {
        let bits = value.data.as_ref().filter(|data| data.is_defined() && Number::decode(&value.ty, 0).is_some());
        let bits = bits.map(|data| data.bits().0);
        rows.push(vec![
            name,
            bits.map(|bits| format!("{bits:#x}")).unwrap_or_default(),
            inspector.register_text(&value, Style::default())?,
        ]);
    }
    if rows.is_empty() {
        say!("The thread has written no register yet.");
    }
    say_table(&rows);
    Ok(())
}
