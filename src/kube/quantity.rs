//! Amounts as Kubernetes writes them, such as `500m` or `1Gi`.

use serde_json::Value;

pub fn parse(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str().map(str::trim) else { return value.as_f64() };
    let end = text.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c));
    let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
    let power = |suffixes: &[&str]| Some(suffixes.iter().position(|it| *it == suffix)? as i32);
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|n| 1024f64.powi(n));
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let exponent = || Some(10f64.powi(suffix.strip_prefix(['e', 'E'])?.parse().ok()?));
    let factor = binary.or(decimal.map(|n| 1000f64.powi(n - 3))).or_else(exponent)?;
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_what_kubernetes_reads() {
        let parse = |text: &str| super::parse(&text.into());
        for (text, amount) in [
            ("1.5Ki", 1536.0),
            ("500m", 0.5),
            ("-1", -1.0),
            ("2e3", 2e3),
            ("1E", 1e18),
            ("8k", 8e3),
        ] {
            assert_eq!(parse(text), Some(amount), "{text}");
        }
        for text in ["", "1GB", "Gi", "1K", "1 Gi", "1.2.3", "inf"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
