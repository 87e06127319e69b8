//! `mbarrier`s that nothing has initialized.

use host::{Cause, Usage};
use ptx::InstId;

use super::access::{define, undefined_lanes};
use crate::check::{self, Charge, Located, Site, Sort};
use crate::race::waits;
use crate::run::{Cx, Mask};

/// Makes the lanes' barriers defined. Unless the lanes initialize them, it reports and returns those whose were not.
pub fn use_barrier(cx: &mut Cx, site: &Site, located: &Located, initializes: bool, at: InstId) -> Mask {
    let unready = if located.is_defined() { 0 } else { undefined_lanes(cx, site, located) };
    if unready == 0 {
        return 0;
    }
    define(cx, site, located, unready);
    if initializes || !cx.launch.kernel.layout.checks.uninit {
        return 0;
    }
    waits::derail(cx);
    let cause = Cause::Uninitialized { usage: Usage::Barrier, origin: None };
    let sort = Sort::Cause(std::mem::discriminant(&cause));
    check::charge(cx, &check::calls(cx, at), sort, unready, |_, stack| Charge::new(cause, stack));
    check::count_fault(cx);
    unready
}
