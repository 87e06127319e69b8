//! A PTX text's DWARF as a tree of entries, in which addresses are the names of labels and variables.

use std::cell::{Cell, RefCell};

use gimli::{AttributeValue, DwAt, DwTag, EndianSlice, LittleEndian, RawLocListEntry, Reader};
use ptx::DebugSections;
use rustc_hash::FxHashMap;

use super::Type;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// An entry's offset in `.debug_info`.
pub type EntryId = usize;

#[derive(Default)]
pub struct Dwarf {
    entries: FxHashMap<EntryId, Entry>,
    /// The entries that belong to a compilation unit or to a namespace.
    pub outermost: Vec<EntryId>,
    /// By the label at their start.
    pub subprograms: FxHashMap<String, EntryId>,
    /// Whether numba has written it.
    pub is_numbas: bool,
    pub(super) types: RefCell<FxHashMap<EntryId, Type>>,
    /// How many types are being built.
    pub(super) nesting: Cell<usize>,
}

pub struct Entry {
    pub tag: DwTag,
    pub children: Vec<EntryId>,
    attributes: Vec<(DwAt, Attribute)>,
}

pub enum Attribute {
    Number(u64),
    /// A string, or the label that an address names.
    Text(String),
    Reference(EntryId),
    Expression(Vec<Operation>),
    /// Expressions that each hold from one label to another.
    List(Vec<([String; 2], Vec<Operation>)>),
}

/// A step of a location's expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The address of a PTX variable.
    Symbol(String),
    /// The value is in this register.
    Register(String),
    /// Pushes the register's contents.
    Contents(String),
    Constant(u64),
    Piece(u64),
    /// One without operands, or the first that cannot be read.
    Other(gimli::DwOp),
}

impl Dwarf {
    /// Damaged information counts as far as it can be read.
    pub fn read(unit: &ptx::Unit) -> Dwarf {
        let mut dwarf = Dwarf::default();
        if let Some(sections) = DebugSections::new(unit, &[".debug_info", ".debug_abbrev", ".debug_loc", ".debug_str"])
        {
            let _ = dwarf.add_units(&sections);
        }
        dwarf
    }

    fn add_units(&mut self, sections: &DebugSections) -> gimli::Result<()> {
        let all = gimli::Dwarf::load(|id| gimli::Result::Ok(Slice::new(sections.bytes(id.name()), LittleEndian)))?;
        let mut headers = all.units();
        while let Some(header) = headers.next()? {
            let (abbreviations, reader) = (all.abbreviations(&header)?, Attributes { sections, all: &all, header });
            let (mut cursor, mut path) = (header.entries(&abbreviations), Vec::new());
            while let Some((descent, raw)) = cursor.next_dfs()? {
                let mut entry = Entry { tag: raw.tag(), children: Vec::new(), attributes: Vec::new() };
                let mut attributes = raw.attrs();
                while let Some(attribute) = attributes.next()? {
                    entry.attributes.extend(reader.convert(&attribute).map(|value| (attribute.name(), value)));
                }
                path.truncate((path.len() as isize + descent - 1).max(0) as usize);
                let id = reader.id(raw.offset());
                self.add(id, entry, path.last().copied());
                path.push(id);
            }
        }
        Ok(())
    }

    fn add(&mut self, id: EntryId, entry: Entry, parent: Option<EntryId>) {
        if let Some(parent) = parent.and_then(|parent| self.entries.get_mut(&parent)) {
            parent.children.push(id);
            self.outermost
                .extend(matches!(parent.tag, gimli::DW_TAG_compile_unit | gimli::DW_TAG_namespace).then_some(id));
        }
        if let (gimli::DW_TAG_subprogram, Some(Attribute::Text(label))) = (entry.tag, entry.own(gimli::DW_AT_low_pc)) {
            self.subprograms.insert(label.clone(), id);
        }
        self.is_numbas |=
            matches!(entry.own(gimli::DW_AT_producer), Some(Attribute::Text(name)) if name.contains("Numba"));
        self.entries.insert(id, entry);
    }

    /// A reference to nowhere has the null tag.
    pub fn tag(&self, id: EntryId) -> DwTag {
        self.entries.get(&id).map_or(gimli::DW_TAG_null, |entry| entry.tag)
    }

    pub fn children(&self, id: EntryId) -> &[EntryId] {
        self.entries.get(&id).map_or(&[], |entry| &entry.children)
    }

    /// An inlined or defined entry also has the attributes of its declaration.
    pub fn attribute(&self, id: EntryId, name: DwAt) -> Option<&Attribute> {
        let declaration = |entry: &&Entry| match entry
            .own(gimli::DW_AT_abstract_origin)
            .or_else(|| entry.own(gimli::DW_AT_specification))?
        {
            Attribute::Reference(id) => self.entries.get(id),
            _ => None,
        };
        std::iter::successors(self.entries.get(&id), declaration).take(4).find_map(|entry| entry.own(name))
    }

    pub fn number(&self, id: EntryId, name: DwAt) -> Option<u64> {
        match self.attribute(id, name)? {
            &Attribute::Number(number) => Some(number),
            // DWARF 2 gives a member's offset as an addition.
            Attribute::Expression(operations) => match operations.first()? {
                &Operation::Constant(number) => Some(number),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn text(&self, id: EntryId, name: DwAt) -> Option<&str> {
        if let Attribute::Text(text) = self.attribute(id, name)? { Some(text) } else { None }
    }

    pub fn reference(&self, id: EntryId, name: DwAt) -> Option<EntryId> {
        if let &Attribute::Reference(other) = self.attribute(id, name)? { Some(other) } else { None }
    }

    /// As the source has it. nvcc mangles some names, and numba appends LLVM's spelling of a type.
    pub fn name(&self, id: EntryId) -> String {
        let name = self.text(id, gimli::DW_AT_name).unwrap_or_default();
        host::variable_name(&name[..name.find(" ({").or_else(|| name.find(" ([")).unwrap_or(name.len())])
    }
}

impl Entry {
    fn own(&self, name: DwAt) -> Option<&Attribute> {
        self.attributes.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }
}

struct Attributes<'a> {
    sections: &'a DebugSections<'a>,
    all: &'a gimli::Dwarf<Slice<'a>>,
    header: gimli::UnitHeader<Slice<'a>>,
}

impl<'a> Attributes<'a> {
    fn id(&self, offset: gimli::UnitOffset) -> EntryId {
        offset.to_debug_info_offset(&self.header).map_or(0, |offset| offset.0)
    }

    fn symbol(&self, address: u64) -> Option<String> {
        self.sections.symbol(address).map(|(name, _)| name.to_owned())
    }

    fn convert(&self, attribute: &gimli::Attribute<Slice<'a>>) -> Option<Attribute> {
        Some(match attribute.value() {
            AttributeValue::UnitRef(offset) => Attribute::Reference(self.id(offset)),
            AttributeValue::DebugInfoRef(offset) => Attribute::Reference(offset.0),
            AttributeValue::Addr(address) => Attribute::Text(self.symbol(address)?),
            AttributeValue::Exprloc(expression) => Attribute::Expression(self.expression(expression.0)),
            AttributeValue::LocationListsRef(offset) => {
                let (mut raw, mut list) =
                    (self.all.locations.raw_locations(offset, self.header.encoding()).ok()?, vec![]);
                while let Ok(Some(RawLocListEntry::AddressOrOffsetPair { begin, end, data })) = raw.next() {
                    list.push(([self.symbol(begin)?, self.symbol(end)?], self.expression(data.0)));
                }
                Attribute::List(list)
            }
            AttributeValue::Flag(flag) => Attribute::Number(flag.into()),
            AttributeValue::Sdata(number) => Attribute::Number(number as u64),
            other => match other.string_value(&self.all.debug_str) {
                Some(text) => Attribute::Text(text.to_string_lossy().into_owned()),
                None => Attribute::Number(attribute.raw_value().udata_value()?),
            },
        })
    }

    /// gimli cannot read these, since a register's number is its name in ASCII.
    fn expression(&self, mut bytes: Slice) -> Vec<Operation> {
        let mut operations = Vec::new();
        while let Ok(code) = bytes.read_u8().map(gimli::DwOp) {
            if self.operation(code, &mut bytes, &mut operations).is_err() {
                return vec![Operation::Other(code)];
            }
        }
        operations
    }

    fn operation(&self, code: gimli::DwOp, bytes: &mut Slice, operations: &mut Vec<Operation>) -> gimli::Result<()> {
        let register =
            |number: u64| number.to_be_bytes().into_iter().filter(|&byte| byte != 0).map(char::from).collect();
        let plus = |addend| [Operation::Constant(addend), Operation::Other(gimli::DW_OP_plus)];
        match code {
            gimli::DW_OP_addr => {
                let (name, offset) =
                    self.sections.symbol(bytes.read_u64()?).ok_or(gimli::Error::NoEntryAtGivenOffset)?;
                operations.push(Operation::Symbol(name.to_owned()));
                operations.extend(plus(offset).into_iter().filter(|_| offset != 0));
            }
            gimli::DW_OP_regx => operations.push(Operation::Register(register(bytes.read_uleb128()?))),
            gimli::DW_OP_bregx => {
                operations.push(Operation::Contents(register(bytes.read_uleb128()?)));
                operations.extend(plus(bytes.read_sleb128()? as u64));
            }
            gimli::DW_OP_plus_uconst => operations.extend(plus(bytes.read_uleb128()?)),
            gimli::DW_OP_constu => operations.push(Operation::Constant(bytes.read_uleb128()?)),
            gimli::DW_OP_consts => operations.push(Operation::Constant(bytes.read_sleb128()? as u64)),
            gimli::DW_OP_piece => operations.push(Operation::Piece(bytes.read_uleb128_u16()?.into())),
            _ if (gimli::DW_OP_lit0.0..=gimli::DW_OP_lit31.0).contains(&code.0) => {
                operations.push(Operation::Constant((code.0 - gimli::DW_OP_lit0.0).into()))
            }
            _ => operations.push(Operation::Other(code)),
        }
        Ok(())
    }
}
