//! What the engine is told about transfers, and what becomes of its answers.

use std::ops::Range;

use super::*;

const PAGEABLE: u64 = 0x5000_0000;
const PINNED: u64 = 0x6000_0000;
const LEGACY: Queue = Queue { context: CONTEXT, stream: Handle(0), thread: 0, captured: false };
const ASIDE: Queue = Queue { stream: Handle(0x100), ..LEGACY };

impl Bench {
    /// Also has a non-blocking stream, and pinned memory.
    fn with_streams() -> Self {
        let mut bench = Self::new();
        let pinned =
            Allocation { start: PINNED, size: 4000, padding: 0, kind: AllocationKind::Pinned, context: CONTEXT };
        bench.session.allocated(pinned, None, &At(1));
        bench.session.stream_created(CONTEXT, ASIDE.stream, true);
        bench
    }

    /// Copies 1000 bytes, or sets them if there is no source.
    fn transfer(&mut self, from: Option<u64>, to: u64, queue: Queue, is_async: bool) -> WorkId {
        let side = |start| Side { rows: Rows::linear(start..start + 1000), on_device: false };
        let request = Request { from: from.map(side), to: Some(side(to)), queue, is_async };
        let id = self.session.begin_transfer(&request, &At(7)).unwrap();
        self.session.end_transfer(&request, &At(7));
        id
    }

    /// The verdict on a copy to the host that takes these runs of `BUFFER` along.
    fn verdict(&mut self, runs: &[(Range<u64>, bool)]) -> Option<Severity> {
        let transfer = self.transfer(Some(BUFFER), PAGEABLE, LEGACY, false);
        let run = |(range, computed): &(Range<u64>, bool)| UndefinedRun {
            range: BUFFER + range.start..BUFFER + range.end,
            computed: *computed,
            origin: None,
        };
        self.log.lock().unwrap().copies.push(UndefinedCopy { transfer, runs: runs.iter().map(run).collect() });
        self.session.collect(Progress::Waited, &At(8));
        self.findings().iter().find(|finding| finding.kind == Kind::Uninitialized).map(|finding| finding.severity)
    }
}

#[test]
fn short_gaps_after_written_data_are_padding() {
    for (runs, expected) in [
        (&[(1..16, false), (985..1000, false)][..], None),
        (&[(1..17, false)], Some(Severity::Warning)),
        (&[(0..1, false)], Some(Severity::Warning)),
        (&[(0..100, false), (200..201, true)], Some(Severity::Error)),
    ] {
        assert_eq!(Bench::with_streams().verdict(runs), expected, "{runs:?}");
    }
}

#[test]
fn output_that_a_fault_kept_from_being_written_is_a_consequence() {
    let mut bench = Bench::with_streams();
    bench.launch(vec![fault(Cause::NullPointer, AccessKind::Write, 0, 4)]);
    assert_eq!([false, true].map(|computed| bench.verdict(&[(0..100, computed)])), [None, Some(Severity::Error)]);
}

#[test]
fn only_a_copy_from_the_device_to_the_host_is_surveyed() {
    let mut bench = Bench::with_streams();
    for (from, to) in [(BUFFER, PAGEABLE), (BUFFER, PINNED), (BUFFER, BUFFER + 1000), (PINNED, PAGEABLE)] {
        bench.transfer(Some(from), to, LEGACY, false);
    }
    let is_surveyed = |transfer: &Transfer| matches!(transfer.action, Action::Copy { to_host: true, .. });
    assert_eq!(
        bench.log.lock().unwrap().transfers.iter().map(is_surveyed).collect::<Vec<_>>(),
        [true, true, false, false]
    );
}

#[test]
fn a_call_that_returns_early_races_with_the_next_stream() {
    let other = BUFFER + 2000;
    for (from, to, is_async, returns_early) in [
        (None, BUFFER, false, true),
        (Some(other), BUFFER, false, true),
        (Some(PAGEABLE), BUFFER, false, false),
        (Some(PINNED), BUFFER, false, false),
        (Some(BUFFER), PINNED, false, false),
        (Some(PAGEABLE), BUFFER, true, true),
        (Some(BUFFER), PINNED, true, true),
        (Some(BUFFER), PAGEABLE, true, false),
    ] {
        let mut bench = Bench::with_streams();
        bench.transfer(from, to, LEGACY, is_async);
        bench.transfer(None, BUFFER + 999, ASIDE, true);
        assert_eq!(bench.kinds() == [Kind::StreamRace], returns_early, "{from:x?} to {to:x}, {is_async}");
    }
}

#[test]
fn captured_transfers_reach_the_engine_and_race_with_nothing() {
    let mut bench = Bench::with_streams();
    bench.transfer(None, BUFFER, LEGACY, true);
    bench.transfer(None, BUFFER, Queue { captured: true, ..ASIDE }, true);
    assert_eq!(bench.kinds(), []);
    assert!(bench.log.lock().unwrap().transfers[1].captured);
}

#[test]
fn what_no_engine_follows_counts_as_written() {
    let mut bench = Bench::with_streams();
    bench.session.replaying(ASIDE, false);
    bench.session.replaying(ASIDE, true);
    bench.session.launching_unchecked(LEGACY, None);
    bench.session.exported(LEGACY, BUFFER + 8);
    let writes: Vec<_> = bench.log.lock().unwrap().writes.iter().map(|own| (own.range.clone(), own.lasting)).collect();
    assert_eq!(writes, [(None, false), (None, false), (Some(BUFFER..BUFFER + 4000), true)]);
}

#[test]
fn an_unchecked_kernel_spares_the_arrays_that_the_device_was_never_told_of() {
    let (mut bench, [given, other]) = (Bench::new(), [BUFFER + (1 << 24), BUFFER + (2 << 24)]);
    for start in [given, other] {
        bench.allocate(start, 100, 2);
        bench.session.pooled(start);
    }
    let mut spared_by = |argument: u64| {
        bench.session.launching_unchecked(LEGACY, Some(&argument.to_le_bytes()));
        bench.log.lock().unwrap().spared.clone()
    };
    assert_eq!(spared_by(given - 4), [other]);
    assert_eq!(spared_by(7), [other]);
    assert_eq!(spared_by(BUFFER), [0; 0]);
}
