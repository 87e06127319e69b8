//! Video instructions. Each is tried without selectors on its sources, and with some drawn at random, of which there
//! are too many to try all.

use crate::form::{Form, expand};
use crate::values::Dice;

const TYPE: &str = ".(u32/s32)";
const TEST: &str = ".(eq/ne/lt/le/gt/ge)";

pub fn scalar() -> Vec<Form> {
    let parts = ["", ".b0", ".b1", ".b2", ".b3", ".h0", ".h1"];
    let operands = "( >0, <0?, <0?/.(add/min/max) >0, <0?, <0?, <0/ >0.(b0/b1/b2/b3/h0/h1), <0?, <0?, <0)";
    let (head, tail) = (format!("vmad{TYPE}{TYPE}{TYPE}"), "(.sat/)(.shr7/.shr15/) >0,");
    let patterns = [
        format!("v(add/sub/absdiff/min/max){TYPE}{TYPE}{TYPE}(.sat/){operands}"),
        format!("v(shl/shr){TYPE}{TYPE}.u32(.sat/).(clamp/wrap){operands}"),
        format!("vset{TYPE}{TYPE}{TEST}{operands}"),
        format!("{head}{tail} ((-<0?, -<0?/<0?, <0?), (-/)<0/(-<0?, <0?/<0?, -<0?), <0)"),
        format!("{head}.po{tail} <0?, <0?, <0"),
    ];
    with_selectors(&patterns, 1, |dice, _| dice.pick(&parts).to_owned())
}

pub fn simd() -> Vec<Form> {
    let mut forms = Vec::new();
    for (count, letter) in [(2, "h"), (4, "b")] {
        let patterns = [
            format!("v(add/sub/avrg/absdiff/min/max){count}{TYPE}{TYPE}{TYPE}(.sat/.add/) >0?, <0?, <0?, <0"),
            format!("vset{count}{TYPE}{TYPE}{TEST}(.add/) >0?, <0?, <0?, <0"),
        ];
        forms.extend(with_selectors(&patterns, 2, |dice, operand| {
            let mask = 1 + dice.below((1 << count) - 1);
            let digits: Vec<usize> = match operand {
                0 => (0..count).rev().filter(|part| mask >> part & 1 != 0).collect(),
                _ => (0..count).map(|_| dice.below(2 * count)).collect(),
            };
            format!(".{letter}{}", digits.iter().map(usize::to_string).collect::<String>())
        }));
    }
    forms
}

/// Each `?` stands for a selector, and `selector` is told which one of the form it makes.
fn with_selectors(patterns: &[String], draws: usize, selector: impl Fn(&mut Dice, usize) -> String) -> Vec<Form> {
    let (mut dice, mut texts) = (Dice(0), Vec::new());
    for text in patterns.iter().flat_map(|pattern| expand(pattern)) {
        let first = texts.len();
        texts.push(text.replace('?', ""));
        while texts.len() <= first + draws {
            let places = 0..text.matches('?').count();
            let drawn = places.fold(text.clone(), |text, place| text.replacen('?', &selector(&mut dice, place), 1));
            if !texts[first..].contains(&drawn) {
                texts.push(drawn);
            }
        }
    }
    texts.iter().map(|text| Form::of(text)).collect()
}
