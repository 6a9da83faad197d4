//! Chat templates give the text that they give in transformers.

use lang_examples::{Checkpoint, Conversation, Result};
use serde_json::json;

use crate::folder::Folder;

fn prompt(folder: &Folder) -> Result<String> {
    let mut conversation = Conversation::new(&Checkpoint::new(folder.name()))?;
    conversation.add("user", "<é> \"it's\"\n");
    conversation.prompt()
}

fn render(template: &str) -> Result<String> {
    let folder = Folder::new();
    let settings = json!({
        "chat_template": template, "bos_token": null, "pad_token": "P", "unk_token": { "content": "U" },
    });
    folder.write("tokenizer_config.json", settings);
    prompt(&folder)
}

#[test]
fn templates_have_what_transformers_gives_them() {
    for (template, expected) in [
        ("{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ unk_token }}", "PU"),
        ("{% if tools is none and documents is none %}a{% endif %}", "a"),
        ("{% if tools is iterable %}a{% elif messages is iterable %}b{% endif %}", "b"),
        (
            "{% for n in [1, 2, 3] %}{% if n == 1 %}{% continue %}{% endif %}{{ n }}{% break %}{% endfor %}",
            "2",
        ),
        ("{{ messages[0].content | tojson }}", r#""<é> \"it's\"\n""#),
        (
            "a {%- generation -%} b {% endgeneration %}\n{% generation %}generation{%- endgeneration %}",
            "ab generation",
        ),
        ("{{ strftime_now('%d %b %Y') | length }}", "11"),
    ] {
        assert_eq!(render(template).unwrap(), expected, "{template}");
    }
}

#[test]
fn what_would_be_written_differently_is_refused() {
    assert!(render("{{ messages | tojson }}").unwrap_err().to_string().contains("tojson of a sequence"));
    assert!(render("{{ strftime_now('%') }}").is_err());
}

#[test]
fn the_template_is_the_file_or_else_the_default_of_a_list() {
    let folder = Folder::new();
    let list = json!([{ "name": "tool_use", "template": "a" }, { "name": "default", "template": "b" }]);
    folder.write("tokenizer_config.json", json!({ "chat_template": list }));
    assert_eq!(prompt(&folder).unwrap(), "b");
    folder.write("chat_template.jinja", "c");
    assert_eq!(prompt(&folder).unwrap(), "c");
}

#[test]
fn only_older_checkpoints_take_their_map_of_special_tokens() {
    let folder = Folder::new();
    folder.write("chat_template.jinja", "{{ bos_token }}");
    folder.write("special_tokens_map.json", json!({ "bos_token": "old" }));
    assert_eq!(prompt(&folder).unwrap(), "old");
    folder.write("tokenizer_config.json", json!({ "bos_token": "new", "added_tokens_decoder": {} }));
    assert_eq!(prompt(&folder).unwrap(), "new");
}
