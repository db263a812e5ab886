//! Values as Go and Kubernetes write them.

use serde_json::{Map, Value, json};

/// The leading decimal number, and the rest.
fn number(text: &str) -> Option<(f64, &str)> {
    let (digits, rest) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    Some((digits.parse().ok()?, rest))
}

fn sign(text: &str) -> (f64, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1.0, rest),
        None => (1.0, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// The seconds of a duration such as `1m30s`.
pub fn duration(text: &str) -> Option<f64> {
    const UNITS: [(&str, f64); 8] = [
        ("ns", 1e-9),
        ("us", 1e-6),
        ("µs", 1e-6),
        ("μs", 1e-6),
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
    ];
    let (sign, mut rest) = sign(text);
    let mut seconds = 0.0;
    while rest != "0" || seconds > 0.0 {
        let (amount, after) = number(rest)?;
        let (unit, size) = UNITS.iter().find(|(unit, _)| after.starts_with(unit))?;
        seconds += amount * size;
        rest = &after[unit.len()..];
        if rest.is_empty() {
            break;
        }
    }
    Some(sign * seconds)
}

/// The amount of a quantity such as `100Mi`.
pub fn quantity(text: &str) -> Option<f64> {
    let (sign, rest) = sign(text);
    let (amount, suffix) = number(rest)?;
    let power = |suffixes: &[&str]| {
        suffixes
            .iter()
            .position(|known| *known == suffix)
            .map(|at| at as i32)
    };
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|at| 1024f64.powi(at));
    let decimal =
        power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|at| 1000f64.powi(at - 3));
    let exponent = || Some(10f64.powi(suffix.strip_prefix(['e', 'E'])?.parse().ok()?));
    Some(sign * amount * binary.or(decimal).or_else(exponent)?)
}

/// Whether it is a list of CPUs such as `0-1,4`.
pub fn is_cpu_set(text: &str) -> bool {
    let is_range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        first
            .parse::<u32>()
            .ok()
            .zip(last.parse::<u32>().ok())
            .is_some_and(|(first, last)| first <= last)
    };
    text.split(',').all(is_range)
}

/// Whether an eviction threshold is one of the two that turn its signal off.
pub fn is_no_threshold(text: &str) -> bool {
    text == "0%" || text == "100%"
}

/// `--reserved-memory`, such as `0:memory=1Gi,hugepages-1Gi=2Gi;1:memory=2Gi`, as the configuration has it.
pub fn reserved_memory(text: &str) -> Option<Vec<Value>> {
    let limit = |pair: &str| {
        let (kind, amount) = pair.split_once('=')?;
        quantity(amount)?;
        Some((kind.to_owned(), json!(amount)))
    };
    let reservation = |part: &str| {
        let (node, limits) = part.split_once(':')?;
        let limits: Map<String, Value> = limits.split(',').map(limit).collect::<Option<_>>()?;
        Some(json!({ "numaNode": node.parse::<i32>().ok()?, "limits": limits }))
    };
    if text.is_empty() {
        return Some(Vec::new());
    }
    text.split(';').map(reservation).collect()
}

/// `--vmodule`, such as `kubelet*=4,eviction*=6`, as the configuration has it.
pub fn vmodule(text: &str) -> Option<Vec<Value>> {
    let level = |pair: &str| {
        let (pattern, level) = pair
            .split_once('=')
            .filter(|(pattern, _)| !pattern.is_empty())?;
        Some(json!({ "filePattern": pattern, "verbosity": level.parse::<u32>().ok()? }))
    };
    text.split(',')
        .filter(|pair| !pair.is_empty())
        .map(level)
        .collect()
}

/// A flag's true or false.
pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_quantities_are_read_as_go_reads_them() {
        assert_eq!(
            ["0", "1m30s", "-1.5h", "500ms"].map(duration),
            [0.0, 90.0, -5400.0, 0.5].map(Some)
        );
        assert_eq!(["", "5", "1d", "1m 30s", "1m0"].map(duration), [None; 5]);
        assert_eq!(
            ["1Ki", "500m", "2e3", "-1", "1.5k"].map(quantity),
            [1024.0, 0.5, 2000.0, -1.0, 1500.0].map(Some)
        );
        assert_eq!(["", "1GB", "1K", "1 Gi", "10%"].map(quantity), [None; 5]);
    }
}
