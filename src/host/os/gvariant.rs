//! As much of GLib's GVariant format as OSTree's record of a staged deployment needs.
//!
//! A container ends with the offsets at which its members end. Anything malformed is None.

/// The alignment of a variant, and so of a dictionary's entries.
const ALIGNMENT: usize = 8;

/// The keys and variants of an `a{sv}`.
pub fn dictionary(bytes: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let entries = array(bytes, ALIGNMENT)?.into_iter().map(|entry| {
        let (members, offset) = entry.split_at(entry.len().checked_sub(offset_size(entry))?);
        let key = members.get(..number(offset))?;
        Some((string(key)?, members.get(key.len().next_multiple_of(ALIGNMENT)..)?))
    });
    entries.collect()
}

/// The value of a variant whose type is `as`.
pub fn strings(variant: &[u8]) -> Option<Vec<&str>> {
    array(variant.strip_suffix(b"\0as")?, 1)?.into_iter().map(string).collect()
}

fn array(bytes: &[u8], alignment: usize) -> Option<Vec<&[u8]>> {
    let size = offset_size(bytes);
    let last = &bytes[bytes.len().saturating_sub(size)..];
    let (members, offsets) = bytes.split_at_checked(number(last))?;
    let mut start = 0;
    let each = offsets.chunks(size).map(number).map(|end| {
        let member = members.get(start..end)?;
        start = end.next_multiple_of(alignment);
        Some(member)
    });
    each.collect()
}

fn string(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes.strip_suffix(b"\0")?).ok()
}

fn offset_size(container: &[u8]) -> usize {
    match container.len() {
        0..=0xff => 1,
        0x100..=0xffff => 2,
        _ => 4,
    }
}

fn number(little_endian: &[u8]) -> usize {
    little_endian.iter().rfold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD: &[u8] =
        b"locked\0\0\x01\0b\x07\0\0\0\0kargs\0\0\0rw\0b=\"x y\"\0\x03\x0b\0as\x06\x0c\x29";

    #[test]
    fn reads_the_arguments_in_a_record() {
        let [("locked", flag), ("kargs", arguments)] = dictionary(RECORD).unwrap()[..] else {
            panic!("{:?}", dictionary(RECORD));
        };
        assert_eq!((strings(flag), strings(arguments)), (None, Some(vec!["rw", "b=\"x y\""])));
        assert_eq!((dictionary(b""), strings(b"\0as")), (Some(Vec::new()), Some(Vec::new())));
    }

    #[test]
    fn no_damaged_byte_yields_more_than_the_record_holds() {
        for (position, byte) in (0..RECORD.len()).flat_map(|at| (0..=255).map(move |it| (at, it))) {
            let mut damaged = RECORD.to_vec();
            damaged[position] = byte;
            let values = dictionary(&damaged).into_iter().flatten();
            let text = values.filter_map(|(_, value)| strings(value)).flatten();
            assert!(text.map(str::len).sum::<usize>() < RECORD.len());
        }
    }
}
