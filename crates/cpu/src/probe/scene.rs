//! A launch at rest: its blocks, where their threads are, and their registers.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use host::{Geometry, ThreadId};
use ptx::{FunctionId, InstId, Module, RegId};

use super::{Bytes, Position, Probe, Starts};
use crate::code::{BlockId, Code, End, Value};
use crate::run::{Cluster, Cx, Frame, Gang, LANES, Launch, Resident, ThreadBlock, Worker};

/// A frame is named by its thread and its *depth*, which is zero for the kernel.
pub struct Scene<'a> {
    pub(super) launch: &'a Launch,
    blocks: Vec<(&'a mut ThreadBlock, Vec<&'a mut Gang>)>,
    starts: &'a mut Starts,
    output: &'a mut Vec<(u64, Vec<u8>)>,
    /// `Some` inside an operation.
    pub(super) replaced: Option<&'a mut Vec<(u64, Bytes)>>,
    /// The running operation still needs the core's own.
    worker: Option<Box<Worker>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    NotStarted,
    /// Its threads can be looked at.
    Resident,
    Finished,
    /// It cannot be shown or started until the running operation has ended.
    Hidden,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Register {
    pub bits: u64,
    pub undefined: u64,
    /// When the thread last wrote it, on the scale of [`Scene::arrival_time`].
    pub time: u64,
}

pub(super) fn is_waiting(block: &ThreadBlock, thread: u32) -> bool {
    block.sync.waiting(thread as usize / LANES) >> (thread as usize % LANES) & 1 != 0
}

impl Probe {
    /// Shows the launch to the observer after a block's turn, or before the first.
    pub fn show(
        &mut self,
        launch: &Launch,
        residents: &mut VecDeque<Box<Resident>>,
        worker: &mut Worker,
        turn: Option<u64>,
    ) {
        let blocks = residents.iter_mut().flat_map(|resident| resident.parts());
        let blocks = blocks.map(|(block, gangs)| (block, gangs.iter_mut().collect())).collect();
        let mut scene = Scene::new(launch, blocks, &mut self.starts, &mut worker.output);
        match turn {
            Some(block) => self.observer.resting(&mut scene, block),
            None => self.observer.launching(&mut scene),
        }
    }
}

impl<'a> Scene<'a> {
    pub(super) fn new(
        launch: &'a Launch,
        blocks: Vec<(&'a mut ThreadBlock, Vec<&'a mut Gang>)>,
        starts: &'a mut Starts,
        output: &'a mut Vec<(u64, Vec<u8>)>,
    ) -> Self {
        Scene { launch, blocks, starts, output, replaced: None, worker: None }
    }

    /// With a number that no other module of the device has.
    pub fn module(&self) -> (u32, &Arc<Module>) {
        (self.launch.kernel.layout.number, &self.launch.kernel.layout.module)
    }

    pub fn kernel(&self) -> FunctionId {
        self.launch.kernel.entry
    }

    /// The kernel and all that it can call.
    pub fn functions(&self) -> impl Iterator<Item = FunctionId> {
        self.launch.kernel.functions()
    }

    pub fn geometry(&self) -> Geometry {
        self.launch.geometry
    }

    /// What the kernel has printed so far. It will not be in the launch's outcome.
    pub fn take_output(&mut self) -> Vec<u8> {
        self.output.drain(..).flat_map(|(_, text)| text).collect()
    }

    pub fn stage(&self, block: u64) -> Stage {
        let cluster = self.launch.geometry.cluster_of(block);
        match self.resident(block) {
            Some(_) => Stage::Resident,
            None if self.replaced.is_some() => Stage::Hidden,
            None if cluster < self.starts.next || self.starts.early.contains(&cluster) => Stage::Finished,
            None => Stage::NotStarted,
        }
    }

    pub fn residents(&self) -> Vec<u64> {
        self.blocks.iter().map(|(block, _)| block.index).collect()
    }

    /// Has a block that has not started take the next turn, with the rest of its cluster.
    pub fn start(&mut self, block: u64) {
        if self.stage(block) == Stage::NotStarted && block < self.launch.geometry.blocks() {
            let cluster = self.launch.geometry.cluster_of(block);
            self.starts.early.insert(cluster);
            self.starts.wanted = Some(cluster);
        }
    }

    /// Whether a thread of the block would run if it had a turn.
    pub fn can_run(&self, block: u64) -> bool {
        self.resident(block).is_some_and(|(block, gangs)| {
            gangs
                .iter()
                .any(|gang| block.sync.live(gang.index) & !(gang.leash.held | block.sync.waiting(gang.index)) != 0)
        })
    }

    /// Whether a loop of the block has looked for another thread's store in its last turn, or it waits for its cluster.
    pub fn is_polling(&self, block: u64) -> bool {
        self.resident(block).is_some_and(|(block, _)| block.polled || block.sync.awaits_cluster())
    }

    /// Whether the thread waits at a barrier or for its warp.
    pub fn is_waiting(&self, id: ThreadId) -> bool {
        self.gang(id).is_some() && self.resident(id.block).is_some_and(|(block, _)| is_waiting(block, id.thread))
    }

    /// Lets the gangs go on that are chosen by their block and their threads.
    pub fn release(&mut self, is_chosen: impl Fn(u64, Range<u32>) -> bool) {
        let threads = |gang: &Gang| (gang.index * LANES) as u32..((gang.index + 1) * LANES) as u32;
        for (block, gangs) in &mut self.blocks {
            gangs.iter_mut().filter(|gang| is_chosen(block.index, threads(gang))).for_each(|gang| gang.leash.held = 0);
        }
    }

    /// The instruction that the thread runs next, then the call in each caller. Empty unless it is live and resident.
    pub fn stack(&self, id: ThreadId) -> Vec<Position> {
        let Some((gang, lane)) = self.gang(id) else { return Vec::new() };
        let Some(index) = gang.frames.iter().rposition(|frame| frame.lanes >> lane & 1 != 0) else { return Vec::new() };
        let frame = &gang.frames[index];
        let parked = frame.block_of(lane).zip(self.launch.kernel.code(frame.function));
        let next = parked.and_then(|(block, code)| first_instruction(code, block));
        gang.calls(index, next.unwrap_or(InstId(gang.leash.latest))).collect()
    }

    /// When the thread last came to an instruction in this call, or zero. Times only compare within a thread.
    pub fn arrival_time(&self, id: ThreadId, depth: usize, at: InstId) -> u64 {
        let trail = self.frame(id, depth).and_then(|(frame, lane)| Some((frame.trail.as_ref()?, lane)));
        trail.map_or(0, |(trail, lane)| trail.arrivals.get(at.index(), lane))
    }

    pub fn register(&self, id: ThreadId, depth: usize, reg: RegId) -> Option<Register> {
        let (frame, lane) = self.frame(id, depth)?;
        let body = self.launch.kernel.module().body(frame.function).ok()?;
        let home = self.launch.kernel.code(frame.function)?.map.homes.get(reg.index())?;
        let is_parameter = body.in_register.iter().any(|&(_, own)| own == reg);
        let written = frame.trail.as_ref().map_or(0, |trail| trail.writes.get(reg.index(), lane));
        Some(match written.max(is_parameter.into()) {
            0 => Register { undefined: u64::MAX, ..Register::default() },
            time => Register { time, ..value_in(frame, home.value, lane) },
        })
    }

    pub fn set_register(&mut self, id: ThreadId, depth: usize, reg: RegId, bits: u64) -> Option<()> {
        let index = self.frame_index(id, depth)?;
        self.with_context(id, |cx, lane| {
            let frame = &mut cx.gang.frames[index];
            let value = cx.launch.kernel.code(frame.function)?.map.homes.get(reg.index())?.value;
            frame.trail.get_or_insert_default().writes.set(reg.index(), 1 << lane, cx.gang.leash.time.max(1));
            std::mem::swap(&mut cx.registers, &mut frame.registers);
            (cx.mask, cx.guarded) = (1 << lane, true);
            cx.write_uniform(value, bits);
            cx.registers.taints.define(value, cx.mask);
            std::mem::swap(&mut cx.registers, &mut cx.gang.frames[index].registers);
            Some(())
        })?
    }

    fn resident(&self, index: u64) -> Option<&(&'a mut ThreadBlock, Vec<&'a mut Gang>)> {
        self.blocks.iter().find(|(block, _)| block.index == index)
    }

    /// With the thread's lane.
    fn gang(&self, id: ThreadId) -> Option<(&Gang, usize)> {
        let thread = id.thread as usize;
        Some((self.resident(id.block)?.1.get(thread / LANES)?, thread % LANES))
    }

    fn frame_index(&self, id: ThreadId, depth: usize) -> Option<usize> {
        let (gang, lane) = self.gang(id)?;
        (0..gang.frames.len()).filter(|&index| gang.frames[index].lanes >> lane & 1 != 0).nth(depth)
    }

    /// With the thread's lane.
    pub(super) fn frame(&self, id: ThreadId, depth: usize) -> Option<(&Frame, usize)> {
        let (gang, lane) = self.gang(id)?;
        Some((&gang.frames[self.frame_index(id, depth)?], lane))
    }

    /// Lends `act` what an operation of the thread would have, and its lane.
    pub(super) fn with_context<T>(&mut self, id: ThreadId, act: impl FnOnce(&mut Cx, usize) -> T) -> Option<T> {
        let (block, gangs) = self.blocks.iter_mut().find(|(block, _)| block.index == id.block)?;
        let gang = gangs.get_mut(id.thread as usize / LANES)?;
        // Only checks need the cluster itself.
        let cluster = &mut Cluster::default();
        let mut cx = Cx::new(gang, block, cluster, self.worker.get_or_insert_default(), self.launch);
        Some(act(&mut cx, id.thread as usize % LANES))
    }
}

pub(super) fn value_in(frame: &Frame, value: Value, lane: usize) -> Register {
    let taints = &frame.registers.taints;
    let is_unwritten = taints.unwritten(value) >> lane & 1 != 0;
    let undefined = if is_unwritten { u64::MAX } else { taints.mark(value, lane).shadow.undefined };
    Register { bits: frame.registers.lane(value, lane), undefined, time: 0 }
}

/// `None` if the function returns first.
fn first_instruction(code: &Code, mut block: BlockId) -> Option<InstId> {
    loop {
        let own = &code.blocks[block as usize];
        match (own.ops.first(), &own.end) {
            (Some(op), _) => return Some(op.instruction),
            (None, &End::Jump(next)) => block = next,
            (None, End::Call(call)) => return Some(call.instruction),
            (None, _) => return None,
        }
    }
}
