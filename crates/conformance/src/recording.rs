//! Recorded results, and how others are compared with them.
//!
//! A file is a series of entries: an 8-byte key, a 4-byte length and that many bytes. The key is a digest of a form's
//! code and inputs, so an entry never outlives a change to either. The bytes are the form's outputs or, in a compact
//! file and for an exact form, just their digest.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Context, Result};

use crate::form::Form;
use crate::values::{Kind, scramble};

/// How many of a form's wrong cases are shown.
const SHOWN: usize = 4;

pub struct Recording<'a>(HashMap<u64, &'a [u8]>);

/// What one form was given, and what it gave.
pub struct Trial<'a> {
    pub form: &'a Form,
    pub key: u64,
    pub cases: usize,
    pub inputs: &'a [u8],
    pub outputs: &'a [u8],
}

pub fn digest(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word)).chain(rest.iter().map(|&byte| byte.into()));
    words.fold(bytes.len() as u64, |all, word| scramble(all ^ word).wrapping_add(1))
}

impl<'a> Recording<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Recording<'a>> {
        let mut entries = HashMap::new();
        while !bytes.is_empty() {
            let mut take = |count| bytes.split_off(..count).context("the recording is cut short");
            let (key, length) = (number(take(8)?), number(take(4)?));
            entries.insert(key, take(length as usize)?);
        }
        Ok(Recording(entries))
    }

    /// Says what is wrong, if anything is.
    pub fn fault(&self, trial: &Trial) -> Option<String> {
        match self.0.get(&trial.key) {
            None => Some("it has not been recorded".to_owned()),
            Some(&recorded) if recorded.len() == trial.outputs.len() => trial.differences(recorded),
            Some(&recorded) => (recorded != digest(trial.outputs).to_le_bytes()).then(|| "its digest differs".into()),
        }
    }
}

impl Trial<'_> {
    pub fn entry(&self, is_compact: bool) -> Vec<u8> {
        let short = digest(self.outputs).to_le_bytes();
        let bytes = if is_compact && self.form.tolerance.is_none() { &short } else { self.outputs };
        [&self.key.to_le_bytes()[..], &(bytes.len() as u32).to_le_bytes(), bytes].concat()
    }

    fn differences(&self, recorded: &[u8]) -> Option<String> {
        if recorded == self.outputs {
            return None;
        }
        let (mut count, mut text) = (0, String::new());
        for case in 0..self.cases {
            let inputs = self.operands(&self.form.inputs, self.inputs, case);
            let [wanted, found] = [recorded, self.outputs].map(|bytes| self.operands(&self.form.outputs, bytes, case));
            let mut results = self.form.outputs.iter().zip(wanted.iter().zip(&found));
            if !results.all(|(&kind, (&wanted, &found))| self.admits(kind, inputs.first(), wanted, found)) {
                count += 1;
                if count <= SHOWN {
                    let [inputs, wanted, found] = [&inputs, &wanted, &found].map(|all| &all[..all.len().min(8)]);
                    _ = write!(text, "\n  case {case}: {inputs:x?} gives {found:x?}, not {wanted:x?}");
                }
            }
        }
        (count > 0).then(|| format!("{count} cases differ{text}"))
    }

    fn operands(&self, kinds: &[Kind], mut bytes: &[u8], case: usize) -> Vec<u64> {
        let columns = kinds.iter().filter_map(|kind| bytes.split_off(..kind.size() * self.cases));
        columns.zip(kinds).map(|(column, kind)| number(&column[case * kind.size()..][..kind.size()])).collect()
    }

    fn admits(&self, kind: Kind, input: Option<&u64>, wanted: u64, found: u64) -> bool {
        let (Some(tolerance), Some(format), Some(&input)) = (self.form.tolerance, kind.format(), input) else {
            return wanted == found;
        };
        (0..8 * kind.size()).step_by(format.bits() as usize).all(|at| {
            let [input, wanted, found] = [input, wanted, found].map(|all| all >> at & u64::MAX >> (64 - format.bits()));
            tolerance.admits(format, format.decode(input), wanted, found)
        })
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_bit_is_found_in_either_kind_of_file() {
        let (form, right, mut wrong) = (Form::of("not.b32 >0, <0"), [0; 16], [0; 16]);
        wrong[15] = 0x80;
        let trial = |key, outputs| Trial { form: &form, key, cases: 4, inputs: &[0; 16], outputs };
        for is_compact in [false, true] {
            let file = trial(1, &right).entry(is_compact);
            let recording = Recording::parse(&file).unwrap();
            assert_eq!(recording.fault(&trial(1, &right)), None);
            assert!(recording.fault(&trial(1, &wrong)).is_some() && recording.fault(&trial(2, &right)).is_some());
            assert!(Recording::parse(&file[..file.len() - 1]).is_err());
        }
    }
}
