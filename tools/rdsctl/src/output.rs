// SPDX-License-Identifier: GPL-2.0

//! Writing for people and for scripts. Unlike `println!`, nothing here panics on a closed pipe.

use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};
use textwrap::{Options, WordSplitter};

/// The columns that text may use.
pub const WIDTH: usize = 80;

pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// Prints one line of JSON.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(&(serde_json::to_string(value)? + "\n"))
}

/// Writes a line to standard error, and ignores a closed pipe.
pub fn complain(what: impl Display) {
    let _ = io::stderr().write_all(format!("rdsctl: {what}\n").as_bytes());
}

/// Wraps `text` to [`WIDTH`]. The first line follows `lead`, and the others are indented to match.
pub fn paragraph(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.chars().count());
    let options = Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(text, options) + "\n"
}
