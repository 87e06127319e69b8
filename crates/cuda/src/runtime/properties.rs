//! `cudaDeviceProp`, laid out from the driver's attributes.

use super::DRIVER;
use crate::abi::{Out, fetch};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Cuda12,
    Cuda13,
}

/// A run of fields, each given as the `CUdevice_attribute` that it holds.
enum Fields {
    Ints(&'static [u32]),
    /// A `size_t`.
    Size(u32),
    /// `int`s that only one layout has.
    Only(Layout, &'static [u32]),
}

use Fields::{Ints, Only, Size};

/// Everything after `totalGlobalMem`, as in `driver_types.h`. Each comment names the first field on its line.
#[rustfmt::skip]
const FIELDS: &[Fields] = &[
    Size(8), Ints(&[12, 10]), Size(11),                                    // sharedMemPerBlock
    Ints(&[1, 2, 3, 4, 5, 6, 7]), Only(Layout::Cuda12, &[13]),             // maxThreadsPerBlock
    Size(9), Ints(&[75, 76]), Size(14), Size(51),                          // totalConstMem
    Only(Layout::Cuda12, &[15]), Ints(&[16]), Only(Layout::Cuda12, &[17]), // deviceOverlap
    Ints(&[18, 19]), Only(Layout::Cuda12, &[20]),                          // integrated
    Ints(&[21, 77]), Only(Layout::Cuda12, &[69]),                          // maxTexture1D
    Ints(&[22, 23, 73, 74, 70, 71, 72, 45, 46]),                           // maxTexture2D
    Ints(&[24, 25, 26, 47, 48, 49, 52, 42, 43, 27, 28, 29, 53, 54]),       // maxTexture3D
    Ints(&[55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68]),       // maxSurface1D
    Size(30), Ints(&[31, 32, 33, 34, 50, 35, 40, 41]),                     // surfaceAlignment
    Only(Layout::Cuda12, &[36]), Ints(&[37, 38, 108, 39, 78, 79, 80]),     // memoryClockRate
    Size(81), Ints(&[82, 83, 84, 85, 86]), Only(Layout::Cuda12, &[87]),    // sharedMemPerMultiprocessor
    Ints(&[88, 89, 90, 91, 95]), Only(Layout::Cuda12, &[96]),              // pageableMemoryAccess
    Size(97), Ints(&[100, 101, 106, 109]), Size(111),                      // sharedMemPerBlockOptin
    Ints(&[99, 112, 113, 114, 115, 116, 117, 118, 119]),                   // hostRegisterSupported
    Ints(&[121, 125, 120, 129]),                                           // deferredMappingCudaArraySupported
    Only(Layout::Cuda13, &[130, 131, 133, 134, 139, 140, 143]),            // deviceNumaConfig
];

/// The struct's bytes, up to its reserved tail.
pub fn of(device: i32, layout: Layout) -> Result<Vec<u8>> {
    let mut name = [0u8; 256];
    DRIVER.cuDeviceGetName(Out::to(&mut name).cast(), 256, device)?;
    let mut bytes = name.to_vec();
    bytes.extend(fetch(|uuid| DRIVER.cuDeviceGetUuid_v2(uuid, device))?);
    // `luid` and its node mask are for Windows.
    bytes.extend([0; 12]);
    push_size(&mut bytes, fetch(|total| DRIVER.cuDeviceTotalMem_v2(total, device))?);
    let value = |attribute| fetch(|value| DRIVER.cuDeviceGetAttribute(value, attribute, device));
    for fields in FIELDS {
        match *fields {
            Size(attribute) => push_size(&mut bytes, value(attribute)? as u64),
            Only(only, _) if only != layout => {}
            Ints(attributes) | Only(_, attributes) => {
                for &attribute in attributes {
                    bytes.extend(value(attribute)?.to_ne_bytes());
                }
            }
        }
    }
    Ok(bytes)
}

fn push_size(bytes: &mut Vec<u8>, value: u64) {
    bytes.resize(bytes.len().next_multiple_of(align_of::<u64>()), 0);
    bytes.extend(value.to_ne_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_layouts_end_where_their_reserved_fields_begin() {
        DRIVER.cuInit(0).unwrap();
        // `offsetof(cudaDeviceProp, reserved)` with the headers of CUDA 12.9 and 13.0.
        assert_eq!(of(0, Layout::Cuda12).unwrap().len(), 780);
        assert_eq!(of(0, Layout::Cuda13).unwrap().len(), 784);
    }
}
