//! Repeats on the JSON of a request what a function has done to its typed form.

use serde_json::Value;

/// Changes `sent` as `before` was changed into `after`. `before` is `sent` as its Rust type writes
/// it: without the fields that the type does not know, and perhaps with defaults of its own.
pub(super) fn carry_over(sent: &mut Value, before: &Value, after: &Value) {
    match (sent, before, after) {
        _ if before == after => {}
        (Value::Object(sent), Value::Object(old), Value::Object(new)) => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                match (&before[name], &after[name]) {
                    (before, after) if before == after => {}
                    (_, Value::Null) => drop(sent.remove(name)),
                    (before, after) => {
                        carry_over(sent.entry(name).or_insert(Value::Null), before, after)
                    }
                }
            }
        }
        (Value::Array(sent), Value::Array(before), Value::Array(after))
            if is_aligned(sent, before) =>
        {
            let item = |(after, origin): (&Value, Option<usize>)| {
                let Some(origin) = origin.filter(|_| after.is_object()) else {
                    return without_nulls(after);
                };
                let mut item = sent[origin].clone();
                carry_over(&mut item, &before[origin], after);
                item
            };
            *sent = after.iter().zip(origins(before, after)).map(item).collect();
        }
        (sent, ..) => *sent = without_nulls(after),
    }
}

/// Whether the type has kept the items in their places. A set does not.
fn is_aligned(sent: &[Value], typed: &[Value]) -> bool {
    let agrees = |(sent, typed): (&Value, &Value)| {
        let mut strings = typed.as_object().into_iter().flatten().filter(|(_, it)| it.is_string());
        strings.all(|(name, value)| sent[name].is_null() || sent[name] == *value)
    };
    sent.len() == typed.len() && sent.iter().zip(typed).all(agrees)
}

/// For each item of `after`, the item of `before` that it was: an equal one, else one of the same
/// name, else the one that it has only added fields to, else the nameless one in its place.
fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let is_extended = |old: &Value, new: &Value| {
        old.as_object()
            .is_some_and(|old| old.iter().all(|(name, it)| it.is_null() || new[name] == *it))
    };
    let tests: [&dyn Fn(usize, usize) -> bool; 4] = [
        &|old, new| before[old] == after[new],
        &|old, new| before[old]["name"].is_string() && before[old]["name"] == after[new]["name"],
        &|old, new| is_extended(&before[old], &after[new]),
        &|old, new| old == new && before[old]["name"].is_null(),
    ];
    let (mut origins, mut unused) = (vec![None; after.len()], Vec::from_iter(0..before.len()));
    for is_same in tests {
        for (new, origin) in origins.iter_mut().enumerate().filter(|(_, it)| it.is_none()) {
            *origin = unused.iter().position(|old| is_same(*old, new)).map(|at| unused.remove(at));
        }
    }
    origins
}

/// A Rust type writes an unset option as `null`, which the server would store.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| (name.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_function_changed_is_changed() {
        // What was sent, the typed form before and after, and what is stored. `x` is unknown to the type.
        for row in [
            r#"[{"x":1}, {"a":null,"d":0}, {"a":2,"d":0}, {"x":1,"a":2}]"#,
            r#"[{"a":1,"x":1}, {"a":1}, {"a":null}, {"x":1}]"#,
            r#"[{}, {"m":{"a":0,"b":null}}, {"m":{"a":1,"b":null}}, {"m":{"a":1}}]"#,
            r#"[[{"name":"a","x":1}], [{"name":"a"}], [{"name":"b"},{"name":"a","p":1}], [{"name":"b"},{"name":"a","p":1,"x":1}]]"#,
            r#"[[{"name":"a","x":1}], [{"name":"a"}], [{"name":"b"}], [{"name":"b"}]]"#,
            r#"[[{"k":1,"x":1},{"k":2,"x":2}], [{"k":1},{"k":2}], [{"k":2}], [{"k":2,"x":2}]]"#,
            r#"[[{"k":1,"x":1}], [{"k":1}], [{"k":0},{"k":1,"p":1}], [{"k":0},{"k":1,"p":1,"x":1}]]"#,
            r#"[[{"k":1,"x":1}], [{"k":1}], [{"k":2}], [{"k":2,"x":1}]]"#,
            r#"[["b","a"], ["a","b"], ["a"], ["a"]]"#,
            r#"[[{"k":"b"},{"k":"a"}], [{"k":"a"},{"k":"b"}], [{"k":"a"}], [{"k":"a"}]]"#,
        ] {
            let [mut sent, before, after, stored]: [Value; 4] = serde_json::from_str(row).unwrap();
            carry_over(&mut sent, &before, &after);
            assert_eq!(sent, stored, "{row}");
        }
    }
}
