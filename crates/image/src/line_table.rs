//! DWARF line tables as `ptxas` writes them, with its extension for inlined calls.

use std::path::Path;

use gimli::{DebugLine, DebugLineOffset, DwLne, EndianSlice, LineInstruction, LineRow, LittleEndian, Reader};

/// Its operands are the caller's row, counted from 1 within the sequence, and the callee's name in `.debug_str`.
/// They hold for the rows that follow; row 0 ends the inlining.
const INLINED_CALL: DwLne = DwLne(0x90);
const ADDRESS_SIZE: u8 = 8;
const LONGEST_PATH: usize = 4096;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Debug, Default)]
pub(crate) struct LineTable {
    pub files: Vec<String>,
    pub rows: Vec<Row>,
}

/// Says where the code from `address` on came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Row {
    pub address: u64,
    /// An index into the table's files, counted from 1.
    pub file: usize,
    pub line: u32,
    pub column: u32,
    pub inlined: Option<Inlined>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Inlined {
    /// The index of an earlier row.
    pub caller: usize,
    /// An offset into `.debug_str`.
    pub name: usize,
}

impl LineTable {
    pub(crate) fn parse(mut section: &[u8]) -> gimli::Result<Self> {
        let mut table = Self::default();
        while !section.is_empty() {
            let program =
                DebugLine::new(section, LittleEndian).program(DebugLineOffset(0), ADDRESS_SIZE, None, None)?;
            let header = program.header();
            section = &section[usize::from(header.format().initial_length_size()) + header.unit_length()..];
            let files = file_paths(header).ok_or(gimli::Error::BadLength)?;
            table.add_rows(program)?;
            table.files.extend(files);
        }
        Ok(table)
    }

    pub(crate) fn file_of(&self, row: &Row) -> Option<&String> {
        self.files.get(row.file.checked_sub(1)?)
    }

    fn add_rows(&mut self, mut program: gimli::IncompleteLineProgram<Slice>) -> gimli::Result<()> {
        let mut instructions = program.header().instructions();
        let mut state = LineRow::new(program.header());
        let mut sequence_start = self.rows.len();
        let mut inlined = None;
        while let Some(instruction) = instructions.next_instruction(program.header())? {
            if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
                let (row, name) = (operands.read_uleb128()? as usize, operands.read_uleb128()? as usize);
                let is_known = (1..=self.rows.len() - sequence_start).contains(&row);
                inlined = is_known.then(|| Inlined { caller: sequence_start + row - 1, name });
            } else if state.execute(instruction, &mut program)? {
                if state.end_sequence() {
                    (sequence_start, inlined) = (self.rows.len(), None);
                } else {
                    self.rows.push(Row {
                        address: state.address(),
                        file: self.files.len().saturating_add(state.file_index() as usize),
                        line: state.line().map_or(0, |line| line.get() as u32),
                        column: match state.column() {
                            gimli::ColumnType::LeftEdge => 0,
                            gimli::ColumnType::Column(column) => column.get() as u32,
                        },
                        inlined,
                    });
                }
                state.reset(program.header());
            }
        }
        Ok(())
    }
}

/// `None` if one is longer than any path, since many files may share a folder's name.
fn file_paths(header: &gimli::LineProgramHeader<Slice>) -> Option<Vec<String>> {
    let text = |value| match value {
        Some(gimli::AttributeValue::String(text)) => Slice::to_string_lossy(&text),
        _ => "".into(),
    };
    let path =
        |file: &gimli::FileEntry<_>| Path::new(&*text(file.directory(header))).join(&*text(Some(file.path_name())));
    let paths = header.file_names().iter().map(|file| path(file).display().to_string());
    paths.map(|path| (path.len() <= LONGEST_PATH).then_some(path)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A DWARF 2 unit with one file and, like those of `ptxas`, four bytes after the list of files.
    fn unit(program: &[u8]) -> Vec<u8> {
        let header = b"\x01\x01\xfb\x0e\x0a\0\x01\x01\x01\x01\0\0\0\x01/src\0\0k.cu\0\x01\0\0\0\0\0\0\0";
        let body = [&2_u16.to_le_bytes()[..], &(header.len() as u32).to_le_bytes(), header, program].concat();
        [&(body.len() as u32).to_le_bytes()[..], &body].concat()
    }

    #[test]
    fn inlined_rows_point_at_their_callers_in_the_same_sequence() {
        let (copy, end) = (b"\x01", b"\0\x01\x01");
        let (nine_lines_on, sixteen_bytes_on, inlined_at_first_row) = (b"\x03\x09", b"\x02\x10", b"\0\x03\x90\x01\x07");
        let program: [&[u8]; 8] = [copy, end, copy, inlined_at_first_row, nine_lines_on, sixteen_bytes_on, copy, end];
        let table = LineTable::parse(&unit(&program.concat())).unwrap();

        let first = Row { file: 1, line: 1, ..Row::default() };
        let inlined = Row { address: 16, line: 10, inlined: Some(Inlined { caller: 1, name: 7 }), ..first };
        assert_eq!(table.rows, [first, first, inlined]);
        assert_eq!(table.files, ["/src/k.cu"]);
    }

    proptest! {
        #[test]
        fn callers_come_first_in_any_program(program: Vec<u8>) {
            let rows = LineTable::parse(&unit(&program)).unwrap_or_default().rows;
            for (index, row) in rows.iter().enumerate() {
                prop_assert!(row.inlined.is_none_or(|inlined| inlined.caller < index));
            }
        }
    }
}
