//! Unit names: plain (`a.service`), template (`a@.service`) and instance (`a@b.service`).

use crate::config::unit_file::SUFFIXES;

#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub prefix: &'a str,
    /// Empty for a template.
    pub instance: Option<&'a str>,
    pub suffix: &'a str,
}

impl<'a> Name<'a> {
    /// Accepts what systemd would load, which rules out anything that could leave a directory.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (stem, suffix) = name.split_at(name.rfind('.')?);
        let (prefix, instance) = stem
            .split_once('@')
            .map_or((stem, None), |(prefix, instance)| (prefix, Some(instance)));
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
        let is_valid = name.len() <= 255
            && !prefix.is_empty()
            && stem.chars().all(is_allowed)
            && SUFFIXES.contains(&suffix);
        is_valid.then_some(Self { prefix, instance, suffix })
    }

    pub fn is_template(self) -> bool {
        self.instance == Some("")
    }

    pub fn with_instance(self, instance: &str) -> String {
        format!("{}@{instance}{}", self.prefix, self.suffix)
    }

    pub fn template(self) -> Option<String> {
        self.instance.filter(|instance| !instance.is_empty()).map(|_| self.with_instance(""))
    }

    /// This name, given `instance` if it is a template and there is one.
    pub fn instantiate(self, instance: Option<&str>) -> String {
        match self.instance {
            Some("") => self.with_instance(instance.unwrap_or_default()),
            Some(own) => self.with_instance(own),
            None => format!("{}{}", self.prefix, self.suffix),
        }
    }

    /// Replaces the specifiers in a word of an `[Install]` section.
    pub fn expand(self, word: &str, default_instance: Option<&str>) -> Result<String, String> {
        let full = self.instantiate(default_instance);
        let mut expanded = String::new();
        let mut chars = word.chars();
        while let Some(c) = chars.next() {
            if c != '%' {
                expanded.push(c);
                continue;
            }
            expanded += match chars.next() {
                Some('n') => &full,
                Some('N') => full.strip_suffix(self.suffix).unwrap_or(&full),
                Some('p') => self.prefix,
                Some('j') => self.prefix.rsplit('-').next().unwrap_or_default(),
                Some('i') => self
                    .instance
                    .filter(|own| !own.is_empty())
                    .or(default_instance)
                    .unwrap_or_default(),
                Some('u' | 'g') => "root",
                Some('U' | 'G') => "0",
                _ => {
                    return Err(format!(
                        "{word:?} in its [Install] section has a specifier that is not supported"
                    ));
                }
            };
        }
        Ok(expanded)
    }
}
