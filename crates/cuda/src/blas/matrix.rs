//! Matrices on the host, and their arithmetic. Each element carries whether it is defined.

use std::num::NonZero;

use super::number::{Complex, ONE, ZERO, scale};

/// A smaller product is not worth another thread.
const MULTIPLICATIONS_PER_THREAD: usize = 1 << 23;

#[derive(Default)]
pub struct Matrix {
    /// Rows and columns, and the steps from one to the next.
    pub shape: [usize; 2],
    pub steps: [usize; 2],
    pub real: Vec<f64>,
    /// Empty if all are zero.
    pub imaginary: Vec<f64>,
    /// What each element holds, as in [`cpu::Device::read_states`]. Empty if all are defined.
    pub states: Vec<u8>,
    /// Where one of the undefined elements came from.
    pub origin: Option<u64>,
}

impl Matrix {
    pub fn zeros(shape: [usize; 2]) -> Self {
        Self { shape, steps: [1, shape[0]], real: vec![0.0; shape[0] * shape[1]], ..Self::default() }
    }

    pub fn scalar([real, imaginary]: Complex) -> Self {
        Self { real: vec![real], imaginary: vec![imaginary], ..Self::zeros([1, 1]) }
    }

    pub fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], steps: [self.steps[1], self.steps[0]], ..self }
    }

    pub fn value(&self, place: [usize; 2]) -> Complex {
        let index = self.index(place);
        [self.real[index], self.imaginary.get(index).copied().unwrap_or_default()]
    }

    pub fn state(&self, place: [usize; 2]) -> u8 {
        self.states.get(self.index(place)).copied().unwrap_or(cpu::DEFINED)
    }

    /// Whether it is a scalar that is known to have this value.
    pub fn is(&self, value: Complex) -> bool {
        self.origin.is_none() && self.value([0, 0]) == value
    }

    fn index(&self, [row, column]: [usize; 2]) -> usize {
        row * self.steps[0] + column * self.steps[1]
    }

    /// Column by column.
    fn places(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let [rows, columns] = self.shape;
        (0..columns).flat_map(move |column| (0..rows).map(move |row| [row, column]))
    }

    /// The sum of these matrices, each times a scalar.
    pub fn sum(shape: [usize; 2], mut terms: Vec<(&Self, Self)>) -> Self {
        // Elements that are only moved stay what they are: never written, say.
        if let [(factor, _)] = terms[..]
            && factor.is(ONE)
        {
            return terms.remove(0).1;
        }
        let mut sum = Self::zeros(shape);
        let is_complex = terms.iter().any(|(_, term)| !term.imaginary.is_empty());
        sum.imaginary.resize(if is_complex { sum.real.len() } else { 0 }, 0.0);
        for (factor, term) in &terms {
            let factor = factor.value([0, 0]);
            for (index, place) in term.places().enumerate() {
                let [real, imaginary] = scale(factor, term.value(place));
                sum.real[index] += real;
                if is_complex {
                    sum.imaginary[index] += imaginary;
                }
            }
        }
        let origin = terms.iter().find_map(|(factor, term)| factor.origin.or(term.origin));
        sum.undefined_where(origin, |place| {
            terms.iter().any(|(factor, term)| factor.origin.is_some() || term.state(place) != cpu::DEFINED)
        })
    }

    /// An undefined element spoils its row of the product, or as the right factor's its column.
    pub fn product(&self, right: &Self) -> Self {
        let mut product = Self::zeros([self.shape[0], right.shape[1]]);
        let is_complex = !self.imaginary.is_empty() || !right.imaginary.is_empty();
        product.imaginary.resize(if is_complex { product.real.len() } else { 0 }, 0.0);
        multiply_add(&mut product.real, 1.0, (self, &self.real), (right, &right.real));
        multiply_add(&mut product.real, -1.0, (self, &self.imaginary), (right, &right.imaginary));
        multiply_add(&mut product.imaginary, 1.0, (self, &self.real), (right, &right.imaginary));
        multiply_add(&mut product.imaginary, 1.0, (self, &self.imaginary), (right, &right.real));
        let (rows, columns) = (self.spoilt(0), right.spoilt(1));
        product.undefined_where(self.origin.or(right.origin), |[row, column]| rows[row] || columns[column])
    }

    /// Folds all the elements into one real number.
    pub fn fold(&self, step: fn(f64, Complex) -> f64) -> Self {
        let total = self.places().map(|place| self.value(place)).fold(ZERO[0], step);
        Self::scalar([total, 0.0]).undefined_where(self.origin, |_| true)
    }

    /// Whether each row, or each column, has an undefined element.
    fn spoilt(&self, axis: usize) -> Vec<bool> {
        let mut spoilt = vec![false; self.shape[axis]];
        if self.origin.is_some() {
            self.places().for_each(|place| spoilt[place[axis]] |= self.state(place) != cpu::DEFINED);
        }
        spoilt
    }

    /// For a matrix that lies column by column.
    fn undefined_where(self, origin: Option<u64>, is_undefined: impl Fn([usize; 2]) -> bool) -> Self {
        let state = |place| if is_undefined(place) { cpu::COMPUTED } else { cpu::DEFINED };
        Self { states: origin.map(|_| self.places().map(state).collect()).unwrap_or_default(), origin, ..self }
    }
}

/// Adds `sign` times a product to `sum`. Each factor is one of a matrix's two parts.
fn multiply_add(sum: &mut [f64], sign: f64, (left, a): (&Matrix, &[f64]), (right, b): (&Matrix, &[f64])) {
    let ([rows, depth], columns) = (left.shape, right.shape[1]);
    if a.is_empty() || b.is_empty() {
        return;
    }
    assert!(right.shape[0] == depth && a.len() == rows * depth && b.len() == depth * columns);
    let [[a_down, a_across], [b_down, b_across]] = [left, right].map(|own| own.steps.map(|step| step as isize));
    let add_columns = |first: usize, sum: &mut [f64]| {
        let (count, b) = (sum.len() / rows, &b[first * right.steps[1]..]);
        let (a, b, sum, pitch) = (a.as_ptr(), b.as_ptr(), sum.as_mut_ptr(), rows as isize);
        // SAFETY: both factors are dense and of the sizes just checked, and `sum` holds `count` whole columns.
        unsafe {
            matrixmultiply::dgemm(
                rows, depth, count, sign, a, a_down, a_across, b, b_down, b_across, 1.0, sum, 1, pitch,
            )
        };
    };
    let worth = sum.len().saturating_mul(depth) / MULTIPLICATIONS_PER_THREAD;
    if worth < 2 {
        return add_columns(0, sum);
    }
    let share = columns.div_ceil(worth.min(std::thread::available_parallelism().map_or(1, NonZero::get)));
    std::thread::scope(|scope| {
        for (index, part) in sum.chunks_mut(share * rows).enumerate() {
            scope.spawn(move || add_columns(index * share, part));
        }
    });
}
