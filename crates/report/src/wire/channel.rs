//! The two ends of a run directory.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::MmapRaw;

use super::{Event, FindingId, Process, TestId, rank};
use crate::Finding;

const EVENTS_FILE: &str = "events";
const COUNTERS_FILE: &str = "counters";
/// Set by a test runner, so that the findings of the processes that a test starts are that test's.
const TEST_VARIABLE: &str = "WARPGRIND_TEST";

/// The repeats of the first so many findings are counted in place, so that a guilty loop fills no disk.
const COUNTED_FINDINGS: usize = 1 << 13;

/// Totals over all processes of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Checked and unchecked together.
    pub launches: u64,
    pub unchecked_launches: u64,
    pub copies: u64,
    /// Events that could not be written to the run directory.
    pub lost_events: u64,
}

/// The program's end. It holds no file descriptor, so the program may close or fork as it likes.
#[derive(Debug)]
pub struct Sender {
    events: PathBuf,
    counters: CounterFile,
    /// The test that is running, or zero.
    test: AtomicU64,
}

impl Sender {
    /// Joins the run that a [`Receiver`] has set up in `run`.
    pub fn open(run: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).open(run.join(COUNTERS_FILE))?;
        let test = std::env::var(TEST_VARIABLE).ok().and_then(|test| test.parse().ok()).unwrap_or(0);
        Ok(Self { events: run.join(EVENTS_FILE), counters: CounterFile::map(&file)?, test: AtomicU64::new(test) })
    }

    /// Names the test that causes this process's findings from now on.
    pub fn enter_test(&self, test: Option<TestId>) {
        self.test.store(test.map_or(0, TestId::get), Relaxed);
    }

    pub fn test(&self) -> Option<TestId> {
        TestId::new(self.test.load(Relaxed))
    }

    /// How many findings and failures all processes have sent.
    pub fn problems(&self) -> u64 {
        self.counters.get().problems.load(Relaxed)
    }

    /// An event that cannot be written goes to stderr instead, and is counted as lost, which fails the run.
    pub fn send(&self, event: &Event) {
        if let Event::Repeat { id, count } = event
            && let Some(repeats) = self.counters.get().repeats_of(*id)
        {
            repeats.fetch_add(*count, Relaxed);
            return;
        }
        if let Event::Fatal { .. } = event {
            self.counters.get().problems.fetch_add(1, Relaxed);
        }
        match event {
            Event::ReachedCuda => self.answer_roll_call(None),
            Event::Finding { id, .. } => self.answer_roll_call(Some(*id)),
            _ => {}
        }
        if let Err(error) = self.append(event) {
            self.counters.get().lost_events.fetch_add(1, Relaxed);
            let _ = writeln!(io::stderr(), "warpgrind: cannot write to {} ({error}): {event:?}", self.events.display());
        }
    }

    /// Sends a finding and returns the name under which [`Event::Repeat`] can add to its count.
    pub fn finding(&self, mut finding: Finding) -> FindingId {
        finding.ranks.extend(rank());
        let id = FindingId(self.counters.get().problems.fetch_add(1, Relaxed));
        self.send(&Event::Finding { id, finding: Box::new(finding), test: self.test() });
        id
    }

    /// Counts a launch that is checked.
    pub fn count_launch(&self) {
        self.counters.get().checked_launches.fetch_add(1, Relaxed);
    }

    /// Counts a launch that is not, in place of [`Self::count_launch`].
    pub fn count_unchecked_launch(&self) {
        self.counters.get().unchecked_launches.fetch_add(1, Relaxed);
    }

    pub fn count_copy(&self) {
        self.counters.get().copies.fetch_add(1, Relaxed);
    }

    fn answer_roll_call(&self, finding: Option<FindingId>) {
        if let Some(process) = Process::answering() {
            self.send(&Event::Process { process, finding });
        }
    }

    fn append(&self, event: &Event) -> io::Result<()> {
        let mut line = serde_json::to_vec(event)?;
        line.push(b'\n');
        // A single appending write keeps the lines of different processes apart.
        OpenOptions::new().append(true).open(&self.events)?.write_all(&line)
    }
}

/// The command line's end.
#[derive(Debug)]
pub struct Receiver {
    events: BufReader<File>,
    /// The start of a line that is still being written.
    partial: Vec<u8>,
    /// Those that have arrived, and whose repeats are counted in place.
    findings: Vec<FindingId>,
    counters: CounterFile,
}

impl Receiver {
    /// Sets up a run in an empty directory.
    pub fn create(run: &Path) -> io::Result<Self> {
        let mut counters = File::create_new(run.join(COUNTERS_FILE))?;
        counters.write_all(&[0; size_of::<Counters>()])?;
        let events = BufReader::new(File::create_new(run.join(EVENTS_FILE))?);
        Ok(Self { events, partial: Vec::new(), findings: Vec::new(), counters: CounterFile::map(&counters)? })
    }

    /// The events that have arrived since the last call. Lines that make no sense are counted as lost.
    pub fn receive(&mut self) -> io::Result<Vec<Event>> {
        let mut events = Vec::new();
        while self.events.read_until(b'\n', &mut self.partial)? > 0 && self.partial.ends_with(b"\n") {
            match serde_json::from_slice(&self.partial) {
                Ok(event) => events.push(event),
                Err(_) => _ = self.counters.get().lost_events.fetch_add(1, Relaxed),
            }
            self.partial.clear();
        }
        self.add_repeats(&mut events);
        Ok(events)
    }

    fn add_repeats(&mut self, events: &mut Vec<Event>) {
        let counters = self.counters.get();
        let arrived =
            events.iter().filter_map(|event| if let Event::Finding { id, .. } = event { Some(*id) } else { None });
        self.findings.extend(arrived.filter(|&id| counters.repeats_of(id).is_some()));
        events.extend(self.findings.iter().filter_map(|&id| {
            let count = counters.repeats_of(id)?.swap(0, Relaxed);
            (count > 0).then_some(Event::Repeat { id, count })
        }));
    }

    pub fn counts(&self) -> Counts {
        let counters = self.counters.get();
        let unchecked_launches = counters.unchecked_launches.load(Relaxed);
        Counts {
            launches: counters.checked_launches.load(Relaxed) + unchecked_launches,
            unchecked_launches,
            copies: counters.copies.load(Relaxed),
            lost_events: counters.lost_events.load(Relaxed),
        }
    }
}

#[repr(C)]
struct Counters {
    checked_launches: AtomicU64,
    unchecked_launches: AtomicU64,
    copies: AtomicU64,
    problems: AtomicU64,
    lost_events: AtomicU64,
    repeats: [AtomicU64; COUNTED_FINDINGS],
}

impl Counters {
    fn repeats_of(&self, id: FindingId) -> Option<&AtomicU64> {
        self.repeats.get(usize::try_from(id.0).ok()?)
    }
}

#[derive(Debug)]
struct CounterFile(MmapRaw);

impl CounterFile {
    fn map(file: &File) -> io::Result<Self> {
        let map = MmapRaw::map_raw(file)?;
        if map.len() != size_of::<Counters>() {
            return Err(io::Error::other("the run's counters belong to another version of warpgrind"));
        }
        Ok(Self(map))
    }

    fn get(&self) -> &Counters {
        // SAFETY: the mapping is page-aligned, writable and as long as `Counters`, for which any bits are valid,
        // and every process touches it through these atomics only.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    fn channel() -> (tempfile::TempDir, Sender, Receiver) {
        let run = tempfile::tempdir().unwrap();
        let receiver = Receiver::create(run.path()).unwrap();
        let sender = Sender::open(run.path()).unwrap();
        (run, sender, receiver)
    }

    #[test]
    fn senders_share_ids_and_counters() {
        let (run, first, mut receiver) = channel();
        let second = Sender::open(run.path()).unwrap();
        let finding = Finding::error(Kind::Leak, "two\nlines", Vec::new());
        let ids = [first.finding(finding.clone()), second.finding(finding.clone())];
        first.count_launch();
        second.count_unchecked_launch();
        second.count_copy();

        assert_ne!(ids[0], ids[1]);
        assert_eq!(
            receiver.receive().unwrap(),
            ids.map(|id| Event::Finding { id, finding: finding.clone().into(), test: None })
        );
        assert_eq!(receiver.counts(), Counts { launches: 2, unchecked_launches: 1, copies: 1, lost_events: 0 });
    }

    #[test]
    fn repeats_follow_their_finding_and_take_no_room() {
        let (run, sender, mut receiver) = channel();
        let size = || std::fs::metadata(run.path().join(EVENTS_FILE)).unwrap().len();
        let (id, before) = (sender.finding(Finding::error(Kind::Leak, "leak", Vec::new())), size());
        (0..100).for_each(|_| sender.send(&Event::Repeat { id, count: 2 }));
        assert_eq!((receiver.receive().unwrap().pop(), size()), (Some(Event::Repeat { id, count: 200 }), before));

        let late = Event::Repeat { id: FindingId(COUNTED_FINDINGS as u64), count: 1 };
        sender.send(&late);
        assert_eq!(receiver.receive().unwrap(), [late]);
    }

    #[test]
    fn a_half_written_line_waits_for_its_end() {
        let (run, _, mut receiver) = channel();
        let mut file = OpenOptions::new().append(true).open(run.path().join(EVENTS_FILE)).unwrap();
        file.write_all(b"\"reached").unwrap();
        assert_eq!(receiver.receive().unwrap(), []);
        file.write_all(b"-cuda\"\n").unwrap();
        assert_eq!(receiver.receive().unwrap(), [Event::ReachedCuda]);
    }

    #[test]
    fn an_event_that_cannot_be_written_is_counted() {
        let (run, sender, receiver) = channel();
        std::fs::remove_file(run.path().join(EVENTS_FILE)).unwrap();
        sender.send(&Event::ReachedCuda);
        assert_eq!(receiver.counts().lost_events, 1);
    }
}
