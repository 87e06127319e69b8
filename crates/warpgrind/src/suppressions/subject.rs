//! A finding with the names in its stacks spelled out, once for all suppressions.

use report::{Finding, Frame, Role, names};

pub struct Subject<'a> {
    pub finding: &'a Finding,
    pub stack: Vec<Call<'a>>,
    related: Vec<(Role, Vec<Call<'a>>)>,
    /// The spellings of the kernel's name, the mangled one included.
    pub kernel: Vec<String>,
}

pub struct Call<'a> {
    pub frame: &'a Frame,
    /// See [`names::spellings`].
    pub names: Vec<String>,
}

impl<'a> Subject<'a> {
    pub fn new(finding: &'a Finding) -> Self {
        let calls = |stack: &'a [Frame]| {
            stack.iter().map(|frame| Call { frame, names: names::spellings(&frame.function) }).collect()
        };
        let spellings = |kernel: &String| names::spellings(kernel).into_iter().chain([kernel.clone()]);
        Self {
            finding,
            stack: calls(&finding.stack),
            related: finding.related.iter().map(|related| (related.role, calls(&related.stack))).collect(),
            kernel: finding.kernel.iter().flat_map(spellings).collect(),
        }
    }

    pub fn stacks(&self, role: Role) -> impl Iterator<Item = &[Call<'a>]> {
        self.related.iter().filter(move |(own, _)| *own == role).map(|(_, stack)| &stack[..])
    }

    /// Its own stack, and then those with this role.
    pub fn own_and(&self, role: Role) -> impl Iterator<Item = &[Call<'a>]> {
        [&self.stack[..]].into_iter().chain(self.stacks(role))
    }
}

/// The host's call that a finding is about. Messages begin with it.
pub fn api_call(finding: &Finding) -> Option<&str> {
    Some(finding.message.strip_prefix('`')?.split_once('`')?.0)
}
