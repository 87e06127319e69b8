//! The memory that a module takes, and the allocations that it needs, grow no faster than its text.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use cpu::{Device, MemoryKind, Options, Work};
use gpu::rewrite::{Coverage, Request, Target, rewrite};
use host::{Checks, Geometry};
use ptx::Module;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    /// How many allocations the thread has made, and of how many bytes in all.
    static SPENT: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
}

struct Counting;

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let [count, bytes] = SPENT.get();
        SPENT.set([count + 1, bytes + layout.size()]);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn kernel(name: &str, steps: usize) -> String {
    let step = |at| format!("ld.u32 %a{at}, [%out]; mad.lo.s32 %b{at}, %a{at}, 3, {at}; st.u32 [%out+4], %b{at};\n");
    let body: String = (0..steps).map(step).collect();
    format!(
        ".entry {name}(.param .u64 out) {{ .reg .b32 %a<{steps}>, %b<{steps}>; .reg .b64 %out; ld.param.u64 %out, [out];\n{body}}}"
    )
}

/// Loads the text, reads every function, and launches `first` on the CPU engine and rewrites it for the GPU's.
fn cost(text: String) -> [usize; 2] {
    let (text, checks) = (format!(".version 8.0\n.target sm_90\n.address_size 64\n{text}"), Checks::ALL);
    let device = Device::new(Options { checks, arch: 90, seed: Some(1) });
    let arguments = device.allocate(8, MemoryKind::Host).unwrap().to_le_bytes();
    SPENT.set([0; 2]);
    let text = image::read(text.as_bytes()).unwrap().ptx(90).unwrap().unwrap().text;
    let module = &Arc::new(Module::parse(text).unwrap());
    let (program, first) = (device.load(module.clone()).unwrap(), module.kernel("first").unwrap());
    module.all_address_taken().unwrap();
    let geometry = Geometry { grid: [1; 3], block: [1; 3], ..Geometry::default() };
    assert!(device.launch(&program, first, geometry, &arguments, &Work::default()).error.is_none());
    let (kernels, coverage) = (&[(first, 64)], &Coverage::Everything);
    let target = Target { arch: 90, driver_version: 13000 };
    rewrite(&Request { module, kernels, functions: &[], target, checks, can_halt: false, coverage }).unwrap();
    SPENT.get()
}

#[track_caller]
fn assert_linear(items: usize, text: impl Fn(usize) -> String) {
    // The first use of the GPU engine's runtime parses it.
    cost(text(1));
    let [least, small, large] = [1, items, 8 * items].map(|items| cost(text(items)));
    for which in 0..2 {
        let [small, large] = [small, large].map(|cost| cost[which] - least[which]);
        assert!(large <= 11 * small, "eight times the text took {large} in place of {small}");
    }
}

#[test]
fn many_small_kernels() {
    assert_linear(100, |count| {
        (0..count).map(|at| kernel(&format!("k{at}"), 2)).collect::<String>() + &kernel("first", 1)
    });
}

#[test]
fn one_huge_kernel() {
    assert_linear(128, |steps| kernel("first", steps));
}

#[test]
fn a_huge_initializer() {
    assert_linear(8192, |count| format!(".global .u32 table[] = {{{}0}};{}", "7,".repeat(count), kernel("first", 1)));
}

#[test]
fn many_variables() {
    assert_linear(500, |count| {
        (0..count).map(|at| format!(".global .u32 v{at} = 1;")).collect::<String>() + &kernel("first", 1)
    });
}
