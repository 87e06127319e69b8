//! The PTX behind a module or library: from the pointer that the program loads to a parsed module.

use std::borrow::Cow;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use image::{ImageError, UNIT_SEPARATOR};

use crate::abi::is_readable;

/// `__fatBinC_Wrapper_t`, from `fatbinary_section.h`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Wrapper {
    magic: [u8; 4],
    version: u32,
    data: usize,
    /// In the linked version: the fatbins of the objects that were linked into `data`, and then null.
    objects: *const usize,
}

const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1u32.to_le_bytes();
const LINKED_VERSION: u32 = 2;

/// Why an image gives no PTX.
#[derive(Clone, Debug)]
pub enum Problem {
    NoPtx,
    Closed,
    Damaged(ImageError),
    Unparsable(ptx::ParseError),
}

impl Problem {
    pub fn cause(&self) -> String {
        match self {
            Self::NoPtx => "no PTX in the binary".to_owned(),
            Self::Closed => "it belongs to one of NVIDIA's closed libraries".to_owned(),
            Self::Damaged(error) => error.to_string(),
            Self::Unparsable(error) => format!("its PTX does not parse ({error})"),
        }
    }

    pub fn cure(&self) -> &'static str {
        match self {
            Self::NoPtx if crate::openmp::is_present() => crate::openmp::ADD_LINE_TABLES,
            Self::NoPtx => {
                "rebuild with `-lineinfo`, which keeps the PTX (`NVCC_APPEND_FLAGS=-lineinfo` reaches any build \
                 system), or with `-arch=sm_90` in place of a target that is only `code=sm_90`; clang keeps it with \
                 `-gline-tables-only`"
            }
            Self::Closed => "with a GPU, use `--engine gpu`",
            Self::Damaged(ImageError::TooLarge { .. }) => {
                "split the module, or build it for fewer architectures; if it is not that large, it is damaged"
            }
            Self::Damaged(_) => "rebuild the program, or replace the file that the module came from",
            Self::Unparsable(_) => "correct the PTX; if `ptxas` accepts it, please report it as a gap in warpgrind",
        }
    }
}

/// How long an image's bytes stay where they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Call,
    UntilUnloaded,
}

pub struct Source {
    /// The image, and then the separately compiled objects that it was linked from.
    parts: Result<Vec<Cow<'static, [u8]>>, Problem>,
    module: OnceLock<Result<Arc<ptx::Module>, Problem>>,
}

impl Source {
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { parts: Ok(vec![bytes.into()]), module: OnceLock::new() }
    }

    /// A file that is too large is not read.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let size = file.metadata()?.len();
        if let Err(error) = image::check_image_size(size) {
            return Ok(Self { parts: Err(Problem::Damaged(error)), module: OnceLock::new() });
        }
        bytes.reserve_exact(size as usize);
        file.take(image::LARGEST_IMAGE + 1).read_to_end(&mut bytes).map(|_| Self::from_bytes(bytes))
    }

    /// Stands for an image of one of NVIDIA's closed libraries, which is never read.
    pub fn closed() -> Self {
        Self { parts: Err(Problem::Closed), module: OnceLock::new() }
    }

    /// # Safety
    /// `image` points to a fatbin wrapper, a fatbin, a cubin or a C string, for as long as `lifetime` says. With
    /// `Lifetime::UntilUnloaded`, the source is not used after that.
    pub unsafe fn from_pointer(image: usize, lifetime: Lifetime) -> Self {
        let part = |start| {
            // SAFETY: the caller's promise, which covers the images that a wrapper points to.
            let bytes = unsafe { bytes_at(start) }.map_err(Problem::Damaged)?;
            Ok(if lifetime == Lifetime::Call { Cow::Owned(bytes.to_vec()) } else { Cow::Borrowed(bytes) })
        };
        // SAFETY: the caller's promise.
        let parts = unsafe { unwrap(image) }.into_iter().map(part).collect();
        Self { parts, module: OnceLock::new() }
    }

    /// The oldest compute capability that the image has any code for.
    pub fn oldest_arch(&self) -> Option<u32> {
        let archs = image::read(self.parts.as_ref().ok()?.first()?).ok()?.archs();
        archs.machine_code.into_iter().chain(archs.ptx).min()
    }

    /// The PTX for a device. The first device to ask decides for all.
    pub fn module(&self, arch: u32) -> Result<Arc<ptx::Module>, Problem> {
        let parse = || ptx::Module::link(self.texts(arch)?).map(Arc::new).map_err(Problem::Unparsable);
        self.module.get_or_init(parse).clone()
    }

    /// One text for each separately compiled unit.
    pub fn texts(&self, arch: u32) -> Result<Vec<String>, Problem> {
        let parts = self.parts.as_ref().map_err(Clone::clone)?;
        let (image, objects) = parts.split_at(1);
        for parts in [objects, image] {
            let found = parts.iter().filter_map(|part| image::read(part).and_then(|image| image.ptx(arch)).transpose());
            let texts: Vec<String> =
                found.map(|ptx| Ok(ptx?.text)).collect::<Result<_, _>>().map_err(Problem::Damaged)?;
            if !texts.is_empty() {
                return Ok(texts.into_iter().flat_map(units).collect());
            }
        }
        Err(Problem::NoPtx)
    }
}

/// Most texts are one unit, and are not copied.
fn units(text: String) -> Vec<String> {
    if text.contains(UNIT_SEPARATOR) { text.split(UNIT_SEPARATOR).map(str::to_owned).collect() } else { vec![text] }
}

/// The starts of the images that a pointer stands for.
///
/// # Safety
/// As for [`Source::from_pointer`].
unsafe fn unwrap(image: usize) -> Vec<usize> {
    // SAFETY: a text may be shorter than the magic number, which has no NUL, so each byte vouches for the next.
    let is_wrapper = (0..).zip(WRAPPER_MAGIC).all(|(at, byte)| unsafe { *((image + at) as *const u8) } == byte);
    if !is_wrapper {
        return vec![image];
    }
    // SAFETY: it has a wrapper's magic number.
    let wrapper = unsafe { (image as *const Wrapper).read_unaligned() };
    let mut starts = vec![wrapper.data];
    if wrapper.version == LINKED_VERSION && !wrapper.objects.is_null() {
        // SAFETY: the list ends with null.
        starts.extend((0..).map(|index| unsafe { *wrapper.objects.add(index) }).take_while(|&start| start != 0));
    }
    starts
}

/// # Safety
/// An image begins at `start`, and the result is not used once it is gone.
unsafe fn bytes_at(start: usize) -> Result<&'static [u8], ImageError> {
    let prefix = |length: usize| {
        let last = start.checked_add(length)?.checked_sub(1)?;
        // SAFETY: the image's headers say that these bytes are its own, and a damaged size that leaves the mapped
        // memory is caught here.
        is_readable(last as u64).then(|| unsafe { std::slice::from_raw_parts(start as *const u8, length) })
    };
    prefix(1).ok_or(ImageError::Unrecognised)?;
    match image::length(prefix)? {
        Some(length) => prefix(length).ok_or(ImageError::DamagedFatbin("it is longer than its memory".to_owned())),
        // SAFETY: what is neither a fatbin nor a cubin is a C string.
        None => Ok(unsafe { CStr::from_ptr(start as *const _) }.to_bytes()),
    }
    .and_then(|bytes| image::check_image_size(bytes.len() as u64).map(|()| bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

    #[test]
    fn a_linked_wrapper_gives_its_objects_as_one_module() {
        let text = |body: &str| format!("{HEADER}{body}\0");
        let texts = [text(""), text(".visible .entry first() { ret; }"), text(".visible .entry second() { ret; }")];
        let objects = [texts[1].as_ptr() as usize, texts[2].as_ptr() as usize, 0];
        let wrapper =
            Wrapper { magic: WRAPPER_MAGIC, version: 2, data: texts[0].as_ptr() as usize, objects: objects.as_ptr() };
        // SAFETY: the wrapper points to C strings, which outlive the call.
        let source = unsafe { Source::from_pointer(&raw const wrapper as usize, Lifetime::Call) };
        assert_eq!(source.module(90).unwrap().kernels().count(), 2);
        assert_eq!(source.oldest_arch(), Some(80));
    }

    #[test]
    fn bad_images_are_told_apart() {
        let problem = |text: String| Source::from_bytes(text.into_bytes()).module(90).unwrap_err();
        assert!(matches!(problem("hello".to_owned()), Problem::Damaged(ImageError::Unrecognised)));
        assert!(matches!(problem(format!("{HEADER}.entry (")), Problem::Unparsable(_)));
    }
}
