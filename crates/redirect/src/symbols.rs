//! Finds a copy of the runtime, and our own entries, in ELF symbol tables.

use std::collections::HashMap;
use std::ffi::c_int;
use std::mem::offset_of;

use object::NativeEndian;
use object::elf::{FileHeader64, PF_R, PF_W, PF_X, PT_LOAD, Rela64, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym, SymbolTable};

type Header = FileHeader64<NativeEndian>;

/// Every copy of the runtime defines this, and nothing else has reason to.
const LANDMARK: &[u8] = b"__cudaRegisterFatBinary";

/// The runtime's functions begin at multiples of this, with filler between them.
const FUNCTION_ALIGNMENT: usize = 16;

#[derive(Debug)]
pub struct Function<'a> {
    pub name: &'a [u8],
    pub address: usize,
    /// Its own bytes and the filler that follows them.
    pub room: usize,
}

/// The functions, local ones included, that may be the entries of a runtime in this file. Empty if it holds none.
pub fn runtime(file: &[u8]) -> Vec<Function<'_>> {
    let Some(table) = fullest_table(file, &[LANDMARK]) else { return Vec::new() };
    let mut functions: Vec<Function> = functions(&table).collect();
    if !functions.iter().any(|function| function.name == LANDMARK) {
        return Vec::new();
    }
    add_filler(&mut functions);
    functions.retain(|function| function.name.starts_with(b"cuda") || function.name.starts_with(b"__cuda"));
    functions
}

pub fn has_any_name(file: &[u8], names: &[&[u8]]) -> bool {
    fullest_table(file, names).is_some()
}

/// `None` unless its strings hold one of the `wanted` ones.
fn fullest_table<'a>(file: &'a [u8], wanted: &[&[u8]]) -> Option<SymbolTable<'a, Header>> {
    let (sections, table) = symbol_table(file, SHT_SYMTAB).or_else(|| symbol_table(file, SHT_DYNSYM))?;
    let names = sections.section(table.string_section()).and_then(|names| names.data(NativeEndian, file)).ok()?;
    wanted.iter().any(|name| memchr::memmem::find(names, name).is_some()).then_some(table)
}

/// The addresses of a library's exported functions, once it is loaded at `bias`.
pub fn exports(file: &[u8], bias: usize) -> HashMap<Vec<u8>, usize> {
    let Some((_, table)) = symbol_table(file, SHT_DYNSYM) else { return HashMap::new() };
    functions(&table).map(|function| (function.name.to_vec(), bias + function.address)).collect()
}

/// Where the mapped table of exports has one's address.
pub struct ValueField<'a> {
    pub name: &'a [u8],
    pub address: usize,
    /// That of its segment, as `mprotect` takes it.
    pub protection: c_int,
}

pub fn value_fields(file: &[u8]) -> Vec<ValueField<'_>> {
    let fields = || {
        let (sections, table) = symbol_table(file, SHT_DYNSYM)?;
        let start = sections.section(table.section()).ok()?.sh_addr(NativeEndian);
        let segment = Header::parse(file).ok()?.program_headers(NativeEndian, file).ok()?.iter().find(|segment| {
            segment.p_type(NativeEndian) == PT_LOAD
                && start.wrapping_sub(segment.p_vaddr(NativeEndian)) < segment.p_memsz(NativeEndian)
        })?;
        let rights = [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)];
        let granted = rights.iter().filter(|(flag, _)| segment.p_flags(NativeEndian) & flag != 0);
        let protection = granted.fold(0, |all, (_, right)| all | right);
        let defined = table.enumerate().filter(|(_, symbol)| !symbol.is_undefined(NativeEndian));
        let fields = defined.filter_map(|(index, symbol)| {
            let offset = index.0 * size_of::<Sym64<NativeEndian>>() + offset_of!(Sym64<NativeEndian>, st_value);
            let name = table.symbol_name(NativeEndian, symbol).ok()?;
            Some(ValueField { name, address: start as usize + offset, protection })
        });
        Some(fields.collect())
    };
    fields().unwrap_or_default()
}

/// The name and the address of each word that the loader fills in with the address of another file's symbol.
pub fn imports(file: &[u8]) -> Vec<(&[u8], usize)> {
    let all = || {
        let (sections, table) = symbol_table(file, SHT_DYNSYM)?;
        let lists = sections.iter().filter_map(|section| section.rela(NativeEndian, file).ok()?);
        let relocations = lists.filter(|(_, symbols)| *symbols == table.section()).flat_map(|(list, _)| list);
        let import = |relocation: &Rela64<NativeEndian>| {
            let symbol = table.symbol(relocation.symbol(NativeEndian, false)?).ok()?;
            let name = table.symbol_name(NativeEndian, symbol).ok().filter(|_| symbol.is_undefined(NativeEndian))?;
            Some((name, relocation.r_offset(NativeEndian) as usize))
        };
        Some(relocations.filter_map(import).collect())
    };
    all().unwrap_or_default()
}

fn symbol_table(file: &[u8], kind: u32) -> Option<(SectionTable<'_, Header>, SymbolTable<'_, Header>)> {
    let sections = Header::parse(file).ok()?.sections(NativeEndian, file).ok()?;
    Some((sections, sections.symbols(NativeEndian, file, kind).ok().filter(|table| !table.is_empty())?))
}

fn functions<'a>(table: &SymbolTable<'a, Header>) -> impl Iterator<Item = Function<'a>> {
    let is_defined = |symbol: &&Sym64<NativeEndian>| symbol.st_type() == STT_FUNC && !symbol.is_undefined(NativeEndian);
    table.iter().filter(is_defined).filter_map(|symbol| {
        Some(Function {
            name: table.symbol_name(NativeEndian, symbol).ok()?,
            address: symbol.st_value(NativeEndian) as usize,
            room: symbol.st_size(NativeEndian) as usize,
        })
    })
}

/// Some entries are shorter than a jump. The bytes up to the next aligned address are free, if no function is there.
fn add_filler(functions: &mut [Function]) {
    functions.sort_unstable_by_key(|function| function.address);
    let starts: Vec<usize> = functions.iter().map(|function| function.address).collect();
    for function in functions {
        let next = starts.get(starts.partition_point(|&start| start <= function.address)).copied();
        let aligned_end = (function.address + function.room).next_multiple_of(FUNCTION_ALIGNMENT);
        function.room = next.map_or(function.room, |next| next.min(aligned_end) - function.address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filler_counts_as_room_up_to_the_next_function() {
        let mut functions = [(0x100, 10), (0x110, 3), (0x118, 4), (0x200, 5)].map(|(address, room)| Function {
            name: b"",
            address,
            room,
        });
        add_filler(&mut functions);
        assert_eq!(functions.map(|function| function.room), [16, 8, 8, 5]);
    }

    #[test]
    fn mentioning_the_landmark_is_not_holding_a_runtime() {
        let this_test = std::fs::read("/proc/self/exe").unwrap();
        assert!(symbol_table(&this_test, SHT_SYMTAB).is_some());
        assert!(runtime(&this_test).is_empty());
        assert!(runtime(b"\x7fELF and then nothing").is_empty());
    }
}
