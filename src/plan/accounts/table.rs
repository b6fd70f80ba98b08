//! A file of colon-separated fields, such as `/etc/passwd`.

/// Kept as bytes, so that whatever we do not edit survives.
#[derive(Clone, Default, PartialEq)]
pub struct Table(Vec<Vec<Vec<u8>>>);

impl Table {
    pub fn parse(bytes: &[u8]) -> Self {
        let body = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        Self(body.split(|&byte| byte == b'\n').filter(|_| !body.is_empty()).map(fields).collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|fields| fields.join(&b':').into_iter().chain([b'\n'])).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name, 0).is_some()
    }

    /// A field of the first line for `name`.
    pub fn get(&self, name: &str, field: usize) -> Option<String> {
        Some(text(self.0.iter().find(|line| is_for(line, name))?.get(field)?))
    }

    /// Each line's name, with one of its fields.
    pub fn column(&self, field: usize) -> impl Iterator<Item = (String, String)> {
        self.0.iter().filter_map(move |line| Some((text(line.first()?), text(line.get(field)?))))
    }

    /// Returns whether that changed anything. It does not if `name` has no line.
    pub fn set(&mut self, name: &str, field: usize, value: &str) -> bool {
        let line = self.0.iter_mut().find(|line| is_for(line, name));
        line.is_some_and(|line| set(line, field, value.into()))
    }

    /// Adds a word to a comma-separated field, or removes it. Returns whether that changed anything.
    pub fn set_listed(&mut self, name: &str, field: usize, word: &str, is_listed: bool) -> bool {
        let line = self.0.iter_mut().find(|line| is_for(line, name));
        line.is_some_and(|line| set_listed(line, field, word, is_listed))
    }

    /// As `set_listed`, to remove a word from every line.
    pub fn unlist(&mut self, field: usize, word: &str) -> bool {
        self.0.iter_mut().fold(false, |any, line| any | set_listed(line, field, word, false))
    }

    pub fn push(&mut self, line: &str) {
        self.0.push(fields(line.as_bytes()));
    }

    /// Removes and returns every line for `name`.
    pub fn remove(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |line| is_for(line, name)).map(|it| text(&it.join(&b':'))).collect()
    }

    pub fn retain(&mut self, keeps: impl Fn(&[Vec<u8>]) -> bool) {
        self.0.retain(|line| keeps(line));
    }
}

fn set(line: &mut Vec<Vec<u8>>, field: usize, value: Vec<u8>) -> bool {
    line.resize(line.len().max(field + 1), Vec::new());
    std::mem::replace(&mut line[field], value) != line[field]
}

fn set_listed(line: &mut Vec<Vec<u8>>, field: usize, word: &str, is_listed: bool) -> bool {
    let (list, word) = (line.get(field).map_or(&[][..], Vec::as_slice), word.as_bytes());
    let words = list.split(|&byte| byte == b',').filter(|it| !it.is_empty());
    if words.clone().any(|it| it == word) == is_listed {
        return false;
    }
    let words = Vec::from_iter(words.filter(|it| *it != word).chain(is_listed.then_some(word)));
    let list = words.join(&b',');
    set(line, field, list)
}

fn fields(line: &[u8]) -> Vec<Vec<u8>> {
    line.split(|&byte| byte == b':').map(Vec::from).collect()
}

fn is_for(line: &[Vec<u8>], name: &str) -> bool {
    matches!(line, [first, _, ..] if first == name.as_bytes())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
