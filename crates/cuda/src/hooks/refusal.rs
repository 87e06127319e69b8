//! Calls that NVIDIA's runtime refuses without asking the driver, which no hook on the driver can see.
//!
//! Before the program starts, the runtime's entries that check their own arguments are wrapped in memory. They still
//! do all their work themselves.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use host::{AccessKind, DriverError, Span};
use redirect::{Entry, Loaded};

use crate::abi::{Id, Variant, id};
use crate::error::Result;
use crate::{caller, process, stack};

const WRAPPED: &[Id] = &[
    id::cudaSetDevice,
    id::cudaGetDeviceProperties,
    id::cudaMalloc,
    id::cudaMallocManaged,
    id::cudaMallocPitch,
    id::cudaMallocHost,
    id::cudaHostAlloc,
    id::cudaMemcpy,
    id::cudaMemcpyAsync,
    id::cudaMemcpy2D,
    id::cudaMemcpy2DAsync,
    id::cudaMemcpy3D,
    id::cudaMemcpy3DAsync,
    id::cudaMemcpyPeer,
    id::cudaMemcpyPeerAsync,
    id::cudaMemcpyToSymbol,
    id::cudaMemcpyToSymbolAsync,
    id::cudaMemcpyFromSymbol,
    id::cudaMemcpyFromSymbolAsync,
    id::cudaMemset2D,
    id::cudaMemset2DAsync,
    id::cudaGetSymbolAddress,
    id::cudaGetSymbolSize,
    id::cudaFuncSetAttribute,
];

/// One entry of one copy of the runtime.
struct Wrapped {
    id: Id,
    /// That copy's `cudaGetSymbolAddress`, or zero.
    symbol_address: &'static AtomicUsize,
}

/// Called before the program's constructors, while it has one thread.
#[unsafe(no_mangle)]
extern "C" fn warpgrind_watch_runtimes() {
    if !process::is_checking() {
        return;
    }
    for binary in stack::binaries() {
        let symbol_address: &AtomicUsize = Box::leak(Box::default());
        let token = |name: &[u8], address: usize| {
            let id = Variant::from_symbol(str::from_utf8(name).ok()?)?.id;
            if id == id::cudaGetSymbolAddress {
                symbol_address.store(address, Relaxed);
            }
            WRAPPED.contains(&id).then(|| Box::into_raw(Box::new(Wrapped { id, symbol_address })) as usize)
        };
        // SAFETY: no other thread exists yet, and each of these entries takes up to eight integers.
        // Where the system forbids the change, the driver's hooks still see everything else.
        _ = unsafe { Loaded { path: binary.path.as_ref(), bias: binary.bias }.wrap_runtime(token, around) };
    }
}

fn around(arguments: [u64; 8], original: Entry, token: usize) -> u32 {
    let ([a, b, c, d, e, f, g, h], failures) = (arguments, caller::failures());
    // SAFETY: these are the program's own arguments to this entry, and the token is a `Wrapped` that is never freed.
    let (status, wrapped) = unsafe { (original(a, b, c, d, e, f, g, h), &*(token as *const Wrapped)) };
    if status != 0 && caller::failures() == failures {
        _ = caller::within(wrapped.id, || check_symbol_copy(wrapped, arguments).and(Err(DriverError(status))));
    }
    status
}

/// A copy that overruns its variable is out of bounds, as it is over the virtual driver.
fn check_symbol_copy(wrapped: &Wrapped, [first, second, size, offset, ..]: [u64; 8]) -> Result {
    let (kind, symbol) = match wrapped.id {
        id::cudaMemcpyToSymbol | id::cudaMemcpyToSymbolAsync => (AccessKind::Write, first),
        id::cudaMemcpyFromSymbol | id::cudaMemcpyFromSymbolAsync => (AccessKind::Read, second),
        _ => return Ok(()),
    };
    let (address_of, mut pointer) = (wrapped.symbol_address.load(Relaxed), 0u64);
    // SAFETY: this is the runtime's own `cudaGetSymbolAddress`, which takes a place for the address and a symbol.
    let is_variable = address_of != 0
        && unsafe {
            std::mem::transmute::<usize, Entry>(address_of)(&raw mut pointer as u64, symbol, 0, 0, 0, 0, 0, 0)
        } == 0;
    if is_variable { super::check_transfer(&[Span { kind, pointer, offset, size, on_device: true }]) } else { Ok(()) }
}
