//! nvJitLink: a linked cubin gets the PTX of its inputs. Those that are optimised at link time have none, so they are
//! linked a second time, to PTX.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{COPIES, Compiler, Entries, Linkage, Status, Tap, answer, entries, options, output, with_options};
use crate::abi::{In, Out, Text};

entries!(JitLink {
    nvJitLinkCreate(Out<usize>, u32, In<Text>);
    nvJitLinkDestroy(Out<usize>);
    nvJitLinkAddData(usize, u32, In<u8>, usize, Text);
    nvJitLinkAddFile(usize, u32, Text);
    nvJitLinkComplete(usize);
    nvJitLinkGetLinkedCubinSize(usize, Out<usize>);
    nvJitLinkGetLinkedCubin(usize, Out<u8>);
    nvJitLinkGetLinkedPtxSize(usize, Out<usize>);
    nvJitLinkGetLinkedPtx(usize, Out<u8>);
});

#[derive(Default)]
struct Link {
    options: Vec<CString>,
    inputs: Vec<Input>,
    /// Once the link is complete, if its PTX could be had.
    cubin: Option<Vec<u8>>,
}

struct Input {
    /// An `nvJitLinkInputType`.
    kind: u32,
    bytes: Vec<u8>,
}

/// By handle.
static LINKS: Mutex<FxHashMap<usize, Link>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

impl Compiler for JitLink {
    const FILE: &str = "libnvJitLink.so";

    fn taps<const COPY: usize>() -> Vec<Tap> {
        vec![
            ("nvJitLinkCreate", create::<COPY> as _),
            ("nvJitLinkDestroy", destroy::<COPY> as _),
            ("nvJitLinkAddData", add_data::<COPY> as _),
            ("nvJitLinkAddFile", add_file::<COPY> as _),
            ("nvJitLinkComplete", complete::<COPY> as _),
            ("nvJitLinkGetLinkedCubinSize", cubin_size::<COPY> as _),
            ("nvJitLinkGetLinkedCubin", cubin::<COPY> as _),
        ]
    }
}

impl JitLink {
    fn cubin(&self, handle: usize, link: &Link) -> Option<Vec<u8>> {
        let cubin = output(handle, self.nvJitLinkGetLinkedCubinSize, self.nvJitLinkGetLinkedCubin)?;
        let (arch, mut linkage, mut without_ptx) = (link.arch()?, Linkage::default(), Vec::new());
        for input in &link.inputs {
            if linkage.add(&input.bytes, arch).is_err() {
                without_ptx.push(input);
            }
        }
        if !without_ptx.is_empty() {
            // If this fails too, a call into one of those inputs is named as a gap when it is met.
            _ = self.link_to_ptx(link, &without_ptx).map(|ptx| linkage.add(&ptx, arch));
        }
        linkage.attach_to(&cubin)
    }

    fn link_to_ptx(&self, link: &Link, inputs: &[&Input]) -> Option<Vec<u8>> {
        let mut options = link.options.clone();
        let missing = [c"-lto", c"-ptx"].into_iter().filter(|&option| !link.options.contains(&option.into()));
        options.extend(missing.map(CString::from));
        let mut handle = 0;
        let status =
            with_options(&options, |list| (self.nvJitLinkCreate)(Out::to(&mut handle), options.len() as u32, list));
        if status != 0 {
            return None;
        }
        for Input { kind, bytes } in inputs {
            let data = bytes.first().map_or(In::NULL, In::to);
            (self.nvJitLinkAddData)(handle, *kind, data, bytes.len(), Text::of(c"input"));
        }
        let is_linked = (self.nvJitLinkComplete)(handle) == 0;
        let ptx = is_linked.then(|| output(handle, self.nvJitLinkGetLinkedPtxSize, self.nvJitLinkGetLinkedPtx));
        (self.nvJitLinkDestroy)(Out::to(&mut handle));
        ptx.flatten()
    }
}

impl Link {
    fn arch(&self) -> Option<u32> {
        let arch = |option: &CStr| {
            let name = option.to_str().ok()?.strip_prefix("-arch=")?;
            name.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok()
        };
        self.options.iter().find_map(|option| arch(option))
    }
}

extern "C" fn create<const COPY: usize>(handle: Out<usize>, count: u32, given: In<Text>) -> Status {
    let status = (JitLink::of(COPY).nvJitLinkCreate)(handle, count, given);
    if let (0, Ok(handle)) = (status, handle.get())
        && !crate::closed::is_calling()
    {
        LINKS.lock().insert(handle, Link { options: options(count as usize, given), ..Link::default() });
    }
    status
}

extern "C" fn destroy<const COPY: usize>(handle: Out<usize>) -> Status {
    LINKS.lock().remove(&handle.get().unwrap_or_default());
    (JitLink::of(COPY).nvJitLinkDestroy)(handle)
}

extern "C" fn add_data<const COPY: usize>(handle: usize, kind: u32, data: In<u8>, size: usize, name: Text) -> Status {
    let status = (JitLink::of(COPY).nvJitLinkAddData)(handle, kind, data, size, name);
    record(status, handle, kind, || data.to_vec(size).ok())
}

extern "C" fn add_file<const COPY: usize>(handle: usize, kind: u32, path: Text) -> Status {
    let status = (JitLink::of(COPY).nvJitLinkAddFile)(handle, kind, path);
    record(status, handle, kind, || std::fs::read(path.path().ok()?).ok())
}

fn record(status: Status, handle: usize, kind: u32, read: impl FnOnce() -> Option<Vec<u8>>) -> Status {
    if let Some(link) = LINKS.lock().get_mut(&handle).filter(|_| status == 0) {
        link.inputs.extend(read().map(|bytes| Input { kind, bytes }));
    }
    status
}

extern "C" fn complete<const COPY: usize>(handle: usize) -> Status {
    let linker = JitLink::of(COPY);
    let status = (linker.nvJitLinkComplete)(handle);
    let link = LINKS.lock().remove(&handle).filter(|_| status == 0);
    if let Some(link) = link {
        let cubin = linker.cubin(handle, &link);
        LINKS.lock().insert(handle, Link { cubin, ..Link::default() });
    }
    status
}

extern "C" fn cubin_size<const COPY: usize>(handle: usize, size: Out<usize>) -> Status {
    let original = || (JitLink::of(COPY).nvJitLinkGetLinkedCubinSize)(handle, size);
    answer(LINKS.lock().get(&handle).and_then(|link| link.cubin.as_deref()), size, Out::NULL, original)
}

extern "C" fn cubin<const COPY: usize>(handle: usize, bytes: Out<u8>) -> Status {
    let original = || (JitLink::of(COPY).nvJitLinkGetLinkedCubin)(handle, bytes);
    answer(LINKS.lock().get(&handle).and_then(|link| link.cubin.as_deref()), Out::NULL, bytes, original)
}
