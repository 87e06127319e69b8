//! The manual's entry for each kind of finding. `docs/kinds.md` is their only source.

use report::Kind;

const PAGE: &str = include_str!("../../../docs/kinds.md");

pub struct Entry {
    /// Without its heading.
    pub markdown: &'static str,
}

pub enum Block {
    Paragraph(&'static str),
    /// A difference, from the bug to its cure.
    Example(&'static str),
}

impl Entry {
    pub fn of(kind: Kind) -> Self {
        let heading = format!("{kind}\n");
        Self {
            markdown: PAGE.split("\n## ").find_map(|section| section.strip_prefix(&heading)).unwrap_or_default().trim(),
        }
    }

    pub fn blocks(&self) -> Vec<Block> {
        let of_part = |part: &'static str| match part.strip_prefix("diff\n") {
            Some(example) => vec![Block::Example(example.trim_end())],
            None => part.split("\n\n").map(str::trim).filter(|text| !text.is_empty()).map(Block::Paragraph).collect(),
        };
        self.markdown.split("```").flat_map(of_part).collect()
    }

    /// The first paragraph, on one line.
    pub fn description(&self) -> String {
        self.markdown.split("\n\n").next().unwrap_or_default().replace('\n', " ")
    }

    /// The first sentence.
    pub fn summary(&self) -> String {
        let description = self.description();
        description.split(". ").next().unwrap_or_default().trim_end_matches('.').to_owned()
    }

    /// For a terminal.
    pub fn plain(&self) -> String {
        let text = |block| match block {
            Block::Paragraph(text) => text.to_owned(),
            Block::Example(text) => text.lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n"),
        };
        self.blocks().into_iter().map(text).collect::<Vec<_>>().join("\n\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_has_every_kind_with_an_example_and_a_cure() {
        // serde's refusal is the only list that cannot miss a variant.
        let refusal = serde_json::from_str::<Kind>("\"\"").unwrap_err().to_string();
        let variants: Vec<_> = refusal.split('`').skip(3).step_by(2).collect();
        assert_eq!(Kind::ALL.map(|kind| kind.to_string())[..], variants);
        for kind in Kind::ALL {
            let blocks = Entry::of(kind).blocks();
            assert!(matches!(blocks[..], [Block::Paragraph(_), .., Block::Example(_), Block::Paragraph(_)]), "{kind}");
        }
    }
}
