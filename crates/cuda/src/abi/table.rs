//! The entries of both APIs, as `build.rs` read them from `api.txt`.

use std::ffi::CStr;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

struct Row {
    name: &'static CStr,
    twin: Option<&'static CStr>,
    /// The CUDA version from which this is the current form of its call; 0 in the runtime API.
    since: u32,
}

const ROWS: &[Row] = &include!(concat!(env!("OUT_DIR"), "/rows.rs"));

/// An entry, together with its twin for the per-thread default stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(u16);

/// One constant for each entry, under its own name.
#[allow(non_upper_case_globals, dead_code)]
pub mod id {
    use super::Id;
    include!(concat!(env!("OUT_DIR"), "/ids.rs"));
}

/// One exported symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub id: Id,
    /// Whether the null stream means the calling thread's own.
    pub per_thread: bool,
}

/// The entries that share a name but for `_vN`, oldest first.
static FAMILIES: LazyLock<FxHashMap<&str, Vec<Id>>> = LazyLock::new(|| {
    let mut families: FxHashMap<&str, Vec<Id>> = FxHashMap::default();
    for id in (0..ROWS.len() as u16).map(Id) {
        families.entry(id.name()).or_default().push(id);
    }
    families
});

impl Id {
    /// As a program spells it: without `_vN`.
    pub fn name(self) -> &'static str {
        family(self.row().name.to_str().unwrap_or_default())
    }

    pub fn is_runtime(self) -> bool {
        self.row().since == 0
    }

    pub fn plain(self) -> Variant {
        Variant { id: self, per_thread: false }
    }

    fn row(self) -> &'static Row {
        &ROWS[usize::from(self.0)]
    }
}

impl Variant {
    /// How many values [`Variant::slot`] has.
    pub const SLOTS: usize = 2 * ROWS.len();

    pub fn slot(self) -> usize {
        2 * usize::from(self.id.0) + usize::from(self.per_thread)
    }

    pub fn from_slot(slot: usize) -> Self {
        Self { id: Id((slot / 2) as u16), per_thread: slot % 2 == 1 }
    }

    pub fn symbol(self) -> &'static CStr {
        let row = self.id.row();
        row.twin.filter(|_| self.per_thread).unwrap_or(row.name)
    }

    pub fn from_symbol(symbol: &str) -> Option<Self> {
        let plain = symbol.strip_suffix("_ptsz").or_else(|| symbol.strip_suffix("_ptds")).unwrap_or(symbol);
        let variants = FAMILIES.get(family(plain))?.iter().map(|&id| Self { id, per_thread: plain != symbol });
        variants.into_iter().find(|variant| variant.symbol().to_bytes() == symbol.as_bytes())
    }

    /// What `cuGetProcAddress` means by a name, for a program built with this CUDA version.
    pub fn from_request(name: &str, version: u32, per_thread: bool) -> Option<Self> {
        let id = *FAMILIES.get(name)?.iter().rfind(|id| !id.is_runtime() && id.row().since <= version)?;
        Some(Self { id, per_thread: per_thread && id.row().twin.is_some() })
    }
}

fn family(symbol: &str) -> &str {
    symbol.rsplit_once("_v").map_or(symbol, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_gets_the_form_that_its_version_knew() {
        let symbol = |name, version, per_thread| Variant::from_request(name, version, per_thread).map(Variant::symbol);
        assert_eq!(symbol("cuCtxCreate", 12000, false), Some(c"cuCtxCreate_v3"));
        assert_eq!(symbol("cuCtxCreate", 13000, true), Some(c"cuCtxCreate_v4"));
        assert_eq!(symbol("cuMemcpyHtoD", 7000, true), Some(c"cuMemcpyHtoD_v2_ptds"));
        assert_eq!(symbol("cuLaunchKernelEx", 11000, false), None);
        assert_eq!(symbol("cudaMalloc", 13000, false), None);
    }

    #[test]
    fn every_symbol_finds_its_own_slot() {
        for variant in (0..Variant::SLOTS).map(Variant::from_slot) {
            let expected = Variant { per_thread: variant.per_thread && variant.id.row().twin.is_some(), ..variant };
            assert_eq!(Variant::from_symbol(variant.symbol().to_str().unwrap()), Some(expected));
        }
    }
}
