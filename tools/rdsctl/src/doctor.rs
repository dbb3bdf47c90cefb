// SPDX-License-Identifier: GPL-2.0

//! `rdsctl doctor`. It changes nothing, and sends nothing.

mod config;
mod limits;
mod loading;
mod network;
mod peers;
mod service;

use crate::net;
use crate::output::{paragraph, print, print_json};
use crate::snapshot::Snapshot;
use crate::units::counted;
use anyhow::Result;
use serde::Serialize;
use serde_json::json;

const AFTER_HELP: &str = "\
Examples:
  rdsctl doctor                    the module, devices, addresses, limits, peers
  rdsctl doctor -I 192.0.2.1       and that RDS can use this local address
  rdsctl doctor --quiet --strict   only what is wrong; warnings fail too

Exit status:
  0  no problem was found
  1  a problem was found; or, with --strict, a warning
  2  the checks could not be run";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A local address that RDS must be able to use; may be repeated
    #[arg(short = 'I', long, value_name = "ADDRESS")]
    source: Vec<String>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Print only warnings and problems
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Print one line of JSON
    #[arg(short, long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    /// It may be meant so.
    Note,
    /// RDS works, but not for every program, or not after the next boot.
    Warning,
    /// RDS does not work, here or with a peer.
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    /// For scripts: it never changes.
    id: &'static str,
    level: Level,
    text: String,
    fix: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn ok(&mut self, id: &'static str, text: impl Into<String>) {
        self.0.push(Finding {
            id,
            level: Level::Ok,
            text: text.into(),
            fix: None,
        });
    }

    fn add(
        &mut self,
        level: Level,
        id: &'static str,
        text: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.0.push(Finding {
            id,
            level,
            text: text.into(),
            fix: Some(fix.into()),
        });
    }

    fn count(&self, level: Level) -> u64 {
        self.0.iter().filter(|it| it.level == level).count() as u64
    }

    fn render(&self, is_quiet: bool) -> String {
        let mut text = String::new();
        for finding in &self.0 {
            let lead = match finding.level {
                Level::Ok | Level::Note if is_quiet => continue,
                Level::Ok => "ok       ",
                Level::Note => "note     ",
                Level::Warning => "WARNING  ",
                Level::Problem => "PROBLEM  ",
            };
            text += &paragraph(lead, &finding.text);
            text.extend(finding.fix.iter().map(|it| paragraph("         fix: ", it)));
        }
        if !is_quiet {
            let problems = counted(self.count(Level::Problem), "problem");
            let warnings = counted(self.count(Level::Warning), "warning");
            text += &format!("\n{problems}, {warnings}\n");
        }
        text
    }

    /// The ids of all that is worse than `Ok`, with their levels.
    #[cfg(test)]
    fn faults(&self) -> Vec<(&'static str, Level)> {
        let faults = self.0.iter().filter(|it| it.level > Level::Ok);
        faults.map(|it| (it.id, it.level)).collect()
    }
}

/// Checks, and returns whether all is well.
pub fn run(args: &Args) -> Result<bool> {
    let needed = args.source.iter().map(|name| Ok(net::hosts(name)?[0]));
    let needed: Vec<_> = needed.collect::<Result<_>>()?;
    let snapshot = Snapshot::take()?;

    let mut findings = Findings::default();
    loading::check(&config::Config::read(snapshot.module)?, &mut findings);
    service::check(&snapshot, &mut findings);
    network::check(&snapshot, &needed, &mut findings)?;
    limits::check(&snapshot, &mut findings)?;
    peers::check(&snapshot, &mut findings);

    let is_well = findings.count(Level::Problem) == 0
        && (!args.strict || findings.count(Level::Warning) == 0);
    if args.json {
        print_json(&json!({"ok": is_well, "findings": findings.0}))?;
    } else {
        print(&findings.render(args.quiet))?;
    }
    Ok(is_well)
}
