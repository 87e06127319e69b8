//! What device code a file holds, for those who ask before it runs.

use object::LittleEndian as LE;
use object::elf::{EM_CUDA, SHT_SYMTAB};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use crate::cubin::Header;
use crate::{Code, Image, ImageError, fatbin, limits, offload};

/// How the files' names of NVIDIA's closed libraries begin. Their images are never read.
pub const CLOSED_LIBRARIES: &[&str] = &[
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnpp",
    "libnvinfer",
    "libnvjpeg",
];

/// Marks a kernel in a symbol's `st_other`.
const STO_CUDA_ENTRY: u8 = 0x10;

/// The images in an executable, a library or an object file.
#[derive(Default)]
pub struct Embedded<'a> {
    /// Those that the runtime loads.
    pub loaded: Vec<&'a [u8]>,
    /// With `-rdc`, those that they are linked from.
    pub relocatable: Vec<&'a [u8]>,
    /// Those of OpenMP.
    pub offloaded: Vec<&'a [u8]>,
}

/// `None` if the file is no ELF file for the host.
pub fn embedded(file: &[u8]) -> Result<Option<Embedded<'_>>, ImageError> {
    let Some(header) = Header::parse(file).ok().filter(|header| header.e_machine(LE) != EM_CUDA) else {
        return Ok(None);
    };
    let sections = header.sections(LE, file).unwrap_or_default();
    let fatbins = |name: &[u8]| {
        split(sections.section_by_name(LE, name).and_then(|(_, own)| own.data(LE, file).ok()).unwrap_or_default())
    };
    let (loaded, relocatable) = (fatbins(b".nv_fatbin")?, fatbins(b"__nv_relfatbin")?);
    Ok(Some(Embedded { loaded, relocatable, offloaded: offload::images(file) }))
}

/// The linker puts the objects' fatbins one after the other, with zeros for alignment.
fn split(mut section: &[u8]) -> Result<Vec<&[u8]>, ImageError> {
    let mut fatbins = Vec::new();
    while let Some(start) = section.iter().position(|&byte| byte != 0) {
        let rest = &section[start..];
        let length = rest.starts_with(&fatbin::MAGIC).then(|| fatbin::length(|count| rest.get(..count))).transpose()?;
        let parts = length.and_then(|length| rest.split_at_checked(length));
        let (fatbin, after) =
            parts.ok_or_else(|| ImageError::DamagedFatbin("its section ends in other data".into()))?;
        fatbins.push(fatbin);
        section = after;
    }
    Ok(fatbins)
}

impl Image<'_> {
    /// The mangled names of the kernels in its machine code, from the symbol table.
    pub fn machine_kernels(&self) -> Result<Vec<String>, ImageError> {
        let Some(entry) = self.entries.iter().find(|entry| entry.code == Code::Machine) else { return Ok(Vec::new()) };
        limits::check("the code for one architecture", entry.payload.size(), limits::LARGEST_ENTRY)?;
        let bytes = entry.payload.unpack()?;
        let symbols = Header::parse(&*bytes)?.sections(LE, &*bytes)?.symbols(LE, &*bytes, SHT_SYMTAB)?;
        let kernels = symbols.iter().filter(|own| own.st_other() & STO_CUDA_ENTRY != 0 && !own.is_undefined(LE));
        kernels.map(|symbol| Ok(String::from_utf8_lossy(symbols.symbol_name(LE, symbol)?).into_owned())).collect()
    }
}
