//! `data:` URLs by Ignition's rules, which unlike a browser's never alter the bytes.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use base64::Engine;
use base64::engine::{self, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// Go's decoder wants the padding, but does not mind spare bits in the last character.
const RULES: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);

cfg_select! {
    any(target_arch = "x86_64", target_arch = "aarch64") => {
        static BASE64: std::sync::LazyLock<engine::Simd> =
            std::sync::LazyLock::new(|| engine::Simd::standard(RULES));
    }
    _ => {
        const BASE64: engine::GeneralPurpose =
            engine::GeneralPurpose::new(&base64::alphabet::STANDARD, RULES);
    }
}

const MEDIA_TYPES: [&str; 9] =
    ["text", "image", "audio", "video", "application", "message", "multipart", "x-", "X-"];

/// The bytes that need no percent-encoding. A table avoids mispredicted branches.
static IS_PLAIN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b'!');
    while byte <= b'~' {
        table[byte as usize] = !matches!(
            byte,
            b'`' | b'|' | b'<' | b'>' | b'#' | b'"' | b'{' | b'}' | b'\\' | b'^' | b'[' | b']'
        );
        byte += 1;
    }
    table
};

pub const EMPTY: &str = "data:,";

/// How much of a URL is decoded at a time. It is a whole number of base64 groups.
const CHUNK: usize = 64 << 10;

/// Decodes a URL a piece at a time, so that a large file is never held twice.
///
/// Errors name a character and its offset in the URL, and never quote more of it than that.
pub struct Decoder<'u> {
    url: &'u str,
    is_base64: bool,
    /// Where the payload starts, and where the next piece does.
    start: usize,
    at: usize,
    piece: io::Cursor<Vec<u8>>,
    fault: Option<String>,
}

impl<'u> Decoder<'u> {
    pub fn new(url: &'u str) -> Result<Self, String> {
        let rest =
            url.strip_prefix("data:").ok_or("a data: URL starts with \"data:\" in lower case")?;
        let (is_base64, payload) = split_header(rest)?;
        let start = url.len() - payload.len();
        Ok(Self { url, is_base64, start, at: start, piece: Default::default(), fault: None })
    }

    /// What is wrong with the URL, however much of it has been read.
    pub fn finish(mut self) -> Result<(), String> {
        _ = io::copy(&mut self, &mut io::sink());
        self.fault.map_or(Ok(()), Err)
    }

    fn next_percent(&mut self, decoded: &mut Vec<u8>) -> Result<(), String> {
        let Self { url, at, .. } = self;
        let bytes = url.as_bytes();
        let digit = |at: usize| bytes.get(at).and_then(|&byte| char::from(byte).to_digit(16));
        decoded.reserve(CHUNK.min(bytes.len() - *at));
        while let Some(&byte) = bytes.get(*at).filter(|_| decoded.len() < CHUNK) {
            match byte {
                b'%' => {
                    let (Some(high), Some(low)) = (digit(*at + 1), digit(*at + 2)) else {
                        return Err(format!(
                            "'%' at offset {at} is not followed by two hex digits; write a percent sign as %25"
                        ));
                    };
                    decoded.push((high * 16 + low) as u8);
                    *at += 2;
                }
                _ if !IS_PLAIN[usize::from(byte)] => {
                    let found = char_at(url, *at);
                    let escaped: String =
                        found.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect();
                    return Err(format!(
                        "{found:?} at offset {at} is not allowed in a data: URL; write it as {escaped}, or use base64"
                    ));
                }
                _ => decoded.push(byte),
            }
            *at += 1;
        }
        Ok(())
    }

    fn next_base64(&mut self, decoded: &mut Vec<u8>) -> Result<(), String> {
        let rest = &self.url.as_bytes()[self.at..];
        let mut piece = Cow::Borrowed(&rest[..rest.len().min(CHUNK)]);
        let mut length = piece.len();
        if piece.contains(&b'\n') {
            let mut bytes = rest.iter();
            piece = bytes.by_ref().copied().filter(|byte| *byte != b'\n').take(CHUNK).collect();
            length = rest.len() - bytes.len();
        }
        self.at += length;
        let is_padded_early = piece.ends_with(b"=") && rest[length..].iter().any(|it| *it != b'\n');
        if !is_padded_early && BASE64.decode_vec(piece, decoded).is_ok() {
            return Ok(());
        }
        let payload = &self.url[self.start..];
        Err(match payload.find(|c: char| !c.is_ascii_alphanumeric() && !"+/=\n".contains(c)) {
            Some(at) => {
                format!("{:?} at offset {} is not base64", char_at(payload, at), self.start + at)
            }
            None => "the base64 is cut short, or wrongly padded with '='".into(),
        })
    }
}

impl BufRead for Decoder<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.fault.is_none() && self.at < self.url.len() && self.piece.fill_buf()?.is_empty() {
            let mut piece = std::mem::take(&mut self.piece).into_inner();
            piece.clear();
            let next = if self.is_base64 { Self::next_base64 } else { Self::next_percent };
            self.fault = next(self, &mut piece).err();
            self.piece = io::Cursor::new(piece);
        }
        match &self.fault {
            Some(fault) => Err(io::Error::other(fault.clone())),
            None => self.piece.fill_buf(),
        }
    }

    fn consume(&mut self, length: usize) {
        self.piece.consume(length);
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.piece.read(buffer)
    }
}

pub fn decode(url: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::with_capacity(decoded_length(url)?);
    Decoder::new(url)?.read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    Ok(bytes)
}

/// The length of what a valid URL decodes to.
pub fn decoded_length(url: &str) -> Result<usize, String> {
    let Decoder { is_base64, start, .. } = Decoder::new(url)?;
    let payload = &url[start..];
    Ok(match is_base64 {
        true => {
            let digits = payload.trim_end_matches(['=', '\n']);
            (digits.len() - digits.matches('\n').count()) * 3 / 4
        }
        false => payload.len().saturating_sub(2 * payload.matches('%').count()),
    })
}

fn split_header(text: &str) -> Result<(bool, &str), String> {
    const NO_COMMA: &str = "a data: URL needs a comma before its contents, as in \"data:,hello\"";
    if !text.contains(',') {
        return Err(NO_COMMA.into());
    }
    let mut rest = text;
    if !rest.starts_with([';', ',']) {
        let (kind, after) = token(rest);
        let (subtype, after) = token(after.strip_prefix('/').unwrap_or_default());
        if subtype.is_empty() || !MEDIA_TYPES.iter().any(|known| kind.starts_with(known)) {
            return Err(
                "the data: URL has no valid media type; use \"data:,\" or \"data:text/plain,\""
                    .into(),
            );
        }
        rest = after;
    }
    while let Some(parameter) = rest.strip_prefix(';') {
        if let Some(payload) = parameter.strip_prefix("base64,") {
            return Ok((true, payload));
        }
        let (name, after) = token(parameter);
        let value = after.strip_prefix('=').filter(|_| !name.is_empty());
        rest = value
            .and_then(skip_value)
            .ok_or("a parameter of a data: URL is NAME=VALUE, or \"base64\" in last place")?;
    }
    Ok((false, rest.strip_prefix(',').ok_or(NO_COMMA)?))
}

/// Splits off a leading MIME token.
fn token(text: &str) -> (&str, &str) {
    let ends = |c: char| !c.is_ascii_graphic() || "()<>@,;:\\\"/[]?=".contains(c);
    text.split_at(text.find(ends).unwrap_or(text.len()))
}

fn skip_value(text: &str) -> Option<&str> {
    let Some(quoted) = text.strip_prefix('"') else {
        return Some(token(text).1);
    };
    let mut chars = quoted.chars();
    loop {
        match chars.next()? {
            '"' => return Some(chars.as_str()),
            '\\' => _ = chars.next(),
            _ => {}
        }
    }
}

fn char_at(text: &str, at: usize) -> char {
    text.get(at..).and_then(|rest| rest.chars().next()).unwrap_or(char::REPLACEMENT_CHARACTER)
}

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// Spelt as the Go programs spell it.
pub fn escaped_data_url(bytes: &[u8]) -> String {
    format!("data:,{}", percent_encode(bytes, ESCAPED))
}

/// Percent-encoded where that is sure to be the shorter, and otherwise in base64.
pub fn encode(bytes: &[u8]) -> String {
    let escapes = bytes.iter().filter(|byte| !byte.is_ascii_alphanumeric()).count();
    match escapes * 6 <= bytes.len() {
        true => escaped_data_url(bytes),
        false => format!("data:;base64,{}", BASE64.encode(bytes)),
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

    use super::{CHUNK, decode, decoded_length, encode, escaped_data_url};

    #[test]
    fn accepts_what_ignition_accepts() {
        for (url, bytes) in [
            ("data:,", &b""[..]),
            ("data:,a+b%20c%2f%2F%00", b"a+b c//\0"),
            ("data:,a,b;base64,=?", b"a,b;base64,=?"),
            ("data:;base64,aGk=", b"hi"),
            ("data:;base64,aG\nk=\n", b"hi"),
            ("data:;base64,aGl=", b"hi"),
            ("data:text/plain;charset=utf-8;base64,aGk=", b"hi"),
            ("data:x-thing/y;a=\"1,\\\"2\",hi", b"hi"),
        ] {
            assert_eq!(decode(url).as_deref(), Ok(bytes), "{url}");
        }
    }

    #[test]
    fn the_ends_of_pieces_make_no_difference() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in [CHUNK / 4 * 3, CHUNK, 2 * CHUNK].into_iter().flat_map(|it| it - 2..it + 3) {
            let bytes = Vec::from_iter((0..length).map(|_| rng.u8(..)));
            let base64 = encode(&bytes);
            let lines = base64.as_bytes().chunks(77).map(|line| str::from_utf8(line).unwrap());
            let folded = Vec::from_iter(lines).join("\n") + "\n";
            for url in [&escaped_data_url(&bytes), &base64, &folded] {
                assert_eq!((decode(url), decoded_length(url)), (Ok(bytes.clone()), Ok(length)));
            }
            assert_eq!(decode(&(base64 + "AAAA")).is_ok(), length % 3 == 0, "{length}");
        }
    }

    #[test]
    fn names_the_character_and_its_offset() {
        for (url, message) in [
            ("data:text/plain;charset=utf-8,a b", "' ' at offset 31"),
            ("data:,[x]", "'[' at offset 6"),
            ("data:,a#b", "write it as %23"),
            ("data:,é", "write it as %C3%A9"),
            ("data:,100%", "'%' at offset 9"),
            ("data:,%zz", "'%' at offset 6"),
            ("data:;base64,a-k=", "'-' at offset 14"),
            ("data:;base64,aGk", "padded"),
            ("data:hello", "comma"),
            ("data:font/woff,x", "media type"),
            ("data:text,x", "media type"),
            ("data:;BASE64,aGk=", "parameter"),
            ("data:;base64;a=b,aGk=", "parameter"),
            ("DATA:,x", "lower case"),
        ] {
            let error = decode(url).unwrap_err();
            assert!(error.contains(message), "{url}: {error}");
        }
    }

    #[test]
    fn fuzz_urls_give_the_bytes_that_they_spell() {
        let samples = ["data:,a%20b", "data:text/plain;a=\"1\\\"\";b=c;base64,aG\nk="];
        crate::base::fuzz::text(&samples, "data:|;base64|text/plain|%4|%41|==|x-", |url| {
            let escaped = percent_encode(url.as_bytes(), NON_ALPHANUMERIC);
            assert_eq!(decode(&format!("data:,{escaped}")).unwrap(), url.as_bytes());
            let bytes = match decode(url) {
                Ok(bytes) => bytes,
                Err(why) => {
                    assert!(why.len() < 150, "it quotes the contents");
                    return why;
                }
            };
            assert_eq!(decoded_length(url), Ok(bytes.len()));
            if let Some(payload) = url.strip_prefix("data:,") {
                assert_eq!(bytes, Vec::from_iter(percent_decode_str(payload)));
            }
            "read".into()
        });
    }
}
