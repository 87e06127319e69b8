//! Answers the debugger's questions about a kernel at rest.

use std::io;

use cpu::probe::{self, Bytes, Scene};
use host::ThreadId;
use ptx::{InstId, RegId, Space, VarId};

use crate::wire::{
    Cell, Data, Item, Link, Object, ObjectKind, Position, Request, Stage, Thread, Variable, Whereabouts,
};

pub fn answer(link: &mut Link, scene: &mut Scene, request: Request) -> io::Result<()> {
    match request {
        Request::Resume(_) | Request::Interrupt => Ok(()),
        Request::Ptx => link.send(&scene.module().1.units.iter().map(|unit| &unit.text).collect::<Vec<_>>()),
        Request::Stage(block) => link.send(&match scene.stage(block) {
            probe::Stage::NotStarted => Stage::NotStarted,
            probe::Stage::Resident => Stage::Resident,
            probe::Stage::Finished => Stage::Finished,
            probe::Stage::Hidden => Stage::Hidden,
        }),
        Request::Threads(block) => {
            let ids = (0..scene.geometry().threads_per_block() as u32).map(|thread| ThreadId { block, thread });
            let whereabouts = |id| Whereabouts {
                at: scene.stack(id).first().copied().map(position),
                is_waiting: scene.is_waiting(id),
            };
            link.send(&ids.map(whereabouts).collect::<Vec<_>>())
        }
        Request::Stack(thread) => {
            link.send(&scene.stack(thread_id(thread)).into_iter().map(position).collect::<Vec<_>>())
        }
        Request::Cells { block, threads, depth, item } => {
            let cells = threads.into_iter().map(|thread| cell(scene, ThreadId { block, thread }, depth, item));
            link.send(&cells.collect::<Vec<_>>())
        }
        Request::SetRegister { thread, depth, register, bits } => {
            link.send(&scene.set_register(thread_id(thread), depth, RegId(register), bits).is_some())
        }
        Request::CommonVariable(name) => link.send(&scene.common_variable(&name)),
        Request::OwnVariable { thread, depth, variable } => {
            link.send(&scene.own_variable(thread_id(thread), depth, VarId(variable)).map(|variable| match variable {
                probe::Variable::At(address) => Variable::At(address),
                probe::Variable::Holds(bytes) => Variable::Holds(data(bytes)),
            }))
        }
        Request::Read { thread, address, size } => link.send(&data(scene.read(thread_id(thread), address, size))),
        Request::Write { thread, address, bytes } => link.send(&scene.write(thread_id(thread), address, &bytes)),
        Request::Object { thread, address } => link.send(&scene.object(thread_id(thread), address).map(object)),
        Request::SharedObjects(thread) => {
            let all = scene.shared_objects(thread_id(thread)).into_iter();
            link.send(&all.map(|own| object((own, Space::Shared, true))).collect::<Vec<_>>())
        }
    }
}

pub fn thread_id(thread: Thread) -> ThreadId {
    ThreadId { block: thread.block, thread: thread.index }
}

pub fn position((function, instruction): probe::Position) -> Position {
    Position { function: function.0, instruction: instruction.0 }
}

fn cell(scene: &Scene, id: ThreadId, depth: usize, item: Item) -> Cell {
    match item {
        Item::Instruction(at) => Cell(0, 0, scene.arrival_time(id, depth, InstId(at))),
        Item::Register(reg) => match scene.register(id, depth, RegId(reg)) {
            Some(register) => Cell(register.bits, register.undefined, register.time),
            None => Cell(0, u64::MAX, 0),
        },
    }
}

fn data(bytes: Bytes) -> Data {
    let (bytes, undefined) = bytes.into_iter().unzip();
    Data { bytes, undefined }
}

fn object((object, space, is_live): (host::Object, Space, bool)) -> Object {
    let kind = match object.kind {
        host::ObjectKind::Allocation => ObjectKind::Allocation,
        host::ObjectKind::Variable { name, .. } | host::ObjectKind::Stack { variable: Some(name), .. } => {
            ObjectKind::Variable(name)
        }
        host::ObjectKind::Stack { .. } => ObjectKind::Frame,
        host::ObjectKind::DynamicShared => ObjectKind::DynamicShared,
        host::ObjectKind::Parameters => ObjectKind::Parameters,
        host::ObjectKind::HeapBlock { .. } => ObjectKind::HeapBlock,
    };
    Object { space: space.name().to_owned(), kind, start: object.start, size: object.size, is_live }
}
