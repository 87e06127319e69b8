//! The form that every routine takes: `target = alpha * source + beta * addend`, for each member of a batch.
//!
//! As in cuBLAS, a term whose factor is zero is not read. All arithmetic is in double precision, and each result is
//! rounded once.

use host::{Handle, Progress};

use super::matrix::Matrix;
use super::memory::{Memory, Operand};
use super::number::{Complex, ONE, ZERO};
use crate::caller::Program;
use crate::process::{self, session};

#[derive(Clone, Copy)]
pub struct Job {
    pub alpha: Scalar,
    pub source: Source,
    pub beta: Scalar,
    /// `None` for the target itself.
    pub addend: Option<Operand>,
    pub target: Batch,
    pub count: u64,
}

#[derive(Clone, Copy)]
pub enum Scalar {
    Known(Complex),
    OnDevice(Operand),
}

#[derive(Clone, Copy)]
pub enum Source {
    Plain(Operand),
    Product(Batch, Batch),
    /// Takes each element into a total that starts at zero.
    Folded(Operand, fn(f64, Complex) -> f64),
}

#[derive(Clone, Copy)]
pub enum Batch {
    /// The first member, and the elements from one to the next.
    Strided(Operand, i64),
    /// The operand's pointer is that of an array of the members' pointers.
    Listed(Operand),
}

impl From<Operand> for Batch {
    fn from(operand: Operand) -> Self {
        Self::Strided(operand, 0)
    }
}

impl Batch {
    fn form(&self) -> &Operand {
        let (Self::Strided(form, _) | Self::Listed(form)) = self;
        form
    }

    fn member(&self, index: u64, memory: &Memory) -> Option<Operand> {
        Some(match *self {
            Self::Strided(first, stride) => {
                let offset = stride.saturating_mul(index as i64).saturating_mul(first.number.size() as i64);
                Operand { offset: offset as u64, ..first }
            }
            Self::Listed(form) => Operand { pointer: memory.pointer(form.pointer, index)?, ..form },
        })
    }
}

impl Scalar {
    fn load(&self, memory: &Memory) -> Option<Matrix> {
        match self {
            Self::Known(value) => Some(Matrix::scalar(*value)),
            Self::OnDevice(operand) => memory.load(operand),
        }
    }
}

impl Job {
    /// `target = source`.
    pub fn assign(target: impl Into<Batch>, source: Source) -> Self {
        let (alpha, beta) = (Scalar::Known(ONE), Scalar::Known(ZERO));
        Self { alpha, source, beta, addend: None, target: target.into(), count: 1 }
    }

    /// Returns whether it was done in full. It stops at the first operand that is out of its object.
    pub fn run(&self, stream: Handle) -> bool {
        if self.count == 0 || self.target.form().stored.contains(&0) {
            return true;
        }
        let memory = Memory::new(stream);
        let scalars = self.alpha.load(&memory).zip(self.beta.load(&memory));
        let mut is_whole = scalars.is_some();
        for index in 0..self.count {
            let Some(target) = self.target.member(index, &memory) else {
                is_whole = false;
                break;
            };
            let result = || self.result(scalars.as_ref()?, &target, index, &memory);
            is_whole = is_whole && memory.store(&target, result).is_some();
            if !is_whole {
                memory.abandon(&target);
                if let Batch::Strided(..) = self.target {
                    break;
                }
            }
        }
        if process::is_reporting() {
            let mut session = session();
            session.count_launch();
            session.collect(Progress::Running, &Program);
        }
        is_whole
    }

    fn result(
        &self,
        (alpha, beta): &(Matrix, Matrix),
        target: &Operand,
        index: u64,
        memory: &Memory,
    ) -> Option<Matrix> {
        let mut terms = Vec::new();
        if !alpha.is(ZERO) {
            let load = |batch: &Batch| memory.load(&batch.member(index, memory)?);
            let source = match &self.source {
                Source::Plain(operand) => memory.load(operand)?,
                Source::Product(left, right) => load(left)?.product(&load(right)?),
                Source::Folded(operand, step) => memory.load(operand)?.fold(*step),
            };
            terms.push((alpha, source));
        }
        if !beta.is(ZERO) {
            terms.push((beta, memory.load(self.addend.as_ref().unwrap_or(target))?));
        }
        Some(Matrix::sum(target.shape(), terms))
    }
}
