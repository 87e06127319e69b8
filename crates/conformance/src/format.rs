//! Floating-point formats, and the values of each that are worth trying.

use crate::values::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    exponent: u32,
    pub fraction: u32,
}

/// The powers of two at which some conversion underflows, overflows or stops being exact.
const LANDMARKS: [i64; 24] =
    [-149, -133, -126, -64, -24, -16, -14, -9, -6, -1, 0, 3, 7, 8, 11, 15, 16, 23, 31, 32, 52, 63, 64, 127];

impl Format {
    pub const E4M3: Format = Format { exponent: 4, fraction: 3 };
    pub const E5M2: Format = Format { exponent: 5, fraction: 2 };
    pub const F16: Format = Format { exponent: 5, fraction: 10 };
    pub const BF16: Format = Format { exponent: 8, fraction: 7 };
    pub const F32: Format = Format { exponent: 8, fraction: 23 };
    pub const F64: Format = Format { exponent: 11, fraction: 52 };

    pub fn named(name: &str) -> Option<Format> {
        Some(match name {
            "e4m3" => Format::E4M3,
            "e5m2" => Format::E5M2,
            "f16" => Format::F16,
            "bf16" => Format::BF16,
            "f32" | "tf32" => Format::F32,
            "f64" => Format::F64,
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent + self.fraction
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// `e4m3` has none, and this is an ordinary number there.
    pub fn infinity(self) -> u64 {
        self.sign() - (1 << self.fraction)
    }

    fn bias(self) -> i64 {
        (1 << (self.exponent - 1)) - 1
    }

    /// The power of two that is nearest to this one.
    fn power(self, exponent: i64) -> u64 {
        ((exponent + self.bias()).clamp(0, 2 * self.bias()) as u64) << self.fraction
    }

    /// Cuts a number of ordinary size to fit.
    pub fn encode(self, value: f64) -> u64 {
        let bits = value.to_bits();
        let exponent = (bits >> 52 & 0x7FF) as i64 - 1023;
        let fraction = (bits & ((1 << 52) - 1)) >> (52 - self.fraction);
        if exponent <= -self.bias() { 0 } else { ((bits >> 63) * self.sign()) | self.power(exponent) | fraction }
    }

    pub fn decode(self, bits: u64) -> f64 {
        let code = bits & (self.sign() - 1);
        let exponent = (code >> self.fraction).max(1);
        let significand = (code - ((exponent - 1) << self.fraction)) as f64 / (1u64 << self.fraction) as f64;
        let magnitude = match code.cmp(&self.infinity()) {
            std::cmp::Ordering::Less => significand * 2f64.powi((exponent as i64 - self.bias()) as i32),
            std::cmp::Ordering::Equal => f64::INFINITY,
            std::cmp::Ordering::Greater => f64::NAN,
        };
        if bits & self.sign() == 0 { magnitude } else { -magnitude }
    }

    pub fn edges(self) -> [u64; 32] {
        let (sign, infinity, one, least) = (self.sign(), self.infinity(), self.power(0), 1 << self.fraction);
        let (quiet, half_ulp) = (infinity | least >> 1, self.power(-1 - i64::from(self.fraction)));
        let [half, three_halves, minus_five_halves, three, pi] =
            [0.5, 1.5, -2.5, 3.0, std::f64::consts::PI].map(|value| self.encode(value));
        #[rustfmt::skip]
        let all = [
            0, sign, 1, sign | 1, least - 1, sign | (least - 1), least, sign | least, least + 1,
            half_ulp, half, one - 1, one, sign | one, one + 1, sign | (one - 2), three_halves, minus_five_halves, three,
            pi, self.power(self.fraction.into()) - 1, self.power(self.bias() - 1) + 1, infinity - 1, sign | (infinity - 1),
            infinity, sign | infinity,
            // In 16 bits, the last NaN is the one with which a tensor copy fills what is out of bounds.
            quiet, sign | quiet | 0x2_4680_1357_9BDF & (least - 1), infinity | 1, sign | infinity | least >> 2, sign - 1,
            (sign - 1) & !8,
        ];
        all
    }

    /// Often next to a landmark, and often at or next to a tie of some narrower format.
    pub fn draw(self, dice: &mut Dice) -> u64 {
        let exponent = match dice.below(8) {
            0 => return dice.bits(self.bits()),
            1 => dice.pick(&[-self.bias(), 1 - self.bias(), -self.bias() / 2, self.bias() / 2, self.bias()]),
            2..=4 => dice.pick(&LANDMARKS) + dice.below(4) as i64 - 2,
            _ => dice.below(12) as i64 - 4,
        };
        let kept = dice.pick(&[2, 3, 7, 10, 23, exponent.max(0) as u32, exponent.max(0) as u32]);
        let fraction = match dice.below(8) {
            0 => dice.pick(&[0, (1 << self.fraction) - 1]),
            1..=3 => dice.near_tie(self.fraction, kept),
            _ => dice.bits(self.fraction),
        };
        (dice.bits(1) * self.sign()) | self.power(exponent) | fraction
    }
}
