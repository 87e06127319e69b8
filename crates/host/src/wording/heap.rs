//! Findings about a device heap that has run out, and notes about variables that OpenMP keeps on it.

use report::{Finding, Kind, Role};

use super::kernel::Scene;
use super::{bytes, counted, device_stack, place};
use crate::heap::{self, Refusal, Shortage};
use crate::openmp::Declaration;

pub(super) fn exhausted(scene: &Scene, shortage: &Shortage) -> Finding {
    let geometry = scene.shape.geometry();
    let (size, enough) = (shortage.heap_size, shortage.sufficient_size(geometry));
    let mut finding = match shortage.refusals.first() {
        Some(variable) if variable.is_globalized => globalized(scene, variable, enough),
        _ => from_malloc(scene, enough),
    };
    let listed = shortage.refusals.iter().enumerate().filter(|(index, own)| *index > 0 || !own.is_globalized);
    finding.related.extend(listed.filter_map(|(_, own)| {
        let what = if own.is_globalized {
            "this globalized variable got no memory either"
        } else {
            "`malloc` returned null here"
        };
        place(Role::DeviceMalloc, format!("{what}, when asked for {}", bytes(own.size)), &own.stack)
    }));
    let demands = shortage.refusals.iter().map(|own| {
        let askers = shortage.askers(own, geometry);
        format!("{} × {} = {}", bytes(own.size), counted(askers, "thread"), bytes(own.size.saturating_mul(askers)))
    });
    let demand = demands.collect::<Vec<_>>().join(", and ");
    finding.notes.push(format!("the heap holds {}, and the threads that run at once ask for {demand}", bytes(size)));
    finding.notes.extend(shortage.refusals.first().map(|own| {
        let taken = bytes(heap::footprint(own.size));
        format!("with its overhead such a block takes about {taken}, and a heap of {} would do", bytes(enough))
    }));
    finding
}

fn from_malloc(scene: &Scene, enough: u64) -> Finding {
    let message = format!("{} through the null that `malloc` returned when the device heap ran out", scene.access());
    let help = if scene.is_openmp {
        format!("run with `LIBOMPTARGET_HEAP_SIZE={enough}`; the runtime also calls `malloc`, as for dynamic schedules")
    } else {
        format!(
            "test the result of `malloc`, or raise the limit before the first launch with \
             `cudaDeviceSetLimit(cudaLimitMallocHeapSize, {enough})`"
        )
    };
    Finding {
        label: scene.deed(),
        notes: scene.others(),
        help: Some(help),
        ..scene.error(Kind::HeapExhausted, message)
    }
}

fn globalized(scene: &Scene, variable: &Refusal, enough: u64) -> Finding {
    let name = Declaration::of(&variable.stack).name();
    let called =
        name.as_ref().map_or("a globalized variable".to_owned(), |name| format!("the globalized variable `{name}`"));
    let mut finding = Finding {
        stack: device_stack(&variable.stack),
        label: format!("these {} come from device `malloc`, which returned null", bytes(variable.size)),
        ..scene.error(Kind::HeapExhausted, format!("the device heap ran out of room for {called}"))
    };
    finding.related.extend(place(Role::Used, format!("{} here, through that null", scene.deed()), &scene.fault.stack));
    finding.notes.push(
        "the variable's address may reach other threads, so the compiler has moved it off the thread's stack; it does \
         not fit the runtime's stack in shared memory, which falls back to the heap"
            .to_owned(),
    );
    finding.help = Some(format!(
        "any one of these cures it:\n\
         - if no other thread uses the variable, put `{}` after its declaration\n\
         - run with `LIBOMPTARGET_HEAP_SIZE={enough}`\n\
         - if no thread uses another's variables at all, build with `-fopenmp-cuda-mode`",
        directive(name.as_deref())
    ));
    finding
}

fn directive(name: Option<&str>) -> String {
    format!("#pragma omp allocate({}) allocator(omp_thread_mem_alloc)", name.unwrap_or("v"))
}

pub(crate) fn traffic(variable: &Declaration, count: u64, total: u64) -> String {
    let (name, Declaration { file, line }) = (variable.name(), variable);
    let called = name.as_ref().map_or("a variable".to_owned(), |name| format!("`{name}`"));
    format!(
        "{called} at {file}:{line} is globalized, and came from the device heap {} for {} in all, which is slow; if \
         no other thread uses it, add `{}`",
        counted(count, "time"),
        bytes(total),
        directive(name.as_deref())
    )
}
