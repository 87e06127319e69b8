//! A kernel's addresses as formulas in the thread's index and the launch's numbers, where they are that simple.
//! Arithmetic is taken not to wrap.

use origin::Plan;
use ptx::{Body, InstId, Instruction, Opcode, Operand, RegId, Space};

use crate::race::{Atom, Formula};

const MOST_TERMS: usize = 24;
const DEEPEST_NEST: u32 = 4;

pub struct Formulas {
    /// By register: the result of each instruction that sets it.
    results: Vec<Vec<Option<Formula>>>,
    is_changing: Vec<bool>,
}

impl Formulas {
    pub fn new(body: &Body, plan: &Plan) -> Formulas {
        let writes = body.write_counts();
        let is_changing = writes.iter().map(|&count| count > 1).collect();
        let mut formulas = Formulas { results: vec![Vec::new(); writes.len()], is_changing };
        for (at, instruction) in body.numbered() {
            for (index, destination) in instruction.destination().into_iter().flat_map(Operand::elements).enumerate() {
                let result = destination.reg().and_then(|_| formulas.result(plan, at, instruction, index));
                destination.for_each_reg(&mut |reg| formulas.results[reg.index()].push(result.clone()));
            }
        }
        formulas
    }

    /// Variables count as lying at 0.
    pub fn address(&self, operand: &Operand) -> Option<Formula> {
        self.settled(&self.operand(operand)?, DEEPEST_NEST)
    }

    fn operand(&self, operand: &Operand) -> Option<Formula> {
        match operand {
            Operand::Reg(reg) if self.is_changing[reg.index()] => Some(atom(Atom::Changing(reg.0))),
            Operand::Reg(reg) => self.results[reg.index()].first()?.clone(),
            Operand::Int(value) | Operand::Symbol(_, value) => Some(constant(*value)),
            Operand::Address(base, offset) => sum(self.operand(base)?, &constant(*offset)),
            Operand::Special(name) => {
                let (name, axis) = name.split_once('.')?;
                let axis = ["x", "y", "z"].iter().position(|&own| own == axis)?;
                let kinds = [
                    ("%tid", Atom::Index(axis)),
                    ("%ctaid", Atom::Index(3 + axis)),
                    ("%ntid", Atom::Extent(axis)),
                    ("%nctaid", Atom::Extent(3 + axis)),
                ];
                kinds.into_iter().find(|(own, _)| *own == name).map(|(_, own)| atom(own))
            }
            _ => None,
        }
    }

    /// `element` counts through a vector of results.
    fn result(&self, plan: &Plan, at: InstId, instruction: &Instruction, element: usize) -> Option<Formula> {
        use Opcode::{Add, Cvt, Cvta, Ld, Mad, Mov, Mul, Shl, Sub};
        let mnemonic = &instruction.mnemonic;
        let is_integer =
            mnemonic.types.iter().all(|ty| ty.is_integer()) && mnemonic.which(&["hi", "sat", "cc"]).is_none();
        let bytes = mnemonic.ty().filter(|_| is_integer)?.size() as usize;
        let of = |operand| self.operand(operand);
        match (mnemonic.opcode, instruction.sources()) {
            (Ld, _) if mnemonic.space() == Space::Param => {
                Some(atom(Atom::Argument { offset: plan.argument_offset(at)? + element * bytes, bytes }))
            }
            _ if bytes < 4 || instruction.destination()?.reg().is_none() => None,
            (Cvt, _) if mnemonic.types.iter().any(|ty| ty.size() < 4) => None,
            (Mov | Cvt | Cvta, [a]) => of(a),
            (Add, [a, b]) => sum(of(a)?, &of(b)?),
            (Sub, [a, b]) => sum(of(a)?, &product(&of(b)?, &constant(-1))?),
            (Mul, [a, b]) => product(&of(a)?, &of(b)?),
            (Mad, [a, b, c]) => sum(product(&of(a)?, &of(b)?)?, &of(c)?),
            (Shl, [a, Operand::Int(count @ 0..32)]) => product(&of(a)?, &constant(1 << count)),
            _ => None,
        }
    }

    /// Replaces each changing register by what it is on any turn of its loops.
    fn settled(&self, formula: &Formula, depth: u32) -> Option<Formula> {
        formula.iter().try_fold(Formula::new(), |all, (atoms, &factor)| {
            let term = atoms.iter().try_fold(constant(factor), |term, &own| match own {
                Atom::Changing(reg) => {
                    product(&term, &self.settled(&self.counter(RegId(reg))?, depth.checked_sub(1)?)?)
                }
                _ => product(&term, &atom(own)),
            })?;
            sum(all, &term)
        })
    }

    /// For a register that starts with one value and is otherwise only added to.
    fn counter(&self, reg: RegId) -> Option<Formula> {
        let (mut start, mut steps) = (None, Formula::new());
        for (index, result) in (0..).zip(&self.results[reg.index()]) {
            let mut result = result.clone()?;
            match result.remove(&vec![Atom::Changing(reg.0)]) {
                Some(1) if index < 16 => {
                    steps = sum(steps, &product(&result, &atom(Atom::Turns(reg.0 << 4 | index)))?)?
                }
                None if *start.get_or_insert(result.clone()) == result => {}
                _ => return None,
            }
        }
        sum(start?, &steps)
    }
}

fn atom(atom: Atom) -> Formula {
    Formula::from([(vec![atom], 1)])
}

fn constant(value: i64) -> Formula {
    Formula::from([(Vec::new(), value)])
}

fn sum(mut a: Formula, b: &Formula) -> Option<Formula> {
    for (atoms, &factor) in b {
        let own = a.entry(atoms.clone()).or_default();
        *own = own.checked_add(factor)?;
    }
    a.retain(|_, factor| *factor != 0);
    (a.len() <= MOST_TERMS && a.keys().all(|atoms| atoms.len() <= MOST_TERMS)).then_some(a)
}

fn product(a: &Formula, b: &Formula) -> Option<Formula> {
    a.iter().flat_map(|a| b.iter().map(move |b| (a, b))).try_fold(Formula::new(), |all, (a, b)| {
        let mut atoms = [a.0.as_slice(), b.0].concat();
        atoms.sort();
        sum(all, &Formula::from([(atoms, a.1.checked_mul(*b.1)?)]))
    })
}
