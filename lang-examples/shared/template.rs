//! Jinja as transformers sets it up, for which chat templates are written.

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value};

pub fn render(template: &str, context: &serde_json::Value) -> Result<String, Error> {
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |why: String| Err::<(), _>(failure(why)));
    jinja.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(failure)
    });
    jinja.add_filter("tojson", to_json);
    // Templates ask this of `tools`, and Python cannot iterate over none.
    jinja.add_test("iterable", |value: Value| !value.is_none() && value.try_iter().is_ok());

    // A `generation` block only marks the assistant's words for training, so a plain block stands in for it.
    let mut template = template.to_owned();
    for start in ["{%", "{% ", "{%-", "{%- "].map(|open| [open.into(), format!("{open}end")]).as_flattened() {
        template = template.replace(&format!("{start}generation"), &format!("{start}with"));
    }
    jinja.render_str(&template, context)
}

/// Python would space and order a list or a map differently. Only tools call for those.
fn to_json(value: Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::String | ValueKind::Bool | ValueKind::None => {
            serde_json::to_string(&value).map_err(failure)
        }
        kind => Err(failure(format!("tojson of a {kind} is not implemented"))),
    }
}

fn failure(why: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.to_string())
}
