//! Several devices. They share one address space and the host's cores, and differ in the memory that they can reach.

use host::Barrier;

/// One bit for each device.
pub type DeviceSet = u32;

/// The device that runs a launch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seat {
    pub device: usize,
    /// Those whose memory peer access has opened to it.
    pub peers: DeviceSet,
}

/// Where an object lies. Any device reaches one that has no home.
#[derive(Clone, Copy, Debug)]
pub struct Home {
    pub device: usize,
    /// The devices that may use it, where its pool or mapping says so and peer access does not.
    pub granted: Option<DeviceSet>,
}

impl Seat {
    /// What keeps this device from an object.
    pub(crate) fn barrier(self, Home { device: owner, granted }: Home) -> Option<Barrier> {
        let is_open = match granted {
            Some(devices) => devices >> self.device & 1 != 0,
            None => owner == self.device || self.peers >> owner & 1 != 0,
        };
        (!is_open).then_some(Barrier {
            device: self.device as u32,
            owner: owner as u32,
            needs_grant: granted.is_some(),
        })
    }
}
