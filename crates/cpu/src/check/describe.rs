//! Objects as the host knows them.

use host::{Object, ObjectKind};
use ptx::Space;

use crate::device::State;
use crate::memory::heaps::Heaps;
use crate::memory::{FRAME_BITS, What, Window};
use crate::run::Cx;

pub fn describe(cx: &Cx, window: &Window) -> Object {
    let (kernel, device) = (&cx.launch.kernel, &cx.launch.device);
    let stack = |function, whole_frame: bool| ObjectKind::Stack {
        function: kernel.module().function(function).name.clone(),
        whole_frame,
        variable: kernel.name_in_frame(function, (window.start % (1 << FRAME_BITS)) as u32).filter(|_| !whole_frame),
    };
    let kind = match window.what {
        What::Shared(index) => {
            ObjectKind::Variable { name: kernel.shared.variables[index as usize].name.clone(), space: Space::Shared }
        }
        What::DynamicShared => ObjectKind::DynamicShared,
        What::Globalized => ObjectKind::Globalized {
            declared: cx
                .block
                .shared
                .pieces
                .get(&window.start)
                .map(|(_, declared)| declared.to_vec())
                .unwrap_or_default(),
        },
        What::Array(function) => stack(function, false),
        What::Frame(function) => stack(function, true),
        What::Parameters => ObjectKind::Parameters,
        What::Allocation | What::Variable(..) | What::Heap | What::Workspace | What::Part | What::Region => {
            kind_of_global(device, &device.heap.lock(), window)
        }
    };
    Object { kind, start: window.start, size: window.size }
}

/// For an object that outlives launches.
pub(crate) fn kind_of_global(device: &State, heap: &Heaps, window: &Window) -> ObjectKind {
    match window.what {
        What::Variable(program, id) => match device.modules.read().get(&program).map(|module| module.global(id)) {
            Some(variable) => ObjectKind::Variable { name: variable.name.clone(), space: variable.space },
            None => ObjectKind::Variable { name: "<of an unloaded module>".into(), space: Space::Global },
        },
        What::Heap => {
            let block = heap.block(window.start).cloned();
            let (allocated, freed) = block.map(|block| (block.allocated, block.freed)).unwrap_or_default();
            ObjectKind::HeapBlock { allocated: allocated.to_vec(), freed: freed.unwrap_or_default().to_vec() }
        }
        What::Region => {
            let region = device.parts.region(window.start);
            let (allocated, freed) = region.map(|region| (region.allocated, region.freed)).unwrap_or_default();
            ObjectKind::Region { allocated: allocated.to_vec(), freed: freed.unwrap_or_default().to_vec() }
        }
        _ => ObjectKind::Allocation,
    }
}
