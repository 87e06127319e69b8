//! The allocations and questions about memory in which the runtime differs from the driver.

use super::version::by_version;
use super::{DRIVER, registry};
use crate::abi::{self, Entry, MemoryType, Out, Role, entries, fetch, id};
use crate::error::Result;

pub const ENTRIES: &[Entry] = entries![Runtime:
    cudaMalloc =>
        |address: Out<u64>, size| if size == 0 { address.set(0) } else { DRIVER.cuMemAlloc_v2(address, size) },
    cudaMallocManaged => allocate_managed,
    cudaMallocPitch => allocate_pitched,
    cudaGetSymbolAddress => |address: Out<u64>, symbol| address.set(registry::variable(symbol)?.0),
    cudaGetSymbolSize => |size: Out<u64>, symbol| size.set(registry::variable(symbol)?.1),
    cudaMemPrefetchAsync => |call| by_version(call, id::cuMemPrefetchAsync, id::cuMemPrefetchAsync_v2),
    cudaMemAdvise => |call| by_version(call, id::cuMemAdvise, id::cuMemAdvise_v2),
    cudaPointerGetAttributes => pointer_attributes,
];

/// Entries with a struct parameter that does not travel as words.
pub const BY_VALUE: &[Entry] = &[Entry { id: id::cudaMalloc3D, functions: [allocate_3d as *const (); 2] }];

/// `cudaExtent`, in bytes, rows and slices; and `cudaPos`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Extent(pub [u64; 3]);

/// `cudaPitchedPtr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Pitched {
    pub pointer: u64,
    pub pitch: u64,
    pub width: u64,
    pub rows: u64,
}

/// `cudaPointerAttributes`, up to the reserved tail that only CUDA 13 has.
#[repr(C)]
struct PointerAttributes {
    memory: u32,
    device: i32,
    device_pointer: u64,
    host_pointer: u64,
}

fn allocate_managed(address: Out<u64>, size: u64, flags: u32) -> Result {
    if size == 0 { address.set(0) } else { DRIVER.cuMemAllocManaged(address, size, flags) }
}

fn allocate_pitched(address: Out<u64>, pitch: Out<u64>, width: u64, height: u64) -> Result {
    if width == 0 || height == 0 {
        return address.set(0).and(pitch.set(0));
    }
    DRIVER.cuMemAllocPitch_v2(address, pitch, width, height, 4)
}

extern "C" fn allocate_3d(out: Out<Pitched>, Extent([width, rows, slices]): Extent) -> usize {
    abi::run(Role::Runtime, id::cudaMalloc3D, &|| {
        let mut pitch = 0;
        let pointer =
            fetch(|pointer| allocate_pitched(pointer, Out::to(&mut pitch), width, rows.saturating_mul(slices)))?;
        out.set(Pitched { pointer, pitch, width, rows })
    })
}

fn pointer_attributes(out: Out<PointerAttributes>, address: u64) -> Result {
    // `CUpointer_attribute`, `cudaMemoryType` and `cudaInvalidDeviceId`.
    const MEMORY_TYPE: u32 = 2;
    const IS_MANAGED: u32 = 8;
    const DEVICE: u32 = 9;
    const UNREGISTERED: u32 = 0;
    const MANAGED: u32 = 3;
    const NO_DEVICE: i32 = -2;
    let ask = |which| fetch(|value| DRIVER.cuPointerGetAttribute(value, which, address)).map(|value| value as u32);
    let (memory, device, device_pointer, host_pointer) = match ask(MEMORY_TYPE).map(MemoryType) {
        Err(_) => (UNREGISTERED, NO_DEVICE, 0, address),
        Ok(_) if ask(IS_MANAGED)? != 0 => (MANAGED, ask(DEVICE)? as i32, address, address),
        Ok(MemoryType::DEVICE) => (MemoryType::DEVICE.0, ask(DEVICE)? as i32, address, 0),
        Ok(memory) => (memory.0, ask(DEVICE)? as i32, address, address),
    };
    out.set(PointerAttributes { memory, device, device_pointer, host_pointer })
}
