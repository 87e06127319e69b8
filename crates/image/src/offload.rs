//! The images that clang embeds in a program for OpenMP's runtime to choose from.

use object::LittleEndian as LE;
use object::read::elf::{FileHeader, SectionHeader};

use crate::bytes::u64_at;
use crate::cubin::Header;

const SECTION: &[u8] = b".llvm.offloading";
const MAGIC: [u8; 4] = [0x10, 0xFF, 0x10, 0xAD];
const ALIGNMENT: usize = 8;

/// Fields of a container's header, and of its one entry.
const SIZE: usize = 8;
const ENTRY: usize = 16;
const IMAGE: usize = 24;
const IMAGE_SIZE: usize = 32;

/// The compute capabilities that an executable or library has such images for.
pub fn offloaded_archs(file: &[u8]) -> Vec<u32> {
    images(file).into_iter().filter_map(|image| crate::cubin::arch(image).ok()).collect()
}

/// The cubins among them.
pub(crate) fn images(file: &[u8]) -> Vec<&[u8]> {
    let section =
        || Header::parse(file).ok()?.sections(LE, file).ok()?.section_by_name(LE, SECTION)?.1.data(LE, file).ok();
    let (mut rest, mut cubins) = (section().unwrap_or_default(), Vec::new());
    while let Some((image, after)) = first_image(rest) {
        let is_for_nvidia = Header::parse(image).is_ok_and(|header| header.e_machine(LE) == object::elf::EM_CUDA);
        cubins.extend(is_for_nvidia.then_some(image));
        rest = after;
    }
    cubins
}

/// That of the container with which the bytes begin, and what follows the container.
fn first_image(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let field = |bytes: &[u8], offset| usize::try_from(u64_at(bytes, offset)?).ok();
    let size = field(bytes, SIZE).filter(|&size| size > 0 && bytes.starts_with(&MAGIC))?;
    let entry = bytes.get(field(bytes, ENTRY)?..)?;
    let image = bytes.get(field(entry, IMAGE)?..)?.get(..field(entry, IMAGE_SIZE)?)?;
    Some((image, bytes.get(size.checked_next_multiple_of(ALIGNMENT)?..).unwrap_or_default()))
}
