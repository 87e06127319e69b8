//! From DWARF's entries to types.

use std::rc::Rc;

use ptx::Space;

use super::dwarf::{Dwarf, EntryId};
use super::types::{Kind, Member, Pointer, Record, Type};

/// nvcc describes a base class as a member whose name begins with this.
const BASE_PREFIX: &str = "__b_";
/// A type that is nested deeper counts as `void`, so that walking one cannot exhaust the stack.
const DEEPEST: usize = 128;

impl Dwarf {
    /// The type of a variable, member or function, or the one that another is built on.
    pub fn type_of(self: &Rc<Self>, id: EntryId) -> Type {
        self.reference(id, gimli::DW_AT_type).map_or_else(Type::void, |ty| self.declared(ty))
    }

    /// The type that an entry declares.
    pub fn declared(self: &Rc<Self>, id: EntryId) -> Type {
        // In damaged information a type may contain itself, and then finds this stand-in.
        if let Some(known) = self.types.borrow().get(&id) {
            return known.clone();
        }
        self.types.borrow_mut().insert(id, Type::void());
        let outer = self.nesting.replace(self.nesting.get() + 1);
        let ty = (outer < DEEPEST).then(|| self.build(id)).filter(|ty| ty.depth < DEEPEST).unwrap_or_else(Type::void);
        self.nesting.set(outer);
        self.types.borrow_mut().insert(id, ty.clone());
        ty
    }

    fn build(self: &Rc<Self>, id: EntryId) -> Type {
        let (name, size) = (self.name(id), self.number(id, gimli::DW_AT_byte_size));
        let over = |kind: &dyn Fn(Type) -> Kind| Type::new(&*name, self.type_of(id).size, kind(self.type_of(id)));
        let kind = match self.tag(id) {
            gimli::DW_TAG_null => return Type::void(),
            gimli::DW_TAG_typedef => return over(&Kind::Alias),
            gimli::DW_TAG_const_type => return over(&|inner| Kind::Qualified("const", inner)),
            gimli::DW_TAG_volatile_type => return over(&|inner| Kind::Qualified("volatile", inner)),
            gimli::DW_TAG_restrict_type => return over(&|inner| Kind::Qualified("restrict", inner)),
            gimli::DW_TAG_pointer_type => return self.pointer(id, size, false),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => return self.pointer(id, size, true),
            gimli::DW_TAG_array_type => return self.array(id),
            gimli::DW_TAG_subroutine_type => Kind::Function {
                result: self.type_of(id),
                parameters: self.children(id).iter().map(|&parameter| self.type_of(parameter)).collect(),
            },
            gimli::DW_TAG_structure_type => Kind::Record(self.record(id, "struct")),
            gimli::DW_TAG_class_type => Kind::Record(self.record(id, "class")),
            gimli::DW_TAG_union_type => Kind::Record(self.record(id, "union")),
            gimli::DW_TAG_enumeration_type => {
                let value = |&own: &EntryId| Some((self.name(own), self.number(own, gimli::DW_AT_const_value)?));
                Kind::Enum(self.children(id).iter().filter_map(value).collect())
            }
            // numba leaves some types as LLVM has them, without a sign.
            gimli::DW_TAG_base_type if matches!(&*name, "i32" | "i64") => Kind::Integer { is_signed: true },
            gimli::DW_TAG_base_type if name == "float16" => Kind::Float,
            gimli::DW_TAG_base_type => match gimli::DwAte(self.number(id, gimli::DW_AT_encoding).unwrap_or(0) as u8) {
                gimli::DW_ATE_boolean => Kind::Bool,
                gimli::DW_ATE_float => Kind::Float,
                gimli::DW_ATE_signed_char => Kind::Char { is_signed: true },
                gimli::DW_ATE_unsigned_char => Kind::Char { is_signed: false },
                encoding => Kind::Integer { is_signed: encoding == gimli::DW_ATE_signed },
            },
            _ => Kind::Void,
        };
        let size = match &kind {
            Kind::Record(record) if self.is_numbas => size.max(Some(record.natural_size())),
            _ => size,
        };
        let is_unnamed = name.contains("{unnamed type") || name.starts_with("_Z");
        Type::new(if is_unnamed { "" } else { &name }, size.unwrap_or(0), kind)
    }

    fn pointer(self: &Rc<Self>, id: EntryId, size: Option<u64>, is_reference: bool) -> Type {
        let (dwarf, space) = (self.clone(), self.address_class(id).or(Some(Space::Generic)));
        let pointer = Pointer { target: Rc::new(move || dwarf.type_of(id)), space, is_reference };
        Type::new("", size.unwrap_or(8), Kind::Pointer(pointer))
    }

    /// The numbers are from the PTX Writer's Guide to Interoperability.
    fn address_class(&self, id: EntryId) -> Option<Space> {
        match self.number(id, gimli::DW_AT_address_class)? {
            4 => Some(Space::Const),
            5 => Some(Space::Global),
            6 => Some(Space::Local),
            8 => Some(Space::Shared),
            _ => None,
        }
    }

    fn array(self: &Rc<Self>, id: EntryId) -> Type {
        let length = |&dimension: &EntryId| {
            let upper = || self.number(dimension, gimli::DW_AT_upper_bound)?.checked_add(1);
            self.number(dimension, gimli::DW_AT_count).or_else(upper).filter(|&count| count as i64 > 0).unwrap_or(0)
        };
        self.children(id)
            .iter()
            .take(DEEPEST)
            .rev()
            .map(length)
            .fold(self.type_of(id), |element, length| element.array(length))
    }

    fn record(self: &Rc<Self>, id: EntryId, keyword: &'static str) -> Record {
        let mut record = Record { keyword, members: self.members(id, None).collect(), discriminant: None };
        for &part in self.children(id).iter().filter(|&&child| self.tag(child) == gimli::DW_TAG_variant_part) {
            record.discriminant = self.reference(part, gimli::DW_AT_discr).map(|own| self.member(own, None));
            let variants = self.children(part).iter().filter(|&&child| self.tag(child) == gimli::DW_TAG_variant);
            let members = variants.flat_map(|&own| self.members(own, self.number(own, gimli::DW_AT_discr_value)));
            record.members = members.collect();
        }
        if self.is_numbas && keyword == "struct" && record.discriminant.is_none() {
            repair(&mut record, &self.name(id));
        }
        record
    }

    fn members(self: &Rc<Self>, id: EntryId, variant: Option<u64>) -> impl Iterator<Item = Member> {
        let is_stored = |&&child: &&EntryId| {
            matches!(self.tag(child), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
                && self.attribute(child, gimli::DW_AT_declaration).is_none()
        };
        self.children(id).iter().filter(is_stored).map(move |&child| self.member(child, variant))
    }

    fn member(self: &Rc<Self>, id: EntryId, variant: Option<u64>) -> Member {
        let (mut name, mut ty, number) = (self.name(id), self.type_of(id), |name| self.number(id, name));
        if name.starts_with(BASE_PREFIX) || self.tag(id) == gimli::DW_TAG_inheritance {
            name = format!("<{ty}>");
        }
        // A member lies where its record does, so its own address class can only be about what it points to.
        if let (Some(pointer), space @ Some(_)) = (ty.as_pointer(), self.address_class(id)) {
            ty = Type::new("", ty.size, Kind::Pointer(Pointer { space, ..pointer.clone() }));
        }
        let start = number(gimli::DW_AT_data_member_location).unwrap_or(0);
        let Some(width) = number(gimli::DW_AT_bit_size) else {
            return Member { name, ty, offset: start, bits: None, variant };
        };
        // DWARF 2 counts from the highest bit of the storage unit.
        let from_top = |top: u64| {
            let unit = number(gimli::DW_AT_byte_size).unwrap_or(ty.size);
            start.wrapping_add(unit).wrapping_mul(8).wrapping_sub(top).wrapping_sub(width)
        };
        let low = number(gimli::DW_AT_bit_offset).map(from_top).or(number(gimli::DW_AT_data_bit_offset)).unwrap_or(0);
        Member { name, ty, offset: low / 8, bits: Some((low as u32 % 8, width.clamp(1, 64) as u32)), variant }
    }
}

/// numba leaves the padding out of its structures' offsets. Its variants come from warpgrind's own hook.
fn repair(record: &mut Record, name: &str) {
    let mut end = 0u64;
    for member in &mut record.members {
        member.offset = end.checked_next_multiple_of(member.ty.alignment()).unwrap_or(end);
        end = member.offset.saturating_add(member.ty.size);
    }
    if name == "variant" && !record.members.is_empty() {
        record.discriminant = Some(record.members.remove(0));
        (0..).zip(&mut record.members).for_each(|(number, member)| member.variant = Some(number));
    }
}
