//! Which kernels of a binary can be checked, and what its build lacks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};

use image::contents::{self, CLOSED_LIBRARIES};
use image::{ImageError, UNIT_SEPARATOR};
use memmap2::Mmap;
use report::names;
use report::present::counted;

use super::host_file::HostFile;
use crate::compile;
use crate::device::VIRTUAL_ARCH;
use crate::failure::Failure;

const ADD_PTX: &str = "add `-lineinfo`, which keeps the PTX (`NVCC_APPEND_FLAGS=-lineinfo` reaches any build system), or \
                       build with `-arch=sm_90` or another target that has PTX";
const ADD_LINES: &str = "add `-lineinfo`, so that reports show the kernels' source lines";
const ADD_LINE_TABLES: &str = "add `-gline-tables-only`, with which clang keeps the PTX and its source lines";
const ADD_HOST_LINES: &str = "add `-g`, so that reports show the source lines of allocations and launches";
const KEEP_SYMBOLS: &str = "it is stripped and has the static runtime, so the CPU engine cannot run it; do not strip it, \
                            or add `-cudart shared`";
const LINK_DYNAMICALLY: &str = "it is linked statically, so nothing in it can be checked; leave out `-static`";
const NO_KERNELS: &str = "no kernels in the file itself; any that it loads or compiles as it runs are checked then";
const CLOSED: &str = "one of NVIDIA's closed libraries: its kernels run unchecked on a GPU";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    WithLines,
    WithoutLines,
    NoPtx,
    Unparsable(String),
}

/// Mangled names by their state.
type Kernels = BTreeMap<State, BTreeSet<String>>;

/// Also goes into the libraries of the project that it is linked with.
pub fn describe(path: &Path) -> Result<String, Failure> {
    let path = if path.exists() { path.to_owned() } else { compile::on_path(path).unwrap_or(path.to_owned()) };
    let (mut text, mut seen, mut waiting) = (String::new(), BTreeSet::new(), VecDeque::from([path]));
    while let Some(path) = waiting.pop_front() {
        if seen.insert(path.canonicalize().unwrap_or(path.clone())) {
            let lines = examine(&path, &mut waiting)?;
            if seen.len() == 1 || lines != [NO_KERNELS] {
                text += &format!("\n{}\n", path.display());
                text.extend(lines.iter().map(|line| format!("  {}\n", line.replace(char::is_control, "\u{fffd}"))));
            }
        }
    }
    Ok(text)
}

fn examine(path: &Path, libraries: &mut VecDeque<PathBuf>) -> Result<Vec<String>, Failure> {
    let bytes = open(path)?;
    if is_closed(&path.file_name().unwrap_or_default().to_string_lossy()) {
        return Ok(vec![CLOSED.to_owned()]);
    }
    let refuse = |error: ImageError| {
        let (reason, cure) = match error {
            ImageError::Unrecognised => (
                "it is neither a binary for this platform nor PTX".to_owned(),
                "give an executable, a shared library, an object file, a cubin, a fatbin or PTX; the kernels of a \
                 script or a .cu file are compiled for checking when it is run",
            ),
            other => (other.to_string(), "rebuild it"),
        };
        Failure::new(format!("cannot examine `{}`: {reason}", path.display()), cure)
    };
    let Some(embedded) = contents::embedded(&bytes).map_err(refuse)? else {
        let kernels = kernels_in(&[&bytes]).map_err(refuse)?;
        return Ok(listing(&kernels, device_advice(&kernels, false)));
    };
    let mut kernels = kernels_in(&[&embedded.loaded[..], &embedded.offloaded].concat()).map_err(refuse)?;
    // With `-rdc`, the PTX is in the objects and not in what was linked from them.
    for (state, names) in kernels_in(&embedded.relocatable).map_err(refuse)? {
        kernels.values_mut().for_each(|linked| linked.retain(|name| !names.contains(name)));
        kernels.entry(state).or_default().extend(names);
    }
    kernels.retain(|_, names| !names.is_empty());

    let host = HostFile::read(&bytes).unwrap_or_default();
    let host_advice = [
        (host.is_static, LINK_DYNAMICALLY),
        (!embedded.loaded.is_empty() && !host.names_its_runtime, KEEP_SYMBOLS),
        (!kernels.is_empty() && !host.has_debug_information, ADD_HOST_LINES),
    ];
    let mut advice = device_advice(&kernels, !embedded.offloaded.is_empty());
    advice.extend(host_advice.iter().filter(|(applies, _)| *applies).map(|&(_, text)| text));
    let mut lines = listing(&kernels, advice);
    for name in &host.needed {
        match is_closed(name) {
            true => lines.push(format!("it uses {name}, {CLOSED}")),
            false => libraries.extend(host.locate(name, path)),
        }
    }
    Ok(lines)
}

fn open(path: &Path) -> Result<Mmap, Failure> {
    let unreadable =
        |reason: String| Failure::new(format!("cannot read `{}`: {reason}", path.display()), "check its path");
    // Opening a pipe might never end.
    if !path.metadata().map_err(|error| unreadable(error.to_string()))?.is_file() {
        return Err(unreadable("it is not a file".to_owned()));
    }
    // SAFETY: like any reader of binaries, this trusts that nobody rewrites the file meanwhile.
    File::open(path).and_then(|file| unsafe { Mmap::map(&file) }).map_err(|error| unreadable(error.to_string()))
}

fn is_closed(file_name: &str) -> bool {
    CLOSED_LIBRARIES.iter().any(|family| file_name.starts_with(family))
}

fn kernels_in(images: &[&[u8]]) -> Result<Kernels, ImageError> {
    let mut kernels = Kernels::new();
    let mut add = |state, name| _ = kernels.entry(state).or_default().insert(name);
    for bytes in images {
        let image = image::read(bytes)?;
        let Some(ptx) = image.ptx(VIRTUAL_ARCH)? else {
            image.machine_kernels()?.into_iter().for_each(|name| add(State::NoPtx, name));
            continue;
        };
        for unit in ptx.text.split(UNIT_SEPARATOR) {
            let has_lines = unit.lines().any(|line| line.split_whitespace().next() == Some(".loc"));
            let usable = if has_lines { State::WithLines } else { State::WithoutLines };
            match ptx::Module::parse(unit.to_owned()) {
                Ok(module) => module.kernels().for_each(|kernel| {
                    let state = module
                        .body(kernel)
                        .map_or_else(|error| State::Unparsable(error.to_string()), |_| usable.clone());
                    add(state, module.function(kernel).name.to_string());
                }),
                Err(error) => add(State::Unparsable(error.to_string()), "a whole module".to_owned()),
            }
        }
    }
    Ok(kernels)
}

fn device_advice(kernels: &Kernels, is_openmp: bool) -> Vec<&'static str> {
    let advice = if kernels.contains_key(&State::NoPtx) {
        Some(ADD_PTX)
    } else {
        kernels.contains_key(&State::WithoutLines).then_some(ADD_LINES)
    };
    advice.map(|advice| if is_openmp { ADD_LINE_TABLES } else { advice }).into_iter().collect()
}

fn listing(kernels: &Kernels, advice: Vec<&str>) -> Vec<String> {
    let mut lines = Vec::new();
    for (state, own) in kernels {
        let count = counted(own.len() as u64, "kernel", "kernels");
        lines.push(match state {
            State::WithLines => format!("{count} can be checked, with source lines:"),
            State::WithoutLines => format!("{count} can be checked, without source lines:"),
            State::NoPtx => format!("{count} cannot be checked, for lack of PTX:"),
            State::Unparsable(error) => format!("this cannot be checked, as its PTX does not parse ({error}):"),
        });
        let mut names: Vec<_> = own.iter().map(|name| names::shorten(name)).collect();
        names.sort();
        lines.extend(names.chunk_by(|a, b| a == b).map(|alike| match alike.len() {
            1 => format!("  {}", alike[0]),
            count => format!("  {}, in {count} instances", alike[0]),
        }));
    }
    if kernels.is_empty() {
        lines.push(NO_KERNELS.to_owned());
    } else if advice.is_empty() && kernels.keys().all(|state| *state == State::WithLines) {
        lines.push("the build needs no change".to_owned());
    }
    lines.extend(advice.iter().map(|advice| format!("help: {advice}")));
    lines
}
