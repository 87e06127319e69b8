//! Finds the function that serves an entry: the runtime's, a hook, or the backend's.

use std::ffi::{CStr, c_void};
use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Entry, Variant};
use crate::{driver, hooks, process, runtime};

/// A C function's address.
pub type Address = NonZeroUsize;

/// A way into the driver API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// As the program enters it: through the checks.
    Checked,
    /// Below the checks.
    Backend,
}

/// Our own bodies, by slot.
struct Bodies(Vec<Option<Address>>);

static RUNTIME: LazyLock<Bodies> = LazyLock::new(|| Bodies::new(runtime::ENTRIES));
static VIRTUAL: LazyLock<Bodies> = LazyLock::new(|| Bodies::new(driver::ENTRIES));
static HOOKS: LazyLock<Bodies> =
    LazyLock::new(|| Bodies::new(if process::is_reporting() { hooks::ENTRIES } else { &[hooks::LOOKUP] }));
static REAL: [AtomicUsize; Variant::SLOTS] = [const { AtomicUsize::new(0) }; Variant::SLOTS];

impl Bodies {
    fn new(groups: &[&[Entry]]) -> Self {
        let mut slots = vec![None; Variant::SLOTS];
        for entry in groups.iter().copied().flatten() {
            for per_thread in [false, true] {
                slots[Variant { id: entry.id, per_thread }.slot()] = entry.address(per_thread);
            }
        }
        Self(slots)
    }

    fn get(&self, variant: Variant) -> Option<Address> {
        self.0[variant.slot()]
    }
}

impl Layer {
    pub fn find(self, variant: Variant) -> Option<Address> {
        let hook = if self == Self::Checked { variant.hook() } else { None };
        hook.or_else(|| match process::real_driver() {
            None => VIRTUAL.get(variant),
            Some(library) => Address::new(REAL[variant.slot()].load(Ordering::Relaxed)).or_else(|| {
                let found = symbol(library, variant.symbol())?;
                REAL[variant.slot()].store(found.get(), Ordering::Relaxed);
                Some(found)
            }),
        })
    }
}

impl Variant {
    pub fn hook(self) -> Option<Address> {
        HOOKS.get(self)
    }
}

/// Where the program's call of an exported symbol goes.
pub(super) fn destination(variant: Variant) -> Option<Address> {
    match (variant.id.is_runtime(), process::real_driver()) {
        (false, _) => Layer::Checked.find(variant),
        (true, None) => RUNTIME.get(variant),
        (true, Some(_)) => symbol(libc::RTLD_NEXT, variant.symbol()),
    }
}

/// The backend's function of this exported name, or null.
pub fn backend_by_name(name: &str) -> *const c_void {
    let found = Variant::from_symbol(name).and_then(|variant| Layer::Backend.find(variant));
    found.map_or(0, Address::get) as *const c_void
}

/// This library's own export, which exists even for an entry that nothing serves.
pub fn export_address(variant: Variant) -> Option<Address> {
    // SAFETY: the name is a C string, and nothing is loaded: it is this library's own soname.
    let this = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    symbol(this, variant.symbol())
}

fn symbol(library: *mut c_void, name: &CStr) -> Option<Address> {
    // SAFETY: the handle comes from `dlopen` or is one of the pseudo-handles, and the name is a C string.
    Address::new(unsafe { libc::dlsym(library, name.as_ptr()) } as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layer_serves_its_own_api_once() {
        for (groups, is_runtime) in [(runtime::ENTRIES, true), (hooks::ENTRIES, false), (driver::ENTRIES, false)] {
            let mut seen = std::collections::HashSet::new();
            for entry in groups.iter().copied().flatten() {
                assert_eq!(entry.id.is_runtime(), is_runtime, "{}", entry.id.name());
                assert!(seen.insert(entry.id), "{} has two bodies", entry.id.name());
            }
        }
    }
}
