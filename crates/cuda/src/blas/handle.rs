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

type Call = fn(&mut Arguments) -> Result;

pub(super) const CALLS: &[(&str, Call)] = &[
    ("Create", create),
    ("Destroy", |given| HANDLES.lock().1.remove(&given.word()).map(drop).ok_or(Refusal::BadHandle)),
    ("SetStream", |given| access(given, |own, given| set(&mut own.stream, Handle(given.word() as usize)))),
    ("GetStream", |given| access(given, |own, given| given.answer(own.stream))),
    ("SetPointerMode", |given| access(given, set_pointer_mode)),
    ("GetPointerMode", |given| access(given, |own, given| given.answer(u32::from(own.scalars_on_device)))),
    ("SetMathMode", |given| access(given, |own, given| set(&mut own.math_mode, given.enumerator()))),
    ("GetMathMode", |given| access(given, |own, given| given.answer(own.math_mode))),
    ("SetAtomicsMode", |given| access(given, |own, given| set(&mut own.atomics_mode, given.enumerator()))),
    ("GetAtomicsMode", |given| access(given, |own, given| given.answer(own.atomics_mode))),
    ("SetSmCountTarget", |given| access(given, |own, given| set(&mut own.multiprocessors, given.enumerator()))),
    ("GetSmCountTarget", |given| access(given, |own, given| given.answer(own.multiprocessors))),
    // The host has no use for a workspace.
    ("SetWorkspace", |given| access(given, |_, _| Ok(()))),
];

/// `None` for a call of another sort.
pub fn serve(name: &str, arguments: &mut Arguments) -> Option<Result> {
    CALLS.iter().find(|(own, _)| *own == name).map(|(_, call)| call(arguments))
}

/// For a call whose first argument is the handle.
fn access(arguments: &mut Arguments, work: fn(&mut Settings, &mut Arguments) -> Result) -> Result {
    HANDLES.lock().1.get_mut(&arguments.word()).ok_or(Refusal::BadHandle).and_then(|own| work(own, arguments))
}

fn set_pointer_mode(own: &mut Settings, given: &mut Arguments) -> Result {
    match given.enumerator() {
        mode @ (0 | 1) => set(&mut own.scalars_on_device, mode == 1),
        mode => Err(Refusal::InvalidValue(format!("{mode} is no pointer mode"))),
    }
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
