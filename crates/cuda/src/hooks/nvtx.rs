//! NVTX's memory annotations (`nvtx3/nvToolsExtMem.h`), as marks.
//!
//! `NVTX_INJECTION64_PATH` names this library, and each copy of NVTX in the program hands it a table to fill in. A
//! region's handle is its address, and a heap's is a number.

use host::{Handle, Mark};
use parking_lot::Mutex;
use report::wire::Event;

use super::marks::apply;
use crate::abi::{In, Out};
use crate::process;

const MEMORY_MODULE: u16 = 1;
/// The layout of the structures below.
const COMPATIBILITY: u16 = 0x0102;
const SUB_ALLOCATOR: u32 = 1;
const VIRTUAL_ADDRESS: u32 = 1;
/// Regions may be registered in it without any heap of their own.
const PROCESS_HEAP: usize = 0;
/// `NVTX_MEM_HEAP_HANDLE_NO_TOOL`.
const IGNORED_HEAP: usize = usize::MAX;

/// By handle, less one. The slots of those that are gone are reused.
static HEAPS: Mutex<Vec<Option<Extent>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
#[repr(C)]
struct ModuleInfo {
    version: u16,
    size: u16,
    module: u16,
    compatibility: u16,
    segment_count: usize,
    segments: In<Segment>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: Out<*const ()>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Extent {
    size: u64,
    start: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct HeapDescription {
    header: [u32; 2],
    usage: u32,
    kind: u32,
    extent_size: usize,
    extent: In<Extent>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Elements {
    count: usize,
    stride: usize,
    first: In<u8>,
}

/// For resizing, unregistering and marking as initialized.
#[derive(Clone, Copy)]
#[repr(C)]
struct Batch {
    header: u32,
    kind: u32,
    elements: Elements,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Registration {
    header: u32,
    kind: u32,
    heap: usize,
    elements: Elements,
    handles: Out<u64>,
}

impl Elements {
    /// Some programs leave the stride at zero.
    fn all<T: Copy>(self) -> impl Iterator<Item = T> {
        let stride = self.stride.max(size_of::<T>());
        (0..self.count).map_while(move |index| self.first.at(index * stride).cast::<T>().get().ok())
    }
}

/// Ranges and markers are of no use to the checks. NVTX turns the calls that are left unclaimed into nothing.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2() -> i32 {
    1
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtxExtension(info: In<ModuleInfo>) -> i32 {
    let Some(info) = info.get().ok().filter(|info| info.module == MEMORY_MODULE) else { return 0 };
    let Some(segment) = info.segments.get().ok().filter(|_| info.compatibility == COMPATIBILITY) else {
        note("the program's NVTX memory annotations are of an unknown version, and are ignored");
        return 0;
    };
    // By `NVTX3EXT_CBID_`.
    let callbacks: [(usize, *const ()); 10] = [
        (0, register_heap as _),
        (1, unregister_heap as _),
        (2, reset_heap as _),
        (3, register_regions as _),
        (4, resize_regions as _),
        (5, unregister_regions as _),
        (7, set_permissions as _),
        (11, set_permissions as _),
        (15, set_permissions as _),
        (16, mark_initialized as _),
    ];
    for (slot, callback) in callbacks.into_iter().filter(|&(slot, _)| slot < segment.slot_count) {
        segment.slots.at(slot).offer(callback);
    }
    1
}

fn note(message: &str) {
    process::send(&Event::Note { message: message.to_owned() });
}

extern "C" fn register_heap(_domain: Handle, description: In<HeapDescription>) -> usize {
    let description = description.get().ok().filter(|own| (own.usage, own.kind) == (SUB_ALLOCATOR, VIRTUAL_ADDRESS));
    let Some(extent) = description.and_then(|description| description.extent.get().ok()) else {
        note("NVTX heaps that describe a layout or a CUDA array are not checked");
        return IGNORED_HEAP;
    };
    apply("nvtxMemHeapRegister", extent.start, Mark::Pool { size: extent.size });
    let mut heaps = HEAPS.lock();
    let index = heaps.iter().position(Option::is_none).unwrap_or_else(|| {
        heaps.push(None);
        heaps.len() - 1
    });
    heaps[index] = Some(extent);
    index + 1
}

extern "C" fn unregister_heap(_domain: Handle, heap: usize) {
    let extent = HEAPS.lock().get_mut(heap.wrapping_sub(1)).and_then(Option::take);
    extent.inspect(|extent| apply("nvtxMemHeapUnregister", extent.start, Mark::PoolEnd));
}

fn extent_of(heap: usize) -> Option<Extent> {
    *HEAPS.lock().get(heap.wrapping_sub(1))?
}

extern "C" fn reset_heap(_domain: Handle, heap: usize) {
    extent_of(heap).inspect(|extent| apply("nvtxMemHeapReset", extent.start, Mark::Pool { size: extent.size }));
}

extern "C" fn register_regions(_domain: Handle, batch: In<Registration>) {
    let Some(batch) = batch.get().ok().filter(|batch| batch.kind == VIRTUAL_ADDRESS) else { return };
    let is_checked = batch.heap == PROCESS_HEAP || extent_of(batch.heap).is_some();
    for (index, Extent { start, size }) in batch.elements.all().enumerate() {
        if !batch.handles.is_null() {
            batch.handles.at(index).offer(start);
        }
        if is_checked {
            apply("nvtxMemRegionsRegister", start, Mark::Allocated { size, is_fresh: false });
        }
    }
}

fn extents(batch: In<Batch>) -> impl Iterator<Item = Extent> {
    batch.get().into_iter().filter(|batch| batch.kind == VIRTUAL_ADDRESS).flat_map(|batch| batch.elements.all())
}

extern "C" fn resize_regions(_domain: Handle, batch: In<Batch>) {
    extents(batch).for_each(|Extent { start, size }| apply("nvtxMemRegionsResize", start, Mark::Resized { size }));
}

extern "C" fn unregister_regions(_domain: Handle, batch: In<Batch>) {
    for start in batch.get().into_iter().flat_map(|batch| batch.elements.all()) {
        apply("nvtxMemRegionsUnregister", start, Mark::Freed);
    }
}

extern "C" fn mark_initialized(_domain: Handle, _stream: Handle, _is_per_thread: u8, batch: In<Batch>) {
    extents(batch)
        .for_each(|Extent { start, size }| apply("nvtxMemCudaMarkInitialized", start, Mark::Defined { size }));
}

extern "C" fn set_permissions() {
    note("NVTX's memory permissions are not checked");
}
