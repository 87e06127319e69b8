//! Follows pointers and says where they point.
//!
//! Debug information gives a pointer an address class, and compilers get it wrong. The engine keeps offsets into a
//! space apart from generic addresses, so the value itself says which it is, and the class only earns a note.

use std::ops::Range;

use ptx::Space;
use report::present::counted;

use super::{Inspector, Value};
use crate::error::{Result, bail};
use crate::symbols::Frame;
use crate::wire::{Object, ObjectKind, Request};

/// The spaces that have offsets of their own, in the order of [`crate::wire::Launch::bases`].
const SPACES: [Space; 3] = [Space::Shared, Space::Local, Space::Const];

/// A variable that points into an object.
pub struct View {
    pub name: String,
    /// Empty for a plain pointer.
    pub bytes: Range<u64>,
}

impl Inspector<'_> {
    /// What a pointer points to.
    pub fn target(&self, pointer: &Value) -> Result<Value> {
        let Some(ty) = pointer.ty.as_pointer().map(|own| (own.target)()) else {
            bail!("Attempt to take contents of a non-pointer value.")
        };
        Ok(Value::at(ty, self.pointee(pointer)?))
    }

    /// The generic address that a pointer or an integer stands for.
    pub fn pointee(&self, pointer: &Value) -> Result<u64> {
        let bits = self.integer(pointer, "pointer")? as u64;
        let declared = pointer.ty.as_pointer().and_then(|own| own.space);
        let (address, offset_in) = self.generic(bits, declared);
        if let Some(note) = declared.and_then(|declared| self.disagreement(bits, declared, offset_in))
            && !self.notes.borrow().contains(&note)
        {
            self.notes.borrow_mut().push(note);
        }
        Ok(address)
    }

    /// With the space that `bits` is an offset in, if it is one.
    fn generic(&self, bits: u64, declared: Option<Space>) -> (u64, Option<Space>) {
        let Some(kernel) = self.kernel().ok().filter(|_| bits != 0 && bits >> 32 == 0) else { return (bits, None) };
        let candidates = || SPACES.into_iter().zip(kernel.launch.bases).map(|(space, base)| (base + bits, Some(space)));
        let hits = |&(address, _): &(u64, _)| {
            self.object(address).is_some_and(|object| (object.start..=object.start + object.size).contains(&address))
        };
        let own = candidates().find(|&(_, space)| space == declared);
        own.filter(hits).or_else(|| candidates().find(hits)).or(own).unwrap_or((bits, None))
    }

    fn disagreement(&self, bits: u64, declared: Space, offset_in: Option<Space>) -> Option<String> {
        let (holds, space) = match offset_in {
            Some(space) if space != declared => (format!("an offset into {space} memory"), space.name().to_owned()),
            None if declared != Space::Generic => {
                let object =
                    self.object(bits).filter(|object| declared != Space::Global || object.space != "global")?;
                (format!("a generic address in {} memory", object.space), object.space)
            }
            _ => return None,
        };
        Some(format!(
            "note: the pointer is declared with the {declared} address class, but it holds {holds}; \
             it is followed to where it really points, in {space} memory"
        ))
    }

    /// The object that holds a generic address or lies near it.
    pub fn object(&self, address: u64) -> Option<Object> {
        self.kernel().ok()?.ask(&Request::Object { thread: self.thread, address }).ok()?
    }

    /// A generic address, such as "0x1f0100000400 <shared mirror+0 (64 bytes)>".
    pub fn address(&self, address: u64) -> String {
        self.labelled(address, address)
    }

    /// `bits` is how a pointer spells the generic `address`.
    pub(super) fn labelled(&self, bits: u64, address: u64) -> String {
        let Some(object) = self.object(address) else { return format!("{bits:#x}") };
        let (name, bytes) = self.identify(&object, address);
        let state = match object.kind {
            _ if object.is_live => "",
            _ if object.space == "local" => ", out of scope",
            _ => ", freed",
        };
        let (offset, size) =
            (address.wrapping_sub(bytes.start) as i64, counted(bytes.end - bytes.start, "byte", "bytes"));
        format!("{bits:#x} <{} {name}{offset:+} ({size}{state})>", object.space)
    }

    /// The source's name for what is at an address in an object, and its bytes.
    pub fn identify(&self, object: &Object, address: u64) -> (String, Range<u64>) {
        let whole = object.start..object.start + object.size;
        // numba's variables have names only in DWARF, and an allocation only through the kernel's parameter.
        let mut views = self.stack.iter().flat_map(|frame| self.views(frame, object));
        let name = match &object.kind {
            ObjectKind::Variable(symbol) if object.space == "local" => symbol.clone(),
            ObjectKind::Variable(symbol) => {
                views.find(|view| view.bytes == whole).map_or_else(|| host::variable_name(symbol), |view| view.name)
            }
            ObjectKind::Frame => match views.find(|view| view.bytes.contains(&address)) {
                Some(view) => return (view.name, view.bytes),
                None => "frame".to_owned(),
            },
            ObjectKind::Allocation => {
                let parameter = self.stack.first().and_then(|frame| self.views_among(frame, object, true).next());
                parameter
                    .filter(|view| view.bytes.start == whole.start)
                    .map_or("allocation".to_owned(), |view| view.name)
            }
            ObjectKind::DynamicShared => "dynamic".to_owned(),
            ObjectKind::Parameters => "parameters".to_owned(),
            ObjectKind::HeapBlock => "heap block".to_owned(),
        };
        (name, whole)
    }

    /// A frame's pointers and numba arrays that point into an object.
    pub fn views(&self, frame: &Frame, object: &Object) -> impl Iterator<Item = View> {
        [true, false].into_iter().flat_map(|parameters| self.views_among(frame, object, parameters))
    }

    fn views_among(&self, frame: &Frame, object: &Object, parameters: bool) -> impl Iterator<Item = View> {
        let own = frame.variables().filter(move |own| own.is_parameter == parameters);
        own.filter(|own| own.ty().is_strided() || own.ty().as_pointer().is_some()).filter_map(|own| {
            let notes = self.notes.take();
            let bytes = self.variable(frame, own).and_then(|value| match self.strided(&value)? {
                Some(array) => Ok(array.extent()),
                None => self.pointee(&value).map(|address| address..address),
            });
            self.notes.replace(notes);
            let bytes = bytes
                .ok()
                .filter(|bytes| bytes.start.wrapping_sub(object.start) < object.size && bytes.start <= bytes.end)?;
            Some(View { name: own.name.clone(), bytes })
        })
    }
}
