//! A checked kernel, and how a launch of the program's kernel becomes a launch of it.

use host::{Handle, Launch, Prepared};

use crate::driver::{Device, FunctionAttribute, Result};
use crate::layout::Tag;

/// The attributes that a program can set.
const SETTINGS: [FunctionAttribute; 7] = {
    use FunctionAttribute::*;
    [MaxDynamicShared, Carveout, NonPortableCluster, ClusterWidth, ClusterHeight, ClusterDepth, ClusterScheduling]
};

pub struct Kernel {
    pub function: Handle,
    /// Where the hidden parameter starts in the argument buffer.
    pub hidden_offset: usize,
    /// The offsets of the arguments whose tags it takes.
    pub tagged_arguments: Vec<usize>,
    pub may_recurse: bool,
    /// The most threads in a block, for the program's kernel and for this one.
    pub max_threads: (u32, u32),
    /// The dynamic shared memory that the program's kernel allowed when its settings were last copied.
    pub max_dynamic_shared: Option<u32>,
}

impl Kernel {
    pub fn lacks_settings_for(&self, launch: &Launch) -> bool {
        self.max_dynamic_shared.is_none_or(|allowed| launch.geometry.dynamic_shared > allowed)
    }

    pub fn copy_settings(&mut self, device: &Device, original: Handle) -> Result<()> {
        for setting in SETTINGS {
            // An older driver does not know them all.
            let [wanted, own] =
                [original, self.function].map(|function| device.function_attribute(function, setting).ok());
            if let Some(wanted) = wanted.filter(|_| wanted != own) {
                device.set_function_attribute(self.function, setting, wanted)?;
            }
        }
        let allowed = device.function_attribute(original, FunctionAttribute::MaxDynamicShared)?;
        self.max_dynamic_shared = Some(allowed.cast_unsigned());
        Ok(())
    }

    /// The arguments that may be pointers.
    pub fn pointers(&self, launch: &Launch) -> impl Iterator<Item = u64> {
        let word = |&offset: &usize| launch.arguments.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes);
        self.tagged_arguments.iter().map(move |offset| word(offset).unwrap_or(0))
    }

    pub fn replace(&self, launch: &Launch, resolve: impl Fn(u64) -> Tag) -> Prepared {
        let threads = u32::try_from(launch.geometry.threads_per_block()).unwrap_or(u32::MAX);
        if threads > self.max_threads.0 {
            // The launch must fail as it would have.
            return Prepared::Unchanged;
        }
        if threads > self.max_threads.1 {
            return Prepared::Unchecked(format!("its checked version does not fit a block of {threads} threads"));
        }
        let mut arguments = Vec::with_capacity(self.hidden_offset + 8 + size_of::<Tag>() * self.tagged_arguments.len());
        arguments.extend(launch.arguments);
        arguments.resize(self.hidden_offset, 0);
        arguments.extend(u64::from(launch.id).to_le_bytes());
        self.pointers(launch).for_each(|pointer| arguments.extend(bytemuck::bytes_of(&resolve(pointer))));
        Prepared::Replaced { function: self.function, arguments }
    }
}
