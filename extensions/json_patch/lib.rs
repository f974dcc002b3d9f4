//! Changes a JSON document in table 0 in place, with a JSON Patch (RFC 6902).

use skelf_sdk::json::{self, Value};
use skelf_sdk::{Db, Result};

/// `KEY PATCH`: applies every operation or none, and replies with the new document. An absent key
/// starts as `null`.
pub async fn apply(db: &Db) -> Result<()> {
    let ([key], patch) = db.words_and_rest()?;
    let stored = db.get(0, key.as_bytes()).await?;
    let mut document = json::from_slice(stored.as_deref().unwrap_or(b"null"))?;
    for (position, operation) in json::from_slice::<Vec<Value>>(patch)?.iter().enumerate() {
        db.yield_now().await;
        step(&mut document, operation).map_err(|error| format!("operation {position}: {error}"))?;
    }
    let text = json::to_vec(&document)?;
    db.yield_now().await;
    // The parser limits nesting, so store nothing that the next call could not read.
    json::from_slice::<Value>(&text)?;
    db.set(0, key.as_bytes(), &text).await?;
    db.resp(&text)
}

fn step(document: &mut Value, operation: &Value) -> Result<()> {
    let field = |name| operation.get(name).ok_or_else(|| format!("it has no \"{name}\""));
    let text = |name| field(name)?.as_str().ok_or_else(|| format!("\"{name}\" is not a string"));
    let path = text("path")?;
    match text("op")? {
        "add" => add(document, path, field("value")?.clone())?,
        "remove" => drop(remove(document, path)?),
        "replace" => *find(document, path)? = field("value")?.clone(),
        "copy" => {
            let value = find(document, text("from")?)?.clone();
            add(document, path, value)?;
        }
        "move" if path.starts_with(&format!("{}/", text("from")?)) => {
            return Err("a value cannot move into itself".into());
        }
        "move" => {
            let value = remove(document, text("from")?)?;
            add(document, path, value)?;
        }
        "test" if same(find(document, path)?, field("value")?) => {}
        "test" => return Err(format!("the test of {path:?} failed").into()),
        other => return Err(format!("there is no operation {other:?}").into()),
    }
    Ok(())
}

fn find<'a>(document: &'a mut Value, path: &str) -> Result<&'a mut Value> {
    Ok(document.pointer_mut(path).ok_or_else(|| format!("there is nothing at {path:?}"))?)
}

fn add(document: &mut Value, path: &str, value: Value) -> Result<()> {
    let Some((parent, name)) = path.rsplit_once('/') else {
        *find(document, path)? = value;
        return Ok(());
    };
    match (find(document, parent)?, index(name)) {
        (Value::Object(map), _) => drop(map.insert(unescape(name), value)),
        (Value::Array(list), _) if name == "-" => list.push(value),
        (Value::Array(list), Some(at)) if at <= list.len() => list.insert(at, value),
        _ => return Err(format!("nothing can be added at {path:?}").into()),
    }
    Ok(())
}

fn remove(document: &mut Value, path: &str) -> Result<Value> {
    let value = find(document, path)?.take();
    if let Some((parent, name)) = path.rsplit_once('/') {
        match (find(document, parent)?, index(name)) {
            (Value::Object(map), _) => drop(map.remove(&unescape(name))),
            (Value::Array(list), Some(at)) => drop(list.remove(at)),
            _ => {}
        }
    }
    Ok(value)
}

/// Equality as the RFC has it, in which `1` and `1.0` are the same.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => a == b,
    }
}

/// An array index has no sign and no leading zero.
fn index(name: &str) -> Option<usize> {
    name.parse().ok().filter(|index: &usize| index.to_string() == name)
}

fn unescape(name: &str) -> String {
    name.replace("~1", "/").replace("~0", "~")
}
