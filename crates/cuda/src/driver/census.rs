//! Which devices there are. `--devices` gives their number, and `CUDA_VISIBLE_DEVICES` then picks and orders them.
//!
//! Without that option the variable is ignored, since it is meant for the machine's real GPUs.

use std::sync::LazyLock;

use crate::process;

/// The slot of each device that the program sees. A slot means the same in all processes of a run.
static SLOTS: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let installed = process::settings().devices;
    match std::env::var_os("CUDA_VISIBLE_DEVICES").and_then(|list| Some((list, installed?))) {
        Some((list, installed)) => visible(&list.to_string_lossy(), installed),
        None => (0..installed.unwrap_or(1)).collect(),
    }
});

pub fn count() -> usize {
    SLOTS.len()
}

pub fn slot(device: usize) -> usize {
    SLOTS[device]
}

pub fn device_in(slot: usize) -> Option<usize> {
    SLOTS.iter().position(|&own| own == slot)
}

pub fn uuid(slot: usize) -> [u8; 16] {
    let mut uuid = *b"warpgrind-gpu-00";
    uuid[14..].copy_from_slice(&[b'0' + (slot / 10) as u8, b'0' + (slot % 10) as u8]);
    uuid
}

pub fn bus_id(slot: usize) -> String {
    format!("0000:{slot:02X}:00.0")
}

/// The slot in `[domain:]bus:device[.function]`.
pub fn slot_on_bus(id: &str) -> Option<usize> {
    usize::from_str_radix(id.rsplit(':').nth(1)?, 16).ok()
}

/// The list ends at its first entry that names no device, or one that it has named before.
fn visible(list: &str, installed: usize) -> Vec<usize> {
    let by_uuid = |start: &str| {
        let (start, digits) = (start.replace('-', ""), |slot| uuid(slot).map(|byte| format!("{byte:02x}")).concat());
        let mut matching = (0..installed).filter(|&slot| digits(slot).starts_with(&start));
        matching.next().filter(|_| matching.next().is_none())
    };
    let mut slots = Vec::new();
    for entry in list.split(',').map(str::trim) {
        match entry.strip_prefix("GPU-").map_or_else(|| entry.parse().ok(), by_uuid) {
            Some(slot) if slot < installed && !slots.contains(&slot) => slots.push(slot),
            _ => break,
        }
    }
    slots
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_counts_up_to_its_first_bad_entry() {
        assert_eq!(visible("2, 0,-1,1", 4), [2, 0]);
        assert_eq!(visible("1,1,0", 4), [1]);
        assert_eq!(visible("GPU-77617270-6772-696e-642d-6770752d3033,GPU-7761,0", 4), [3]);
        assert!(visible("", 4).is_empty() && visible("4", 4).is_empty());
    }

    #[test]
    fn a_bus_id_leads_back_to_its_slot() {
        assert_eq!([&*bus_id(11), "0b:00.0", "b"].map(slot_on_bus), [Some(11), Some(11), None]);
    }
}
