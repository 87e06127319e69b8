//! NVRTC: every program gets line information, and its cubin the PTX that it was assembled from.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use super::{COPIES, Compiler, Entries, Status, Tap, answer, entries, options, output, with_options};
use crate::abi::{In, Out, Text};
use crate::closed;

entries!(Nvrtc {
    nvrtcCreateProgram(Out<usize>, Text, Text, c_int, usize, usize);
    nvrtcCompileProgram(usize, c_int, In<Text>);
    nvrtcGetPTXSize(usize, Out<usize>);
    nvrtcGetPTX(usize, Out<u8>);
    nvrtcGetCUBINSize(usize, Out<usize>);
    nvrtcGetCUBIN(usize, Out<u8>);
});

const LINE_OPTIONS: [&CStr; 4] = [c"-lineinfo", c"--generate-line-info", c"-G", c"--device-debug"];

/// Is given a source and its name. Returns the source to compile, valid until this thread's next call, or null.
type Editor = extern "C" fn(Text, Text) -> Text;

static EDITOR: OnceLock<Editor> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn warpgrind_edit_sources(editor: Editor) {
    _ = EDITOR.set(editor);
}

impl Compiler for Nvrtc {
    const FILE: &str = "libnvrtc.so";

    fn taps<const COPY: usize>() -> Vec<Tap> {
        vec![
            ("nvrtcCreateProgram", create::<COPY> as _),
            ("nvrtcCompileProgram", compile::<COPY> as _),
            ("nvrtcGetCUBINSize", cubin_size::<COPY> as _),
            ("nvrtcGetCUBIN", cubin::<COPY> as _),
        ]
    }
}

impl Nvrtc {
    fn cubin(&self, program: usize) -> Option<Vec<u8>> {
        if closed::is_calling() {
            return None;
        }
        let cubin = output(program, self.nvrtcGetCUBINSize, self.nvrtcGetCUBIN)?;
        let ptx = output(program, self.nvrtcGetPTXSize, self.nvrtcGetPTX)?;
        image::with_ptx(&cubin, CStr::from_bytes_until_nul(&ptx).ok().filter(|ptx| !ptx.is_empty())?.to_bytes())
    }
}

extern "C" fn create<const COPY: usize>(
    program: Out<usize>,
    source: Text,
    name: Text,
    header_count: c_int,
    headers: usize,
    header_names: usize,
) -> Status {
    let edited = EDITOR.get().filter(|_| !source.is_null() && !closed::is_calling()).map(|edit| edit(source, name));
    let source = edited.filter(|edited| !edited.is_null()).unwrap_or(source);
    (Nvrtc::of(COPY).nvrtcCreateProgram)(program, source, name, header_count, headers, header_names)
}

extern "C" fn compile<const COPY: usize>(program: usize, count: c_int, given: In<Text>) -> Status {
    let compile = Nvrtc::of(COPY).nvrtcCompileProgram;
    let mut options = options(count.max(0) as usize, given);
    let has_lines = options.iter().any(|option| LINE_OPTIONS.contains(&option.as_c_str()));
    if options.len() as c_int != count || has_lines || closed::is_calling() {
        return compile(program, count, given);
    }
    options.push(LINE_OPTIONS[0].into());
    with_options(&options, |options| compile(program, count + 1, options))
}

extern "C" fn cubin_size<const COPY: usize>(program: usize, size: Out<usize>) -> Status {
    let nvrtc = Nvrtc::of(COPY);
    answer(nvrtc.cubin(program).as_deref(), size, Out::NULL, || (nvrtc.nvrtcGetCUBINSize)(program, size))
}

extern "C" fn cubin<const COPY: usize>(program: usize, bytes: Out<u8>) -> Status {
    let nvrtc = Nvrtc::of(COPY);
    answer(nvrtc.cubin(program).as_deref(), Out::NULL, bytes, || (nvrtc.nvrtcGetCUBIN)(program, bytes))
}
