//! One way to write an instruction, with the code that tries it.

use crate::tolerance::Tolerance;
use crate::values::Kind;

/// In its code, the inputs are `x0`, `x1` and so on, and the outputs `y0` onwards. The kernel also gives it `%tile`
/// and `%scratch`, which point to shared and global memory, and `%thread`, its index in the block.
#[derive(Default)]
pub struct Form {
    /// The instruction itself, for people.
    pub name: String,
    pub code: String,
    pub inputs: Vec<Kind>,
    pub outputs: Vec<Kind>,
    /// Without one, results must match bit for bit.
    pub tolerance: Option<Tolerance>,
}

/// Every text that a pattern stands for: `a(b/c/)` gives `ab`, `ac` and `a`. Choices may nest.
pub fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('(') else { return vec![pattern.to_owned()] };
    let (mut depth, mut start, mut choices) = (0, 0, Vec::new());
    for (at, letter) in rest.char_indices() {
        match (letter, depth) {
            ('(', _) => depth += 1,
            (')', 1..) => depth -= 1,
            ('/' | ')', 0) => {
                choices.push(&rest[start..at]);
                start = at + 1;
                if letter == ')' {
                    break;
                }
            }
            _ => {}
        }
    }
    choices.into_iter().flat_map(|choice| expand(&format!("{before}{choice}{}", &rest[start..]))).collect()
}

/// The forms that patterns stand for, in the notation of [`Form::of`].
pub fn all(patterns: &[impl AsRef<str>]) -> Vec<Form> {
    patterns.iter().flat_map(|pattern| expand(pattern.as_ref())).map(|text| Form::of(&text)).collect()
}

impl Form {
    /// An instruction in which `<u32` is an input of that type and `>u32` an output. `<0` and `>0` have the first type
    /// in its mnemonic. See [`kind`] for further names.
    pub fn of(instruction: &str) -> Form {
        let mut form = Form::default();
        form.name = form.with_registers(instruction);
        form.code = format!("{};", form.name);
        form
    }

    /// Adds code in the same notation. What comes before is part of the name, since it decides the result.
    pub fn between(mut self, before: &str, after: &str) -> Form {
        let (before, after) = (self.with_registers(before), self.with_registers(after));
        self.code = format!("{before} {} {after}", self.code);
        self.name = format!("{} after {before}", self.name);
        self
    }

    pub fn within(self, tolerance: Tolerance) -> Form {
        Form { tolerance: Some(tolerance), ..self }
    }

    pub fn input(&mut self, kind: Kind) -> String {
        self.inputs.push(kind);
        format!("x{}", self.inputs.len() - 1)
    }

    pub fn output(&mut self, kind: Kind) -> String {
        self.outputs.push(kind);
        format!("y{}", self.outputs.len() - 1)
    }

    fn with_registers(&mut self, text: &str) -> String {
        let mnemonic = text.split(' ').next().unwrap_or_default();
        let types: Vec<Kind> = mnemonic.split('.').filter_map(Kind::named).collect();
        let (mut done, mut rest) = (String::new(), text);
        while let Some(at) = rest.find(['<', '>']) {
            let tail = &rest[at + 1..];
            let (name, tail) = tail.split_at(tail.find(|letter: char| !letter.is_alphanumeric()).unwrap_or(tail.len()));
            let kind = name.parse().map_or_else(|_| kind(name), |index: usize| types[index]);
            done += &rest[..at];
            done += &if rest[at..].starts_with('<') { self.input(kind) } else { self.output(kind) };
            rest = tail;
        }
        done + rest
    }
}

fn kind(name: &str) -> Kind {
    match name {
        "lane" => Kind::Below(32, 1),
        "members" => Kind::Members,
        "votes32" => Kind::Votes(32),
        "votes64" => Kind::Votes(64),
        _ => Kind::named(name).unwrap_or_else(|| panic!("`{name}` is no kind of operand")),
    }
}

/// `{a, b}`
pub fn vector(registers: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", registers.collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_nest_and_may_be_empty() {
        assert_eq!(expand("a(b(1/2)/)(c/d)"), ["ab1c", "ab1d", "ab2c", "ab2d", "ac", "ad"]);
    }

    #[test]
    fn operands_take_their_types_from_the_mnemonic() {
        let form = Form::of("set.eq.and.u32.s16 >0, <1, <1, !<pred");
        assert_eq!(form.code, "set.eq.and.u32.s16 y0, x0, x1, !x2;");
        assert_eq!(form.inputs, [Kind::Integer(16), Kind::Integer(16), Kind::Predicate]);
    }
}
