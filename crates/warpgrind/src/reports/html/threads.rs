//! Maps of the guilty blocks in the grid, and of the guilty threads in a block.

use std::fmt::{self, Write};

use report::{Indices, Thread, Threads};

/// A row of a one-dimensional map. Among threads, that is a warp.
const ROW: u64 = 32;
/// The most cells along a side.
const SIDE: u64 = 64;
/// The most room for the cells and for one of them, in pixels.
const EXTENT: u64 = 384;
const LARGEST_CELL: u64 = 16;
const DIGIT_WIDTH: u64 = 7;
const LINE_HEIGHT: u64 = 16;

pub(super) fn figure(out: &mut String, threads: &Threads) -> fmt::Result {
    let Threads { grid_size, block_size, example, other, .. } = *threads;
    if [grid_size, block_size] == [[1; 3]; 2] || grid_size.contains(&0) || block_size.contains(&0) {
        return Ok(());
    }
    write!(out, r#"<figure class="threads{}"><div class="maps">"#, if threads.exact { "" } else { " estimate" })?;
    let marks = |index: fn(Thread) -> u64| [("other", other.map(index)), ("example", Some(index(example)))];
    let is_one_block = grid_size == [1; 3];
    if !is_one_block {
        map(out, "blocks", "", Layout::of(grid_size), &threads.blocks, marks(|own| own.block))?;
    }
    let whose = if threads.blocks.count() > 1 { ", in some block" } else { "" };
    map(out, "threads", whose, Layout::of(block_size), &threads.threads, marks(|own| own.thread.into()))?;

    let name = |own: Thread| {
        format!("thread {} of block {}", point(own.thread.into(), block_size), point(own.block, grid_size))
    };
    let guilty = if threads.exact { "guilty" } else { "estimated; the exact set of guilty threads was not recorded" };
    write!(out, r#"</div><figcaption><span class="key example">{}</span>"#, name(example))?;
    if let Some(other) = other {
        write!(out, r#"<span class="key other">its rival, {}</span>"#, name(other))?;
    }
    writeln!(out, r#"<span class="key guilty">{guilty}</span></figcaption></figure>"#)
}

fn point(index: u64, [x, y, _]: [u32; 3]) -> String {
    let (x, y) = (u64::from(x), u64::from(y));
    format!("({},{},{})", index % x, index / x % y, index / x / y)
}

fn map(
    out: &mut String,
    noun: &str,
    whose: &str,
    layout: Layout,
    guilty: &Indices,
    marks: [(&str, Option<u64>); 2],
) -> fmt::Result {
    let (columns, rows) = (layout.columns(), layout.rows());
    let cell = (EXTENT / columns.max(rows)).min(LARGEST_CELL);
    let left = DIGIT_WIDTH * layout.label(rows - 1).len() as u64 + 6;
    let (width, height) = (columns * cell, rows * cell);

    let title = format!("{} of {} {noun}{whose}", guilty.count(), layout.total);
    write!(out, r#"<div class="{noun}"><h3>{title}<small>{}</small></h3>"#, layout.describe())?;
    let size = format!(r#"width="{}" viewBox="-{left} -4 {0} {}""#, left + width, height + 8);
    write!(out, r#"<svg {size} role="img" aria-label="{title}">"#)?;
    let draw = |out: &mut String, class: &str, [column, row]: [u64; 2], cells: u64| {
        let (x, y, width) = (column * cell, row * cell, cells * cell);
        write!(out, r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{cell}"/>"#)
    };
    for row in 0..rows {
        let cells: Vec<_> =
            (0..columns).map_while(|column| Some((column, layout.meets(guilty, column, row)?))).collect();
        for run in cells.chunk_by(|a, b| a.1 == b.1) {
            draw(out, if run[0].1 { "guilty" } else { "innocent" }, [run[0].0, row], run.len() as u64)?;
        }
        if row % LINE_HEIGHT.div_ceil(cell).next_power_of_two() == 0 {
            write!(out, r#"<text x="-5" y="{}">{}</text>"#, row * cell + cell / 2 + 4, layout.label(row))?;
        }
    }
    for (class, index) in marks {
        index.map_or(Ok(()), |index| draw(out, class, layout.cell_of(index), 1))?;
    }
    write!(out, r#"<path class="gaps" d=""#)?;
    (1..columns).try_for_each(|column| write!(out, "M{} 0V{height}", column * cell))?;
    (1..rows).try_for_each(|row| write!(out, "M0 {}H{width}", row * cell))?;
    write!(out, r#""/></svg></div>"#)
}

/// Linear indices in lines of one length. A cell covers `step[0]` neighbours in each of `step[1]` lines.
#[derive(Clone, Copy)]
struct Layout {
    size: [u32; 3],
    total: u64,
    line: u64,
    step: [u64; 2],
}

impl Layout {
    fn of(size: [u32; 3]) -> Self {
        let (x, lines) = (u64::from(size[0]), u64::from(size[1]) * u64::from(size[2]));
        let total = x.saturating_mul(lines);
        if lines == 1 || x == 1 {
            let step = total.div_ceil(ROW * ROW);
            Self { size, total, line: (ROW * step).min(total), step: [step, 1] }
        } else {
            Self { size, total, line: x, step: [x.div_ceil(SIDE), lines.div_ceil(SIDE)] }
        }
    }

    fn is_wrapped(self) -> bool {
        self.size[0] == 1 || self.size[1..] == [1, 1]
    }

    fn columns(self) -> u64 {
        self.line.div_ceil(self.step[0])
    }

    fn rows(self) -> u64 {
        self.total.div_ceil(self.line).div_ceil(self.step[1])
    }

    fn cell_of(self, index: u64) -> [u64; 2] {
        [index % self.line / self.step[0], index / self.line / self.step[1]]
    }

    /// `None` past the last index.
    fn meets(self, guilty: &Indices, column: u64, row: u64) -> Option<bool> {
        let (first, top) = (column * self.step[0], row * self.step[1]);
        let last = (first + self.step[0]).min(self.line) - 1;
        let start = |line: u64| line.saturating_mul(self.line);
        let part = |line: u64| start(line).saturating_add(first)..=start(line).saturating_add(last);
        // A set is coarser than a line where a cell has this many, so looking at some of them misses nothing.
        let mut lines = (top..top + self.step[1]).step_by((self.step[1] / 1024).max(1) as usize);
        (*part(top).start() < self.total).then(|| lines.any(|line| guilty.meets(part(line))))
    }

    /// The row's first index, or its y.
    fn label(self, row: u64) -> String {
        let (line, y) = (row * self.step[1], u64::from(self.size[1]));
        match self.size[2] {
            _ if self.is_wrapped() => (line * self.line).to_string(),
            1 => line.to_string(),
            _ => format!("{},{}", line % y, line / y),
        }
    }

    fn describe(self) -> String {
        let [x, y, z] = self.size;
        let shape = match z {
            _ if self.is_wrapped() => None,
            1 => Some(format!("{x}×{y}, x across and y down")),
            _ => Some(format!("{x}×{y}×{z}, x across and y,z down")),
        };
        let cell = match self.step {
            [1, 1] => None,
            [across, 1] => Some(format!("{across} to a cell")),
            [across, down] => Some(format!("{across}×{down} to a cell")),
        };
        shape.into_iter().chain(cell).collect::<Vec<_>>().join("; ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_lights_its_own_cell_in_a_map_of_bounded_size() {
        for size in [[1, 1, 1], [33, 1, 1], [1, 700, 1], [130, 70, 1], [8, 4, 2], [i32::MAX as u32, 65535, 65535]] {
            let layout = Layout::of(size);
            assert!(layout.columns() <= SIDE && layout.rows() <= SIDE, "{size:?}");
            let index = (layout.total - 1).min(9000);
            let (guilty, mut lit) = (Indices::of(index..=index), Vec::new());
            for row in 0..layout.rows().min(if size[2] > 2 { 1 } else { SIDE }) {
                let is_lit = |&column: &u64| layout.meets(&guilty, column, row) == Some(true);
                lit.extend((0..layout.columns()).filter(is_lit).map(|column| [column, row]));
            }
            assert_eq!(lit, [layout.cell_of(index)], "{size:?}");
        }
    }
}
