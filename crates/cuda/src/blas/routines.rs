//! Reads each routine's arguments, in the order of `cublas_api.h`, into a job.

use std::sync::Arc;

use super::handle::{self, Settings};
use super::job::{Batch, Job, Scalar, Source};
use super::memory::Operand;
use super::number::{Complex, Number, ONE};
use super::{Arguments, Refusal, Result};
use crate::abi::{In, Layer, fetch, id, is_readable};
use crate::driver::{self, Operation};
use crate::{caller, process};

/// `name` lacks `cublas`.
pub fn serve(name: &str, arguments: &mut Arguments) -> Result {
    let (number, routine) = find(name, arguments.is_v2).ok_or(Refusal::Gap(""))?;
    routine(Reader { settings: handle::settings(arguments.word())?, arguments, number })
}

type Routine = fn(Reader) -> Result;

/// The routine, and the type that its name gives.
fn find(name: &str, is_v2: bool) -> Option<(Number, Routine)> {
    let (letter, rest) = name.split_at_checked(1)?;
    let (letter, rest) = match (letter, rest) {
        ("G", _) => ("S", name),
        ("S", "cnrm2" | "casum") => ("C", &rest[1..]),
        ("D", "znrm2" | "zasum") => ("Z", &rest[1..]),
        parts => parts,
    };
    let number = Number::of_letter(letter)?;
    let (_, has_legacy_form, routine) = ROUTINES.iter().find(|(names, ..)| names.contains(&rest))?;
    (is_v2 || !has_legacy_form || number == Number::F16).then_some((number, *routine))
}

/// The names without their type's letter, and whether the legacy API has the same name without `_v2`.
pub(super) const ROUTINES: &[(&[&str], bool, Routine)] = &[
    (&["gemm"], true, |own| own.gemm(Batching::None, Types::Named)),
    (&["gemm3m"], false, |own| own.gemm(Batching::None, Types::Named)),
    (&["gemmBatched", "gemm3mBatched"], false, |own| own.gemm(Batching::Listed, Types::Named)),
    (&["gemmStridedBatched", "gemm3mStridedBatched"], false, |own| own.gemm(Batching::Strided, Types::Named)),
    (&["gemmEx", "gemm3mEx"], false, |own| own.gemm(Batching::None, Types::OfMatrices)),
    (&["GemmEx"], false, |own| own.gemm(Batching::None, Types::OfAll)),
    (&["GemmBatchedEx"], false, |own| own.gemm(Batching::Listed, Types::OfAll)),
    (&["GemmStridedBatchedEx"], false, |own| own.gemm(Batching::Strided, Types::OfAll)),
    (&["geam"], false, |own| own.geam()),
    (&["gemv"], true, |own| own.gemv()),
    (&["ger", "geru"], true, |own| own.ger(false)),
    (&["gerc"], true, |own| own.ger(true)),
    (&["dot", "dotu"], true, |own| own.dot(false)),
    (&["dotc"], true, |own| own.dot(true)),
    (&["axpy"], true, |own| own.axpy()),
    (&["copy"], true, |own| own.copy()),
    (&["scal"], true, |own| own.scal(|number| number)),
    (&["sscal", "dscal"], true, |own| own.scal(Number::part)),
    (&["nrm2"], true, |own| own.fold(|norm, [real, imaginary]| norm.hypot(real.hypot(imaginary)))),
    (&["asum"], true, |own| own.fold(|sum, [real, imaginary]| sum + real.abs() + imaginary.abs())),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Batching {
    None,
    Strided,
    Listed,
}

/// Which types are arguments, and do not come from the routine's name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Types {
    Named,
    OfMatrices,
    OfAll,
}

/// `cublasOperation_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    None,
    Transpose,
    Adjoint,
}

pub(super) struct Reader<'a> {
    arguments: &'a mut Arguments,
    settings: Settings,
    number: Number,
}

impl Reader<'_> {
    fn gemm(mut self, batching: Batching, types: Types) -> Result {
        let (turn_a, turn_b) = (self.turn()?, self.turn()?);
        let (m, n, k) = (self.arguments.size("m")?, self.arguments.size("n")?, self.arguments.size("k")?);
        let batch = |own: &mut Self, leading, shape, turn| -> Result<(Batch, Number)> {
            let first = own.matrix(leading, shape, turn, types)?;
            let batch = match batching {
                Batching::None => first.into(),
                Batching::Strided => Batch::Strided(first, own.arguments.word() as i64),
                Batching::Listed => Batch::Listed(first),
            };
            Ok((batch, first.number))
        };
        let alpha = self.arguments.word();
        let ((a, _), (b, _)) = (batch(&mut self, "lda", [m, k], turn_a)?, batch(&mut self, "ldb", [k, n], turn_b)?);
        let (beta, (c, result)) = (self.arguments.word(), batch(&mut self, "ldc", [m, n], Turn::None)?);
        let count = if batching == Batching::None { 1 } else { self.arguments.size("batchCount")? };
        if types == Types::OfAll {
            self.number = Number::of_scalars(self.arguments.enumerator(), result)?;
        }
        let (alpha, beta) = (self.scalar_at("alpha", alpha)?, self.scalar_at("beta", beta)?);
        self.submit(Job { alpha, beta, count, ..Job::assign(c, Source::Product(a, b)) })
    }

    fn geam(mut self) -> Result {
        let (turn_a, turn_b) = (self.turn()?, self.turn()?);
        let shape = [self.arguments.size("m")?, self.arguments.size("n")?];
        let (alpha, a) = (self.scalar("alpha")?, self.matrix("lda", shape, turn_a, Types::Named)?);
        let (beta, b) = (self.scalar("beta")?, self.matrix("ldb", shape, turn_b, Types::Named)?);
        let c = self.matrix("ldc", shape, Turn::None, Types::Named)?;
        self.submit(Job { alpha, beta, addend: Some(b), ..Job::assign(c, Source::Plain(a)) })
    }

    fn gemv(mut self) -> Result {
        let (turn, m, n) = (self.turn()?, self.arguments.size("m")?, self.arguments.size("n")?);
        let [rows, columns] = if turn == Turn::None { [m, n] } else { [n, m] };
        let (alpha, a) = (self.scalar("alpha")?, self.matrix("lda", [rows, columns], turn, Types::Named)?);
        let (x, beta, y) = (self.vector(columns), self.scalar("beta")?, self.vector(rows));
        if x.leading == 0 || y.leading == 0 {
            return Err(Refusal::InvalidValue("`incx` and `incy` must not be zero".into()));
        }
        let count = u64::from(columns != 0);
        self.submit(Job { alpha, beta, count, ..Job::assign(y, Source::Product(a.into(), x.into())) })
    }

    fn ger(mut self, is_conjugated: bool) -> Result {
        let (m, n, alpha) = (self.arguments.size("m")?, self.arguments.size("n")?, self.scalar("alpha")?);
        let (x, y) = (self.vector(m), Operand { is_conjugated, ..self.vector(n).transposed() });
        let a = self.matrix("lda", [m, n], Turn::None, Types::Named)?;
        self.submit(Job { alpha, beta: Scalar::Known(ONE), ..Job::assign(a, Source::Product(x.into(), y.into())) })
    }

    fn axpy(mut self) -> Result {
        let (n, alpha) = (self.length(), self.scalar("alpha")?);
        let (x, y) = (self.vector(n), self.vector(n));
        self.submit(Job { alpha, beta: Scalar::Known(ONE), ..Job::assign(y, Source::Plain(x)) })
    }

    fn copy(mut self) -> Result {
        let n = self.length();
        let (x, y) = (self.vector(n), self.vector(n));
        self.submit(Job::assign(y, Source::Plain(x)))
    }

    fn scal(mut self, of_alpha: fn(Number) -> Number) -> Result {
        let (n, alpha) = (self.length(), self.arguments.word());
        let x = self.ascending_vector(n);
        self.number = of_alpha(self.number);
        self.submit(Job { alpha: self.scalar_at("alpha", alpha)?, ..Job::assign(x, Source::Plain(x)) })
    }

    fn dot(mut self, is_conjugated: bool) -> Result {
        let n = self.length();
        let (x, y) = (Operand { is_conjugated, ..self.vector(n).transposed() }, self.vector(n));
        self.reduce(Source::Product(x.into(), y.into()))
    }

    fn fold(mut self, step: fn(f64, Complex) -> f64) -> Result {
        let n = self.length();
        let x = self.ascending_vector(n);
        self.number = self.number.part();
        self.reduce(Source::Folded(x, step))
    }

    /// A result for the host goes through device memory, as on hardware, so it is checked like any other copy.
    fn reduce(self, source: Source) -> Result {
        let (result, size, stream) = (self.arguments.word(), self.number.size() as u64, self.settings.stream);
        if self.settings.scalars_on_device {
            return self.submit(Job::assign(Operand::scalar(self.number, result), source));
        }
        on_host("result", result)?;
        Layer::Backend.cuStreamSynchronize(stream)?;
        let cell = fetch(|cell| Layer::Backend.cuMemAlloc_v2(cell, size))?;
        let done = self.submit(Job::assign(Operand::scalar(self.number, cell), source));
        let copied = Layer::Checked.cuMemcpyDtoHAsync_v2(result, cell, size, stream);
        let waited = Layer::Checked.cuStreamSynchronize(stream);
        done.and(copied.and(waited).and(Layer::Backend.cuMemFree_v2(cell)).map_err(Refusal::from))
    }

    /// As on hardware, the call succeeds even if an operand is out of bounds. That is a finding, if it is checked.
    fn submit(&self, job: Job) -> Result {
        let stream = self.settings.stream;
        let node = || Ok(Operation::Library(Arc::new(move |stream| _ = job.run(stream))));
        let mut is_captured = false;
        caller::within(id::cuLaunchKernel, || driver::defer(stream, node).map(|deferred| is_captured = deferred))?;
        if is_captured || job.run(stream) || process::is_checking() { Ok(()) } else { Err(Refusal::Driver) }
    }

    fn turn(&mut self) -> Result<Turn> {
        let code = self.arguments.enumerator();
        let turn = [Turn::None, Turn::Transpose, Turn::Adjoint].get(code as usize).copied();
        turn.ok_or_else(|| Refusal::InvalidValue(format!("{code} is no `cublasOperation_t`")))
    }

    /// A pointer, perhaps a type, and the leading dimension of this `name`. The matrix has `shape` once it is turned.
    fn matrix(&mut self, name: &str, shape: [u64; 2], turn: Turn, types: Types) -> Result<Operand> {
        let pointer = self.arguments.word();
        let number =
            if types == Types::Named { self.number } else { Number::of_data_type(self.arguments.enumerator())? };
        let (leading, is_transposed, is_conjugated) =
            (self.arguments.size(name)?, turn != Turn::None, turn == Turn::Adjoint);
        let stored = if is_transposed { [shape[1], shape[0]] } else { shape };
        if leading < stored[0] && stored[1] != 0 && pointer != 0 {
            let reason = format!("`{name}` is {leading}, but its matrix lies in columns of {} elements", stored[0]);
            return Err(Refusal::InvalidValue(reason));
        }
        Ok(Operand { stored, leading, is_transposed, is_conjugated, ..Operand::scalar(number, pointer) })
    }

    /// The vector routines take a negative length as none.
    fn length(&mut self) -> u64 {
        self.arguments.integer().max(0) as u64
    }

    /// A pointer and an increment, as one column.
    fn vector(&mut self, length: u64) -> Operand {
        let (first, step) = (Operand::scalar(self.number, self.arguments.word()), self.arguments.integer());
        match step {
            1 => Operand { stored: [length, 1], leading: length.max(1), ..first },
            _ => Operand {
                stored: [1, length],
                leading: step.unsigned_abs(),
                is_reversed: step < 0,
                ..first.transposed()
            },
        }
    }

    /// Routines with one vector take it as empty unless its increment is positive.
    fn ascending_vector(&mut self, length: u64) -> Operand {
        let vector = self.vector(length);
        if vector.is_reversed || vector.leading == 0 { Operand { stored: [1, 0], ..vector } } else { vector }
    }

    fn scalar(&mut self, name: &str) -> Result<Scalar> {
        let pointer = self.arguments.word();
        self.scalar_at(name, pointer)
    }

    fn scalar_at(&self, name: &str, pointer: u64) -> Result<Scalar> {
        if self.settings.scalars_on_device {
            return Ok(Scalar::OnDevice(Operand::scalar(self.number, pointer)));
        }
        on_host(name, pointer)?;
        Ok(Scalar::Known(self.number.read(&In::from_word(pointer).to_vec(self.number.size())?)))
    }
}

fn on_host(name: &str, pointer: u64) -> Result {
    let reason = || format!("the pointer mode is CUBLAS_POINTER_MODE_HOST, but `{name}` is not in the host's memory");
    if is_readable(pointer) { Ok(()) } else { Err(Refusal::InvalidValue(reason())) }
}
