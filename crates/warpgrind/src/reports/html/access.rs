//! A picture of an access against its object.

use std::fmt::{self, Write};

use report::{Access, AccessKind, Finding, Kind};

use super::Prose;

/// Of the picture in a wide window, in pixels.
const WIDTH: f64 = 880.0;
const DIGIT_WIDTH: f64 = 7.5;

pub(super) fn figure(out: &mut String, finding: &Finding, access: &Access) -> fmt::Result {
    let example = [access.offset.into(), i128::from(access.offset) + i128::from(access.size)];
    let (all, object) = ([access.start.into(), access.end.into()], [0, access.object_size.into()]);
    let axis = Axis::through([example, all, object].concat());

    let undefined = if finding.kind == Kind::Uninitialized { ", where the value is undefined" } else { "" };
    write!(
        out,
        r#"<figure class="access"><figcaption>{}{undefined}</figcaption>"#,
        Prose(&caption(access, example, all))
    )?;
    write!(out, r#"<svg role="img" aria-label="The access and its object">"#)?;
    for &(offset, x) in &axis.0 {
        let x = Share(x);
        write!(out, r#"<line x1="{x}" x2="{x}" y1="4" y2="70"/><text class="offset" x="{x}" y="84">{offset}</text>"#)?;
    }
    let mut bar = |class: &str, [start, end]: [i128; 2], y: u32, name: &str| {
        let (x, width) = (axis.x(start), (axis.x(end) - axis.x(start)).max(3.0));
        write!(out, r#"<rect class="{class}" x="{}" y="{y}" width="{}" height="24" rx="3"/>"#, Share(x), Share(width))?;
        if width > DIGIT_WIDTH * name.len() as f64 {
            write!(out, r#"<text class="name {class}" x="{}" y="{}">{name}</text>"#, Share(x + width / 2.0), y + 16)?;
        }
        Ok(())
    };
    let (class, name) = match finding.kind {
        Kind::UseAfterFree => ("object gone", "the freed object"),
        Kind::UseAfterScope => ("object gone", "the object, now gone"),
        _ => ("object", "the object"),
    };
    bar(class, object, 38, name)?;
    for others in [[all[0], example[0]], [example[1], all[1]]].into_iter().filter(|[start, end]| start < end) {
        bar("others", others, 8, "others")?;
    }
    bar("example", example, 8, noun(access.kind))?;
    writeln!(out, "</svg></figure>")
}

/// Displays a length as a part of the picture's, which lets that follow the window while its text keeps its size.
struct Share(f64);

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.2}%", self.0 * 100.0 / WIDTH)
    }
}

fn caption(access: &Access, [start, end]: [i128; 2], all: [i128; 2]) -> String {
    let bytes = if access.size <= 1 { format!("at byte {start}") } else { format!("of bytes {start}..{end}") };
    let size = i128::from(access.object_size);
    let miss = match start {
        ..0 => format!(", from {} before its start", bytes_of(-start)),
        _ if start > size => format!(", {} past its end", bytes_of(start - size)),
        _ if start == size && end > size => ", just past its end".to_owned(),
        _ if end > size => format!(", going {} past its end", bytes_of(end - size)),
        _ => String::new(),
    };
    let others = if all == [start, end] { String::new() } else { format!("; all lie within {}..{}", all[0], all[1]) };
    format!("{} {bytes} of {}{miss}{others}", noun(access.kind), access.object)
}

fn bytes_of(count: i128) -> String {
    report::present::counted(count as u64, "byte", "bytes")
}

fn noun(kind: AccessKind) -> &'static str {
    match kind {
        AccessKind::Read => "read",
        AccessKind::Write => "write",
        AccessKind::Atomic => "atomic",
        AccessKind::Free => "free",
    }
}

/// Offsets with their positions. Four bytes beside a gigabyte would be invisible, so each stretch between two offsets
/// gets room for their labels, and only the rest is shared out by length.
struct Axis(Vec<(i128, f64)>);

impl Axis {
    fn through(mut offsets: Vec<i128>) -> Self {
        offsets.sort_unstable();
        offsets.dedup();
        let digits = offsets.iter().map(|offset| offset.to_string().len()).max().unwrap_or_default();
        let least = (DIGIT_WIDTH * (digits.max(6) + 1) as f64).min(WIDTH / offsets.len() as f64);
        let (first, length) = (offsets[0], (offsets[offsets.len() - 1] - offsets[0]).max(1));
        let spare = WIDTH - least * offsets.len() as f64;
        let x = |index: usize, offset| least * (index as f64 + 0.5) + spare * (offset - first) as f64 / length as f64;
        Self(offsets.iter().enumerate().map(|(index, &offset)| (offset, x(index, offset))).collect())
    }

    fn x(&self, offset: i128) -> f64 {
        self.0.iter().find(|(own, _)| *own == offset).map_or(0.0, |&(_, x)| x)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stretch_is_visible_and_inside_the_picture() {
        for offsets in
            [vec![0, 1 << 40, (1 << 40) + 1], vec![i64::MIN.into(), -1, 0, 4, 5, u64::MAX.into()], vec![0, 0]]
        {
            let positions: Vec<f64> = Axis::through(offsets).0.iter().map(|&(_, x)| x).collect();
            assert!(positions.iter().all(|x| (0.0..WIDTH).contains(x)), "{positions:?}");
            assert!(positions.windows(2).all(|pair| pair[1] - pair[0] > 40.0), "{positions:?}");
        }
    }
}
