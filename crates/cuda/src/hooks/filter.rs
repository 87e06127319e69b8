//! Which launches the user's filters leave out.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex_lite::Regex;
use report::names;
use report::wire::{KernelPattern, LaunchFilter};
use rustc_hash::FxHashMap;

use crate::process;

static FILTER: LazyLock<Option<Mutex<Filter>>> = LazyLock::new(|| {
    let rules = &process::settings().scope.launches;
    (*rules != LaunchFilter::default() && process::is_checking())
        .then(|| Mutex::new(Filter { rules, chosen: FxHashMap::default(), launches: 0 }))
});

/// Counts a launch of the kernel with this mangled name, and says whether it is to go unchecked.
pub(super) fn leaves_out(kernel: &Arc<str>) -> bool {
    FILTER.as_ref().is_some_and(|filter| !filter.lock().admits(kernel))
}

/// Whether some launches of a kernel may be left out and others not.
pub(super) fn goes_by_number() -> bool {
    let LaunchFilter { skip, count, .. } = process::settings().scope.launches;
    skip > 0 || count.is_some()
}

struct Filter {
    rules: &'static LaunchFilter,
    /// Whether the patterns let each kernel through.
    chosen: FxHashMap<Arc<str>, bool>,
    /// Of such kernels.
    launches: u64,
}

impl Filter {
    fn admits(&mut self, kernel: &Arc<str>) -> bool {
        let LaunchFilter { include, exclude, skip, count } = self.rules;
        let is_in = |patterns: &[KernelPattern]| patterns.iter().any(|pattern| matches(pattern, kernel));
        let is_chosen = || (include.is_empty() || is_in(include)) && !is_in(exclude);
        if !*self.chosen.entry(kernel.clone()).or_insert_with(is_chosen) {
            return false;
        }
        self.launches += 1;
        self.launches > *skip && count.is_none_or(|count| self.launches - skip <= count)
    }
}

fn matches(pattern: &KernelPattern, kernel: &str) -> bool {
    let (expression, names) = match pattern {
        KernelPattern::Mangled(expression) => (expression, vec![kernel.to_owned()]),
        KernelPattern::Demangled(expression) => (expression, names::spellings(kernel)),
    };
    Regex::new(expression).is_ok_and(|expression| names.iter().any(|name| expression.is_match(name)))
}
