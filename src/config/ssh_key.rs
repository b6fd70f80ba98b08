//! The lines of an `authorized_keys` file.

use base64::prelude::*;

/// Each type of key, and how many fields follow its name in the blob.
const TYPES: [(&str, usize); 8] = [
    ("ssh-ed25519", 1),
    ("ssh-rsa", 2),
    ("ssh-dss", 4),
    ("ecdsa-sha2-nistp256", 2),
    ("ecdsa-sha2-nistp384", 2),
    ("ecdsa-sha2-nistp521", 2),
    ("sk-ssh-ed25519@openssh.com", 2),
    ("sk-ecdsa-sha2-nistp256@openssh.com", 3),
];

/// Whether the line holds a complete public key, after any options.
pub fn is_valid(line: &str) -> bool {
    let words = Vec::from_iter(line.split_whitespace());
    words.array_windows().any(|[name, blob]| {
        let Some((_, count)) = TYPES.iter().find(|(known, _)| known == name) else { return false };
        let blob = BASE64_STANDARD.decode(blob).unwrap_or_default();
        fields(&blob)
            .is_some_and(|fields| fields.len() == 1 + count && fields[0] == name.as_bytes())
    })
}

pub fn is_damaged(line: &str) -> bool {
    TYPES.iter().any(|(name, _)| line.starts_with(name)) && !is_valid(line)
}

/// Splits a key blob into its length-prefixed fields.
fn fields(mut blob: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !blob.is_empty() {
        let (length, rest) = blob.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field);
        blob = rest;
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::is_valid;

    #[test]
    fn a_key_that_is_cut_anywhere_is_not_valid() {
        let key =
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";
        assert!(is_valid(key) && is_valid(&format!("from=\"10.0.0.1\",no-pty {key} a comment")));
        assert!(!is_valid(&key.replace("ssh-ed25519", "ssh-rsa")));
        for length in 0..key.len() {
            assert!(!is_valid(&key[..length]), "{length}");
        }
    }
}
