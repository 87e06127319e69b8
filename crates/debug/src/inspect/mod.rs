//! Looks at a halted kernel through the eyes of one thread in one frame: its variables, memory and pointers.

mod format;
mod kernel;
mod location;
mod names;
mod numba;
mod pointer;
mod scalar;
mod value;

use std::cell::{Cell, RefCell};

pub use format::Style;
pub use kernel::{Kernel, triple};
pub use names::WARP_SIZE;
pub use pointer::View;
use rustc_hash::FxHashMap;
pub use value::{Home, Number, Value};

use crate::error::{Result, bail, error};
use crate::symbols::{Frame, Member, Type};
use crate::wire::{Data, Question, Request, Thread};

/// The values that outlast a command: `$1` and the like, and convenience variables.
#[derive(Default)]
pub struct History {
    pub values: Vec<Value>,
    pub named: FxHashMap<String, Value>,
}

pub struct Inspector<'a> {
    kernel: Option<&'a Kernel>,
    pub thread: Thread,
    /// The selected frame comes last, after its callers. Empty if the thread is not live.
    pub stack: &'a [Frame],
    pub history: &'a RefCell<History>,
    /// Memory reads as zeros, since only types are wanted.
    is_dry: Cell<bool>,
    notes: RefCell<Vec<String>>,
}

impl<'a> Inspector<'a> {
    pub fn new(kernel: Option<&'a Kernel>, thread: Thread, stack: &'a [Frame], history: &'a RefCell<History>) -> Self {
        Inspector { kernel, thread, stack, history, is_dry: Cell::new(false), notes: RefCell::default() }
    }

    pub fn kernel(&self) -> Result<&'a Kernel> {
        self.kernel.ok_or_else(|| error!("No kernel is running."))
    }

    pub fn frame(&self) -> Result<&'a Frame> {
        let kernel = self.kernel()?;
        self.stack.last().ok_or_else(|| error!("The focus, {}, has exited.", kernel.describe(self.thread)))
    }

    /// What the user should know about the values that have been looked at.
    pub fn take_notes(&self) -> Vec<String> {
        self.notes.take()
    }

    /// Runs `evaluate` for the types of its values alone.
    pub fn dry<T>(&self, evaluate: impl FnOnce() -> T) -> T {
        self.with_dryness(true, evaluate)
    }

    fn with_dryness<T>(&self, is_dry: bool, evaluate: impl FnOnce() -> T) -> T {
        let outer = self.is_dry.replace(is_dry);
        let result = evaluate();
        self.is_dry.set(outer);
        result
    }

    pub fn data(&self, value: &Value) -> Result<Data> {
        let size = value.ty.size.min(Data::LONGEST);
        match (&value.data, value.home) {
            _ if self.is_dry.get() && value.home != Home::None => {
                Ok(Data { bytes: vec![0; size as usize], undefined: vec![0; size as usize] })
            }
            (Some(data), _) => Ok(data.clone()),
            (None, Home::Memory(address)) => {
                let data = self.read(address, size)?;
                match data.bytes.len() as u64 {
                    length if length == size => Ok(data),
                    length => bail!("Cannot access memory at address {}", self.address(address.wrapping_add(length))),
                }
            }
            (None, _) => bail!("The value has been optimized out."),
        }
    }

    /// As far as the object at the address goes.
    pub fn read(&self, address: u64, size: u64) -> Result<Data> {
        self.kernel()?.ask_thread(self.thread, Question::Read { address, size: size.min(Data::LONGEST) })
    }

    /// The value as it is now. One that is very large is still read piece by piece.
    pub fn fetched(&self, value: &Value) -> Result<Value> {
        let stays = value.home == Home::OptimizedOut || value.ty.size > Data::LONGEST / 4;
        Ok(if stays { value.clone() } else { Value { data: Some(self.data(value)?), ..value.clone() } })
    }

    /// `None` if it has undefined bits.
    pub fn number(&self, value: &Value) -> Result<Option<Number>> {
        let is_scalar = Number::decode(&value.ty, 0).is_some();
        let (bits, undefined) =
            if is_scalar { self.data(value)?.bits() } else { bail!("A value of type `{}` is not a number.", value.ty) };
        Ok(Number::decode(&value.ty, bits).filter(|_| undefined == 0))
    }

    /// `what` names the value if it is undefined.
    pub fn integer(&self, value: &Value, what: &str) -> Result<i128> {
        match self.number(value)? {
            Some(Number::Integer(integer)) => Ok(integer),
            Some(Number::Float(_)) => bail!("The {what} is not an integer."),
            None => bail!("The {what} is uninitialized."),
        }
    }

    /// `new` has the same type.
    pub fn store(&self, target: &Value, new: &Value) -> Result {
        let (data, thread) = (self.data(new)?, self.thread);
        let is_stored = match target.home {
            _ if self.is_dry.get() => true,
            _ if !data.is_defined() => bail!("The new value is uninitialized."),
            Home::Memory(address) => self.kernel()?.change(&Request::Write { thread, address, bytes: data.bytes })?,
            Home::Register { depth, register } => {
                self.kernel()?.change(&Request::SetRegister { thread, depth, register, bits: data.bits().0 as u64 })?
            }
            Home::None | Home::OptimizedOut => false,
        };
        if is_stored { Ok(()) } else { bail!("The left operand of the assignment cannot be written.") }
    }

    /// What a reference refers to, or else the value itself.
    pub fn settled(&self, value: Value) -> Result<Value> {
        let is_reference = value.ty.as_pointer().is_some_and(|pointer| pointer.is_reference);
        if is_reference && value.home != Home::OptimizedOut { self.target(&value) } else { Ok(value) }
    }

    pub fn field(&self, record: &Value, member: &Member) -> Result<Value> {
        let Some((low, width)) = member.bits.filter(|_| record.home != Home::OptimizedOut) else {
            return Ok(record.part(member.ty.clone(), member.offset));
        };
        let unit = record.part(Type::integer(1, false).array((low + width).div_ceil(8).into()), member.offset);
        let (bits, undefined) = self.data(&unit)?.bits();
        let [bits, undefined] = [bits, undefined].map(|all| value::sign_extended(all >> low, width));
        let mask = if member.ty.is_signed() && !matches!(member.ty.plain().kind, crate::symbols::Kind::Enum(_)) {
            u128::MAX
        } else {
            (1 << width) - 1
        };
        Ok(Value::from_bits(
            member.ty.clone(),
            bits & mask,
            if undefined == u128::MAX { undefined } else { undefined & mask },
        ))
    }

    /// Also from base classes and anonymous members.
    pub fn member(&self, record: &Value, name: &str) -> Result<Option<Value>> {
        let members = record.ty.as_record().map_or(&[][..], |record| &record.members);
        if let Some(member) = members.iter().find(|member| member.name == name) {
            return self.field(record, member).map(Some);
        }
        let mut inner = members.iter().filter(|member| member.is_base() || member.name.is_empty());
        inner.find_map(|own| self.member(&record.part(own.ty.clone(), own.offset), name).transpose()).transpose()
    }

    /// How many elements an array has. An array of unknown size fills its object.
    pub fn length(&self, value: &Value) -> Result<Option<u64>> {
        Ok(match (value.ty.as_array(), value.address()) {
            (Some((element, 0)), Some(address)) if element.size > 0 => {
                let object = self.object(address).filter(|object| object.start == address);
                Some(object.map_or(0, |object| object.size / element.size))
            }
            (Some((_, length)), _) => Some(length),
            _ => self.strided(value)?.and_then(|array| Some(array.dimensions.first()?.length)),
        })
    }

    /// Of an array, a pointer or a tuple. Only numba's arrays and values that are not in memory have bounds.
    pub fn element(&self, value: &Value, index: i128) -> Result<Value> {
        let offset = |ty: &Type| (index as u64).wrapping_mul(ty.size);
        if let Some((ty, length)) = value.ty.as_array() {
            return match value.address() {
                _ if (0..length.into()).contains(&index) => Ok(value.part(ty.clone(), offset(ty))),
                Some(address) => Ok(Value::at(ty.clone(), address.wrapping_add(offset(ty)))),
                None => bail!("Index {index} is outside the array's {length} elements."),
            };
        }
        if value.ty.as_pointer().is_some() {
            let first = self.target(value)?;
            return Ok(first.part(first.ty.clone(), offset(&first.ty)));
        }
        match self.strided(value)? {
            Some(array) => array.element(index, self.is_dry.get()),
            None => self
                .member(value, &format!("f{index}"))?
                .ok_or_else(|| error!("A value of type `{}` has no element {index}.", value.ty)),
        }
    }
}
