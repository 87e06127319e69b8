//! The race check must agree with plain vector clocks, on random programs whose order does not depend on the schedule.
//!
//! All threads go through one list of steps. The oracle takes out the accesses that race. What is left must be silent,
//! and each of those accesses, put back, must be reported.

mod common;

use common::{Bench, WORDS, kernel};
use host::{Cause, Checks};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const BLOCK: usize = 160;
const BLOCKS: usize = 2;
const THREADS: usize = BLOCK * BLOCKS;

/// The bytes of each space that accesses go to. The flags of messages come after those in global memory.
const BYTES: usize = 512;

#[derive(Clone, Debug)]
struct Access {
    threads: std::ops::Range<usize>,
    is_shared: bool,
    writes: bool,
    size: usize,
    /// A thread's element is this many times its index plus `shift`, wrapped.
    stride: usize,
    shift: usize,
}

#[derive(Clone, Debug)]
enum Step {
    Access(Access),
    Block,
    /// In every warp, among these lanes.
    Warp(u32),
    /// In every block, between two warps. The first may only arrive.
    Named {
        warps: [usize; 2],
        first_waits: bool,
    },
    Message {
        from: usize,
        to: usize,
        by_fences: bool,
    },
}

impl Access {
    fn offset(&self, thread: usize) -> usize {
        (thread * self.stride + self.shift) * self.size % BYTES
    }
}

fn thread() -> impl Strategy<Value = usize> {
    (0..BLOCKS, prop::sample::select(vec![0, 1, 17, 32, 128])).prop_map(|(block, thread)| block * BLOCK + thread)
}

fn step() -> impl Strategy<Value = Step> {
    let threads =
        (thread(), prop::sample::select(vec![1, 1, 1, 2, 32])).prop_map(|(first, count)| first..first + count);
    let (sizes, shifts) = (prop::sample::select(vec![1, 4, 4, 8]), prop::sample::select(vec![0, 0, 1, 32]));
    let access = (threads, any::<[bool; 2]>(), sizes, 0..3usize, shifts).prop_map(
        |(threads, [is_shared, writes], size, stride, shift)| {
            Step::Access(Access { threads, is_shared, writes, size, stride, shift })
        },
    );
    let pairs = prop::sample::select(vec![[0, 1], [1, 0], [0, 4], [4, 1]]);
    prop_oneof![
        12 => access,
        1 => Just(Step::Block),
        2 => prop::sample::select(vec![u32::MAX, 0xFFFF, 0x2_0002, 3]).prop_map(Step::Warp),
        2 => (pairs, any::<bool>()).prop_map(|(warps, first_waits)| Step::Named { warps, first_waits }),
        5 => (thread(), thread(), any::<bool>()).prop_map(|(from, to, by_fences)| Step::Message { from, to, by_fences }),
    ]
}

/// `named` counts the named barriers before it, each of which has an id of its own.
fn text(number: usize, named: usize, step: &Step) -> String {
    let only = |test: String, body: String, label: &str| {
        format!("{test} @!%p1 bra {label}{number}; {body} {label}{number}:\n")
    };
    match *step {
        Step::Access(Access { ref threads, is_shared, writes, size, stride, shift }) => {
            let (space, base) = if is_shared { ("shared", "cells") } else { ("global", "%out") };
            let access = match writes {
                true => format!("st.{space}.u{} [%d1], %d3;", 8 * size),
                false => format!("ld.{space}.u{} %d2, [%d1];", 8 * size),
            };
            let place = format!("mad.lo.u32 %r4, %t, {}, {}; rem.u32 %r4, %r4, {BYTES};", stride * size, shift * size);
            let test = format!("sub.u32 %r3, %t, {}; setp.lt.u32 %p1, %r3, {};", threads.start, threads.len());
            only(test, format!("{place} mov.u64 %d1, {base}; mad.wide.u32 %d1, %r4, 1, %d1; {access}"), "A")
        }
        Step::Block => "bar.sync 0;".into(),
        Step::Warp(mask) => {
            let test = format!("mov.u32 %r3, %lanemask_eq; and.b32 %r3, %r3, {mask}; setp.ne.u32 %p1, %r3, 0;");
            only(test, format!("bar.warp.sync {mask};"), "A")
        }
        Step::Named { warps, first_waits } => {
            let test = |warp| format!("shr.u32 %r3, %r2, 5; setp.eq.u32 %p1, %r3, {warp};");
            let barrier = |waits| format!("bar.{} {}, 64;", if waits { "sync" } else { "arrive" }, named + 1);
            only(test(warps[0]), barrier(first_waits), "A") + &only(test(warps[1]), barrier(true), "B")
        }
        Step::Message { from, to, by_fences } => {
            let (scope, flag) = (if from / BLOCK == to / BLOCK { "cta" } else { "gpu" }, BYTES + 4 * number);
            let (fence, release, acquire) = if by_fences {
                (format!("fence.acq_rel.{scope};"), "relaxed", "relaxed")
            } else {
                (String::new(), "release", "acquire")
            };
            let send = format!("{fence} st.{release}.{scope}.global.u32 [%out+{flag}], 1;");
            let receive = format!(
                "W{number}: ld.{acquire}.{scope}.global.u32 %r3, [%out+{flag}]; setp.eq.u32 %p2, %r3, 0; @%p2 bra W{number}; {fence}"
            );
            let test = |thread| format!("setp.eq.u32 %p1, %t, {thread};");
            only(test(from), send, "A") + &only(test(to), receive, "B")
        }
    }
}

fn is_reported(steps: &[Step], seed: Option<u64>) -> bool {
    // No two threads that take part store the same bytes, which would be no race.
    let mut body = String::from(
        "setp.ge.u32 %p1, %r2, 128; selp.u32 %r3, -64, 0, %p1; add.u32 %r3, %r3, %r2; mad.lo.u32 %r3, %r0, 96, %r3;
        add.u32 %r3, %r3, 1; cvt.u64.u32 %d3, %r3; mul.lo.u64 %d3, %d3, 0x0101010101010101;",
    );
    for (number, step) in steps.iter().enumerate() {
        body += &text(number, steps[..number].iter().filter(|step| matches!(step, Step::Named { .. })).count(), step);
    }
    // Stores to shared memory only race if their bytes are read.
    body += &format!(
        "bar.sync 0; mov.u32 %r9, cells; mad.lo.u32 %r9, %r2, 4, %r9; setp.lt.u32 %p1, %r2, {}; @%p1 ld.shared.u32 %r3, [%r9];",
        BYTES / 4
    );
    let bench = Bench::new(Checks::ALL, seed);
    bench.upload(0, &[0; WORDS]);
    let program = kernel(&format!(".shared .align 16 .b8 cells[{BYTES}];"), &body);
    let outcome = bench.launch(&program, BLOCKS as u32, BLOCK as u32).unwrap();
    assert!(outcome.faults.iter().all(|fault| matches!(fault.cause, Cause::DataRace { .. })), "{:?}", outcome.faults);
    !outcome.faults.is_empty()
}

#[derive(Clone)]
struct Oracle {
    clocks: Vec<Vec<u32>>,
    /// For each byte, every access: its thread, that thread's time, and whether it wrote.
    history: Vec<Vec<(usize, u32, bool)>>,
}

impl Oracle {
    fn new() -> Oracle {
        let clocks = (0..THREADS).map(|own| (0..THREADS).map(|other| u32::from(own == other)).collect()).collect();
        Oracle { clocks, history: vec![Vec::new(); BYTES * (BLOCKS + 1)] }
    }

    fn pass(&mut self, from: &[usize], to: &[usize]) {
        let join = |ours: &mut Vec<u32>, theirs: &[u32]| {
            ours.iter_mut().zip(theirs).for_each(|(own, &other)| *own = other.max(*own))
        };
        let mut joined = vec![0; THREADS];
        from.iter().for_each(|&thread| join(&mut joined, &self.clocks[thread]));
        to.iter().for_each(|&thread| join(&mut self.clocks[thread], &joined));
        from.iter().for_each(|&thread| self.clocks[thread][thread] += 1);
    }

    /// Takes the step unless it races.
    fn take(&mut self, step: &Step) -> bool {
        let warp = |first: usize| (first..first + 32).collect::<Vec<_>>();
        match step {
            Step::Access(access) => {
                let mut history = self.history.clone();
                for thread in access.threads.clone().filter(|&thread| thread < THREADS) {
                    let first = access.offset(thread) + BYTES * if access.is_shared { thread / BLOCK + 1 } else { 0 };
                    for byte in &mut history[first..first + access.size] {
                        if byte
                            .iter()
                            .any(|&(other, time, wrote)| (wrote || access.writes) && self.clocks[thread][other] < time)
                        {
                            return false;
                        }
                        byte.push((thread, self.clocks[thread][thread], access.writes));
                    }
                }
                self.history = history;
            }
            Step::Block => (0..THREADS).collect::<Vec<_>>().chunks(BLOCK).for_each(|block| self.pass(block, block)),
            Step::Warp(mask) => {
                for first in (0..THREADS).step_by(32) {
                    let lanes: Vec<_> =
                        warp(first).into_iter().filter(|thread| mask >> (thread % 32) & 1 != 0).collect();
                    self.pass(&lanes, &lanes);
                }
            }
            Step::Named { warps, first_waits } => {
                for block in (0..THREADS).step_by(BLOCK) {
                    let both = warps.map(|number| warp(block + 32 * number)).concat();
                    self.pass(&both, &both[if *first_waits { 0 } else { 32 }..]);
                }
            }
            Step::Message { from, to, .. } => self.pass(&[*from], &[*to]),
        }
        true
    }
}

#[test]
fn a_race_between_stores_outlives_a_store_that_follows_only_the_winner() {
    let store = |first| {
        Step::Access(Access { threads: first..first + 1, is_shared: true, writes: true, size: 4, stride: 0, shift: 0 })
    };
    let steps = [store(0), store(32), Step::Message { from: 32, to: 128, by_fences: false }, store(128)];
    assert!(is_reported(&steps, None));
}

proptest! {
    #![proptest_config(Config { cases: 150, max_shrink_iters: 300, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn races_are_those_of_plain_vector_clocks(steps in prop::collection::vec(step(), 1..40), seed: Option<u64>) {
        let (mut oracle, mut clean) = (Oracle::new(), Vec::new());
        for step in steps {
            clean.push(step);
            if !oracle.take(&clean[clean.len() - 1]) {
                prop_assert!(is_reported(&clean, seed), "missed: {:?}", clean);
                clean.pop();
            }
        }
        prop_assert!(!is_reported(&clean, seed), "false alarm: {:?}", clean);
    }
}
