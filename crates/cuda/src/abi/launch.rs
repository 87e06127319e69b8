//! The driver's three ways to launch a kernel, read into one form.

use std::ops::Range;

use host::{Geometry, Handle};
use smallvec::{SmallVec, smallvec};

use super::{Argument, Call, In, KernelNode, Layer, Words, id};
use crate::error::{INVALID_VALUE, Result};

/// The keys of a launch's `extra` list.
const PARAM_END: usize = 0;
const PARAM_BUFFER_POINTER: usize = 1;
const PARAM_BUFFER_SIZE: usize = 2;

/// `dim3`. Passed by value, it takes two words.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Dim3(pub [u32; 3]);

impl Argument for Dim3 {
    fn decode(words: &mut Words) -> Result<Self> {
        let xy: u64 = words.take()?;
        Ok(Self([xy as u32, (xy >> 32) as u32, words.take()?]))
    }
}

/// `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LaunchConfig {
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: u32,
    pub stream: Handle,
    pub attributes: In<LaunchAttribute>,
    pub attribute_count: u32,
}

/// `CUlaunchAttribute`, and `cudaLaunchAttribute` too.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct LaunchAttribute {
    pub id: u32,
    padding: u32,
    pub value: [u32; 16],
}

impl LaunchAttribute {
    const COOPERATIVE_ID: u32 = 2;
    const CLUSTER_DIMENSION_ID: u32 = 4;

    pub const COOPERATIVE: &Self = &{
        let mut value = [0; 16];
        value[0] = 1;
        Self::new(Self::COOPERATIVE_ID, value)
    };

    pub const fn new(id: u32, value: [u32; 16]) -> Self {
        Self { id, padding: 0, value }
    }
}

impl LaunchConfig {
    pub fn new(grid: Dim3, block: Dim3, dynamic_shared: u32, stream: Handle) -> Self {
        Self { grid, block, dynamic_shared, stream, attributes: In::NULL, attribute_count: 0 }
    }

    pub fn of(geometry: &Geometry, stream: Handle) -> Self {
        Self::new(Dim3(geometry.grid), Dim3(geometry.block), geometry.dynamic_shared, stream)
    }

    /// The attributes must outlive the result.
    pub fn with_attributes(self, attributes: &[LaunchAttribute]) -> Self {
        Self {
            attributes: attributes.first().map_or(In::NULL, In::to),
            attribute_count: attributes.len() as u32,
            ..self
        }
    }

    pub fn cooperative(self) -> Self {
        self.with_attributes(std::slice::from_ref(LaunchAttribute::COOPERATIVE))
    }

    pub fn geometry(&self) -> Geometry {
        let cooperative = self.attribute(LaunchAttribute::COOPERATIVE_ID).is_some_and(|value| value[0] != 0);
        // Extents of zero ask for no clusters.
        let cluster = self.attribute(LaunchAttribute::CLUSTER_DIMENSION_ID).map(|[x, y, z, ..]| [x, y, z]);
        let cluster = cluster.filter(|&extents| extents != [0; 3]);
        Geometry { grid: self.grid.0, block: self.block.0, dynamic_shared: self.dynamic_shared, cooperative, cluster }
    }

    pub fn attributes(&self) -> impl Iterator<Item = LaunchAttribute> {
        (0..self.attribute_count as usize).map_while(|index| self.attributes.at(index).get().ok())
    }

    fn attribute(&self, id: u32) -> Option<[u32; 16]> {
        self.attributes().find(|attribute| attribute.id == id).map(|attribute| attribute.value)
    }
}

type ArgumentBuffer = SmallVec<[u8; 256]>;

/// All the parameters of `cuLaunchKernel`, `cuLaunchKernelEx` or `cuLaunchCooperativeKernel`.
pub struct LaunchRequest {
    /// A `CUfunction` or a `CUkernel`.
    pub function: Handle,
    pub config: LaunchConfig,
    parameters: In<In<u8>>,
    extra: In<usize>,
}

impl Argument for LaunchRequest {
    fn decode(words: &mut Words) -> Result<Self> {
        let call: Call = words.take()?;
        let (function, mut config) = if words.id() == id::cuLaunchKernelEx {
            let config = words.take::<In<LaunchConfig>>()?.get()?;
            (words.take()?, config)
        } else {
            let function = words.take()?;
            let grid = Dim3([words.take()?, words.take()?, words.take()?]);
            let block = Dim3([words.take()?, words.take()?, words.take()?]);
            (function, LaunchConfig::new(grid, block, words.take()?, words.take()?))
        };
        config.stream = call.stream(config.stream);
        let parameters = words.take()?;
        Ok(if words.id() == id::cuLaunchCooperativeKernel {
            Self { function, config: config.cooperative(), parameters, extra: In::NULL }
        } else {
            Self { function, config, parameters, extra: words.take()? }
        })
    }
}

impl From<KernelNode> for LaunchRequest {
    fn from(KernelNode { function, grid, block, dynamic_shared, parameters, extra }: KernelNode) -> Self {
        Self { function, config: LaunchConfig::new(grid, block, dynamic_shared, Handle(0)), parameters, extra }
    }
}

impl LaunchRequest {
    /// Gathers the arguments into one buffer, for a kernel whose parameters lie at `layout`.
    pub fn arguments(&self, layout: &[Range<usize>]) -> Result<ArgumentBuffer> {
        let mut buffer: ArgumentBuffer = smallvec![0; layout.last().map_or(0, |last| last.end)];
        if self.parameters.is_null() && !layout.is_empty() {
            let (packed, size) = self.packed_arguments()?;
            let given = size.min(buffer.len());
            packed.read_into(&mut buffer[..given])?;
        } else {
            for (index, place) in layout.iter().enumerate() {
                self.parameters.at(index).get()?.read_into(&mut buffer[place.clone()])?;
            }
        }
        Ok(buffer)
    }

    fn packed_arguments(&self) -> Result<(In<u8>, usize)> {
        let (mut buffer, mut size) = (None, None);
        for key in (0..).step_by(2) {
            let value = self.extra.at(key + 1);
            match self.extra.at(key).get()? {
                PARAM_BUFFER_POINTER => buffer = Some(value.cast::<In<u8>>().get()?),
                PARAM_BUFFER_SIZE => size = Some(value.cast::<In<usize>>().get()?.get()?),
                PARAM_END => break,
                _ => return Err(INVALID_VALUE),
            }
        }
        buffer.zip(size).ok_or(INVALID_VALUE)
    }

    /// Launches another function in this one's place, with the same configuration but for its shared memory.
    pub fn launch_instead(&self, function: Handle, arguments: &[In<u8>], dynamic_shared: u32) -> Result {
        let config = LaunchConfig { dynamic_shared, ..self.config };
        Layer::Backend.cuLaunchKernelEx(In::to(&config), function, arguments.first().map_or(In::NULL, In::to), In::NULL)
    }
}

/// The address of each argument in a buffer, which must outlive them.
pub fn addresses_in(buffer: &[u8], starts: &[usize]) -> SmallVec<[In<u8>; 16]> {
    starts.iter().map(|&start| In::to(&buffer[start])).collect()
}

/// A kernel's arguments in one buffer, for a launch's `extra` list.
pub struct PackedArguments<'a> {
    bytes: &'a [u8],
    size: usize,
}

impl<'a> PackedArguments<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, size: bytes.len() }
    }

    /// It points into `self`.
    pub fn list(&self) -> [usize; 5] {
        let (start, size) = (self.bytes.as_ptr().expose_provenance(), In::to(&self.size).address());
        if self.size == 0 { [PARAM_END; 5] } else { [PARAM_BUFFER_POINTER, start, PARAM_BUFFER_SIZE, size, PARAM_END] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(id: crate::abi::Id, parameters: usize, extra: usize) -> LaunchRequest {
        Call::decoded(id, &[9, 1, 2, 3, 4, 5, 6, 128, 0, parameters, extra]).unwrap()
    }

    #[test]
    fn both_ways_of_passing_arguments_give_one_buffer() {
        let layout = [0..1, 4..8];
        let packed = [7, 0, 0, 0, 1, 2, 3, 4u8];
        let pointers = [In::to(&packed[0]), In::to(&packed[4])];
        let extra =
            [PARAM_BUFFER_SIZE, In::to(&8usize).address(), PARAM_BUFFER_POINTER, pointers[0].address(), PARAM_END];
        for (parameters, extra) in [(In::to(&pointers).address(), 0), (0, In::to(&extra).address())] {
            assert_eq!(request(id::cuLaunchKernel, parameters, extra).arguments(&layout).unwrap()[..], packed);
        }
        assert_eq!(request(id::cuLaunchKernel, 0, 0).arguments(&layout), Err(INVALID_VALUE));
    }

    #[test]
    fn a_cooperative_launch_is_an_attribute() {
        let geometry = request(id::cuLaunchCooperativeKernel, 0, 0).config.geometry();
        assert_eq!(
            geometry,
            Geometry { grid: [1, 2, 3], block: [4, 5, 6], dynamic_shared: 128, cooperative: true, cluster: None }
        );
    }
}
