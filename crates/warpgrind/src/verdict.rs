//! What a finished run amounts to. A run that checked nothing must never look like a pass.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use report::present::{counted, main_frame};
use report::wire::{Checks, Counts, FILTERED, OTHER_PROCESS};
use report::{Finding, Frame, Severity, Unchecked, names};

use crate::failure::{CANNOT_CHECK, Failure};
use crate::options::Options;
use crate::shares::Shares;
use crate::suppressions::Ledger;

/// Shells report death by a signal as this plus the signal's number.
const SIGNAL_STATUS_BASE: i32 = 128;
const MOST_UNCHECKED_LISTED: usize = 10;

/// An allocation that kernels use as if it were many.
pub struct LikelyPool {
    pub size: u64,
    pub stack: Vec<Frame>,
}

/// The options that bear on the verdict.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    /// `--tool` is given. Then a program that has failed keeps its status, even if there were errors.
    is_tool: bool,
    ignores_exit_code: bool,
    tolerates_no_cuda: bool,
    denies_unchecked: bool,
}

impl Policy {
    pub fn of(options: &Options) -> Self {
        Self {
            is_tool: options.sanitizer.tool.is_some(),
            ignores_exit_code: !options.sanitizer.check_exit_code,
            tolerates_no_cuda: !options.sanitizer.require_cuda_init,
            denies_unchecked: options.deny_unchecked,
        }
    }
}

pub struct Outcome {
    pub status: ExitStatus,
    pub checks: Checks,
    pub policy: Policy,
    pub counts: Counts,
    pub findings: Vec<Finding>,
    pub shares: Shares,
    /// The findings that tests asked for.
    pub expected: Vec<Finding>,
    /// How many findings belong to checks that were not asked for.
    pub left_out: u64,
    /// How many findings came after `--print-limit` was reached.
    pub unprinted: u64,
    pub leaked_bytes: u64,
    pub suppressions: Ledger,
    pub unchecked: Vec<Unchecked>,
    pub likely_pools: Vec<LikelyPool>,
    /// The failures that were met while the program ran.
    pub fatal: Vec<Failure>,
    pub reached_cuda: bool,
    /// The program has target regions of OpenMP.
    pub offloads: bool,
}

impl Outcome {
    pub fn exit_status(&self, on_error: u8) -> u8 {
        let is_incomplete = !self.fatal.is_empty() || self.counts.lost_events > 0;
        if self.totals().errors > 0 && !is_incomplete {
            match self.programs_status() {
                own @ 1.. if self.policy.is_tool => own,
                0 if on_error == 0 && self.denial().is_some() => 1,
                _ => on_error,
            }
        } else if !self.failures_to_check().is_empty() {
            CANNOT_CHECK
        } else if self.denial().is_some() {
            on_error.max(1)
        } else {
            self.programs_status()
        }
    }

    pub fn programs_status(&self) -> u8 {
        match self.status.code() {
            Some(_) if self.policy.ignores_exit_code => 0,
            Some(code) => code as u8,
            None => (SIGNAL_STATUS_BASE + self.status.signal().unwrap_or_default()) as u8,
        }
    }

    pub fn failures(&self) -> Vec<Failure> {
        self.failures_to_check().into_iter().chain(self.denial()).collect()
    }

    /// What `--deny-unchecked` has to say. Leaving launches out on purpose is fine, as long as some are checked.
    fn denial(&self) -> Option<Failure> {
        let Totals { checked, unchecked, .. } = self.totals();
        let is_denied = self.policy.denies_unchecked && unchecked > 0 && (checked == 0 || !self.is_only_filtered());
        is_denied.then(|| {
            Failure::new(
                format!("{} unchecked, and `--deny-unchecked` is on", counted(unchecked, "launch ran", "launches ran")),
                "the notes above say why; to accept a kernel that cannot be checked, give it to `--kernel-name-exclude`",
            )
        })
    }

    /// Whether launches went unchecked, and all of them because the user said so.
    fn is_only_filtered(&self) -> bool {
        !self.unchecked.is_empty() && self.unchecked.iter().all(|own| [FILTERED, OTHER_PROCESS].contains(&&*own.reason))
    }

    fn failures_to_check(&self) -> Vec<Failure> {
        let Counts { launches, unchecked_launches, lost_events, .. } = self.counts;
        let mut failures = self.fatal.clone();
        if lost_events > 0 {
            failures.push(Failure::new(
                format!("{} from the program did not arrive", counted(lost_events, "message", "messages")),
                "point TMPDIR at a directory that has free space and that the program leaves alone",
            ));
        } else if !self.reached_cuda && !self.policy.tolerates_no_cuda && failures.is_empty() {
            failures.push(Failure::new(
                "the program never reached CUDA, so nothing was checked",
                "make sure that it gets as far as using the GPU, that it is linked dynamically, and that no wrapper \
                 clears its LD_* and WARPGRIND_* environment variables; OpenMP runs on the host unless it is built \
                 with `--offload-arch` and OMP_TARGET_OFFLOAD allows it",
            ));
        } else if self.offloads && launches == 0 && !self.policy.tolerates_no_cuda && failures.is_empty() {
            failures.push(Failure::new(
                "no target region ran on the device, so nothing was checked",
                "unless the program never reaches one, they ran on the host; look at OMP_TARGET_OFFLOAD, \
                 OMP_DEFAULT_DEVICE and `if` clauses, and give clang 19 the `--cuda-path` of CUDA 12",
            ));
        } else if launches > 0
            && unchecked_launches == launches
            && self.checks.any()
            && !self.is_only_filtered()
            && failures.is_empty()
        {
            let cure = match self.unchecked.iter().any(|kernel| kernel.reason.contains("PTX")) {
                true => {
                    "warpgrind needs the kernels' PTX; rebuild with `-lineinfo`, or with an `-arch` that keeps PTX, such \
                     as `sm_90`; clang keeps it with `-gline-tables-only`. PyTorch's own kernels and those of NVIDIA's \
                     libraries cannot be checked"
                }
                false => "the notes above say why; kernels of your own may run with `--engine cpu`",
            };
            failures.push(Failure::new("no launch could be checked", cure));
        }
        failures
    }

    /// What the reader should know besides findings and failures.
    pub fn remarks(&self) -> Vec<String> {
        let kernels = self.unchecked_by_short_name();
        let describe = |Unchecked { kernel, launches, reason }: &Unchecked| {
            format!(
                "{} was not checked in {}: {reason}",
                names::quoted(kernel),
                counted(*launches, "launch", "launches")
            )
        };
        let mut remarks: Vec<_> = kernels.iter().take(MOST_UNCHECKED_LISTED).map(describe).collect();
        if kernels.len() > MOST_UNCHECKED_LISTED {
            remarks.push(format!("`--report` lists all {} unchecked kernels", self.unchecked.len()));
        }
        if self.is_only_filtered() && self.totals().checked == 0 {
            remarks.push("the filters left out every launch, so no kernel was checked".into());
        }
        if !self.reached_cuda && self.policy.tolerates_no_cuda {
            remarks.push("the program never reached CUDA, so nothing was checked".into());
        }
        remarks.extend(self.pool_remark());
        remarks.extend(self.suppressions.remarks());
        if self.unprinted > 0 {
            let findings = counted(self.unprinted, "more finding was", "more findings were");
            remarks.push(format!("{findings} not printed; `--print-limit 0` prints all"));
        }
        if self.left_out > 0 {
            let findings = counted(self.left_out, "finding", "findings");
            let option = if self.policy.is_tool { "--tool".to_owned() } else { format!("--check {}", self.checks) };
            remarks.push(format!("`{option}` left out {findings} of other checks; run without it to see all"));
        }
        if !self.expected.is_empty() {
            let findings = counted(self.expected.len() as u64, "finding was", "findings were");
            remarks.push(format!("{findings} expected by tests, and not counted"));
        }
        if self.reached_cuda && self.counts.launches == 0 && self.fatal.is_empty() {
            remarks.push("no kernel ran".into());
        }
        if let Some(signal) = self.status.signal() {
            let name =
                signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned);
            remarks.push(format!("the program was killed by {name}"));
        } else if let Some(code) = self.status.code().filter(|&code| code != 0 && self.fatal.is_empty()) {
            remarks.push(format!("the program exited with status {code}"));
        }
        remarks
    }

    fn pool_remark(&self) -> Option<String> {
        let LikelyPool { size, stack } = self.likely_pools.iter().max_by_key(|pool| pool.size)?;
        let place = main_frame(stack).and_then(Frame::place).map(|(file, line)| format!(" from {file}:{line}"));
        let others = Some(self.likely_pools.len() - 1).filter(|&count| count > 0);
        Some(format!(
            "a pool may be hiding errors: kernels were handed many places inside the allocation of {size} bytes{}{}; \
             if so, mark its regions with the header from `warpgrind --print-header`, or with NVTX",
            place.unwrap_or_default(),
            others.map(|count| format!(", and inside {count} more")).unwrap_or_default(),
        ))
    }

    /// The instances of a template read alike, so they share a line.
    fn unchecked_by_short_name(&self) -> Vec<Unchecked> {
        let mut kernels = Vec::new();
        for own in &self.unchecked {
            Unchecked { kernel: names::shorten(&own.kernel), ..own.clone() }.add_to(&mut kernels);
        }
        kernels
    }

    pub fn totals(&self) -> Totals {
        let count = |severity| self.findings.iter().filter(|finding| finding.severity == severity).count() as u64;
        let checks_off = !self.checks.any();
        let unchecked = if checks_off { self.counts.launches } else { self.counts.unchecked_launches };
        Totals {
            errors: count(Severity::Error),
            warnings: count(Severity::Warning),
            checked: self.counts.launches - unchecked,
            unchecked,
            checks_off,
        }
    }
}

/// Displays as the last line of every run.
#[derive(Default)]
pub struct Totals {
    errors: u64,
    warnings: u64,
    checked: u64,
    unchecked: u64,
    checks_off: bool,
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (errors, warnings) =
            (counted(self.errors, "error", "errors"), counted(self.warnings, "warning", "warnings"));
        write!(
            f,
            "{errors}, {warnings}; {} checked, {} unchecked",
            counted(self.checked, "launch", "launches"),
            self.unchecked
        )?;
        if self.checks_off { f.write_str("; nothing was checked (`--check none`)") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use report::Kind;

    use super::*;

    const ON_ERROR: u8 = 42;

    /// Two launches, by a program that exits with 3.
    fn outcome(unchecked_launches: u64) -> Outcome {
        Outcome {
            status: ExitStatus::from_raw(3 << 8),
            checks: Checks::ALL,
            counts: Counts { launches: 2, unchecked_launches, ..Counts::default() },
            findings: Vec::new(),
            shares: Shares::default(),
            expected: Vec::new(),
            left_out: 0,
            policy: Policy::default(),
            unprinted: 0,
            leaked_bytes: 0,
            suppressions: Ledger::default(),
            unchecked: Vec::new(),
            likely_pools: Vec::new(),
            fatal: Vec::new(),
            reached_cuda: true,
            offloads: false,
        }
    }

    fn findings(severity: Severity) -> Vec<Finding> {
        vec![Finding { severity, ..Finding::error(Kind::Leak, "leak", Vec::new()) }]
    }

    #[test]
    fn only_errors_replace_the_programs_status() {
        assert_eq!(outcome(1).exit_status(ON_ERROR), 3);
        assert_eq!(Outcome { findings: findings(Severity::Warning), ..outcome(0) }.exit_status(ON_ERROR), 3);
        assert_eq!(Outcome { findings: findings(Severity::Error), ..outcome(2) }.exit_status(ON_ERROR), ON_ERROR);
        assert_eq!(Outcome { status: ExitStatus::from_raw(libc::SIGSEGV), ..outcome(0) }.exit_status(ON_ERROR), 139);
    }

    #[test]
    fn a_run_that_could_not_be_checked_is_no_pass() {
        let fatal = vec![Failure::new("cause", "cure")];
        let counts = Counts { lost_events: 1, ..Counts::default() };
        for outcome in [
            outcome(2),
            Outcome { reached_cuda: false, ..outcome(0) },
            Outcome { counts, ..outcome(0) },
            Outcome { fatal, findings: findings(Severity::Error), ..outcome(0) },
        ] {
            assert_eq!((outcome.exit_status(ON_ERROR), outcome.failures().len()), (CANNOT_CHECK, 1));
        }
    }

    #[test]
    fn denying_unchecked_launches_spares_those_that_filters_leave_out() {
        let status = |launches, reason: &str, denies_unchecked| {
            let unchecked = vec![Unchecked { kernel: "k".into(), launches, reason: reason.into() }];
            let policy = Policy { denies_unchecked, ..Policy::default() };
            Outcome { policy, unchecked, ..outcome(launches) }.exit_status(ON_ERROR)
        };
        assert_eq!([status(1, "no PTX", false), status(1, "no PTX", true)], [3, ON_ERROR]);
        assert_eq!(
            [status(1, FILTERED, true), status(2, FILTERED, false), status(2, FILTERED, true)],
            [3, 3, ON_ERROR]
        );
    }

    #[test]
    fn the_last_line_counts_everything() {
        let failed = Outcome { findings: findings(Severity::Error), ..outcome(1) };
        assert_eq!(failed.totals().to_string(), "1 error, 0 warnings; 1 launch checked, 1 unchecked");
        let idle = Outcome { checks: Checks::NONE, ..outcome(0) };
        assert!(
            idle.totals()
                .to_string()
                .ends_with("0 launches checked, 2 unchecked; nothing was checked (`--check none`)")
        );
    }
}
