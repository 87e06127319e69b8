//! Which products `ptxas` fuses into sums. The ISA allows it where neither instruction names a rounding mode, and
//! programs come to rely on it: `a - floor(a / b) * b` has the wrong sign for some `a` unless it is rounded only once.
//!
//! The rule is what results on an H100 show. A product is fused if only such sums in its own basic block read it,
//! perhaps through a `neg` that is not on `bf16`. A sum of two products takes the one with fewer readers, or else the first; the other one is
//! then not fused anywhere.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::cfg::Cfg;
use crate::derived::results;
use crate::{Body, InstId, Instruction, Opcode, Operand, RegId, Type};

#[derive(Default)]
pub struct Contractions {
    /// By the `add` or `sub`.
    pub sums: FxHashMap<InstId, Fusion>,
    /// The products and negations whose results are no longer read.
    pub absorbed: FxHashSet<InstId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fusion {
    pub product: InstId,
    /// Which source of the sum the product is.
    pub side: usize,
    /// By a `neg` on the way.
    pub is_negated: bool,
}

/// A product that may be fused.
struct Candidate {
    sums: Vec<(InstId, Fusion)>,
    absorbed: Vec<InstId>,
}

impl Contractions {
    pub fn of(body: &Body, cfg: &Cfg) -> Contractions {
        let mut found = Contractions::default();
        if !body.instructions.iter().any(|own| own.opcode() == Opcode::Mul && is_free(own)) {
            return found;
        }
        let (writes, mut readers) = (body.write_counts(), FxHashMap::<RegId, Vec<InstId>>::default());
        for (at, instruction) in body.numbered() {
            instruction
                .sources()
                .iter()
                .for_each(|own| own.for_each_reg(&mut |reg| readers.entry(reg).or_default().push(at)));
        }
        // Only then are all that read the register known to read this result.
        let readers_of = |at: InstId| {
            let reg = body.instruction(at).destination()?.reg()?;
            let is_private = writes[reg.index()] == 1 && body.in_register.iter().all(|&(_, own)| own != reg);
            readers.get(&reg).filter(|_| is_private).map(|all| (reg, all.as_slice()))
        };
        let places =
            cfg.blocks.iter().flat_map(|block| block.instructions.clone().map(|at| (at, block.instructions.end)));
        let mut candidates: Vec<Candidate> =
            places.filter_map(|(at, end)| Candidate::of(body, InstId(at as u32), end, &readers_of)).collect();
        candidates.sort_by_key(|candidate| (candidate.sums.len(), candidate.sums[0].1.side));
        for candidate in candidates {
            if candidate.sums.iter().all(|(sum, _)| !found.sums.contains_key(sum)) {
                found.sums.extend(candidate.sums);
                found.absorbed.extend(candidate.absorbed);
            }
        }
        found
    }
}

impl Candidate {
    /// The basic block stops before `end`.
    fn of<'a>(
        body: &Body,
        product: InstId,
        end: usize,
        readers_of: &impl Fn(InstId) -> Option<(RegId, &'a [InstId])>,
    ) -> Option<Candidate> {
        let own = body.instruction(product);
        if own.opcode() != Opcode::Mul || !is_free(own) || own.mnemonic.has("sat") {
            return None;
        }
        let (mut found, mut pending) = (Candidate { sums: Vec::new(), absorbed: Vec::new() }, vec![(product, false)]);
        while let Some((from, is_negated)) = pending.pop() {
            let (reg, readers) = readers_of(from)?;
            found.absorbed.push(from);
            for &at in readers {
                let reader = body.instruction(at);
                let is_alike = reader.mnemonic.types == own.mnemonic.types
                    && reader.mnemonic.has("ftz") == own.mnemonic.has("ftz");
                if at <= from || at.index() >= end || !is_alike || !is_free(reader) {
                    return None;
                }
                match (reader.opcode(), reader.sources()) {
                    (Opcode::Neg, [_]) if !matches!(own.mnemonic.ty(), Some(Type::Bf16 | Type::Bf16x2)) => {
                        pending.push((at, !is_negated))
                    }
                    (Opcode::Add | Opcode::Sub, [a, b]) if a != b => {
                        found
                            .sums
                            .push((at, Fusion { product, side: usize::from(*a != Operand::Reg(reg)), is_negated }));
                    }
                    _ => return None,
                }
            }
        }
        found.sums.sort_by_key(|&(sum, _)| sum);
        let between = &body.instructions[product.index()..found.sums.last()?.0.index()];
        let is_factor = |reg| own.sources().contains(&Operand::Reg(reg));
        let is_apart = found.sums.windows(2).all(|pair| pair[0].0 != pair[1].0);
        (is_apart && !between.iter().flat_map(results).any(is_factor)).then_some(found)
    }
}

/// Whether it works on floats, always runs, and leaves its rounding open.
fn is_free(instruction: &Instruction) -> bool {
    let mnemonic = &instruction.mnemonic;
    matches!(mnemonic.types[..], [ty] if ty.is_float())
        && instruction.guard.is_none()
        && mnemonic.modifiers.iter().all(|modifier| matches!(&**modifier, "ftz" | "sat"))
}
