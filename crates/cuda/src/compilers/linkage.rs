//! The PTX of a link's inputs, kept apart as units. They are joined when the result is loaded.

use crate::source::{Problem, Source};

/// Only NVIDIA's device runtime calls this, and only its driver can link it.
const DEVICE_RUNTIME_LANDMARK: &str = "__cuda_syscall_CGS_sync";
const DEVICE_RUNTIME: &str = include_str!("device_runtime.ptx");

#[derive(Default)]
pub struct Linkage {
    units: Vec<String>,
}

impl Linkage {
    /// Takes PTX, a cubin, a fatbin, a host object or an archive of those.
    pub fn add(&mut self, input: &[u8], arch: u32) -> Result<(), Problem> {
        let images = image::in_host_code(input).unwrap_or_else(|| vec![input]);
        let mut units = Vec::new();
        for image in images {
            units.extend(Source::from_bytes(image.to_vec()).texts(arch)?);
        }
        let replace = |unit: String| if unit.contains(DEVICE_RUNTIME_LANDMARK) { DEVICE_RUNTIME.into() } else { unit };
        self.units.extend(units.into_iter().map(replace));
        Ok(())
    }

    pub fn text(&self) -> String {
        self.units.join(image::UNIT_SEPARATOR)
    }

    /// The cubin that these inputs were linked into, with their PTX.
    pub fn attach_to(&self, cubin: &[u8]) -> Option<Vec<u8>> {
        image::with_ptx(cubin, self.text().as_bytes()).filter(|_| !self.units.is_empty())
    }
}
