//! Handles and their settings.

use std::collections::BTreeMap;

use host::Handle;
use parking_lot::Mutex;

use super::{Arguments, Refusal, Result};

#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub stream: Handle,
    /// Whether `alpha`, `beta` and scalar results lie in device memory.
    pub scalars_on_device: bool,
    /// These are only remembered.
    math_mode: u32,
    atomics_mode: u32,
    multiprocessors: u32,
}

/// The last handle that was given out, and those that are live. None is reused, so a stale one is always caught.
static HANDLES: Mutex<(u64, BTreeMap<u64, Settings>)> = Mutex::new((0xb1a5_0000, BTreeMap::new()));

pub fn settings(handle: u64) -> Result<Settings> {
    HANDLES.lock().1.get(&handle).copied().ok_or(Refusal::BadHandle)
}

/// `None` for a call of another sort.
pub fn serve(name: &str, arguments: &mut Arguments) -> Option<Result> {
    let access: fn(&mut Settings, &mut Arguments) -> Result = match name {
        "Create" => return Some(create(arguments)),
        "Destroy" => return Some(HANDLES.lock().1.remove(&arguments.word()).map(drop).ok_or(Refusal::BadHandle)),
        "SetStream" => |own, given| set(&mut own.stream, Handle(given.word() as usize)),
        "GetStream" => |own, given| given.answer(own.stream),
        "SetPointerMode" => |own, given| match given.enumerator() {
            mode @ (0 | 1) => set(&mut own.scalars_on_device, mode == 1),
            mode => Err(Refusal::InvalidValue(format!("{mode} is no pointer mode"))),
        },
        "GetPointerMode" => |own, given| given.answer(u32::from(own.scalars_on_device)),
        "SetMathMode" => |own, given| set(&mut own.math_mode, given.enumerator()),
        "GetMathMode" => |own, given| given.answer(own.math_mode),
        "SetAtomicsMode" => |own, given| set(&mut own.atomics_mode, given.enumerator()),
        "GetAtomicsMode" => |own, given| given.answer(own.atomics_mode),
        "SetSmCountTarget" => |own, given| set(&mut own.multiprocessors, given.enumerator()),
        "GetSmCountTarget" => |own, given| given.answer(own.multiprocessors),
        // The host has no use for a workspace.
        "SetWorkspace" => |_, _| Ok(()),
        _ => return None,
    };
    Some(HANDLES.lock().1.get_mut(&arguments.word()).ok_or(Refusal::BadHandle).and_then(|own| access(own, arguments)))
}

fn set<T>(setting: &mut T, value: T) -> Result {
    *setting = value;
    Ok(())
}

fn create(arguments: &mut Arguments) -> Result {
    let (last, live) = &mut *HANDLES.lock();
    *last += 16;
    arguments.answer(*last)?;
    live.insert(*last, Settings::default());
    Ok(())
}
