//! A session driven by hand, over an engine that hands back the faults that a test gives it.

mod transfers;

use std::sync::{Arc, Mutex};

use ptx::Space;
use report::wire::{Event, Receiver, Sender};
use report::{Finding, Frame, Kind, Role, Severity};

use crate::*;

const CONTEXT: Handle = Handle(1);
const BUFFER: u64 = 0x7000_0000_0000;

#[derive(Default)]
struct Log {
    faults: Vec<Fault>,
    regions: Vec<Region>,
    transfers: Vec<Transfer>,
    writes: Vec<UnseenWrite>,
    /// By the last of them.
    spared: Vec<u64>,
    copies: Vec<UndefinedCopy>,
}

struct Scripted(Arc<Mutex<Log>>);

impl Engine for Scripted {
    fn padding(&self, _: u64, _: bool) -> u64 {
        256
    }
    fn needs_quarantine(&self) -> bool {
        true
    }
    fn region_added(&mut self, region: Region) {
        self.0.lock().unwrap().regions.push(region);
    }
    fn region_freed(&mut self, _: u64, _: Progress) {}
    fn region_removed(&mut self, start: u64) {
        self.0.lock().unwrap().regions.retain(|region| region.start != start);
    }
    fn module_exposed(&mut self, _: &LoadedModule) {}
    fn module_unloaded(&mut self, _: &LoadedModule) {}
    fn context_closing(&mut self, _: Handle) {}
    fn prepare(&mut self, _: &Launch) -> Prepared {
        Prepared::Unchanged
    }
    fn replaying(&mut self, _context: Handle, _stream: Handle, _may_repeat: bool) {}
    fn collect(&mut self, _: Progress) -> Vec<Fault> {
        std::mem::take(&mut self.0.lock().unwrap().faults)
    }
    fn transfer(&mut self, transfer: &Transfer) {
        self.0.lock().unwrap().transfers.push(transfer.clone());
    }
    fn unseen_write(&mut self, write: &UnseenWrite, spared: &rustc_hash::FxHashSet<u64>) {
        self.0.lock().unwrap().spared = spared.iter().copied().collect();
        self.0.lock().unwrap().writes.push(write.clone());
    }
    fn undefined_copies(&mut self, _: Progress) -> Vec<UndefinedCopy> {
        std::mem::take(&mut self.0.lock().unwrap().copies)
    }
    fn heap_leaks(&mut self) -> Vec<Fault> {
        Vec::new()
    }
}

/// A call from this offset in the program.
struct At(u64);

impl Caller for At {
    fn name(&self) -> &'static str {
        "cudaCall"
    }
    fn stack(&self) -> Stack {
        Arc::new([Frame::host("app", self.0)])
    }
}

struct Bench {
    session: Session,
    log: Arc<Mutex<Log>>,
    receiver: Receiver,
    _run: tempfile::TempDir,
}

impl Bench {
    /// Starts with 4000 bytes at `BUFFER`.
    fn new() -> Self {
        let run = tempfile::tempdir().unwrap();
        let receiver = Receiver::create(run.path()).unwrap();
        let sender = Arc::new(Sender::open(run.path()).unwrap());
        let log = Arc::<Mutex<Log>>::default();
        let options = Options {
            checks: Checks::ALL,
            leaks: true,
            stream_races: Default::default(),
            synchronous: false,
            peek: |_| None,
        };
        let session = Session::new(Box::new(Scripted(log.clone())), sender, options);
        let mut bench = Self { session, log, receiver, _run: run };
        bench.allocate(BUFFER, 4000, 1);
        bench
    }

    fn allocate(&mut self, start: u64, size: u64, site: u64) {
        let allocation = Allocation { start, size, padding: 256, kind: AllocationKind::Device, context: CONTEXT };
        self.session.allocated(allocation, None, &At(site));
    }

    fn launch(&mut self, faults: Vec<Fault>) {
        let text = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry fill() { ret; }";
        let module = LoadedModule {
            context: CONTEXT,
            handle: Handle(2),
            ptx: Arc::new(ptx::Module::parse(text.into()).unwrap()),
        };
        let geometry = Geometry { grid: [4, 1, 1], block: [256, 1, 1], ..Geometry::default() };
        let kernel = module.ptx.kernel("fill").unwrap();
        let launch = Launch {
            id: 0,
            module: &module,
            kernel,
            function: Handle(3),
            geometry,
            stream: Handle(0),
            arguments: &[],
            captured: false,
            unordered: Unordered::default(),
        };
        self.session.prepare(launch, Queue::default(), &"_Z4fillPff".into(), &At(2));
        self.log.lock().unwrap().faults = faults;
        self.session.collect(Progress::Idle, &At(3));
    }

    fn findings(&mut self) -> Vec<Finding> {
        let finding = |event| if let Event::Finding { finding, .. } = event { Some(*finding) } else { None };
        self.receiver.receive().unwrap().into_iter().filter_map(finding).collect()
    }

    fn kinds(&mut self) -> Vec<Kind> {
        self.findings().iter().map(|finding| finding.kind).collect()
    }
}

/// The last 24 threads of the first launch, each `size` bytes further on.
fn fault(cause: Cause, kind: AccessKind, address: u64, size: u32) -> Fault {
    let (first, last) = (ThreadId { block: 3, thread: 232 }, ThreadId { block: 3, thread: 255 });
    Fault {
        launch: 1,
        cause,
        stack: Vec::new(),
        access: Some(Access { kind, space: Space::Global, address, size }),
        object: None,
        thread: first,
        threads: first..=last,
        crowd: None,
        addresses: address..=address + 23 * u64::from(size),
        count: 24,
    }
}

fn span(pointer: u64, size: u64) -> Span {
    Span { kind: AccessKind::Write, pointer, offset: 0, size, on_device: true }
}

#[test]
fn a_pointer_just_past_an_allocation_is_worded_as_its_overrun() {
    let mut bench = Bench::new();
    bench.launch(vec![fault(Cause::WildPointer, AccessKind::Write, BUFFER + 4000, 4)]);
    let [finding] = &bench.findings()[..] else { panic!("one finding") };
    assert_eq!(finding.message, "write of 4 bytes past the end of a 4000-byte global allocation");
    assert_eq!(finding.label, "thread (232,0,0) of block (3,0,0) writes bytes 4000..4004");
    assert_eq!(finding.notes, ["23 more threads did the same: (233..=255,0,0) of block (3,0,0), bytes 4004..4096"]);
    assert_eq!(
        finding.help.as_deref(),
        Some("the launch has 1024 threads but there is room for 1000 4-byte elements; is a bounds check missing?")
    );
    assert_eq!(finding.related[1].message, "`fill(float*, float)` was launched here, as 4 blocks of 256 threads");
    assert_eq!(finding.related[1].stack, [Frame::host("app", 2)]);
}

#[test]
fn a_null_from_a_bad_load_is_a_consequence() {
    for (size, expected) in [(8, &[Kind::OutOfBounds][..]), (4, &[Kind::NullPointer, Kind::OutOfBounds])] {
        let mut bench = Bench::new();
        let null = fault(Cause::NullPointer, AccessKind::Read, 0, 8);
        bench.launch(vec![null, fault(Cause::WildPointer, AccessKind::Read, BUFFER + 4000, size)]);
        assert_eq!(bench.kinds(), expected);
    }
}

#[test]
fn a_second_report_from_the_same_places_is_a_repeat() {
    let mut bench = Bench::new();
    for _ in 0..2 {
        assert!(!bench.session.check_transfer(&[span(BUFFER, 4001)], &At(5)));
    }
    let events = bench.receiver.receive().unwrap();
    assert!(matches!(events[..], [Event::Finding { .. }, Event::Repeat { count: 1, .. }]), "{events:?}");
}

#[test]
fn transfers_are_checked_against_the_size_that_was_asked_for() {
    let mut bench = Bench::new();
    assert!(bench.session.check_transfer(&[span(BUFFER, 4000), span(BUFFER + 4000, 0), span(0x5000, 8)], &At(5)));
    assert!(!bench.session.check_transfer(&[span(BUFFER + 4004, 4)], &At(6)));
    bench.session.freed(BUFFER, Progress::Idle, &At(7));
    assert!(!bench.session.check_transfer(&[span(BUFFER, 4)], &At(8)));
    assert_eq!(bench.kinds(), [Kind::OutOfBounds, Kind::UseAfterFree]);
}

#[test]
fn a_refused_transfer_is_blamed_on_its_bad_pointer() {
    let mut bench = Bench::new();
    let host = 0x5555_0000_0000;
    let mut blamed = |spans: &[Span], site| bench.session.transfer_refused(spans, |address| address == host, &At(site));
    assert!(!blamed(&[span(host, 8), span(BUFFER, 8)], 1));
    assert!(blamed(&[span(0, 8), span(host, 8)], 2));
    assert!(blamed(&[span(BUFFER - 4, 8), span(host, 8)], 3));
    assert!(blamed(&[span(host, 8)], 4));
    assert_eq!(bench.kinds(), [Kind::NullPointer, Kind::OutOfBounds, Kind::WildPointer]);
}

#[test]
fn a_failed_free_is_not_also_a_leak() {
    for (address, deallocator) in [(BUFFER + 4, Deallocator::Device), (BUFFER, Deallocator::Host)] {
        let mut bench = Bench::new();
        assert_eq!(bench.session.check_free(address, deallocator, &At(5)), FreeVerdict::Invalid);
        bench.session.finish();
        assert_eq!(bench.kinds(), [Kind::InvalidFree]);
    }
}

#[test]
fn a_double_free_names_the_first() {
    let mut bench = Bench::new();
    bench.session.freed(BUFFER, Progress::Idle, &At(5));
    assert_eq!(bench.session.check_free(BUFFER, Deallocator::Device, &At(6)), FreeVerdict::Invalid);
    let freed = bench.findings().remove(0).related.remove(1);
    assert_eq!((freed.role, freed.stack), (Role::Freed, vec![Frame::host("app", 5)]));
}

#[test]
fn the_quarantine_gives_up_its_oldest_when_over_budget() {
    let mut bench = Bench::new();
    let starts = [1, 2, 3].map(|index| BUFFER + (index << 32));
    for start in starts {
        assert!(!bench.session.quarantine_is_full());
        bench.allocate(start, 400 << 20, 1);
        bench.session.freed(start, Progress::Idle, &At(5));
    }
    assert!(bench.session.quarantine_is_full());
    let evicted: Vec<u64> = bench.session.evict(false).iter().map(|allocation| allocation.start).collect();
    assert_eq!(evicted, starts[..2]);
    assert_eq!(bench.session.evict(true).len(), 1);
    assert_eq!(bench.session.quarantined_bytes(), 0);
}

#[test]
fn leaks_are_grouped_by_the_place_that_allocates() {
    let mut bench = Bench::new();
    bench.allocate(BUFFER + 0x10000, 8, 2);
    bench.allocate(BUFFER + 0x20000, 96, 1);
    bench.session.finish();
    let messages: Vec<String> = bench.findings().into_iter().map(|finding| finding.message).collect();
    assert_eq!(messages[0], "4096 bytes of device memory, in 2 allocations, never freed");
    assert_eq!(messages.len(), 2);
}

#[test]
fn a_reset_frees_memory_unless_it_is_the_last_act() {
    let cases = [
        (Closing::Reset, true, None),
        (Closing::Reset, false, Some(Severity::Warning)),
        (Closing::Released, false, Some(Severity::Error)),
    ];
    for (closing, goes_on, expected) in cases {
        let mut bench = Bench::new();
        bench.session.context_closing(CONTEXT, closing, &At(5));
        if goes_on {
            bench.launch(Vec::new());
        }
        bench.session.finish();
        assert_eq!(bench.findings().first().map(|finding| finding.severity), expected);
    }
}

#[test]
fn a_trap_explains_the_failures_and_leaks_that_follow() {
    let mut bench = Bench::new();
    bench.launch(vec![Fault { access: None, ..fault(Cause::Trap { assertion: None }, AccessKind::Read, 0, 0) }]);
    let failure = Failure {
        runtime_name: None,
        error: DriverError(719),
        name: String::new(),
        description: String::new(),
        reason: None,
        kernel: None,
    };
    bench.session.call_failed(&failure, &At(5));
    bench.session.finish();
    assert_eq!(bench.kinds(), [Kind::ApiError]);
}

#[test]
fn mappings_join_and_split() {
    let mut bench = Bench::new();
    bench.session.mapped(0x10000..0x20000, CONTEXT, &At(5));
    bench.session.mapped(0x20000..0x40000, CONTEXT, &At(5));
    let mappings =
        |log: &Mutex<Log>| log.lock().unwrap().regions[1..].iter().map(|r| (r.start, r.size)).collect::<Vec<_>>();
    assert_eq!(mappings(&bench.log), [(0x10000, 0x30000)]);
    bench.session.unmapped(0x20000..0x30000);
    assert_eq!(mappings(&bench.log), [(0x10000, 0x10000), (0x30000, 0x10000)]);
}

#[test]
fn unchecked_launches_add_up_with_few_events() {
    let mut bench = Bench::new();
    (0..10).for_each(|_| bench.session.count_unchecked_launch("kernel".into(), "no PTX".into()));
    bench.session.finish();
    let launches = |event| if let Event::Unchecked { launches, .. } = event { Some(launches) } else { None };
    let sent: Vec<u64> = bench.receiver.receive().unwrap().into_iter().filter_map(launches).collect();
    assert_eq!(sent, [1, 1, 2, 4, 2]);
}

#[test]
fn a_free_after_the_runtime_has_unloaded_still_counts() {
    for releases_its_context in [false, true] {
        let mut bench = Bench::new();
        bench.session.driver_gone();
        if releases_its_context {
            bench.session.context_closing(CONTEXT, Closing::Released, &At(5));
        }
        assert!(bench.session.awaits_late_frees());
        bench.session.freed_too_late(BUFFER);
        bench.session.finish();
        assert_eq!(bench.kinds(), []);
    }
}
