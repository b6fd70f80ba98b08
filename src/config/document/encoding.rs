//! Text as editors and shells save it.

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Reads UTF-8, or UTF-16 that starts with a byte order mark.
pub fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let mut text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes)?,
        [0x1f, 0x8b, ..] => return Err("this is gzip data; decompress it first".into()),
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = error.as_bytes().iter().take(error.utf8_error().valid_up_to());
            let line = 1 + valid.filter(|&&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    if text.contains('\0') {
        return Err(
            "holds NUL bytes, as UTF-16 without a byte order mark does; save the file as UTF-8"
                .into(),
        );
    }
    if text.starts_with(BYTE_ORDER_MARK) {
        text.remove(0);
    }
    if !text.is_ascii() {
        // Joining files with `cat` leaves each one's mark beside the separator.
        text = text
            .replace("\n\u{feff}---", "\n---")
            .replace("---\n\u{feff}", "---\n")
            .replace("---\r\n\u{feff}", "---\r\n");
    }
    Ok(text)
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.ok()
        .filter(|_| rest.is_empty())
        .ok_or_else(|| "starts as UTF-16 but is not; save the file as UTF-8".into())
}
