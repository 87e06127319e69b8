//! Declarations of variables and parameters, and initializers (PTX ISA, "Variables").

use rustc_hash::FxHashMap;

use super::{Cursor, MAX_INITIALIZER_BYTES, MAX_NESTING, MAX_PARAMETER_BYTES, MAX_VARIABLE_BYTES, Result};
use crate::{Initializer, Linkage, Operand, Relocation, Space, Symbol, Type, Variable};

/// What the names of one declaration share: `.global .align 8 .v2 .f32`.
pub(super) struct Attributes {
    template: Variable,
    pub vector: u64,
}

/// An array's extents, outermost first. One of unknown size is 0.
pub(super) type Shape = Vec<u64>;

impl Attributes {
    pub fn ty(&self) -> Type {
        self.template.ty
    }
}

impl Cursor<'_> {
    /// Reads what follows the state space, up to the first name.
    pub(super) fn attributes(&mut self, linkage: Linkage, space: Space) -> Result<Attributes> {
        let (mut ty, mut align, mut vector, mut managed, mut pointer) = (None, None, 1, false, None::<String>);
        while let Some(word) = self.directive() {
            match (word, &mut pointer) {
                ("align", Some(pointer)) => pointer.push_str(&format!(" .align {}", self.count()?)),
                ("align", None) => align = Some(self.count()?),
                ("global" | "shared" | "const" | "local", Some(pointer)) => pointer.push_str(&format!(" .{word}")),
                ("ptr", None) if matches!(space, Space::Param | Space::Reg) => pointer = Some(".ptr".into()),
                ("v2", _) => vector = 2,
                ("v4", _) => vector = 4,
                ("attribute", _) => managed |= self.attribute_list()?.contains(".managed"),
                _ => ty = Some(Type::parse(word).ok_or_else(|| self.error(format!("unknown type `.{word}`")))?),
            }
        }
        let ty = ty.ok_or_else(|| self.error("expected a type"))?;
        let align = align.unwrap_or(u64::from(ty.size()) * vector);
        if !align.is_power_of_two() || align > 1 << 20 {
            return Err(self.error("the alignment must be a power of two, up to 2^20"));
        }
        let (name, align, initializer) = (String::new(), align as u32, Initializer::default());
        let template = Variable { name, linkage, space, ty, align, length: None, managed, pointer, initializer };
        Ok(Attributes { template, vector })
    }

    /// The parentheses after `.attribute`, as written.
    pub(super) fn attribute_list(&mut self) -> Result<&str> {
        let start = self.position();
        self.expect(b'(')?;
        self.list(b')', |cursor| {
            cursor.directive();
            if cursor.eat(b'(') { cursor.list(b')', Cursor::count).map(drop) } else { Ok(()) }
        })?;
        Ok(self.since(start))
    }

    /// A name and its array extents.
    pub(super) fn declarator(&mut self, attributes: &Attributes) -> Result<(Variable, Shape)> {
        let name = self.word()?.to_owned();
        let mut shape = Shape::new();
        while self.eat(b'[') {
            shape.push(if self.peek() == b']' { 0 } else { self.integer()? as u64 });
            self.expect(b']')?;
            if shape.len() > MAX_NESTING {
                return Err(self.error(format!("more than {MAX_NESTING} levels of nesting")));
            }
        }
        shape.extend((attributes.vector > 1).then_some(attributes.vector));
        let size = u64::from(attributes.ty().size());
        let bytes = shape.iter().try_fold(size, |bytes, &extent| bytes.checked_mul(extent.max(1)));
        let is_parameter = matches!(attributes.template.space, Space::Param | Space::Reg);
        if bytes.is_none_or(|bytes| bytes > if is_parameter { MAX_PARAMETER_BYTES } else { MAX_VARIABLE_BYTES }) {
            return Err(self.error(format!("`{name}` is too large")));
        }
        let length = (!shape.is_empty()).then(|| shape.iter().product());
        Ok((Variable { name, length, ..attributes.template.clone() }, shape))
    }

    /// `(.param .b32 a, .reg .b64 b)`, or nothing.
    pub(super) fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.eat(b'(') {
            return Ok(Vec::new());
        }
        self.list(b')', |cursor| {
            let space = cursor.directive().and_then(Space::parse).filter(|s| matches!(s, Space::Param | Space::Reg));
            let space = space.ok_or_else(|| cursor.error("expected `.param` or `.reg`"))?;
            let attributes = cursor.attributes(Linkage::Private, space)?;
            cursor.declarator(&attributes).map(|(parameter, _)| parameter)
        })
    }

    /// Reads `= value`, if it is there. The module's earlier initializers have taken `used` bytes.
    pub(super) fn initializer(
        &mut self,
        variable: &mut Variable,
        shape: &[u64],
        symbols: &FxHashMap<String, Symbol>,
        used: u64,
    ) -> Result<()> {
        if !self.eat(b'=') {
            return Ok(());
        }
        if variable.ty.is_opaque() {
            return self.braces().map(drop);
        }
        self.elements(variable, shape, symbols, used)?;
        let length = variable.initializer.bytes.len() as u64 / u64::from(variable.ty.size());
        match variable.length {
            Some(0) => variable.length = Some(length),
            declared if length > declared.unwrap_or(1) => return Err(self.error("too many initial values")),
            _ => {}
        }
        Ok(())
    }

    fn elements(
        &mut self,
        variable: &mut Variable,
        shape: &[u64],
        symbols: &FxHashMap<String, Symbol>,
        used: u64,
    ) -> Result<()> {
        if !self.eat(b'{') {
            return self.element(variable, symbols);
        }
        let inner = shape.get(1..).unwrap_or_default();
        let row = inner.iter().product::<u64>() * u64::from(variable.ty.size());
        let rows = self.list(b'}', |cursor| {
            let end = variable.initializer.bytes.len() as u64 + row;
            if used + end > MAX_INITIALIZER_BYTES {
                let limit = MAX_INITIALIZER_BYTES >> 20;
                return Err(cursor.error(format!("the initializers are too large: the limit is {limit} MiB in all")));
            }
            let is_row = cursor.peek() == b'{';
            cursor.elements(variable, inner, symbols, used)?;
            if is_row && variable.initializer.bytes.len() < end as usize {
                variable.initializer.bytes.resize(end as usize, 0);
            }
            Ok(())
        });
        rows.map(drop)
    }

    fn element(&mut self, variable: &mut Variable, symbols: &FxHashMap<String, Symbol>) -> Result<()> {
        let offset = variable.initializer.bytes.len() as u64;
        let mut bits = 0;
        if self.at_name() {
            variable.initializer.relocations.push(self.relocation(offset, None, symbols)?);
        } else {
            let constant = self.constant()?;
            bits = constant.constant_bits(variable.ty).unwrap_or(0);
            if let Operand::Int(mask) = constant
                && mask != 0
                && self.eat(b'(')
            {
                let byte = mask.trailing_zeros() / 8;
                if self.at_name() {
                    variable.initializer.relocations.push(self.relocation(offset, Some(byte), symbols)?);
                    bits = 0;
                } else {
                    bits = (self.integer()? & mask) as u64 >> (8 * byte);
                }
                self.expect(b')')?;
            }
        }
        variable.initializer.bytes.extend(&u128::from(bits).to_le_bytes()[..variable.ty.size() as usize]);
        Ok(())
    }

    pub(crate) fn at_name(&mut self) -> bool {
        let byte = self.peek();
        (byte.is_ascii_alphabetic() || matches!(byte, b'_' | b'$' | b'%')) && !self.looking_at("WARP_SZ")
    }

    fn relocation(
        &mut self,
        offset: u64,
        byte: Option<u32>,
        symbols: &FxHashMap<String, Symbol>,
    ) -> Result<Relocation> {
        let generic = self.eat_text("generic(");
        let name = self.word()?;
        let symbol = *symbols.get(name).ok_or_else(|| self.error(format!("`{name}` is not declared")))?;
        if generic {
            self.expect(b')')?;
        }
        Ok(Relocation { offset, symbol, addend: self.offset()?, generic, byte })
    }
}

impl Operand {
    /// The bits that a constant has as a value of type `ty`.
    pub fn constant_bits(&self, ty: Type) -> Option<u64> {
        let bits = match (self, ty) {
            (&Operand::F64(bits), Type::F32) => u64::from((f64::from_bits(bits) as f32).to_bits()),
            (&Operand::F32(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (&Operand::Int(value), Type::F32) => u64::from((value as f32).to_bits()),
            (&Operand::Int(value), Type::F64) => (value as f64).to_bits(),
            (&Operand::Int(value), _) => value as u64,
            (&Operand::F32(bits), _) => u64::from(bits),
            (&Operand::F64(bits), _) => bits,
            _ => return None,
        };
        Some(if ty.bits() < 64 { bits & ((1 << ty.bits()) - 1) } else { bits })
    }
}
