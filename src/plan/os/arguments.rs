//! Kernel command lines, in which both order and repeats have meaning.

use crate::plan::OsRelease;

pub const TUNING_FILE: &str = "/etc/pivot/kernel-args";
/// In bytes. No architecture's kernel takes more.
pub const MAX_LINE: usize = 4096;

/// `line` with `new` in the place of `old`. Ours are the last copies, as we only ever append.
pub fn replace(line: &[String], old: &[String], new: &[String]) -> Vec<String> {
    if old == new && surplus(line, new).is_some() {
        return line.into();
    }
    let mut line = line.to_vec();
    for argument in old {
        if let Some(last) = line.iter().rposition(|other| other == argument) {
            line.remove(last);
        }
    }
    [&line, new].concat()
}

/// Removes each `forbidden` argument, but for the copies that are `configured`. A config moves an
/// argument to the end by naming it in both.
pub fn forbid(line: &mut Vec<String>, forbidden: &[String], configured: &[String]) {
    for argument in forbidden {
        let count = |list: &[String]| list.iter().filter(|it| *it == argument).count();
        let unwanted = count(line).saturating_sub(count(configured));
        line.extract_if(.., |it| it == argument).take(unwanted).for_each(drop);
    }
}

/// What is left of `line` after deleting the first copy of each argument, if each is there.
fn surplus(line: &[String], arguments: &[String]) -> Option<Vec<String>> {
    let mut left = line.to_vec();
    for argument in arguments {
        left.remove(left.iter().position(|other| other == argument)?);
    }
    Some(left)
}

/// An edit in rpm-ostree's terms: each deletion removes the first copy, and additions go last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArgumentEdit {
    pub delete: Vec<String>,
    pub append: Vec<String>,
}

impl ArgumentEdit {
    /// The edit that leaves as much as it can in place.
    pub fn between(from: &[String], to: &[String]) -> Self {
        let keeping = |length| {
            let (kept, append) = to.split_at(length);
            let delete = surplus(from, kept)?;
            (surplus(from, &delete)? == kept).then(|| Self { delete, append: append.into() })
        };
        // Keeping nothing always works.
        (0..=to.len().min(from.len())).rev().find_map(keeping).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.delete.is_empty() && self.append.is_empty()
    }
}

/// Why an argument cannot go into a boot entry.
pub fn fault(argument: &str) -> Option<&'static str> {
    if argument.matches('"').count() % 2 == 1 {
        Some("has a quote that is not closed")
    } else if argument.contains(char::is_control) {
        Some("holds a control character")
    } else if argument.starts_with("ostree=") {
        Some("is OSTree's own")
    } else {
        None
    }
}

/// The lines of the tuning file that this OS allows.
#[derive(Default)]
pub struct TuningFile {
    add: Vec<String>,
    delete: Vec<String>,
    pub ignored: Vec<String>,
}

impl TuningFile {
    pub fn parse(text: &str, release: &OsRelease) -> Self {
        let mut tuning = Self::default();
        for line in text.lines() {
            let (list, argument) = match line.trim().split_once(char::is_whitespace) {
                Some(("ADD", argument)) => (&mut tuning.add, argument.trim()),
                Some(("DELETE", argument)) => (&mut tuning.delete, argument.trim()),
                _ => continue,
            };
            let words = Vec::from_iter(crate::config::split_command_line(argument));
            let is_allowed = match release.is_enterprise_coreos() {
                true => argument == "nosmt",
                false => release.is_coreos() && words.iter().all(|word| fault(word).is_none()),
            };
            let list = if is_allowed { list } else { &mut tuning.ignored };
            list.extend(words.into_iter().map(String::from));
        }
        tuning
    }

    pub fn arguments(&self) -> impl Iterator<Item = &String> {
        self.add.iter().chain(&self.delete)
    }

    /// Applies the additions and deletions, but never deletes a `configured` argument.
    pub fn apply(&self, line: &mut Vec<String>, configured: &[String]) {
        line.retain(|argument| !self.delete.contains(argument) || configured.contains(argument));
        for argument in self.add.iter().filter(|argument| !self.delete.contains(argument)) {
            if !line.contains(argument) {
                line.push(argument.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        crate::config::split_command_line(line).map(String::from).collect()
    }

    #[test]
    fn replaces_only_our_own() {
        for (line, old, new, expected) in [
            ("rw", "", "s=1G n=4 s=2M n=4", "rw s=1G n=4 s=2M n=4"),
            ("rw s=1G n=4 s=2M n=4", "s=1G n=4 s=2M n=4", "s=2M n=4", "rw s=2M n=4"),
            ("rw a b", "a b", "b a", "rw b a"),
            ("rw a=1 b=\"x y\"", "a=1 b=\"x y\"", "", "rw"),
            ("rw b", "a b", "c", "rw c"),
            ("c=0 c=1 rw c=0", "c=0", "", "c=0 c=1 rw"),
            ("rw b mine a", "a b", "a b", "rw b mine a"),
            ("rw n=4 mine", "n=4 n=4", "n=4 n=4", "rw mine n=4 n=4"),
        ] {
            assert_eq!(replace(&words(line), &words(old), &words(new)), words(expected), "{line}");
        }
    }

    #[test]
    fn a_forbidden_argument_goes_but_for_our_own_copies() {
        let mut line = words("a c=0 rw a c=1 c=0");
        forbid(&mut line, &words("a c=0 absent"), &words("c=1 c=0"));
        assert_eq!(line, words("rw c=1 c=0"));
    }

    #[test]
    fn an_edit_gives_the_line_and_spares_what_it_can() {
        let edit = ArgumentEdit::between(&words("root rw a b"), &words("root rw b c"));
        assert_eq!(edit, ArgumentEdit { delete: words("a"), append: words("c") });

        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let [from, to] = [(); 2].map(|()| {
                Vec::from_iter((0..random.usize(..7)).map(|_| random.char('a'..='d').to_string()))
            });
            let ArgumentEdit { delete, append } = ArgumentEdit::between(&from, &to);
            assert_eq!([surplus(&from, &delete).unwrap(), append].concat(), to, "{from:?}");
        }
    }

    #[test]
    fn the_tuning_file_allows_what_the_os_does() {
        let text = "# note\nADD nosmt\r\n ADD  quiet \nDELETE rw\nDELETE kept\nadd other\nADD a ostree=/b\n";
        for (release, expected) in [
            ("ID=rhcos", "rw kept nosmt"),
            ("ID=centos\nVARIANT_ID=coreos", "rw kept nosmt"),
            ("ID=fedora\nVARIANT_ID=coreos", "kept nosmt quiet"),
            ("ID=fedora", "rw kept"),
        ] {
            let (tuning, mut line) =
                (TuningFile::parse(text, &OsRelease::parse(release)), words("rw kept"));
            for _ in 0..2 {
                tuning.apply(&mut line, &words("kept"));
                assert_eq!(line, words(expected), "{release}");
            }
        }
    }

    #[test]
    fn fuzz_arguments_survive_the_command_line() {
        let samples = ["rw a=1 b=\"x y\" a=1\na=1\nc d=\"\"", "ostree=/a q\nq q\nADD q\nDELETE rw"];
        crate::base::fuzz::text(&samples, "rw|a=1|\"x y\"|ADD |DELETE |\u{b}|\u{85}", |text| {
            let tuning = TuningFile::parse(text, &OsRelease::parse("ID=fedora\nVARIANT_ID=coreos"));
            assert_eq!(tuning.arguments().find_map(|argument| fault(argument)), None);
            let mut lines = text.lines().map(|line| words(&format!("{line:.200}")));
            let [line, old, new] = [(); 3].map(|()| lines.next().unwrap_or_default());
            if let Some(why) = line.iter().chain(&new).find_map(|argument| fault(argument)) {
                return why.into();
            }
            let wanted = replace(&line, &old, &new);
            assert_eq!(words(&wanted.join(" ")), wanted);
            assert_eq!(replace(&wanted, &new, &new), wanted);
            let ArgumentEdit { delete, append } = ArgumentEdit::between(&line, &wanted);
            let outcome = "-".repeat(delete.len()) + &"+".repeat(append.len());
            assert_eq!([surplus(&line, &delete).unwrap(), append].concat(), wanted);
            outcome
        });
    }
}
