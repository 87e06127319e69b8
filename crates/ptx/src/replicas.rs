//! Rewrites the accesses that threads make only as replicas of another thread, so that they race with nothing.
//!
//! Where a tensor has fewer elements than the block has threads, Triton has several threads load each element, and
//! only one of them store its result. In a kernel that works in place, the others' loads race with that store. It is
//! harmless if their values go nowhere, and a real fault if not, so the two must be told apart.
//!
//! A load is *idle* in the threads that have one of some bits of `%tid.x` set if:
//! - its address and its guard do not depend on those bits, so that another thread makes the same access; and
//! - all that is computed from its value ends in stores and atomics whose guards are false in those threads.
//!
//! Such a load gets a guard that leaves them out, which changes neither a result nor the bytes that are read. Both
//! analyses ignore the order of instructions, and take an instruction that they do not know to need all its operands.
//!
//! Replicas also all store their element when a tensor passes through shared memory. After a reduction their values may
//! differ in rounding, and any of them will do. So a shared store that several lanes make to one address becomes a
//! relaxed one, which says just that.

use std::array::from_fn;

use crate::derived::results;
use crate::{Body, Instruction, Module, Opcode, Operand, ParseError, RegId, Space, Type};

/// A set of the bits of `%tid.x`.
type ThreadBits = u16;

const ALL: ThreadBits = 1023;
const LANE: ThreadBits = 31;

/// The text, with its replicas' accesses rewritten. Every line keeps its number.
pub fn rewrite(text: &str) -> Result<String, ParseError> {
    let module = Module::parse(text.to_owned())?;
    let (mut rewritten, mut copied) = (String::new(), 0);
    for kernel in module.kernels() {
        let body = module.body(kernel)?;
        let ties = ties(body);
        let unneeded = unneeded(body, &ties);
        for access in body.instructions.iter().filter(|own| !own.mnemonic.is_strong()) {
            let Some(statement) = text[access.position..].split_inclusive(';').next() else { continue };
            let free = inputs_of_place(access).iter().fold(ALL, |bits, reg| bits & !union(ties[reg.index()].may));
            let idle = results(access).iter().fold(free, |bits, reg| bits & unneeded[reg.index()]);
            let replacement = match (access.opcode(), access.mnemonic.space()) {
                (Opcode::Ld, Space::Global) if idle != 0 => narrowed(statement, access, idle),
                (Opcode::St, Space::Shared) if free & LANE != 0 && access.mnemonic.modifiers.is_empty() => {
                    statement.replacen("st.", "st.relaxed.cta.", 1)
                }
                _ => continue,
            };
            if let Some(between) = text.get(copied..access.position) {
                rewritten.extend([between, &replacement]);
                copied = access.position + statement.len();
            }
        }
    }
    Ok(rewritten + &text[copied..])
}

/// A load's statement, for the threads that have none of these bits set.
fn narrowed(statement: &str, load: &Instruction, bits: ThreadBits) -> String {
    let (guard, rest) = statement.split_at(statement.find(&*load.mnemonic.text).unwrap_or(0));
    let (and, old) = guard.trim().strip_prefix('@').map_or(("", String::new()), |old| (".and", format!(", {old}")));
    format!(
        "{{ .reg .b32 %wg_bits; .reg .pred %wg_busy; mov.u32 %wg_bits, %tid.x; \
         and.b32 %wg_bits, %wg_bits, {bits}; setp.eq{and}.u32 %wg_busy, %wg_bits, 0{old}; @%wg_busy {rest} }}"
    )
}

/// How each of a register's low bits is tied to `%tid.x`.
#[derive(Clone, Copy, Default, PartialEq)]
struct Ties {
    /// It may depend on these.
    may: [ThreadBits; 32],
    /// It is set if one of these is. A predicate is false if one of those at index 0 is set.
    must: [ThreadBits; 32],
}

fn union(bits: impl IntoIterator<Item = ThreadBits>) -> ThreadBits {
    bits.into_iter().fold(0, |all, own| all | own)
}

fn ties(body: &Body) -> Vec<Ties> {
    let (mut ties, writes) = (vec![Ties::default(); body.registers.len()], body.write_counts());
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for instruction in &body.instructions {
            let found = follow(instruction, &ties);
            for reg in results(instruction) {
                let (old, is_only) = (ties[reg.index()], writes[reg.index()] == 1 && instruction.guard.is_none());
                let must = if is_only { found.must } else { old.must };
                ties[reg.index()] = Ties { may: from_fn(|bit| old.may[bit] | found.may[bit]), must };
                has_changed |= ties[reg.index()] != old;
            }
        }
    }
    ties
}

fn follow(instruction: &Instruction, ties: &[Ties]) -> Ties {
    use Opcode::*;
    use Operand::{Int, Reg, Special};
    let of = |reg: &RegId| ties[reg.index()];
    let moved = |reg: &RegId, from: &dyn Fn(i64) -> Option<i64>| {
        let pick = |all: [ThreadBits; 32]| {
            from_fn(|bit| from(bit as i64).and_then(|bit| all.get(usize::try_from(bit).ok()?).copied()).unwrap_or(0))
        };
        Ties { may: pick(of(reg).may), must: pick(of(reg).must) }
    };
    let crosses_lanes = !is_pure(instruction) && instruction.opcode() != Ld;
    let names_thread = instruction.sources().iter().any(|own| matches!(own, Special(name) if !name.contains("ctaid")));
    let everything = union(inputs(instruction).iter().map(|reg| union(of(reg).may)));
    let mixed = Ties { may: [if crosses_lanes || names_thread { ALL } else { everything }; 32], must: [0; 32] };
    let test = |bits: ThreadBits| Ties { must: from_fn(|bit| if bit == 0 { bits } else { 0 }), ..mixed };

    let mnemonic = &instruction.mnemonic;
    if !matches!(instruction.destination(), Some(Reg(_))) {
        return mixed;
    }
    match (mnemonic.opcode, mnemonic.ty(), instruction.sources()) {
        (And, Some(Type::Pred), [Reg(a), Reg(b)]) => test(of(a).must[0] | of(b).must[0]),
        (_, ty, _) if !matches!(ty, Some(Type::B32 | Type::U32)) && &*mnemonic.text != "setp.eq.s32" => mixed,
        (Mov, _, [Special(name)]) if &**name == "%tid.x" => {
            let bits = from_fn(|bit| (1u32 << bit) as ThreadBits & ALL);
            Ties { may: bits, must: bits }
        }
        (And, _, [Reg(a), Int(mask)]) => moved(a, &|bit| (mask >> bit & 1 == 1).then_some(bit)),
        (Shl, _, [Reg(a), Int(by @ 0..32)]) => moved(a, &|bit| Some(bit - by)),
        (Shr, _, [Reg(a), Int(by @ 0..32)]) => moved(a, &|bit| Some(bit + by)),
        (Bfe, _, [Reg(a), Int(from @ 0..32), Int(length @ 0..32)]) => {
            moved(a, &|bit| (bit < *length).then_some(bit + from))
        }
        (Or, _, [Reg(a), Reg(b)]) => Ties {
            may: from_fn(|bit| of(a).may[bit] | of(b).may[bit]),
            must: from_fn(|bit| of(a).must[bit] | of(b).must[bit]),
        },
        (Setp, _, [Reg(a), Int(0)]) if mnemonic.has("eq") => test(union(of(a).must)),
        (Setp, _, [Reg(a), Int(limit @ 1..=1024)]) if mnemonic.has("lt") => {
            test(union(of(a).must.into_iter().skip(limit.cast_unsigned().next_power_of_two().ilog2() as usize)))
        }
        _ => mixed,
    }
}

/// For each register: its value has no effect in a thread that has one of these bits set.
fn unneeded(body: &Body, ties: &[Ties]) -> Vec<ThreadBits> {
    let mut unneeded = vec![ALL; body.registers.len()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for instruction in body.instructions.iter().rev() {
            let of_results = results(instruction).iter().fold(ALL, |bits, reg| bits & unneeded[reg.index()]);
            let guard = instruction.guard.filter(|guard| !guard.negated);
            let bits = match instruction.opcode() {
                Opcode::St | Opcode::Red | Opcode::Atom => guard.map_or(0, |own| ties[own.predicate.index()].must[0]),
                Opcode::Shfl => of_results & !lanes_crossed(instruction),
                _ if is_pure(instruction) => of_results,
                _ => 0,
            };
            for reg in inputs(instruction) {
                has_changed |= unneeded[reg.index()] & !bits != 0;
                unneeded[reg.index()] &= bits;
            }
        }
    }
    unneeded
}

/// The bits in which a shuffle's source lane may differ from its own.
fn lanes_crossed(shuffle: &Instruction) -> ThreadBits {
    match shuffle.sources().get(1) {
        Some(&Operand::Int(bits)) if shuffle.mnemonic.has("bfly") => bits as ThreadBits & LANE,
        _ => LANE,
    }
}

fn inputs(instruction: &Instruction) -> Vec<RegId> {
    with_guard(instruction, instruction.sources())
}

/// What decides whether and where a load or a store is made.
fn inputs_of_place(access: &Instruction) -> Vec<RegId> {
    with_guard(access, access.sources().get(..1).unwrap_or_default())
}

fn with_guard(instruction: &Instruction, sources: &[Operand]) -> Vec<RegId> {
    let mut registers: Vec<RegId> = instruction.guard.iter().map(|guard| guard.predicate).collect();
    sources.iter().for_each(|source| source.for_each_reg(&mut |reg| registers.push(reg)));
    registers
}

/// Whether it only computes its own thread's results from that thread's registers.
fn is_pure(instruction: &Instruction) -> bool {
    use Opcode::*;
    const ARITHMETIC: &[Opcode] = &[
        Abs, Add, And, Bfe, Bfi, Brev, Clz, Copysign, Cos, Cvt, Div, Ex2, Fma, Lg2, Lop3, Mad, Max, Min, Mov, Mul, Neg,
        Not, Or, Popc, Prmt, Rcp, Rem, Rsqrt, Selp, Set, Setp, Shf, Shl, Shr, Sin, Sqrt, Sub, Tanh, Testp, Xor,
    ];
    ARITHMETIC.contains(&instruction.opcode()) && !instruction.mnemonic.has("cc")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Loads at an index of these bits, runs `between`, and stores in the threads where `stored` has no bit set.
    fn kernel(index: u32, between: &str, stored: u32) -> String {
        format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k(.param .u64 p) {{
             .reg .b32 %r<6>; .reg .b64 %rd<2>; .reg .pred %p<3>;
             ld.param.u64 %rd0, [p]; mov.u32 %r0, %tid.x; and.b32 %r1, %r0, {index}; mad.wide.u32 %rd1, %r1, 4, %rd0;
             setp.ne.u64 %p0, %rd0, 0;
             @%p0 ld.global.b32 %r2, [%rd1];
             {between}
             and.b32 %r3, %r0, {stored}; setp.eq.b32 %p1, %r3, 0; and.pred %p2, %p0, %p1;
             @%p2 st.global.b32 [%rd1], %r2; ret; }}"
        )
    }

    /// The bits by which the first load is narrowed.
    fn idle(text: &str) -> Option<ThreadBits> {
        rewrite(text).unwrap().split_once("%wg_bits, %wg_bits, ")?.1.split_once(';')?.0.parse().ok()
    }

    #[test]
    fn replicas_whose_values_go_nowhere_are_idle() {
        assert_eq!(idle(&kernel(15, "add.s32 %r2, %r2, 1;", 112)), Some(112));
        assert_eq!(idle(&kernel(15, "shfl.sync.bfly.b32 %r2, %r2, 16, 31, -1;", 112)), Some(96));
        assert_eq!(idle(&kernel(15, "shfl.sync.bfly.b32 %r2, %r2, 8, 31, -1;", 112)), Some(112));
    }

    #[test]
    fn a_load_of_other_bytes_or_with_another_use_is_kept() {
        assert_eq!(idle(&kernel(127, "", 112)), None);
        assert_eq!(idle(&kernel(15, "st.global.b32 [%rd0], %r2;", 112)), None);
        assert_eq!(idle(&kernel(15, "bar.sync %r2;", 112)), None);
    }

    #[test]
    fn the_narrowed_load_keeps_its_guard_and_its_line() {
        let text = kernel(15, "", 112);
        let narrowed = rewrite(&text).unwrap();
        assert!(
            narrowed.contains("setp.eq.and.u32 %wg_busy, %wg_bits, 0, %p0; @%wg_busy ld.global.b32 %r2, [%rd1]; }")
        );
        assert_eq!(narrowed.lines().count(), text.lines().count());
    }

    #[test]
    fn only_a_shared_store_that_lanes_repeat_is_relaxed() {
        let is_relaxed = |index| rewrite(&kernel(index, "st.shared.b32 [%r1], %r2;", 0)).unwrap().contains("relaxed");
        assert_eq!([15, 31].map(is_relaxed), [true, false]);
    }
}
