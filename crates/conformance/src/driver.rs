//! Runs kernels through whichever `libcuda.so.1` the process finds.

use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use crate::kernel::{Kernel, MEMORY, THREADS};

type Handle = *mut c_void;

pub struct Driver {
    /// It stays loaded, since it has threads and exit handlers of its own.
    library: ManuallyDrop<Library>,
}

/// Calls a function of the driver, with arguments of the types that `cuda.h` gives.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr => $ty:ty),*)) => {{
        // SAFETY: each use spells out the function's signature, and passes pointers to as much memory as it says.
        let status = unsafe {
            let function = $driver.library.get::<unsafe extern "C" fn($($ty),*) -> i32>(stringify!($name).as_bytes())?;
            function($($argument),*)
        };
        ensure!(status == 0, "`{}` failed with status {status}", stringify!($name));
    }};
}

impl Driver {
    /// It serves the calling thread.
    pub fn open() -> Result<Driver> {
        // SAFETY: loading the driver runs only its own initialisers.
        let library = unsafe { Library::new("libcuda.so.1") }.context("run this on a GPU, or under warpgrind")?;
        let (driver, mut context) = (Driver { library: ManuallyDrop::new(library) }, null_mut());
        call!(driver, cuInit(0 => u32));
        call!(driver, cuDevicePrimaryCtxRetain(&mut context => *mut Handle, 0 => i32));
        call!(driver, cuCtxSetCurrent(context => Handle));
        Ok(driver)
    }

    /// `image` is the kernel's machine code, or its PTX with a NUL at the end. Returns its output.
    pub fn run(&self, kernel: &Kernel, image: &[u8]) -> Result<Vec<u8>> {
        let (mut module, mut function, mut output) = (null_mut(), null_mut(), vec![0u8; kernel.output_size()]);
        call!(self, cuModuleLoadData(&mut module => *mut Handle, image.as_ptr() => *const u8));
        call!(self, cuModuleGetFunction(&mut function => *mut Handle, module => Handle, c"forms".as_ptr() => *const c_char));
        let mut buffers = [0u64; 3];
        for (buffer, size) in buffers.iter_mut().zip([kernel.input.len().max(1), output.len(), MEMORY]) {
            call!(self, cuMemAlloc_v2(buffer => *mut u64, size => usize));
        }
        let input = &kernel.input;
        call!(self, cuMemcpyHtoD_v2(buffers[0] => u64, input.as_ptr() => *const u8, input.len() => usize));
        let (blocks, arguments) = ((kernel.cases / THREADS) as u32, buffers.each_ref());
        call!(self, cuLaunchKernel(
            function => Handle, blocks => u32, 1 => u32, 1 => u32, THREADS as u32 => u32, 1 => u32, 1 => u32, 0 => u32,
            null_mut() => Handle, arguments.as_ptr() => *const &u64, null_mut() => Handle
        ));
        call!(self, cuMemcpyDtoH_v2(output.as_mut_ptr() => *mut u8, buffers[1] => u64, output.len() => usize));
        for buffer in buffers {
            call!(self, cuMemFree_v2(buffer => u64));
        }
        call!(self, cuModuleUnload(module => Handle));
        Ok(output)
    }
}
