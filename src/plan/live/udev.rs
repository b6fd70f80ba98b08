//! Whether a change to udev rules takes effect with a `change` event.

use super::versions::statements;
use crate::plan::needs::{LiveAction, LiveCommand, Needs};

pub fn needs(texts: [String; 2]) -> Needs {
    let texts = texts.map(|text| text.replace("\\\n", ""));
    let [before, after] =
        [&texts[0], &texts[1]].map(|text| Vec::from_iter(statements(text).map(parse)));
    if before == after {
        return Needs::nothing("no rule changes");
    }
    if after.iter().flatten().any(Token::is_for_new_devices) {
        return Needs::reboot("a rule applies only when a device appears");
    }
    // A rule that assigns other values to the same keys replaces what the old one has set.
    let replaces = |new: &Vec<Token<'_>>, old: &Vec<Token<'_>>| {
        new.len() == old.len() && new.iter().zip(old).all(|(new, old)| new.replaces(old))
    };
    if !before.iter().all(|old| after.iter().any(|new| replaces(new, old))) {
        return Needs::reboot("a device keeps what a removed rule has set");
    }
    let action = LiveAction { is_lasting: true, ..LiveCommand::Udev.into() };
    Needs::run([action], "udev can apply the rules to the devices that it has")
}

#[derive(PartialEq)]
struct Token<'a> {
    /// With its operator, as in `KERNEL==`.
    key: &'a str,
    value: &'a str,
}

fn parse(rule: &str) -> Vec<Token<'_>> {
    let pieces = Vec::from_iter(rule.split('"'));
    let pairs = pieces.as_chunks::<2>().0.iter();
    pairs.map(|&[key, value]| Token { key: key.trim_matches([',', ' ', '\t']), value }).collect()
}

impl Token<'_> {
    fn split(&self) -> (&str, &str) {
        let name = self.key.trim_end_matches(['=', '!', '+', '-', ':']);
        (name.trim(), self.key.get(name.len()..).unwrap_or_default())
    }

    fn is_for_new_devices(&self) -> bool {
        let names_change = self.value.split('|').any(|action| action == "change");
        let names_add = self.value.split('|').any(|action| action == "add");
        match self.split() {
            ("ACTION", "==" | "!=") => names_add && !names_change,
            ("NAME", operator) => operator != "==" && operator != "!=",
            _ => false,
        }
    }

    fn replaces(&self, old: &Self) -> bool {
        self.key == old.key && (self.value == old.value || matches!(self.split().1, "=" | ":="))
    }
}
