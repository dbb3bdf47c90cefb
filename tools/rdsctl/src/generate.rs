// SPDX-License-Identifier: GPL-2.0

//! `rdsctl generate`: manual pages and shell completions, for packages.

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::{Generator, Shell};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use std::fs;
use std::path::{Path, PathBuf};

/// Writes the files that describe `cli` under `dir`.
pub fn run(dir: &Path, cli: &Command) -> Result<bool> {
    for (path, contents) in files(cli)? {
        let path = dir.join(path);
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| fs::write(&path, contents))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(true)
}

fn files(cli: &Command) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    // Hidden subcommands are removed, because the completions would offer them.
    let shown = cli.get_subcommands().filter(|it| !it.is_hide_set());
    let mut cli = Command::new("rdsctl")
        .version(env!("CARGO_PKG_VERSION"))
        .about(cli.get_about().cloned().unwrap_or_default())
        .after_help(cli.get_after_help().cloned().unwrap_or_default())
        .subcommand_required(true)
        .disable_help_subcommand(true)
        .subcommands(shown.cloned());
    cli.build();

    let mut files = Vec::new();
    for command in [&cli].into_iter().chain(cli.get_subcommands()) {
        let name = command.get_display_name().unwrap_or(command.get_name());
        files.push((format!("man8/{name}.8").into(), page(command, name)?));
    }
    for (shell, path) in [
        (Shell::Bash, "bash/rdsctl"),
        (Shell::Zsh, "zsh/_rdsctl"),
        (Shell::Fish, "fish/rdsctl.fish"),
    ] {
        let mut script = Vec::new();
        cli.set_bin_name("rdsctl");
        shell.try_generate(&cli, &mut script)?;
        files.push((Path::new(path).into(), script));
    }
    Ok(files)
}

fn page(command: &Command, name: &str) -> Result<Vec<u8>> {
    let man = Man::new(command.clone())
        .title(name.to_uppercase())
        .section("8")
        // An empty date would be left out, and the fields after it would shift.
        .date(" ")
        .source(concat!("rds_ib_rs ", env!("CARGO_PKG_VERSION")))
        .manual("System Manager's Manual");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let is_top = name == "rdsctl";
    if is_top {
        man.render_subcommands_section(&mut page)?;
    }

    // The text after the options in `--help` is laid out already, under headings like "Examples:".
    let mut roff = Roff::new();
    let rest = command.get_after_help().map(ToString::to_string);
    for line in rest.unwrap_or_default().lines() {
        match line.strip_suffix(':').filter(|_| !line.starts_with(' ')) {
            Some(heading) => roff
                .control("SH", [heading.to_uppercase().as_str()])
                .control("nf", []),
            None => roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]),
        };
    }
    roff.control("fi", []).control("SH", ["SEE ALSO"]);
    let other = if is_top { "rdma" } else { "rdsctl" };
    roff.text([bold(other), roman("(8)")]);
    roff.to_writer(&mut page)?;
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn describes_each_command_but_itself() {
        let cli = crate::cli::Cli::command();
        let files = files(&cli).unwrap();
        let text = |path: &str| {
            let file = files.iter().find(|file| file.0 == Path::new(path));
            String::from_utf8(file.expect(path).1.clone()).unwrap()
        };
        for name in cli.get_subcommands().map(Command::get_name) {
            let is_shown = name != "generate";
            for path in ["bash/rdsctl", "zsh/_rdsctl", "fish/rdsctl.fish"] {
                assert_eq!(text(path).contains(name), is_shown, "{name} in {path}");
            }
            let reference = format!("rdsctl\\-{name}(8)");
            assert_eq!(text("man8/rdsctl.8").contains(&reference), is_shown);
            if is_shown {
                let page = text(&format!("man8/rdsctl-{name}.8"));
                assert!(page.contains(".SH EXAMPLES"), "{page}");
                assert!(page.contains(".SH \"EXIT STATUS\""), "{page}");
            }
        }
    }
}
