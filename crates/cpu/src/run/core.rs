//! One core's share of a launch: it takes clusters in order, and gives turns to those that have not finished.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHasher};

use super::block::Status;
use super::{Launch, Resident};
use crate::Error;
use crate::check::{Calls, Faults, Locator};
use crate::memory::Touched;
use crate::memory::heap::Stack;
use crate::probe::Probe;
use crate::race::CoreRaces;
use crate::undefined::OriginCache;

/// How many rounds of nothing but polling a core sits through before it starts a further block.
const PATIENCE: usize = 64;

/// How long a core's blocks may do nothing but poll after a fault. They may be waiting for a store that was dropped.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// With a seed, up to this many blocks take turns.
const MOST_SHUFFLED: usize = 8;

/// The part of a core's state that operations use.
#[derive(Default)]
pub struct Worker {
    pub locator: Locator,
    pub faults: Faults,
    /// The source frames of call stacks, by program.
    pub stacks: FxHashMap<(u32, Calls), Stack>,
    pub origins: OriginCache,
    pub touched: Touched,
    pub races: CoreRaces,
    /// Picks the schedule, if there is a seed.
    pub dice: Option<fastrand::Rng>,
    /// With a seed, how often the clock has been read.
    pub ticks: u64,
    /// The last shape of block that needed them, and the x, y and z of each of its warps.
    pub thread_indices: ([u32; 3], Vec<[super::Row<u32>; 3]>),
    /// What each block printed.
    pub output: Vec<(u64, Vec<u8>)>,
    pub(crate) probe: Option<Box<Probe>>,
    /// The last call of the device's vigil that it has answered, and whether that has told it to stop.
    pub answered: u64,
    pub is_halted: bool,
}

#[derive(Default)]
pub struct Core {
    pub worker: Worker,
    residents: VecDeque<Box<Resident>>,
    #[expect(clippy::vec_box, reason = "residents move between the two lists")]
    spare: Vec<Box<Resident>>,
}

impl Core {
    /// Runs blocks of the launch until none is left.
    pub fn work(&mut self, launch: &Launch) {
        self.show(launch, &[None]).and_then(|_| self.run_blocks(launch)).unwrap_or_else(|error| launch.give_up(error));
        if std::mem::take(&mut self.worker.is_halted) {
            self.residents.iter_mut().for_each(|resident| resident.report_places(launch, &mut self.worker));
            launch.note_halt();
        }
        self.worker.probe.iter_mut().for_each(|probe| probe.finish());
        self.spare.extend(self.residents.drain(..));
        self.spare.truncate(2);
        launch.collect(&mut self.worker);
    }

    fn run_blocks(&mut self, launch: &Launch) -> Result<(), Error> {
        let (mut mine, mut idle_turns, mut waiting_since, mut is_exhausted) = (0..0, 0, None, false);
        let mut watchdog = launch.races.as_ref().map(|_| launch.stalemate.join());
        while !launch.is_stopped() && !self.worker.is_halted {
            // When all blocks here only poll, the one that they wait for may not have started.
            let is_stuck = idle_turns > if launch.geometry.cooperative { 0 } else { PATIENCE };
            let is_wanted =
                self.worker.dice.as_mut().is_some_and(|dice| self.residents.len() <= dice.usize(..MOST_SHUFFLED));
            if self.residents.is_empty() || is_stuck || is_wanted {
                let has_room = self.residents.is_empty() || !is_stuck || launch.kernel.may_wait && launch.has_room();
                if mine.is_empty() && has_room {
                    mine = launch.take_clusters();
                }
                let next = has_room.then(|| mine.next()).flatten();
                (idle_turns, is_exhausted) = (0, next.is_none());
                match next {
                    Some(index) if self.worker.probe.as_mut().is_some_and(|probe| !probe.start_in_order(index)) => {
                        continue;
                    }
                    Some(index) => self.start(launch, index)?,
                    None if is_stuck => std::thread::yield_now(),
                    None => {}
                }
            }
            // Blocks that poll go in turn, so that none is left out.
            if let Some(dice) = self.worker.dice.as_mut().filter(|_| idle_turns == 0 && self.residents.len() > 1) {
                let is_suspicious = watchdog.as_ref().is_some_and(|watchdog| watchdog.is_suspicious());
                self.residents.rotate_left(if is_suspicious { 0 } else { dice.usize(..self.residents.len()) });
            }
            let Some(mut resident) = self.residents.pop_front() else { break };
            let is_suspect = watchdog.as_ref().is_some_and(|watchdog| watchdog.is_suspicious());
            resident.activities().for_each(|activity| activity.is_suspect = is_suspect);
            let is_observed = self.worker.probe.is_some();
            let turns: Vec<_> = resident.parts().filter(|_| is_observed).map(|(block, _)| Some(block.index)).collect();
            let status = resident.run(launch, &mut self.worker)?;
            let has_progressed = resident.activities().fold(false, |any, activity| any | activity.take_progress());
            if status == Status::Polling {
                resident.activities().for_each(|activity| activity.has_waited = true);
            }
            let is_quiet = !has_progressed && status == Status::Polling && is_exhausted;
            if status != Status::Polling || !launch.has_faults() {
                waiting_since = None;
            } else if waiting_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_WAIT {
                launch.cut_short();
            }
            idle_turns = match status {
                Status::Polling => idle_turns + 1,
                Status::Busy if resident.is_held() => idle_turns,
                Status::Busy | Status::Stalled | Status::Finished => 0,
            };
            if status == Status::Finished {
                launch.cluster_finished();
                self.spare.push(resident);
            } else {
                self.residents.push_back(resident);
            }
            let was_held = self.show(launch, &turns)?;
            if was_held {
                waiting_since = None;
            }
            let Some(watchdog) = &mut watchdog else { continue };
            if !is_quiet || was_held {
                watchdog.stir();
            } else if watchdog.rest(self.residents.len(), || digest(&mut self.residents)) {
                self.residents.iter_mut().for_each(|resident| resident.report_deadlock(launch, &mut self.worker));
                break;
            }
        }
        Ok(())
    }

    /// Lets the observer, if there is one, look at the blocks after each of these turns. Says whether it held threads,
    /// so that the others' waiting means nothing.
    fn show(&mut self, launch: &Launch, turns: &[Option<u64>]) -> Result<bool, Error> {
        let was_held = self.worker.probe.is_some() && self.residents.iter().any(|resident| resident.is_held());
        for &turn in turns {
            let Some(mut probe) = self.worker.probe.take() else { break };
            probe.show(launch, &mut self.residents, &mut self.worker, turn);
            if let Some(index) = self.worker.probe.insert(probe).take_wanted() {
                self.start(launch, index)?;
            }
        }
        Ok(was_held)
    }

    fn start(&mut self, launch: &Launch, index: u64) -> Result<(), Error> {
        let mut resident = self.spare.pop().unwrap_or_default();
        resident.start(launch, index)?;
        launch.cluster_started();
        self.residents.push_front(resident);
        Ok(())
    }
}

/// `None` if some thread has used local memory or the clock since the last time, or waits for something outside the launch.
fn digest(residents: &mut VecDeque<Box<Resident>>) -> Option<u64> {
    let (mut hasher, mut is_restless) = (FxHasher::default(), false);
    for resident in residents {
        for activity in resident.activities() {
            is_restless |= std::mem::take(&mut activity.is_restless) || activity.awaits_others;
        }
        resident.digest(&mut hasher);
    }
    (!is_restless).then(|| hasher.finish())
}
