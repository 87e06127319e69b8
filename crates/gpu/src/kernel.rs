//! A checked kernel, and how a launch of the program's kernel becomes a launch of it.

use std::sync::Arc;

use host::{Checks, Geometry, Handle, Launch, Prepared};

use crate::driver::{Device, DeviceAttribute, FunctionAttribute, Result};
use crate::memory::Memory;
use crate::race::Needs;
use crate::race::layout::Start;
use crate::rewrite::{Annex, Maps, Spoils, hidden_size};

/// The attributes that a program can set.
const SETTINGS: [FunctionAttribute; 7] = {
    use FunctionAttribute::*;
    [MaxDynamicShared, Carveout, NonPortableCluster, ClusterWidth, ClusterHeight, ClusterDepth, ClusterScheduling]
};

pub struct Kernel {
    pub function: Handle,
    /// Where the hidden parameter starts in the argument buffer.
    pub hidden_offset: usize,
    /// Where each parameter starts there, the added ones included.
    pub starts: Arc<[usize]>,
    /// The offsets of the arguments whose tags it takes.
    pub tagged_arguments: Vec<usize>,
    pub may_recurse: bool,
    pub may_wait_for_blocks: bool,
    /// The most threads in a block, for the program's kernel and for this one.
    pub max_threads: (u32, u32),
    /// The dynamic shared memory that the program's kernel allowed when its settings were last copied.
    pub max_dynamic_shared: Option<u32>,
    /// The clusters of the launch for which they were.
    pub cluster: Option<[u32; 3]>,
    pub spoils: Spoils,
    pub maps: Maps,
    pub needs: Needs,
    /// If it can use an annex.
    pub room: Option<SharedRoom>,
}

/// Decides how much dynamic shared memory a launch gets.
pub struct SharedRoom {
    annex: Annex,
    /// The latest launch, and what it got.
    latest: Option<(Geometry, u32)>,
}

impl SharedRoom {
    pub fn new(annex: Annex) -> SharedRoom {
        SharedRoom { annex, latest: None }
    }

    /// There is no annex if a block has no room for it, or if blocks that may wait for each other would no longer
    /// all be resident.
    fn fit(&mut self, device: &Device, kernel: Handle, geometry: Geometry, may_wait: bool) -> Result<()> {
        let attribute = |attribute| device.function_attribute(kernel, attribute).map(i32::cast_unsigned);
        let (own, static_size) = (geometry.dynamic_shared, attribute(FunctionAttribute::StaticShared)?);
        let most = device.attribute(DeviceAttribute::MostSharedPerBlock)?.saturating_sub(static_size);
        let (with, without) = (self.annex.size_with(static_size, own), Annex::size_without(own));
        let mut size = if with <= most { with } else { without };
        if size > attribute(FunctionAttribute::MaxDynamicShared)? {
            device.set_function_attribute(kernel, FunctionAttribute::MaxDynamicShared, size.cast_signed())?;
        }
        if may_wait || geometry.cooperative {
            let resident = |size| device.resident_blocks(kernel, Geometry { dynamic_shared: size, ..geometry });
            if geometry.blocks() > resident(size)? && geometry.blocks() <= resident(without)? {
                size = without;
            }
        }
        self.latest = Some((geometry, size));
        Ok(())
    }
}

impl Kernel {
    pub fn lacks_settings_for(&self, launch: &Launch) -> bool {
        self.max_dynamic_shared.is_none_or(|allowed| launch.geometry.dynamic_shared > allowed)
            || launch.geometry.cluster != self.cluster
    }

    pub fn copy_settings(&mut self, device: &Device, launch: &Launch) -> Result<()> {
        let original = launch.function;
        for setting in SETTINGS {
            // An older driver does not know them all.
            let [wanted, own] =
                [original, self.function].map(|function| device.function_attribute(function, setting).ok());
            if let Some(wanted) = wanted.filter(|_| wanted != own) {
                device.set_function_attribute(self.function, setting, wanted)?;
            }
        }
        let allowed = device.function_attribute(original, FunctionAttribute::MaxDynamicShared)?;
        (self.max_dynamic_shared, self.cluster) = (Some(allowed.cast_unsigned()), launch.geometry.cluster);
        self.room.iter_mut().for_each(|room| room.latest = None);
        Ok(())
    }

    /// Whether the launch must fail as it would have.
    pub fn refuses(&self, launch: &Launch) -> bool {
        !(1..=self.max_threads.0.into()).contains(&launch.geometry.threads_per_block())
            || self.lacks_settings_for(launch)
    }

    /// Says whether the launch has to do without an annex that it could use. `device` is only asked for if the launch
    /// has a new shape.
    pub fn make_room<'d>(&mut self, device: impl Fn() -> Result<Device<'d>>, geometry: Geometry) -> Result<bool> {
        let Some(room) = &mut self.room else { return Ok(false) };
        if room.latest.is_none_or(|(latest, _)| latest != geometry) {
            room.fit(&device()?, self.function, geometry, self.may_wait_for_blocks)?;
        }
        Ok(room.latest == Some((geometry, Annex::size_without(geometry.dynamic_shared))))
    }

    /// The arguments at `offsets`, which may be pointers.
    pub fn pointers(offsets: &[usize], launch: &Launch) -> impl Iterator<Item = u64> {
        let word = |&offset: &usize| launch.arguments.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes);
        offsets.iter().map(move |offset| word(offset).unwrap_or(0))
    }

    pub fn replace(&self, launch: &Launch, start: Option<Start>, memory: &Memory) -> Prepared {
        let (threads, own_shared) = (launch.geometry.threads_per_block() as u32, launch.geometry.dynamic_shared);
        if threads > self.max_threads.1 {
            return Prepared::Unchecked(format!("its checked version does not fit a block of {threads} threads"));
        }
        let mut arguments = Vec::with_capacity(
            self.hidden_offset + hidden_size(Checks::ALL, self.tagged_arguments.len()) + size_of::<Start>(),
        );
        arguments.extend(launch.arguments);
        arguments.resize(self.hidden_offset, 0);
        arguments.extend(bytemuck::bytes_of(&[launch.id, own_shared]));
        arguments.extend(memory.unclean_granules(launch).iter().flat_map(bytemuck::bytes_of));
        Self::pointers(&self.tagged_arguments, launch)
            .for_each(|pointer| memory.describe(launch, pointer, &mut arguments));
        arguments.extend(start.iter().flat_map(bytemuck::bytes_of));
        let dynamic_shared = self.room.as_ref().and_then(|room| room.latest).map_or(own_shared, |(_, size)| size);
        Prepared::Replaced { function: self.function, arguments, starts: self.starts.clone(), dynamic_shared }
    }
}
