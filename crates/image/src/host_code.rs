//! The fatbins in host object files and their archives, which a program may hand to a linker.

use object::LittleEndian as LE;
use object::elf::EM_CUDA;
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader};

use crate::cubin::Header;

/// For code that is still to be linked, and for code that is not.
const SECTIONS: [&[u8]; 2] = [b"__nv_relfatbin", b".nv_fatbin"];

/// `None` if the bytes are neither an archive nor an object for the host.
pub fn in_host_code(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let Ok(archive) = ArchiveFile::parse(bytes) else { return in_object(bytes) };
    let members = archive.members().map_while(|member| member.ok()?.data(bytes).ok());
    Some(members.flat_map(|member| in_object(member).unwrap_or_else(|| vec![member])).collect())
}

fn in_object(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let sections =
        Header::parse(bytes).ok().filter(|header| header.e_machine(LE) != EM_CUDA)?.sections(LE, bytes).ok()?;
    let fatbin = SECTIONS.iter().find_map(|name| sections.section_by_name(LE, name)?.1.data(LE, bytes).ok());
    Some(fatbin.into_iter().collect())
}
