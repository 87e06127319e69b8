//! A gang's frames, and the groups of lanes that wait in them.

use std::hash::{Hash, Hasher};

use ptx::{FunctionId, InstId};

use super::registers::Registers;
use super::{LANES, Launch, Mask};
use crate::Error;
use crate::code::{BlockId, Code};
use crate::memory::{FRAME_SERIALS, Settles, Store};
use crate::probe::{Leash, Trail};
use crate::undefined::{Exchanges, Open};

#[derive(Clone, Copy)]
pub struct Caller {
    pub frame: usize,
    /// The block that ends in the call.
    pub(super) block: BlockId,
    pub instruction: InstId,
}

pub struct Frame {
    pub function: FunctionId,
    pub caller: Option<Caller>,
    /// The lanes that have not returned.
    pub lanes: Mask,
    /// Zero for a frame with no local memory.
    pub serial: u32,
    /// Each lane's local memory, one after the other, and the bytes of each.
    pub locals: Option<(Store, u32)>,
    /// The undefined choices that lanes are inside.
    pub choices: Vec<Open>,
    /// Only on an observed device.
    pub trail: Option<Box<Trail>>,
    pub registers: Registers,
    /// The waiting groups, highest block first.
    pub(super) groups: Vec<(BlockId, Mask)>,
    /// The waiting lanes that are inside a callee.
    pub(super) calling: Mask,
    /// The stack that recursion has taken, up to and including this frame.
    pub(super) recursion_bytes: u64,
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "frames are large, and move between the two lists")]
pub struct Gang {
    pub index: usize,
    /// Callees come after their callers.
    pub frames: Vec<Box<Frame>>,
    /// The function that last had each frame serial.
    pub serials: Vec<FunctionId>,
    last_serial: u32,
    spare: Vec<Box<Frame>>,
    /// The lanes that have stepped aside in this round.
    pub yielded: Mask,
    /// How many of its operations have had a guilty lane.
    pub faults: u32,
    /// The lanes that are inside an undefined choice, in any frame.
    pub choosing: Mask,
    pub exchanges: Exchanges,
    /// How often lanes have stepped aside at a matrix instruction since the last one ran.
    pub deferrals: u32,
    pub leash: Leash,
    /// The lanes that have stepped aside before `malloc` or `free`, and how often since the last of them came.
    pub at_heap: (Mask, u32),
}

impl Frame {
    fn new(function: FunctionId) -> Box<Frame> {
        Box::new(Frame {
            function,
            caller: None,
            lanes: 0,
            serial: 0,
            locals: None,
            choices: Vec::new(),
            trail: None,
            registers: Registers::default(),
            groups: Vec::new(),
            calling: 0,
            recursion_bytes: 0,
        })
    }

    pub(super) fn park(&mut self, block: BlockId, mask: Mask) {
        if mask == 0 {
            return;
        }
        match self.groups.iter().rposition(|group| group.0 >= block) {
            Some(index) if self.groups[index].0 == block => self.groups[index].1 |= mask,
            index => self.groups.insert(index.map_or(0, |index| index + 1), (block, mask)),
        }
    }

    /// Where a lane waits, unless it is running.
    pub fn block_of(&self, lane: usize) -> Option<BlockId> {
        self.groups.iter().find(|group| group.1 >> lane & 1 != 0).map(|group| group.0)
    }

    pub(super) fn first_ready(&self, waiting: Mask) -> Option<usize> {
        self.groups.iter().rposition(|group| group.1 & !(waiting | self.calling) != 0)
    }
}

impl Gang {
    pub fn start(&mut self, launch: &Launch, index: usize, code: &Code, lanes: Mask) -> Result<(), Error> {
        self.spare.append(&mut self.frames);
        (self.index, self.yielded, self.last_serial, self.faults) = (index, 0, 0, 0);
        self.serials.clear();
        (self.choosing, self.at_heap, self.leash) = (0, (0, 0), Leash::default());
        self.exchanges.clear();
        self.push_frame(launch, code, lanes, None, 0)
    }

    /// An instruction of one frame's function, then the call in each of its callers.
    pub fn calls(&self, frame: usize, instruction: InstId) -> impl Iterator<Item = (FunctionId, InstId)> {
        let outer =
            |&(frame, _): &(usize, InstId)| self.frames[frame].caller.map(|site| (site.frame, site.instruction));
        std::iter::successors(Some((frame, instruction)), outer).map(|(frame, at)| (self.frames[frame].function, at))
    }

    pub fn digest(&self, hasher: &mut impl Hasher) {
        for frame in &self.frames {
            frame.groups.hash(hasher);
            frame.registers.digest(hasher);
        }
    }

    pub(super) fn push_frame(
        &mut self,
        launch: &Launch,
        code: &Code,
        lanes: Mask,
        caller: Option<Caller>,
        recursion_bytes: u64,
    ) -> Result<(), Error> {
        let mut frame = self.spare.pop().unwrap_or_else(|| Frame::new(code.function));
        (frame.function, frame.caller, frame.lanes, frame.serial) = (code.function, caller, lanes, 0);
        (frame.trail, frame.calling, frame.recursion_bytes) = (None, 0, recursion_bytes);
        frame.registers.prepare(code, lanes);
        frame.choices.clear();
        frame.groups.clear();
        frame.groups.push((0, lanes));
        if code.frame_size > 0 {
            let full = || Error::Resources("its stack frames take more memory than the CPU engine can get".into());
            let settles = launch.kernel.layout.follows_undefined().then_some(Settles::Never);
            let lacks_shadow = |store: &Store| settles.is_some() && store.shadow().is_none();
            if frame.locals.as_ref().is_none_or(|(store, room)| *room < code.frame_size || lacks_shadow(store)) {
                let store = Store::new(u64::from(code.frame_size) * LANES as u64, settles).ok_or_else(full)?;
                frame.locals = Some((store, code.frame_size));
            }
            let offset = |lane: u32| (lane * code.frame_size) as usize;
            let used = offset(lanes.trailing_zeros())..offset(LANES as u32 - lanes.leading_zeros());
            frame.locals.as_ref().inspect(|(store, _)| store.renew(used));
            frame.serial = self.next_serial(code.function).ok_or_else(full)?;
        }
        self.frames.push(frame);
        Ok(())
    }

    fn next_serial(&mut self, function: FunctionId) -> Option<u32> {
        let mut candidates = (self.last_serial + 1..FRAME_SERIALS).chain(1..FRAME_SERIALS);
        let serial = candidates.find(|&serial| self.frames.iter().all(|frame| frame.serial != serial))?;
        self.serials.resize(self.serials.len().max(serial as usize + 1), function);
        self.serials[serial as usize] = function;
        self.last_serial = serial;
        Some(serial)
    }

    /// Drops the frames that every lane has left.
    pub(super) fn drop_empty_frames(&mut self, from: usize) {
        for index in (from..self.frames.len()).rev() {
            if self.frames[index].lanes == 0 {
                let is_last = index + 1 == self.frames.len();
                self.spare.push(if is_last { self.frames.swap_remove(index) } else { self.frames.remove(index) });
                let callers = self.frames[index..].iter_mut().filter_map(|frame| frame.caller.as_mut());
                callers.filter(|caller| caller.frame > index).for_each(|caller| caller.frame -= 1);
            }
        }
    }
}
