//! Every released subcommand and flag is still there, as far as the programs' help tells.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::{compare::still_there, programs::Programs};

const PROGRAMS: [&str; 6] = ["trimtab", "webapp", "database", "ingress", "tenants", "tutorial"];

pub(crate) async fn check(released: &Programs, today: &Programs) -> Result<String> {
    still_there(&collect(released).await?, &collect(today).await?)
}

async fn collect(programs: &Programs) -> Result<BTreeSet<String>> {
    let (mut items, mut commands) = (BTreeSet::new(), Vec::from(PROGRAMS.map(String::from)));
    while let Some(command) = commands.pop() {
        // The short form has the same flags as `--help`, each on one line.
        let help = Help::parse(&programs.print(&format!("{command} -h")).await?);
        ensure!(help.items.iter().any(|it| it == "--help"), "cannot read the help of `{command}`");
        items.extend(help.items.iter().map(|item| format!("{command} {item}")));
        commands.extend(help.subcommands.iter().map(|name| format!("{command} {name}")));
    }
    Ok(items)
}

#[derive(Default)]
struct Help {
    subcommands: Vec<String>,
    /// Each thing that a user can type or set.
    items: Vec<String>,
}

impl Help {
    fn parse(text: &str) -> Self {
        let (mut help, mut section, mut subject) = (Self::default(), "", String::new());
        let mut position = 0;
        for line in text.lines() {
            let Some(entry) = line.strip_prefix("  ") else {
                section = line;
                continue;
            };
            // A description that does not fit beside its flag is indented further, on the next line.
            if !entry.starts_with("     ") {
                let syntax = entry.trim_start().split("  ").next().unwrap_or_default();
                subject = match section {
                    "Commands:" if syntax != "help" => {
                        help.subcommands.push(syntax.to_owned());
                        syntax.to_owned()
                    }
                    "Arguments:" => {
                        position += 1;
                        format!("argument {position}")
                    }
                    _ if syntax.starts_with('-') => help.add_flag(syntax),
                    _ => continue,
                };
                help.items.push(subject.clone());
            }
            for label in ["possible values", "alias", "aliases", "env"] {
                let list = entry.split_once(&format!("[{label}: "));
                let list = list.and_then(|(_, rest)| rest.split([']', '=']).next());
                let values = list.into_iter().flat_map(|list| list.split(", "));
                let label = label.replace("aliases", "alias");
                help.items.extend(values.map(|value| format!("{subject} [{label}: {value}]")));
            }
        }
        help
    }

    /// Adds the short form of a flag such as `-n, --namespace <NAME>`, and returns the long one.
    fn add_flag(&mut self, syntax: &str) -> String {
        let (names, values): (Vec<_>, Vec<_>) = syntax
            .split([' ', ','])
            .filter(|it| !it.is_empty())
            .partition(|it| it.starts_with('-'));
        let value = match values.first() {
            None => "",
            Some(value) if value.starts_with('[') => " [VALUE]",
            Some(_) => " VALUE",
        };
        let mut names: Vec<_> = names.iter().map(|name| format!("{name}{value}")).collect();
        let long = names.pop().unwrap_or_default();
        self.items.extend(names.iter().map(|short| format!("{short} for {long}")));
        long
    }
}

#[cfg(test)]
mod tests {
    use super::Help;

    #[test]
    fn help_gives_subcommands_flags_values_and_variables_but_no_wording() {
        let help = Help::parse(
            "Usage: shop [OPTIONS] [NAME] <COMMAND>

Commands:
  interpolate  Fills in --vars [aliases: int]
  help         Print this message

Arguments:
  [NAME]  Only this one

Options:
  -o, --output <FORMAT>  How [env: SHOP_OUTPUT=] [possible values: yaml, json]
      --elect [<ELECT>]
          --elect alone means true [env: SHOP_ELECT=]

Examples:
  shop --old",
        );
        assert_eq!(help.subcommands, ["interpolate"]);
        let expected = [
            "interpolate",
            "interpolate [alias: int]",
            "argument 1",
            "-o VALUE for --output VALUE",
            "--output VALUE",
            "--output VALUE [possible values: yaml]",
            "--output VALUE [possible values: json]",
            "--output VALUE [env: SHOP_OUTPUT]",
            "--elect [VALUE]",
            "--elect [VALUE] [env: SHOP_ELECT]",
        ];
        assert_eq!(help.items, expected);
    }
}
