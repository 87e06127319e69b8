//! The shadows of atomic operations.

use definedness::{Bits, Rule, Shadow};
use parking_lot::MutexGuard;
use ptx::Type;

use super::Mark;
use super::access::{Picker, check_shuffled, undefined_lanes};
use super::propagate::look_at;
use crate::check::{Located, Site};
use crate::code::{Op, Value};
use crate::run::{Cx, LANES, Mask, Registers, lanes, lanes_where};

/// What an atomic instruction does to each element.
#[derive(Clone, Copy)]
pub struct Atomic {
    element: Type,
    change: Change,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Combine(Rule),
    Exchange,
    CompareAndSwap,
}

/// Each lane's last compare-and-swap that expected a value with undefined bits.
///
/// An atomic on part of a word is a loop that swaps the whole word until it finds what it expected. The rest of the
/// word may well be undefined, and the loop ends all the same, so comparing those two values is defined.
#[derive(Default)]
pub struct Exchanges {
    lanes: Mask,
    /// What was expected, and what was found.
    values: Vec<[u64; 2]>,
}

impl Exchanges {
    pub fn clear(&mut self) {
        self.lanes = 0;
    }

    /// The lanes of `mask` in which a comparison is such a retry.
    pub(super) fn retries(&self, registers: &Registers, compared: &[Value], mask: Mask) -> Mask {
        let &[a, b] = compared else { return 0 };
        let is_retry = |lane: usize| {
            let differs = |value: Value, bits: u64| (registers.lane(value, lane) ^ bits) << (64 - value.width) != 0;
            let [expected, found] = self.values[lane];
            !(differs(a, expected) || differs(b, found)) || !(differs(a, found) || differs(b, expected))
        };
        lanes_where(mask & self.lanes, is_retry)
    }
}

impl Atomic {
    pub fn new(name: &str, element: Type) -> Atomic {
        let signed = element.is_signed();
        let rule = match name {
            "cas" => return Atomic { element, change: Change::CompareAndSwap },
            "exch" => return Atomic { element, change: Change::Exchange },
            _ if matches!(element, Type::F16x2 | Type::Bf16x2) => Rule::Parts(16),
            _ if element.is_float() => Rule::Whole,
            "add" => Rule::Add,
            "and" => Rule::And,
            "or" => Rule::Or,
            "xor" => Rule::Xor,
            "min" => Rule::Least { signed },
            "max" => Rule::Greatest { signed },
            _ => Rule::Whole,
        };
        Atomic { element, change: Change::Combine(rule) }
    }

    /// Comes before the operation. If undefined bits are involved, it returns a lock to hold until after `finish`,
    /// so that no other core sees the new value with the old shadow.
    #[inline(always)]
    pub fn begin<'a>(cx: &mut Cx<'a>, site: &Site, located: &Located, op: &Op) -> Option<MutexGuard<'a, ()>> {
        if located.is_defined() && !cx.registers.taints.any() {
            return None;
        }
        if cx.registers.taints.lanes_of_any(&op.ins[2..]) & cx.mask == 0 && undefined_lanes(cx, site, located) == 0 {
            cx.registers.taints.define_all(&op.outs, cx.mask);
            return None;
        }
        Some(cx.launch.device.shadow_turn.lock())
    }

    /// `found` has the bytes that each lane replaced. The outputs are not yet written.
    pub fn finish(self, cx: &mut Cx, site: &Site, located: &Located, op: &Op, found: &[u128; LANES]) {
        look_at(cx, &op.ins[2..], op.instruction);
        let shuffled = check_shuffled(cx, site, op, located.allowed);
        let (size, width) = (self.element.size() as usize, self.element.bits());
        let elements = site.size as usize / size;
        let mut picker = Picker::new(site, located, [op.ins[0], op.ins[1]], op.instruction);
        for lane in lanes(located.trusted(&cx.worker.locator)) {
            for index in 0..elements {
                let operand = |cx: &Cx, number: usize| {
                    let value = op.ins.get(2 + number * elements + index).copied().unwrap_or(Value::constant(0));
                    let mark =
                        if shuffled >> lane & 1 == 0 { cx.registers.taints.mark(value, lane) } else { Mark::DEFINED };
                    (cx.registers.lane(value, lane) & u64::MAX >> (64 - width), mark)
                };
                let old_value = (found[lane] >> (index as u32 * width)) as u64 & u64::MAX >> (64 - width);
                let old = (old_value, picker.read(cx, lane, index * size, size));
                let (first, second) = (operand(cx, 0), operand(cx, 1));
                if self.change == Change::CompareAndSwap && !first.1.is_defined() {
                    cx.gang.exchanges.values.resize(LANES, [0; 2]);
                    cx.gang.exchanges.values[lane] = [first.0, old.0];
                    cx.gang.exchanges.lanes |= 1 << lane;
                }
                let (shadow, address) = located.shadow(&cx.worker.locator, lane);
                shadow.write(address + index * size, size, self.changed(old, first, second));
                cx.worker.touched.add(shadow);
                op.outs.get(index).inspect(|&&out| cx.registers.taints.set(out, lane, old.1));
            }
        }
        cx.registers.taints.define_all(&op.outs, cx.mask & !located.trusted(&cx.worker.locator));
    }

    /// The element's new shadow, from its old value and the operands.
    fn changed(self, old: (u64, Mark), first: (u64, Mark), second: (u64, Mark)) -> Mark {
        let bits = |(value, mark): (u64, Mark)| Bits { value, shadow: mark.shadow, width: self.element.bits() };
        let shadow = match self.change {
            Change::Combine(rule) => rule.apply(&[bits(old), bits(first)]),
            Change::Exchange => return first.1,
            Change::CompareAndSwap
                if first.1.is_defined() && !Rule::Equal.apply(&[bits(old), bits(first)]).is_defined() =>
            {
                Shadow::COMPUTED.only(old.1.shadow.undefined | second.1.shadow.undefined | (old.0 ^ second.0))
            }
            Change::CompareAndSwap if old.0 != first.0 => return old.1,
            Change::CompareAndSwap => {
                // A byte that is only put back stays as it is, even if the thread's own copy of it is undefined.
                let stale = first.1.shadow.undefined & second.1.shadow.undefined;
                let is_kept = |byte: &u64| (old.0 ^ second.0) & byte == 0 && stale & byte != 0;
                let kept: u64 = (0..8).map(|index| 0xFF << (8 * index)).filter(is_kept).sum();
                let kept = kept & !(second.1.shadow.computed & old.1.shadow.undefined);
                old.1.shadow.only(kept).join(second.1.shadow.only(!kept))
            }
        };
        let blamed = [old.1, first.1, second.1].into_iter().find(|mark| !mark.is_defined());
        Mark { shadow, ..blamed.unwrap_or_default() }
    }
}
