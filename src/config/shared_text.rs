//! Text that is a part of an input. A config is mostly its files' contents, which are not copied.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::string::FromUtf8Error;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Anything shorter is cheaper to copy than to refer to.
const MIN_PIECE: usize = 128;

thread_local! {
    /// serde has no way to hand an owner to what it deserializes.
    static INPUT: RefCell<Option<SharedText>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub struct SharedText {
    whole: Arc<String>,
    range: Range<usize>,
}

impl SharedText {
    /// Whatever `read` deserializes from a part of this text shares it.
    pub fn lend<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        let outer = INPUT.replace(Some(self.clone()));
        let result = read(self);
        INPUT.set(outer);
        result
    }

    /// `part` without a copy, if it lies in this text.
    pub fn share(&self, part: &str) -> Option<Self> {
        let start = part.as_ptr().addr().checked_sub(self.whole.as_ptr().addr())?;
        let range = start..start + part.len();
        self.whole.get(range.clone()).map(|_| Self { whole: self.whole.clone(), range })
    }
}

impl Deref for SharedText {
    type Target = str;

    fn deref(&self) -> &str {
        &self.whole[self.range.clone()]
    }
}

impl From<String> for SharedText {
    fn from(text: String) -> Self {
        Self { range: 0..text.len(), whole: Arc::new(text) }
    }
}

impl From<&str> for SharedText {
    fn from(text: &str) -> Self {
        let shared = INPUT.with_borrow(|input| input.as_ref()?.share(text));
        shared.unwrap_or_else(|| text.to_owned().into())
    }
}

impl PartialEq for SharedText {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(&**self, &**other) || **self == **other
    }
}

impl Eq for SharedText {}

impl Hash for SharedText {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for SharedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl Serialize for SharedText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for SharedText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = SharedText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<SharedText, E> {
                Ok(text.into())
            }
        }
        deserializer.deserialize_string(Visitor)
    }
}

/// Collects text as pieces. Where one of the `known` texts is written whole, it is not copied.
pub struct PieceWriter<'a> {
    known: HashMap<*const [u8], &'a SharedText>,
    /// All else that has been written.
    rest: Vec<u8>,
    /// Each known text that has been written, and its place in the rest.
    shared: Vec<(usize, &'a SharedText)>,
}

impl<'a> PieceWriter<'a> {
    pub fn new(known: impl Iterator<Item = &'a SharedText>) -> Self {
        let long = known.filter(|text| text.len() >= MIN_PIECE);
        let known = long.map(|text| (std::ptr::from_ref(text.as_bytes()), text)).collect();
        Self { known, rest: Vec::new(), shared: Vec::new() }
    }

    pub fn finish(self) -> Result<Arc<[SharedText]>, FromUtf8Error> {
        let whole = Arc::new(String::from_utf8(self.rest)?);
        let (mut pieces, mut start) = (Vec::new(), 0);
        for (end, text) in self.shared {
            pieces.extend([SharedText { whole: whole.clone(), range: start..end }, text.clone()]);
            start = end;
        }
        pieces.push(SharedText { range: start..whole.len(), whole });
        Ok(pieces.into())
    }
}

impl io::Write for PieceWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let long = (bytes.len() >= MIN_PIECE).then_some(std::ptr::from_ref(bytes));
        match long.and_then(|address| self.known.get(&address)) {
            Some(text) => self.shared.push((self.rest.len(), text)),
            None => self.rest.extend_from_slice(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{PieceWriter, SharedText};

    #[test]
    fn text_is_shared_only_while_it_is_lent_and_where_it_has_no_escapes() {
        let input = SharedText::from(r#"["plain", "a\nb"]"#);
        let read = |text: &str| serde_json::from_str::<[SharedText; 2]>(text).unwrap();
        let (lent, later) = (input.lend(read), read(&input));
        assert_eq!((&*lent[0], &*lent[1], &lent), ("plain", "a\nb", &later));
        let is_shared = |part: &SharedText| input.share(part).is_some();
        assert_eq!([&lent[0], &lent[1], &later[0]].map(is_shared), [true, false, false]);
    }

    #[test]
    fn pieces_come_to_the_same_json_and_share_what_needs_no_escapes() {
        let texts = ["é", "\n", "a", "b"].map(|it| SharedText::from(it.repeat(200)));
        let mut writer = PieceWriter::new(texts.iter().take(3));
        serde_json::to_writer(&mut writer, &texts).unwrap();
        let pieces = writer.finish().unwrap();
        let joined = String::from_iter(pieces.iter().map(|piece| &**piece));
        assert_eq!(joined, serde_json::to_string(&texts).unwrap());
        let is_shared = |text: &SharedText| pieces.iter().any(|it| text.share(it).is_some());
        assert_eq!(texts.each_ref().map(is_shared), [true, false, true, false]);
    }
}
