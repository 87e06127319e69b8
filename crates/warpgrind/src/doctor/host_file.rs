//! What the host's side of a binary means for a check.

use std::env;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, ET_EXEC, FileHeader64, SHT_DYNSYM, SHT_SYMTAB};
use object::read::elf::{Dyn, FileHeader, SectionTable};
use object::{LittleEndian as LE, SectionIndex};

type Header = FileHeader64<LE>;

/// Each file with kernels calls it, whether it is in the file itself or in a shared runtime.
const REGISTER: &[u8] = b"__cudaRegisterFatBinary";

#[derive(Default)]
pub struct HostFile {
    pub has_debug_information: bool,
    pub names_its_runtime: bool,
    pub is_static: bool,
    /// The names of the libraries that it is linked with.
    pub needed: Vec<String>,
    search_path: Vec<String>,
}

impl HostFile {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let header = Header::parse(bytes).ok()?;
        let sections = header.sections(LE, bytes).ok()?;
        let names_its_runtime = [SHT_SYMTAB, SHT_DYNSYM].into_iter().any(|kind| {
            let symbols = sections.symbols(LE, bytes, kind).unwrap_or_default();
            symbols.iter().any(|symbol| symbols.symbol_name(LE, symbol).is_ok_and(|name| name.starts_with(REGISTER)))
        });
        let needed = dynamic_strings(&sections, bytes, &[DT_NEEDED]);
        Some(Self {
            has_debug_information: [".debug_info", ".gnu_debuglink"]
                .iter()
                .any(|name| sections.section_by_name(LE, name.as_bytes()).is_some()),
            names_its_runtime,
            is_static: header.e_type(LE) == ET_EXEC && needed.is_empty(),
            needed,
            search_path: dynamic_strings(&sections, bytes, &[DT_RPATH, DT_RUNPATH]),
        })
    }

    /// Where a library is, unless it is in the system's own folders. `own` is this file's path.
    pub fn locate(&self, library: &str, own: &Path) -> Option<PathBuf> {
        let origin = own.canonicalize().ok()?.parent()?.to_string_lossy().into_owned();
        let lists = env::var("LD_LIBRARY_PATH").into_iter().chain(self.search_path.iter().cloned()).collect::<Vec<_>>();
        let folders = lists.iter().flat_map(|list| list.split(':'));
        let folders = folders.map(|folder| folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
        let as_named = library.contains('/').then(|| PathBuf::from(library));
        as_named.into_iter().chain(folders.map(|folder| Path::new(&folder).join(library))).find(|path| path.is_file())
    }
}

fn dynamic_strings(sections: &SectionTable<Header>, bytes: &[u8], tags: &[u32]) -> Vec<String> {
    let (entries, link) = sections.dynamic(LE, bytes).ok().flatten().unwrap_or((&[], SectionIndex(0)));
    let strings = sections.strings(LE, bytes, link).unwrap_or_default();
    let wanted = entries.iter().filter(|entry| entry.tag32(LE).is_some_and(|tag| tags.contains(&tag)));
    wanted.filter_map(|entry| Some(String::from_utf8_lossy(entry.string(LE, strings).ok()?).into_owned())).collect()
}
