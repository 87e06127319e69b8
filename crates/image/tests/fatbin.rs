//! Fatbins put together byte by byte: whole, and damaged.

use image::{Archs, ImageError};
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
enum Packing {
    Plain = 0,
    Lz4 = 0x2000,
    Zstd = 0x8000,
}

const PACKINGS: [Packing; 3] = [Packing::Plain, Packing::Lz4, Packing::Zstd];

fn ptx(arch: u32) -> String {
    format!("// not .target sm_10\n.version 8.0\n.target sm_{arch}\n.address_size 64\n")
}

fn entry(arch: u32, packing: Packing) -> Vec<u8> {
    let text = (ptx(arch) + "\0").into_bytes();
    let mut payload = match packing {
        Packing::Plain => text.clone(),
        Packing::Lz4 => lz4_flex::block::compress(&text),
        Packing::Zstd => ruzstd::encoding::compress_to_vec(&text[..], ruzstd::encoding::CompressionLevel::Fastest),
    };
    let packed = payload.len() as u64;
    payload.resize(payload.len().next_multiple_of(8), 0);
    let kind_and_header_size = 1 | 64 << 32;
    let header = [
        kind_and_header_size,
        payload.len() as u64,
        packed,
        u64::from(arch) << 32,
        0,
        packing as u64,
        0,
        text.len() as u64,
    ];
    [header.map(u64::to_le_bytes).concat(), payload].concat()
}

fn fatbin(archs: &[u32], packing: Packing) -> Vec<u8> {
    let entries: Vec<u8> = archs.iter().flat_map(|&arch| entry(arch, packing)).collect();
    [&b"\x50\xed\x55\xba\x01\0\x10\0"[..], &(entries.len() as u64).to_le_bytes(), &entries].concat()
}

#[test]
fn every_packing_gives_the_text_back() {
    for packing in PACKINGS {
        let bytes = fatbin(&[90], packing);
        assert_eq!(image::read(&bytes).unwrap().ptx(90).unwrap().unwrap().text, ptx(90), "{packing:?}");
    }
}

#[test]
fn the_newest_supported_ptx_wins_and_else_the_oldest_newer() {
    let bytes = fatbin(&[120, 75, 100, 80], Packing::Plain);
    let image = image::read(&bytes).unwrap();
    let chosen = [70, 75, 90, 100, 121].map(|device| image.ptx(device).unwrap().unwrap().arch);
    assert_eq!(chosen, [75, 75, 80, 100, 120]);
    assert_eq!(image.archs(), Archs { machine_code: Vec::new(), ptx: vec![75, 80, 100, 120] });
}

#[test]
fn text_is_an_image_and_its_length_is_not_read_past() {
    assert_eq!(image::read(ptx(80).as_bytes()).unwrap().archs().ptx, [80]);
    assert_eq!(image::length(|n| Some(&b"P\0"[..n])), Ok(None));
    assert_eq!(image::read(b"hello").unwrap_err(), ImageError::Unrecognised);
}

#[test]
fn the_length_comes_from_the_header() {
    let bytes = fatbin(&[80, 90], Packing::Zstd);
    assert_eq!(image::length(|n| Some(&bytes[..16][..n])), Ok(Some(bytes.len())));
}

#[test]
fn every_truncation_is_damage() {
    let bytes = fatbin(&[90], Packing::Lz4);
    for length in 4..bytes.len() {
        assert!(matches!(image::read(&bytes[..length]), Err(ImageError::DamagedFatbin(_))), "{length}");
    }
}

proptest! {
    #[test]
    fn a_changed_fatbin_is_read_or_refused(packing in 0..PACKINGS.len(), changes: [(prop::sample::Index, u8); 3]) {
        let mut bytes = fatbin(&[80, 90], PACKINGS[packing]);
        for (index, byte) in changes {
            *index.get_mut(&mut bytes[4..]) = byte;
        }
        let result = image::read(&bytes).and_then(|image| image.ptx(90));
        prop_assert_ne!(result, Err(ImageError::Unrecognised));
    }

    #[test]
    fn noise_after_an_elf_header_holds_no_ptx(noise in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..400)) {
        let bytes = [b"\x7fELF\x02\x01\x01", &noise[..]].concat();
        let length = image::length(|n| bytes.get(..n));
        prop_assert_ne!(length, Ok(None));
        prop_assert!(!matches!(image::read(&bytes).and_then(|image| image.ptx(90)), Ok(Some(_))));
    }
}
