//! Decides what a finding counts as, by the user's options and suppressions.

use std::collections::HashMap;

use report::present::Groups;
use report::wire::FindingId;
use report::{Finding, Kind, Severity};

use crate::failure::Failure;
use crate::options::Options;
use crate::suppressions::{Generator, Ledger, Slot, Suppressions};

pub struct Sieve<'a> {
    options: &'a Options,
    suppressions: Suppressions,
    slots: HashMap<FindingId, Slot>,
    generator: Option<Generator>,
    /// The findings of checks that ran only for the sake of others.
    left_out: Groups,
    leaked_bytes: u64,
}

/// What the sieve has to say at the end of a run.
pub struct Sifted {
    pub left_out: u64,
    pub leaked_bytes: u64,
    pub suppressions: Ledger,
    pub failure: Option<Failure>,
}

impl<'a> Sieve<'a> {
    pub fn new(options: &'a Options) -> Result<Self, Failure> {
        // This makes the file, which `--suppressions` may name as well.
        let generator = options.gen_suppressions.as_deref().map(Generator::open).transpose()?;
        let suppressions = Suppressions::load(options.config.as_deref(), &options.suppressions)?;
        Ok(Self {
            options,
            suppressions,
            slots: HashMap::new(),
            generator,
            left_out: Groups::default(),
            leaked_bytes: 0,
        })
    }

    /// Whether [`Self::sift`] would let it through.
    pub fn would_pass(&self, finding: &Finding) -> bool {
        self.wants(finding.kind) && !self.suppressions.cover(finding)
    }

    /// Gives the finding back if it is to be reported. One that a test expects is not suppressed.
    pub fn sift(&mut self, id: FindingId, mut finding: Finding, is_expected: bool) -> Option<Finding> {
        if !self.wants(finding.kind) {
            self.left_out.add(finding);
            return None;
        }
        if is_expected {
            return Some(finding);
        }
        finding = self.suppressions.apply(finding).map_err(|slot| self.slots.insert(id, slot)).ok()?;
        self.generator.iter_mut().for_each(|generator| generator.add(&finding));
        if finding.kind == Kind::Leak {
            // The message of a leak begins with its size.
            self.leaked_bytes += finding.message.split(' ').next().and_then(|size| size.parse().ok()).unwrap_or(0);
            if self.options.sanitizer.insists_on_leaks() {
                finding.severity = Severity::Error;
            }
        }
        if finding.severity == Severity::Warning && self.options.deny_warnings {
            finding.severity = Severity::Error;
            finding.notes.push("this is a warning, which `--deny-warnings` makes an error".to_owned());
        }
        Some(finding)
    }

    pub fn repeat(&mut self, id: FindingId, count: u64) {
        self.slots.get(&id).into_iter().for_each(|&slot| self.suppressions.repeat(slot, count));
    }

    /// Writes the suppressions that were asked for.
    pub fn finish(self) -> Sifted {
        let options = self.options;
        let mut suppressions = self.suppressions.ledger(|kind| options.sanitizer.wants(kind, options.check));
        let (generated, failure) = match self.generator.map(Generator::write) {
            Some(Err(failure)) => (None, Some(failure)),
            written => (written.and_then(Result::ok), None),
        };
        suppressions.generated = generated;
        let left_out = self.left_out.findings().count() as u64;
        Sifted { left_out, leaked_bytes: self.leaked_bytes, suppressions, failure }
    }

    fn wants(&self, kind: Kind) -> bool {
        self.options.sanitizer.wants(kind, self.options.check)
    }
}
