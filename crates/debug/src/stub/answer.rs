//! Answers the debugger's questions about a kernel at rest.

use std::io;

use cpu::probe::{self, Bytes, Scene};
use host::ThreadId;
use ptx::{InstId, RegId, Space, VarId};

use crate::wire::{
    Cell, Data, Link, Object, ObjectKind, Position, Question, Request, Stage, Thread, Variable, Whereabouts,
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
        Request::Each { block, threads, question } => {
            answer_each(link, scene, threads.into_iter().map(|thread| ThreadId { block, thread }), question)
        }
        Request::SetRegister { thread, depth, register, bits } => {
            link.send(&scene.set_register(thread_id(thread), depth, RegId(register), bits).is_some())
        }
        Request::CommonVariable { thread, name } => link.send(&scene.common_variable(thread_id(thread), &name)),
        Request::Write { thread, address, bytes } => link.send(&scene.write(thread_id(thread), address, &bytes)),
        Request::Object { thread, address } => link.send(&scene.object(thread_id(thread), address).map(object)),
        Request::SharedObjects(thread) => {
            let all = scene.shared_objects(thread_id(thread)).into_iter();
            link.send(&all.map(|own| object((own, Space::Shared, true))).collect::<Vec<_>>())
        }
    }
}

fn answer_each(
    link: &mut Link,
    scene: &mut Scene,
    ids: impl Iterator<Item = ThreadId>,
    question: Question,
) -> io::Result<()> {
    match question {
        Question::Register { depth, register } => {
            let cell = |own: probe::Register| Cell(own.bits, own.undefined, own.time);
            let all = ids.map(|id| scene.register(id, depth, RegId(register)).map_or(Cell(0, u64::MAX, 0), cell));
            link.send(&all.collect::<Vec<_>>())
        }
        Question::Arrival { depth, instruction } => {
            link.send(&ids.map(|id| scene.arrival_time(id, depth, InstId(instruction))).collect::<Vec<_>>())
        }
        Question::Variable { depth, variable } => {
            let convert = |own| match own {
                probe::Variable::At(address) => Variable::At(address),
                probe::Variable::Holds(bytes) => Variable::Holds(data(bytes)),
            };
            link.send(&ids.map(|id| scene.own_variable(id, depth, VarId(variable)).map(convert)).collect::<Vec<_>>())
        }
        Question::Read { address, size } => {
            link.send(&ids.map(|id| data(scene.read(id, address, size))).collect::<Vec<_>>())
        }
    }
}

pub fn thread_id(thread: Thread) -> ThreadId {
    ThreadId { block: thread.block, thread: thread.index }
}

pub fn position((function, instruction): probe::Position) -> Position {
    Position { function: function.0, instruction: instruction.0 }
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
        host::ObjectKind::Globalized { .. } => ObjectKind::Variable("(globalized)".to_owned()),
        host::ObjectKind::DynamicShared => ObjectKind::DynamicShared,
        host::ObjectKind::Parameters => ObjectKind::Parameters,
        host::ObjectKind::HeapBlock { .. } | host::ObjectKind::Region { .. } => ObjectKind::HeapBlock,
    };
    Object { space: space.name().to_owned(), kind, start: object.start, size: object.size, is_live }
}
