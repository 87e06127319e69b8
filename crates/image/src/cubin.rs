//! Cubins: ELF files of machine code, which carry their PTX when built with `-lineinfo` or `-G`.

use object::elf::{FileHeader64, ProgramHeader64, Rela64, SHT_SYMTAB, STT_FUNC, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex};

use crate::bytes::end_of;
use crate::limits::MOST_GROWTH;
use crate::line_table::{LineTable, Row};
use crate::locations::restore_locations;
use crate::{ImageError, UNIT_SEPARATOR, attached, text};

pub(crate) const MAGIC: [u8; 4] = object::elf::ELFMAG;
/// From this ABI version on, the architecture is in the second byte of the ELF flags instead of the first.
const SHIFTED_ARCH_ABI: u8 = 8;
const PTX_SECTION: &[u8] = b".nv_debug_ptx_txt";

pub(crate) type Header = FileHeader64<LE>;

pub(crate) fn arch(bytes: &[u8]) -> Result<u32, ImageError> {
    let header = Header::parse(bytes)?;
    let [first, second, ..] = header.e_flags(LE).to_le_bytes();
    Ok(if header.e_ident.abi_version >= SHIFTED_ARCH_ABI { second } else { first }.into())
}

/// An ELF file ends with the last of its header tables, sections and segments.
pub(crate) fn length<'a>(mut prefix: impl FnMut(usize) -> Option<&'a [u8]>) -> Result<usize, ImageError> {
    let impossible = || ImageError::DamagedCubin("its headers give impossible sizes".into());
    let header = Header::parse(prefix(size_of::<Header>()).ok_or_else(impossible)?)?;
    let tables = [
        (0, size_of::<Header>() as u64),
        (header.e_shoff(LE), u64::from(header.e_shnum(LE).max(1)) * size_of::<SectionHeader64<LE>>() as u64),
        (header.e_phoff(LE), u64::from(header.e_phnum(LE)) * size_of::<ProgramHeader64<LE>>() as u64),
    ];
    let bytes = last_end(tables).and_then(prefix).ok_or_else(impossible)?;
    let sections = header.section_headers(LE, bytes)?.iter().filter_map(|section| section.file_range(LE));
    let segments = header.program_headers(LE, bytes)?.iter().map(|segment| segment.file_range(LE));
    last_end(tables.into_iter().chain(sections).chain(segments)).ok_or_else(impossible)
}

fn last_end(ranges: impl IntoIterator<Item = (u64, u64)>) -> Option<usize> {
    ranges.into_iter().try_fold(0, |last, (start, size)| Some(end_of(start, size)?.max(last)))
}

/// The embedded PTX with its source lines: one unit for each object that the cubin was linked from.
pub(crate) fn embedded_ptx(bytes: &[u8]) -> Result<Option<String>, ImageError> {
    let elf = Elf { bytes, sections: Header::parse(bytes)?.sections(LE, bytes)? };
    if let Some((_, section)) = elf.sections.section_by_name(LE, attached::SECTION) {
        return Ok(Some(text::decode(section.data(LE, bytes)?.into())));
    }
    let is_ptx = |section: &&_| elf.sections.section_name(LE, section).is_ok_and(|name| name.starts_with(PTX_SECTION));
    let sections: Vec<_> = elf.sections.iter().filter(is_ptx).collect();
    if sections.is_empty() {
        return Ok(None);
    }
    // A table that cannot be read costs the source lines, but the code can still be checked.
    let to_ptx = LineTable::parse(&elf.relocated(b".nv_debug_line_sass")?).unwrap_or_default();
    let to_source = LineTable::parse(&elf.relocated(b".debug_line")?).unwrap_or_default();
    // Each object counts the names of inlined functions from the start of its own strings.
    let strings = if sections.len() == 1 { elf.relocated(b".debug_str")? } else { Vec::new() };
    let mut room = MOST_GROWTH * bytes.len();
    let unit = |section: &&_| {
        let name = elf.sections.section_name(LE, section)?;
        let is_own =
            |row: &&Row| sections.len() == 1 || to_ptx.file_of(row).is_some_and(|file| file.as_bytes().ends_with(name));
        let own = LineTable { files: Vec::new(), rows: to_ptx.rows.iter().filter(is_own).copied().collect() };
        let text = String::from_utf8_lossy(section.data(LE, bytes)?);
        let text = restore_locations(&text.split('\0').collect::<Vec<_>>(), &own, &to_source, &strings, room)
            .ok_or_else(|| ImageError::DamagedCubin(format!("its PTX would be {MOST_GROWTH} times its own size")))?;
        room -= text.len();
        Ok(text)
    };
    Ok(Some(sections.iter().map(unit).collect::<Result<Vec<_>, ImageError>>()?.join(UNIT_SEPARATOR)))
}

struct Elf<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, Header>,
}

impl Elf<'_> {
    /// A debug section's contents, or nothing if it is absent. Every code section starts at address 0, so
    /// relocated addresses get the section's index as their upper half to tell them apart.
    fn relocated(&self, name: &[u8]) -> Result<Vec<u8>, ImageError> {
        let Some((index, section)) = self.sections.section_by_name(LE, name) else { return Ok(Vec::new()) };
        let mut contents = section.data(LE, self.bytes)?.to_vec();
        let symbols = self.sections.symbols(LE, self.bytes, SHT_SYMTAB)?;
        for relocation in self.relocations(index)? {
            let symbol = symbols.symbol(SymbolIndex(Rela::r_sym(&relocation, LE, false) as usize))?;
            if symbol.st_type() != STT_FUNC {
                continue;
            }
            let base = (u64::from(symbol.st_shndx(LE)) << 32).wrapping_add(symbol.st_value(LE));
            let field = contents.get_mut(relocation.r_offset(LE) as usize..).and_then(<[u8]>::first_chunk_mut);
            let field =
                field.ok_or_else(|| ImageError::DamagedCubin("a relocation lies outside its section".into()))?;
            let address = base.wrapping_add(u64::from_le_bytes(*field)).wrapping_add_signed(relocation.r_addend(LE));
            *field = address.to_le_bytes();
        }
        Ok(contents)
    }

    fn relocations(&self, target: SectionIndex) -> Result<Vec<Rela64<LE>>, ImageError> {
        let mut all = Vec::new();
        for section in self.sections.iter().filter(|section| section.info_link(LE) == target) {
            if let Some((relocations, _)) = section.rela(LE, self.bytes)? {
                all.extend_from_slice(relocations);
            } else if let Some((relocations, _)) = section.rel(LE, self.bytes)? {
                all.extend(relocations.iter().cloned().map(Rela64::from));
            }
            if all.len() > self.bytes.len() {
                return Err(ImageError::DamagedCubin("its relocations overlap".into()));
            }
        }
        Ok(all)
    }
}

impl From<object::Error> for ImageError {
    fn from(error: object::Error) -> Self {
        Self::DamagedCubin(error.to_string())
    }
}
