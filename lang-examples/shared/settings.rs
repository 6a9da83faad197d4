//! Most settings of a checkpoint change no weight's shape, so one that is ignored gives a wrong result and no error.

use serde_json::Value;

use crate::Result;

/// Fails if a file's settings have other values than those that `implemented` lists under their names.
/// One that is absent or null passes.
pub fn refuse_others(file: &str, settings: &Value, implemented: &Value) -> Result<()> {
    for (name, values) in implemented.as_object().into_iter().flatten() {
        let found = &settings[name];
        if !found.is_null()
            && !values.as_array().is_some_and(|values| values.iter().any(|it| is_same(it, found)))
        {
            return Err(format!("{file} sets {name} to {found}; the implemented values are {values}").into());
        }
    }
    Ok(())
}

/// Python writes a number as `1` or as `1.0`, and means the same.
fn is_same(a: &Value, b: &Value) -> bool {
    a == b || (a.is_number() && a.as_f64() == b.as_f64())
}
