//! Finds function pointers and `dyn` arguments that nobody wrote down, in rustc's MIR listing.
//!
//! `[first, second]` is an array of function pointers, and `Some(object)` passes `dyn` as a generic
//! argument. MIR spells out both: each line is one statement, followed by its place in the source.

use super::Judged;
use super::rule::{Place, Refusal, Rule};

pub(crate) fn check_mir(judged: &Judged, listing: &str) -> Result<(), Vec<Refusal>> {
    let mut refusals = Vec::new();
    // A statement from a trusted macro has its place in `core`: the last one of the tenant's stands in.
    let mut place = Place::start_of(&judged.root);
    let mut in_data = false;
    for line in listing.lines() {
        // The bytes of constants are listed as blocks of their own, and may spell anything.
        if !line.starts_with(' ') {
            in_data = starts_data(line);
        }
        if in_data {
            continue;
        }
        let (tokens, comment) = lex(line);
        if let Some(found) = place_in(comment, judged) {
            place = found;
        }
        let mut refuse = |rule, found: &str| {
            refusals.push(Refusal { place: place.clone(), rule, found: found.into() })
        };
        if tokens
            .windows(3)
            .any(|w| matches!(w, ["PointerCoercion", "(", "ReifyFnPointer" | "ClosureFnPointer"]))
        {
            refuse(
                Rule::FunctionPointer,
                "a function or closure that the compiler turns into a function pointer",
            );
        }
        if has_dyn_argument(&tokens) {
            refuse(Rule::DynArgument, "a generic argument that the compiler infers to hold `dyn`");
        }
    }
    super::verdict(refusals)
}

/// Whether this is `alloc7 (size: ..`, and not a `const` block in a function such as `allocate`.
fn starts_data(line: &str) -> bool {
    let number = line.strip_prefix("alloc").and_then(|rest| rest.split_once(" ("));
    number.is_some_and(|(number, _)| number.parse::<u64>().is_ok())
}

/// Splits a line into words and single marks, leaving out literals, and returns its comment.
fn lex(line: &str) -> (Vec<&str>, &str) {
    let mut tokens = Vec::new();
    let mut rest = line.trim_start();
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '/' if rest.starts_with("//") => break,
            '"' => string_length(rest),
            '\'' if rest.starts_with("'\"'")
                || rest.starts_with("'<'")
                || rest.starts_with("'>'") =>
            {
                3
            }
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            '-' if rest.starts_with("->") => 2,
            ':' if rest.starts_with("::") => 2,
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    (tokens, rest)
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '#'
}

fn string_length(text: &str) -> usize {
    let mut escaped = false;
    for (at, byte) in text.bytes().enumerate().skip(1) {
        if byte == b'"' && !escaped {
            return at + 1;
        }
        escaped = byte == b'\\' && !escaped;
    }
    text.len()
}

/// Whether `dyn` stands between the brackets of `name::<...>`: the arguments of a call or of a
/// constructor. `format_args!` is let through, since it only ever passes its argument to `fmt`.
fn has_dyn_argument(tokens: &[&str]) -> bool {
    let mut open = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        match *token {
            "<" => open.push(match tokens[..at] {
                [.., "Argument", "::", "<", "'", "_", ">", "::", _, "::"] => false,
                [.., "::"] => true,
                _ => false,
            }),
            ">" => drop(open.pop()),
            "dyn" if open.contains(&true) => return true,
            _ => {}
        }
    }
    false
}

/// Reads `... at FILE:LINE:COLUMN: LINE:COLUMN`, if the file is the tenant's.
fn place_in(comment: &str, judged: &Judged) -> Option<Place> {
    let mut parts = comment.rsplit_once(" at ")?.1.split(':');
    let file = parts.next().filter(|file| judged.files.contains_key(*file))?.to_owned();
    Some(Place { file, line: parts.next()?.parse().ok()?, column: parts.next()?.parse().ok()? })
}
