//! Gives virtual registers their slots. Registers that are never live together share one, which keeps a gang's
//! registers in the cache; and each block learns which slots are live at its start.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use crate::code::{BasicBlock, BlockId, Callee, Class, Code, End, Home, SlotSet, Value};
use crate::run::Registers;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Read,
    Written,
}

pub fn for_each_target(end: &mut End, mut visit: impl FnMut(&mut BlockId)) {
    match end {
        End::Jump(target) => visit(target),
        End::Branch { taken, otherwise, .. } => [taken, otherwise].into_iter().for_each(visit),
        End::Switch { targets, .. } => targets.iter_mut().for_each(visit),
        End::Call(call) => visit(&mut call.resume),
        End::Return(_) | End::Exit | End::Trap(_) | End::Fail(..) => {}
    }
}

/// Visits the block's registers in order, each with the number of its operation. The end comes last.
fn for_each_register(block: &mut BasicBlock, mut visit: impl FnMut(usize, &mut Value, Role)) {
    let mut visit = |at, value: &mut Value, role| {
        if value.class != Class::Constant {
            visit(at, value, role);
        }
    };
    for (at, op) in block.ops.iter_mut().enumerate() {
        op.ins.iter_mut().chain(&mut op.guard).for_each(|value| visit(at, value, Role::Read));
        // Under a guard, some lanes keep the old value.
        let role = if op.guard.is_some() { Role::Read } else { Role::Written };
        op.outs.iter_mut().for_each(|value| visit(at, value, role));
    }
    let at = block.ops.len();
    match &mut block.end {
        End::Branch { condition: value, .. } | End::Switch { index: value, .. } => visit(at, value, Role::Read),
        End::Return(values) => values.iter_mut().for_each(|value| visit(at, value, Role::Read)),
        End::Call(call) => {
            let pointer = if let Callee::Indirect(pointer) = &mut call.callee { Some(pointer) } else { None };
            call.arguments.iter_mut().chain(pointer).for_each(|value| visit(at, value, Role::Read));
            call.results.iter_mut().for_each(|value| visit(at, value, Role::Written));
        }
        End::Jump(_) | End::Exit | End::Trap(_) | End::Fail(..) => {}
    }
}

/// Returns each register's home.
pub fn assign(code: &mut Code, classes: &[Class]) -> Vec<Home> {
    let (crossing, live) = liveness(&mut code.blocks, classes.len());

    // Each register's span of positions, in the order in which blocks are laid out.
    let mut spans = vec![(usize::MAX, 0); classes.len()];
    let mut cover =
        |reg: u32, at: usize| spans[reg as usize] = (spans[reg as usize].0.min(at), spans[reg as usize].1.max(at));
    code.parameters.iter().for_each(|parameter| cover(parameter.slot, 0));
    let (mut start, mut starts) = (0, Vec::new());
    for (block, own) in code.blocks.iter_mut().zip(&live) {
        starts.push(start);
        let end = start + block.ops.len() + 1;
        own.iter().for_each(|index| cover(crossing[index as usize], start));
        for_each_register(block, |at, value, _| cover(value.slot, start + 1 + at));
        for_each_target(&mut block.end, |next| {
            live[*next as usize].iter().for_each(|index| cover(crossing[index as usize], end))
        });
        start = end + 1;
    }

    for out in code.setup.iter().flat_map(|op| &op.outs) {
        spans[out.slot as usize] = (0, usize::MAX);
    }

    let slots = allocate(code, classes, &spans);
    code.parameters.iter_mut().for_each(|parameter| parameter.slot = slots[parameter.slot as usize]);
    let mut is_invariant = vec![false; classes.len()];
    for value in code.setup.iter_mut().flat_map(|op| op.ins.iter_mut().chain(&mut op.outs)) {
        if value.class != Class::Constant {
            is_invariant[value.slot as usize] = true;
            value.slot = slots[value.slot as usize];
        }
    }
    for (block, own) in code.blocks.iter_mut().zip(&live) {
        for_each_register(block, |_, value, _| value.slot = slots[value.slot as usize]);
        let registers = own.iter().map(|index| crossing[index as usize] as usize);
        let changing = registers.filter(|&reg| classes[reg] != Class::Predicate && !is_invariant[reg]);
        block.live = Arc::new(changing.map(|reg| slots[reg]).collect());
    }
    let home = |reg: usize| {
        let (first, last) = if is_invariant[reg] { (usize::MAX, 0) } else { spans[reg] };
        let [from, to] =
            [starts.partition_point(|&start| start < first), starts.partition_point(|&start| start <= last)];
        Home { value: Value::whole(classes[reg], slots[reg]), blocks: from as BlockId..to as BlockId }
    };
    (0..classes.len()).map(home).collect()
}

/// Like [`assign`], for a debugger: each register has its own slot, and keeps its value for as long as its frame lives.
pub fn assign_apart(code: &mut Code, classes: &[Class]) -> Vec<Home> {
    let slots = allocate(code, classes, &vec![(0, usize::MAX); classes.len()]);
    code.parameters.iter_mut().for_each(|parameter| parameter.slot = slots[parameter.slot as usize]);
    let all = Arc::new((Registers::FIRST_SLOT..code.slots).collect::<SlotSet>());
    for block in &mut code.blocks {
        for_each_register(block, |_, value, _| value.slot = slots[value.slot as usize]);
        block.live = all.clone();
    }
    let home = |(&class, &slot)| Home { value: Value::whole(class, slot), blocks: 0..BlockId::MAX };
    classes.iter().zip(&slots).map(home).collect()
}

/// The registers that are live across some block's start, and for each block which of those are live at its own.
fn liveness(blocks: &mut [BasicBlock], registers: usize) -> (Vec<u32>, Vec<SlotSet>) {
    let (mut crossing, mut index_of) = (Vec::new(), vec![None; registers]);
    let mut written_in = vec![usize::MAX; registers];
    let mut live = vec![SlotSet::default(); blocks.len()];
    for (number, block) in blocks.iter_mut().enumerate() {
        for_each_register(block, |_, value, role| match role {
            Role::Written => written_in[value.slot as usize] = number,
            Role::Read if written_in[value.slot as usize] == number => {}
            Role::Read => live[number].insert(*index_of[value.slot as usize].get_or_insert_with(|| {
                crossing.push(value.slot);
                crossing.len() as u32 - 1
            })),
        });
    }
    let mut written = vec![SlotSet::default(); blocks.len()];
    for (block, written) in blocks.iter_mut().zip(&mut written) {
        for_each_register(block, |_, value, role| {
            index_of[value.slot as usize].filter(|_| role == Role::Written).inspect(|&index| written.insert(index));
        });
    }
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (number, block) in blocks.iter_mut().enumerate().rev() {
            let mut own = std::mem::take(&mut live[number]);
            for_each_target(&mut block.end, |next| changed |= own.add_except(&live[*next as usize], &written[number]));
            live[number] = own;
        }
    }
    (crossing, live)
}

/// Linear scan. An operation's outputs never share a slot with another register among its inputs.
fn allocate(code: &mut Code, classes: &[Class], spans: &[(usize, usize)]) -> Vec<u32> {
    let mut order: Vec<usize> = (0..spans.len()).filter(|&reg| spans[reg].0 != usize::MAX).collect();
    order.sort_unstable_by_key(|&reg| spans[reg].0);
    let (mut slots, mut active) = (vec![0; spans.len()], BinaryHeap::<Reverse<(usize, usize)>>::new());
    let mut free: [Vec<u32>; 3] = Default::default();
    code.slots = Registers::FIRST_SLOT;
    for reg in order {
        while let Some(&Reverse((_, done))) = active.peek().filter(|Reverse((end, _))| *end < spans[reg].0) {
            free[classes[done] as usize].push(slots[done]);
            active.pop();
        }
        let class = classes[reg];
        slots[reg] = free[class as usize].pop().unwrap_or_else(|| {
            if class == Class::Predicate {
                code.predicates += 1;
                return code.predicates - 1;
            }
            // Slots come in pairs: one wide register, or two narrow ones.
            code.slots += 2;
            free[Class::Narrow as usize].extend((class == Class::Narrow).then_some(code.slots - 1));
            code.slots - 2
        });
        active.push(Reverse((spans[reg].1, reg)));
    }
    slots
}
