//! numba's arrays, which DWARF describes as a structure with a pointer, a shape and strides.

use std::ops::Range;

use super::{Home, Inspector, Value};
use crate::error::{Result, bail};
use crate::symbols::Type;
use crate::wire::Data;

const MEMBERS: [&str; 3] = ["data", "shape", "strides"];

pub struct Strided {
    pub element: Type,
    /// Generic, and zero before the variable has been assigned.
    pub address: u64,
    pub dimensions: Vec<Dimension>,
}

#[derive(Clone, Copy)]
pub struct Dimension {
    pub length: u64,
    /// In bytes, and perhaps negative.
    stride: i64,
}

impl Type {
    pub fn is_strided(&self) -> bool {
        let has =
            |name: &&str| self.as_record().is_some_and(|record| record.members.iter().any(|own| own.name == *name));
        self.plain().name.contains("array(") && MEMBERS.iter().all(has)
    }
}

impl Inspector<'_> {
    /// `None` for any other value.
    pub fn strided(&self, value: &Value) -> Result<Option<Strided>> {
        if !value.ty.is_strided() || value.home == Home::OptimizedOut {
            return Ok(None);
        }
        let value = self.fetched(value)?;
        let [Some(data), Some(shape), Some(strides)] = MEMBERS.map(|name| self.member(&value, name).ok().flatten())
        else {
            return Ok(None);
        };
        let Some(pointer) = data.ty.as_pointer() else { return Ok(None) };
        let number = |all: &Value, axis: u64| -> Result<i64> {
            Ok(self.number(&self.element(all, axis.into())?)?.map_or(0, |number| number.as_integer() as i64))
        };
        let dimension =
            |axis| Ok(Dimension { length: number(&shape, axis)?.max(0) as u64, stride: number(&strides, axis)? });
        let dimensions = (0..shape.ty.as_array().map_or(0, |(_, rank)| rank)).map(dimension).collect::<Result<_>>()?;
        let address = if self.number(&data)?.is_some() { self.pointee(&data)? } else { 0 };
        Ok(Some(Strided { element: (pointer.target)(), address, dimensions }))
    }
}

impl Strided {
    /// An element, or an array of one dimension less. A negative index counts from the end.
    pub fn element(&self, index: i128, is_unchecked: bool) -> Result<Value> {
        let Some((&Dimension { length, stride }, rest)) = self.dimensions.split_first() else {
            bail!("The array has no dimensions.")
        };
        let position = if index < 0 { index + i128::from(length) } else { index };
        if !(0..length.into()).contains(&position) && !is_unchecked {
            bail!("Index {index} is out of bounds for an axis of size {length}.");
        }
        let address = self.address.wrapping_add_signed(stride.wrapping_mul(position as i64));
        Ok(Strided { element: self.element.clone(), address, dimensions: rest.to_vec() }.value())
    }

    /// As an array of C, if its elements lie side by side.
    pub fn contiguous(&self) -> Option<Value> {
        let wrap =
            |ty: Type, own: &Dimension| (own.stride == ty.size as i64 && own.length > 0).then(|| ty.array(own.length));
        Some(Value::at(self.dimensions.iter().rev().try_fold(self.element.clone(), wrap)?, self.address))
    }

    /// From its lowest byte to its highest.
    pub fn extent(&self) -> Range<u64> {
        let reaches = || self.dimensions.iter().map(|own| own.stride.wrapping_mul(own.length.saturating_sub(1) as i64));
        let end = |is_upper: bool| {
            reaches().filter(|&reach| (reach > 0) == is_upper).fold(self.address, u64::wrapping_add_signed)
        };
        end(false)..end(true).wrapping_add(self.element.size)
    }

    fn value(&self) -> Value {
        let rank = self.dimensions.len() as u64;
        if rank == 0 {
            return Value::at(self.element.clone(), self.address);
        }
        let (name, tuple) = (format!("array({}, {rank}d, A)", self.element), Type::integer(8, true).array(rank));
        let types = [self.element.pointer(None), tuple.clone(), tuple];
        let ty = Type::structure(&name, &MEMBERS.into_iter().zip(types).collect::<Vec<_>>());
        let (lengths, strides) =
            (self.dimensions.iter().map(|own| own.length), self.dimensions.iter().map(|own| own.stride as u64));
        let bytes: Vec<u8> =
            [self.address].into_iter().chain(lengths).chain(strides).flat_map(u64::to_le_bytes).collect();
        Value::holding(ty, Data { undefined: vec![0; bytes.len()], bytes })
    }
}
