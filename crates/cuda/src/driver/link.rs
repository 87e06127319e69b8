//! The linker. Its output, which programs treat as opaque, is its inputs' PTX; they are joined when it is loaded.

use std::ffi::CString;

use host::Handle;

use super::module::read_file;
use super::{arch, state};
use crate::abi::{Entry, In, Out, entries};
use crate::compilers::Linkage;
use crate::error::{INVALID_HANDLE, INVALID_VALUE, Result};
use crate::process;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuLinkCreate_v2 => |_count: u32, _options: usize, _values: usize, link| create(link),
    cuLinkAddData_v2 => |link, _kind: u32, data: In<u8>, size| add(link, &data.to_vec(size)?),
    cuLinkAddFile_v2 => |link, _kind: u32, path| add(link, &read_file(path)?),
    cuLinkComplete => complete,
    cuLinkDestroy => |link| state().links.remove(&link).map(drop).ok_or(INVALID_HANDLE),
];

#[derive(Default)]
pub(super) struct Link {
    inputs: Linkage,
    /// Belongs to the link until it is destroyed.
    output: CString,
}

fn create(out: Out<Handle>) -> Result {
    let mut state = state();
    let link = state.new_handle();
    state.links.insert(link, Link::default());
    out.set(link)
}

fn add(link: Handle, input: &[u8]) -> Result {
    let added = state().links.get_mut(&link).ok_or(INVALID_HANDLE)?.inputs.add(input, arch());
    added.map_err(|problem| {
        let cure = "pass the linker only PTX, or cubins and fatbins that hold it; or with a GPU, use `--engine gpu`";
        process::gap(format!("cannot link an input: {}", problem.cause()), cure)
    })
}

fn complete(link: Handle, image: Out<In<u8>>, size: Out<usize>) -> Result {
    let mut state = state();
    let link = state.links.get_mut(&link).ok_or(INVALID_HANDLE)?;
    link.output = CString::new(link.inputs.text()).or(Err(INVALID_VALUE))?;
    let bytes = link.output.as_bytes_with_nul();
    size.offer(bytes.len());
    image.set(In::to(&bytes[0]))
}
