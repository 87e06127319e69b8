//! Takes in a run's events, and shows findings while the program is still running.

use std::collections::{HashMap, HashSet, VecDeque};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use report::present::{Group, GroupId, Groups};
use report::wire::{Event, FindingId, Receiver, TestId};
use report::{Finding, Frame, Kind, Unchecked, names};

use crate::console::Console;
use crate::failure::Failure;
use crate::host_stack;
use crate::options::Options;
use crate::shares::Shares;
use crate::sieve::{Sieve, Sifted};
use crate::symbols::Symbols;
use crate::test_runner::Tests;
use crate::verdict::{LikelyPool, Outcome, Policy};

/// A finding waits this long before it is shown, so that its repeats can join it.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub struct Collector<'a> {
    receiver: Receiver,
    console: &'a Console,
    options: &'a Options,
    sieve: Sieve<'a>,
    symbols: Symbols,
    groups: Groups,
    tests: Tests,
    shares: Shares,
    group_of: HashMap<FindingId, GroupId>,
    /// With the time of arrival.
    waiting: VecDeque<(GroupId, Instant)>,
    /// With the count that was shown.
    shown: Vec<(GroupId, u64)>,
    unchecked: Vec<Unchecked>,
    notes: HashSet<String>,
    breakpoints: HashSet<Vec<Frame>>,
    likely_pools: Vec<LikelyPool>,
    failures: Vec<Failure>,
    reached_cuda: bool,
    offloads: bool,
}

impl<'a> Collector<'a> {
    pub fn new(receiver: Receiver, console: &'a Console, sieve: Sieve<'a>, options: &'a Options) -> Self {
        Self {
            receiver,
            console,
            options,
            sieve,
            tests: Tests::default(),
            shares: Shares::default(),
            symbols: Symbols::default(),
            groups: Groups::default(),
            group_of: HashMap::new(),
            waiting: VecDeque::new(),
            shown: Vec::new(),
            unchecked: Vec::new(),
            notes: HashSet::new(),
            breakpoints: HashSet::new(),
            likely_pools: Vec::new(),
            failures: Vec::new(),
            reached_cuda: false,
            offloads: false,
        }
    }

    pub fn poll(&mut self) {
        self.receive();
        self.show_older_than(SETTLING_TIME);
    }

    /// For the debugger: shows at once what has arrived, and returns the last of it. Leaks wait for their repeats.
    pub fn flush(&mut self) -> Option<Finding> {
        self.receive();
        let last = self.waiting.back().map(|&(id, _)| self.groups.get(id).finding.clone());
        last.filter(|last| last.kind != Kind::Leak).inspect(|_| self.show_older_than(Duration::ZERO))
    }

    /// For the debugger: shows and returns a new finding of a kernel that is still running. The program sends it once
    /// more when the kernel ends, and only that counts.
    pub fn foresee(&mut self, mut finding: Finding) -> Option<Finding> {
        self.poll();
        self.resolve(&mut finding);
        let (id, is_new) =
            self.sieve.would_pass(&finding).then(|| self.groups.add(Finding { count: 0, ..finding.clone() }))?;
        is_new.then(|| {
            self.console.finding(&Group { first_count: finding.count, finding: finding.clone() });
            self.shown.push((id, finding.count));
            finding
        })
    }

    /// Shows what is left, once the program has ended.
    pub fn finish(mut self, status: ExitStatus) -> Outcome {
        self.receive();
        self.show_older_than(Duration::ZERO);
        for &(id, shown) in &self.shown {
            // The debugger may have killed the kernel of a finding that was foreseen.
            self.groups.repeat(id, shown.saturating_sub(self.groups.get(id).finding.count));
            let finding = &self.groups.get(id).finding;
            if finding.count > shown {
                self.console.growth(finding, shown);
            }
        }
        let Sifted { left_out, leaked_bytes, suppressions, failure } = self.sieve.finish();
        self.failures.extend(failure);
        Outcome {
            status,
            checks: self.options.check,
            policy: Policy::of(self.options),
            left_out,
            leaked_bytes,
            suppressions,
            unprinted: (self.groups.findings().count() - self.shown.len()) as u64,
            counts: self.receiver.counts(),
            findings: self.groups.findings().cloned().collect(),
            expected: self.tests.expected.findings().cloned().collect(),
            shares: self.shares,
            unchecked: self.unchecked,
            likely_pools: self.likely_pools,
            fatal: self.failures,
            reached_cuda: self.reached_cuda,
            offloads: self.offloads,
        }
    }

    fn show_older_than(&mut self, age: Duration) {
        while let Some(&(id, arrival)) = self.waiting.front()
            && arrival.elapsed() >= age
        {
            let group = self.groups.get(id);
            if self.shown.len() < self.options.most_printed() {
                self.console.finding(group);
                self.shown.push((id, group.finding.count));
            }
            self.waiting.pop_front();
        }
    }

    fn receive(&mut self) {
        match self.receiver.receive() {
            Ok(events) => events.into_iter().for_each(|event| self.handle(event)),
            Err(error) => self.fail(Failure::run_directory(error)),
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::ReachedCuda => self.reached_cuda = true,
            Event::Offloads => self.offloads = true,
            Event::Finding { id, finding, test } => self.add_finding(id, *finding, test),
            Event::Process { process, finding } => self.shares.meet(process, finding),
            Event::Repeat { id, count } => {
                self.shares.repeat(id, count);
                self.sieve.repeat(id, count);
                if let Some(&group) = self.group_of.get(&id) {
                    self.groups.repeat(group, count);
                }
            }
            Event::Unchecked { kernel, launches, reason } => {
                Unchecked { kernel: names::demangle(&kernel), launches, reason }.add_to(&mut self.unchecked);
            }
            Event::Fatal { message, cure, test } => {
                let failure = Failure { message, cure };
                self.tests.stopped_by(test, &failure);
                self.fail(failure);
            }
            Event::Breakpoint { stack } => {
                let stack = self.symbols.resolve(&stack);
                if self.breakpoints.insert(stack.clone()) {
                    self.console.breakpoint(&stack);
                }
            }
            Event::LikelyPool { size, stack } => {
                let mut stack = self.symbols.resolve(&stack);
                host_stack::trim(&mut stack, None);
                if self.likely_pools.iter().all(|known| known.stack != stack) {
                    self.likely_pools.push(LikelyPool { size, stack });
                }
            }
            Event::Note { message } => {
                if self.notes.insert(message.clone()) {
                    self.console.note(&message);
                }
            }
            Event::Warning { message, cure } => {
                if self.notes.insert(message.clone()) {
                    self.console.warning(&message, &cure);
                }
            }
            Event::TestBegan { test, expected } => self.tests.began(test, expected),
            Event::TestAsks { test, answer } => {
                if let Err(error) = self.tests.answer(test, &answer) {
                    self.fail(Failure::run_directory(error));
                }
            }
            Event::TestEnded { test } => self.tests.ended(test),
        }
    }

    fn add_finding(&mut self, id: FindingId, mut finding: Finding, test: Option<TestId>) {
        self.resolve(&mut finding);
        let is_expected = self.tests.expects(test, finding.kind);
        let Some(finding) = self.sieve.sift(id, finding, is_expected) else { return };
        let Some(finding) = self.tests.claim(test, finding) else { return };
        self.shares.add(id, &finding);
        let (group, is_new) = self.groups.add(finding);
        self.group_of.insert(id, group);
        if is_new {
            self.waiting.push_back((group, Instant::now()));
        }
    }

    fn resolve(&mut self, finding: &mut Finding) {
        finding.stacks_mut().for_each(|stack| *stack = self.symbols.resolve(stack));
        host_stack::tidy(finding);
    }

    fn fail(&mut self, failure: Failure) {
        if !self.failures.contains(&failure) {
            self.failures.push(failure);
        }
    }
}
