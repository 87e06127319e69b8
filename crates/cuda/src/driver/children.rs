//! Runs the work that kernels have queued from the device, as if the program had put it into the same stream.

use std::cell::RefCell;
use std::ffi::CString;
use std::mem::ManuallyDrop;

use cpu::Child;
use host::Handle;

use super::function::Function;
use crate::abi::{Call, In, LaunchConfig, PackedArguments, Text, fetch, id};
use crate::error::Result;
use crate::hooks::inner_layer;

thread_local! {
    /// The next comes last. `None` unless this thread is running children.
    static WAITING: RefCell<ManuallyDrop<Option<Vec<Child>>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// A child's own children run before its siblings. They join one list, since a chain of them may be of any length.
pub(super) fn run(parent: &Function, children: Vec<Child>, stream: Handle) -> Result {
    let is_outermost = WAITING.with_borrow_mut(|waiting| {
        let is_outermost = waiting.is_none();
        waiting.get_or_insert_default().extend(children.into_iter().rev());
        is_outermost
    });
    if !is_outermost {
        return Ok(());
    }
    let next = || WAITING.with_borrow_mut(|waiting| waiting.as_mut()?.pop());
    let result = std::iter::from_fn(next).map(|child| start(parent, child, stream)).fold(Ok(()), Result::and);
    WAITING.with_borrow_mut(|waiting| waiting.take());
    result
}

fn start(parent: &Function, child: Child, stream: Handle) -> Result {
    let call =
        |entry: crate::abi::Id, words: [usize; 4]| Call::of(entry.plain(), words).pass(inner_layer(), entry.plain());
    match child {
        Child::Launch { kernel, geometry, arguments } => {
            let name = CString::new(kernel).unwrap_or_default();
            let function =
                fetch(|function| inner_layer().cuModuleGetFunction(function, parent.module, Text::of(&name)))?;
            let (config, packed) = (LaunchConfig::of(&geometry, stream), PackedArguments::new(&arguments));
            inner_layer().cuLaunchKernelEx(In::to(&config), function, In::NULL, In::to(&packed.list()).cast())
        }
        Child::Copy { to, from, size } => call(id::cuMemcpyAsync, [to as _, from as _, size as _, stream.0]),
        Child::Fill { to, value, size } => call(id::cuMemsetD8Async, [to as _, value.into(), size as _, stream.0]),
    }
}
