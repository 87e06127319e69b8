//! Everything that warpgrind says goes to stderr through here; stdout is the program's alone.

use std::env;
use std::io::{self, IsTerminal, Write};

use clap::ColorChoice;
use report::present::{Group, Renderer};
use report::{Finding, Frame};

use crate::failure::Failure;

pub struct Console {
    renderer: Renderer,
}

impl Console {
    pub fn new(color: ColorChoice) -> Self {
        let color = match color {
            ColorChoice::Always => true,
            ColorChoice::Never => false,
            ColorChoice::Auto => {
                io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            }
        };
        Self { renderer: Renderer::new(color, env::current_dir().unwrap_or_default()) }
    }

    pub fn status(&self, text: &str) {
        print(format!("warpgrind: {text}"));
    }

    pub fn finding(&self, group: &Group) {
        print(self.renderer.finding(group) + "\n");
    }

    pub fn growth(&self, finding: &Finding, shown: u64) {
        print(self.renderer.growth(finding, shown));
    }

    pub fn breakpoint(&self, stack: &[Frame]) {
        print(self.renderer.breakpoint(stack) + "\n");
    }

    pub fn note(&self, message: &str) {
        print(self.renderer.note(message));
    }

    pub fn warning(&self, message: &str, cure: &str) {
        print(self.renderer.warning(message, cure));
    }

    pub fn failure(&self, failure: &Failure) {
        print(self.renderer.failure(&failure.message, &failure.cure));
    }
}

/// One write, so that the program's output cannot split it. A closed stderr must not change the verdict.
fn print(text: String) {
    crate::progress::erase();
    let _ = io::stderr().write_all((text + "\n").as_bytes());
}
