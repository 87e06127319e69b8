//! The DWARF that debug PTX carries in `.section` blocks: which variables lie where in a function's frame.

use gimli::{AttributeValue, EndianSlice, LittleEndian, Operation, UnitOffset};
use rustc_hash::FxHashMap;

use crate::parse::Cursor;
use crate::{FunctionId, Module, Unit, VarId};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// How many typedefs, qualifiers and array levels a type may have.
const DEEPEST_TYPE: usize = 64;

/// A source variable in a `__local_depot`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameVariable {
    pub name: Option<String>,
    pub offset: u64,
    /// `None` if its type does not say.
    pub size: Option<u64>,
}

impl Module {
    /// The source variables inside one of a function's own variables. Empty without debug information.
    pub fn frame_variables(&self, function: FunctionId, depot: VarId) -> &[FrameVariable] {
        let unit = &self.units[self.function(function).unit];
        let all = unit.frame_variables.get_or_init(|| read_frames(unit).unwrap_or_default());
        let own = self.body(function).ok().and_then(|body| all.get(&body.variable(depot).name));
        own.map_or(&[], Vec::as_slice)
    }
}

/// A unit's DWARF as bytes. A symbol stands for one more than its index, in the upper half of 64 bits.
#[derive(Debug, Default)]
pub struct DebugSections<'a> {
    sections: Vec<(&'a str, Vec<u8>)>,
    symbols: Vec<&'a str>,
}

impl<'a> DebugSections<'a> {
    /// Assembles the sections of these names, such as `.debug_info`. `None` if one of them cannot be read.
    pub fn new(unit: &'a Unit, names: &[&str]) -> Option<Self> {
        let (mut all, mut labels, mut offsets) = (DebugSections::default(), FxHashMap::default(), Vec::new());
        for (name, range) in unit.sections.iter().filter(|(name, _)| names.contains(&name.as_str())) {
            let (mut cursor, mut bytes, mut width) = (Cursor::new(&unit.text, range.clone()), Vec::new(), 1);
            while !cursor.at_end() {
                let value = match cursor.directive() {
                    Some(word @ ("b8" | "b16" | "b32" | "b64")) => {
                        width = crate::Type::parse(word)?.size() as usize;
                        continue;
                    }
                    Some(_section) => cursor.offset().ok()?,
                    None if cursor.eat(b',') => continue,
                    None if cursor.at_name() => {
                        let symbol = cursor.word().ok()?;
                        if cursor.eat(b':') {
                            labels.insert(symbol, bytes.len() as i64);
                            continue;
                        }
                        let addend = cursor.offset().ok()?;
                        offsets.extend((width == 4).then_some((all.sections.len(), bytes.len(), symbol, addend)));
                        all.symbols.push(symbol);
                        ((all.symbols.len() as i64) << 32).wrapping_add(addend)
                    }
                    None => cursor.integer().ok()?,
                };
                bytes.extend(&value.to_le_bytes()[..width]);
            }
            all.sections.push((name, bytes));
        }
        for (section, at, label, addend) in offsets {
            let offset = labels.get(label).unwrap_or(&0).wrapping_add(addend) as u32;
            all.sections[section].1[at..at + 4].copy_from_slice(&offset.to_le_bytes());
        }
        Some(all)
    }

    /// Empty if there is no such section.
    pub fn bytes(&self, name: &str) -> &[u8] {
        self.sections.iter().find(|(own, _)| *own == name).map_or(&[], |(_, bytes)| bytes)
    }

    /// The symbol or label that an address stands for, and the offset from it.
    pub fn symbol(&self, address: u64) -> Option<(&'a str, u64)> {
        Some((self.symbols.get(((address >> 32) as usize).checked_sub(1)?)?, address & 0xFFFF_FFFF))
    }
}

/// By the name of their depot. Debug information that cannot be read only costs precision.
fn read_frames(unit: &Unit) -> Option<FxHashMap<String, Vec<FrameVariable>>> {
    let sections = DebugSections::new(unit, &[".debug_info", ".debug_abbrev"])?;
    let (info, abbrev) = (sections.bytes(".debug_info"), sections.bytes(".debug_abbrev"));
    let mut frames: FxHashMap<String, Vec<FrameVariable>> = FxHashMap::default();
    let mut headers = gimli::DebugInfo::new(info, LittleEndian).units();
    while let Some(header) = headers.next().ok()? {
        let abbreviations = header.abbreviations(&gimli::DebugAbbrev::new(abbrev, LittleEndian)).ok()?;
        let types = Types { header: &header, abbreviations: &abbreviations };
        let mut entries = header.entries(&abbreviations);
        while let Some((_, entry)) = entries.next_dfs().ok()? {
            let location = entry.attr_value(gimli::DW_AT_location).ok()?.and_then(|value| value.exprloc_value());
            let Some(address) = location.and_then(|location| address_of(location, header.encoding())) else { continue };
            if let Some((depot, offset)) = sections.symbol(address) {
                let size = types.size(entry.offset(), DEEPEST_TYPE).filter(|&size| size > 0);
                frames.entry(depot.to_owned()).or_default().push(FrameVariable {
                    name: types.name(entry.offset()),
                    offset,
                    size,
                });
            }
        }
    }
    Some(frames)
}

/// The address, if the location is nothing but one with an offset.
fn address_of(location: gimli::Expression<Slice>, encoding: gimli::Encoding) -> Option<u64> {
    let mut operations = location.operations(encoding);
    match [operations.next().ok()?, operations.next().ok()?, operations.next().ok()?] {
        [Some(Operation::Address { address }), None, None] => Some(address),
        [Some(Operation::Address { address }), Some(Operation::PlusConstant { value }), None] => {
            address.checked_add(value)
        }
        _ => None,
    }
}

struct Types<'a> {
    header: &'a gimli::UnitHeader<Slice<'a>>,
    abbreviations: &'a gimli::Abbreviations,
}

impl Types<'_> {
    /// An inlined variable has its name where it was declared.
    fn name(&self, variable: UnitOffset) -> Option<String> {
        let attribute = |offset, name| self.header.entry(self.abbreviations, offset).ok()?.attr_value(name).ok()?;
        let declared = match attribute(variable, gimli::DW_AT_abstract_origin) {
            Some(AttributeValue::UnitRef(offset)) => offset,
            Some(AttributeValue::DebugInfoRef(offset)) => offset.to_unit_offset(self.header)?,
            _ => variable,
        };
        match attribute(declared, gimli::DW_AT_name)? {
            AttributeValue::String(name) => Some(name.to_string_lossy().into_owned()),
            _ => None,
        }
    }

    /// The size of a type, or of a variable's type.
    fn size(&self, offset: UnitOffset, depth: usize) -> Option<u64> {
        let entry = self.header.entry(self.abbreviations, offset).ok()?;
        let attribute = |name| entry.attr_value(name).ok().flatten();
        let inner = || match attribute(gimli::DW_AT_type).or_else(|| attribute(gimli::DW_AT_abstract_origin))? {
            AttributeValue::UnitRef(offset) => self.size(offset, depth.checked_sub(1)?),
            AttributeValue::DebugInfoRef(offset) => {
                self.size(offset.to_unit_offset(self.header)?, depth.checked_sub(1)?)
            }
            _ => None,
        };
        match entry.tag() {
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => Some(8),
            gimli::DW_TAG_array_type => self.elements(offset)?.checked_mul(inner()?),
            gimli::DW_TAG_variable
            | gimli::DW_TAG_formal_parameter
            | gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type => inner(),
            _ => attribute(gimli::DW_AT_byte_size)?.udata_value(),
        }
    }

    fn elements(&self, array: UnitOffset) -> Option<u64> {
        let mut tree = self.header.entries_tree(self.abbreviations, Some(array)).ok()?;
        let (mut dimensions, mut elements) = (tree.root().ok()?.children(), None);
        while let Some(dimension) = dimensions.next().ok()? {
            let number = |name| dimension.entry().attr_value(name).ok().flatten()?.udata_value();
            let count = number(gimli::DW_AT_count).or_else(|| number(gimli::DW_AT_upper_bound)?.checked_add(1))?;
            elements = Some(count.checked_mul(elements.unwrap_or(1))?);
        }
        elements
    }
}
