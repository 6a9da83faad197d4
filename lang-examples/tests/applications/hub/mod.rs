//! `chat` downloads its model from a hub of our own, into the cache that the hub's Python library keeps.

mod server;

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use serde_json::json;

use crate::chat::{CHAT, config, counter};
use crate::folder::{Folder, outcome};
use server::{Files, Hub, MODEL, commit_name, etag};

const ANSWER: &str = "2 0 1 2 \n";
const CACHE: &str = "home/.cache/huggingface/hub";
const WEIGHTS: &str = "model.safetensors";

fn files() -> Files {
    let folder = counter(&config());
    let names = ["config.json", "tokenizer.json", WEIGHTS];
    names.map(|name| (name.into(), fs::read(folder.path(name)).unwrap())).into()
}

fn chat_with(model: &str, user: &Folder, hub: &Hub, variables: &[(&str, &str)]) -> Result<String, String> {
    let mut command = user.command(CHAT);
    command.env("HF_ENDPOINT", &hub.url).envs(variables.iter().copied());
    outcome(command.args(["--model", model, "--raw", "--numbers", "--tokens", "4", "a b"]))
}

fn chat(user: &Folder, hub: &Hub, variables: &[(&str, &str)]) -> Result<String, String> {
    chat_with(MODEL, user, hub, variables)
}

fn cached(file: &str) -> String {
    format!("{CACHE}/models--owner--model/{file}")
}

#[test]
fn a_download_has_the_usual_layout_and_is_not_repeated() {
    let (user, hub) = (Folder::new(), Hub::new(files()));
    assert_eq!(chat(&user, &hub, &[]).unwrap(), ANSWER);
    let (commit, path) = (commit_name(0), |file: &str| user.path(&cached(file)));
    assert_eq!(fs::read_to_string(path("refs/main")).unwrap(), commit);
    assert!(path(&format!(".no_exist/{commit}/generation_config.json")).is_file());
    for (name, bytes) in files() {
        let link = path(&format!("snapshots/{commit}/{name}"));
        assert_eq!(fs::read_link(&link).unwrap(), Path::new("../../blobs").join(etag(&bytes)));
        assert_eq!(fs::read(link).unwrap(), bytes);
    }
    hub.state().requests.clear();
    assert_eq!(chat(&user, &hub, &[]).unwrap(), ANSWER);
    assert_eq!(hub.state().requests, [""; 0]);
}

#[test]
fn offline_a_model_needs_no_record_of_the_files_that_it_lacks() {
    let (user, hub) = (Folder::new(), Hub::new(files()));
    let error = chat(&user, &hub, &[("HF_HUB_OFFLINE", "1")]).unwrap_err();
    assert!(error.contains("does not hold the model, and HF_HUB_OFFLINE is set"), "{error}");
    assert_eq!(hub.state().requests, [""; 0]);

    hub.state().is_mirror = true;
    assert_eq!(chat(&user, &hub, &[("HF_HUB_OFFLINE", "0")]).unwrap(), ANSWER);
    assert!(!user.path(&cached(".no_exist")).exists());
    hub.state().requests.clear();
    for variable in [("HF_HUB_OFFLINE", "1"), ("HF_HUB_OFFLINE", "true"), ("TRANSFORMERS_OFFLINE", "1")] {
        assert_eq!(chat(&user, &hub, &[variable]).unwrap(), ANSWER);
    }
    assert_eq!(hub.state().requests, [""; 0]);
}

#[test]
fn variables_say_where_the_cache_is() {
    let (user, hub) = (Folder::new(), Hub::new(files()));
    let variables = [("XDG_CACHE_HOME", "~/a"), ("HF_HOME", "~/b"), ("HF_HUB_CACHE", "c")];
    for (count, cache) in (1..).zip(["home/a/huggingface/hub", "home/b/hub", "c"]) {
        assert_eq!(chat(&user, &hub, &variables[..count]).unwrap(), ANSWER);
        assert!(user.path(cache).join("models--owner--model/refs/main").exists(), "{cache}");
    }
    assert!(!user.path(CACHE).exists());
}

#[test]
fn the_token_comes_from_a_variable_or_its_file_and_goes_to_the_hub_alone() {
    let (user, hub) = (Folder::new(), Hub::new(files()));
    hub.state().token = Some("right".into());
    assert!(chat(&user, &hub, &[]).unwrap_err().contains("HF_TOKEN"));
    user.write("home/.cache/huggingface/token", "right\n");
    let error = chat(&user, &hub, &[("HF_TOKEN", "wrong")]).unwrap_err();
    assert!(error.contains("401") && !error.contains("wrong"), "{error}");
    assert_eq!(chat(&user, &hub, &[]).unwrap(), ANSWER);
    assert_eq!(chat(&Folder::new(), &hub, &[("HF_TOKEN", "right")]).unwrap(), ANSWER);
    assert!(!hub.state().store_saw_token);
}

#[test]
fn a_download_that_breaks_off_leaves_nothing() {
    let (user, hub) = (Folder::new(), Hub::new(files()));
    for announces_length in [true, false] {
        hub.state().breaks_off = Some(announces_length);
        assert!(chat(&user, &hub, &[]).unwrap_err().contains("broke off"));
        let blobs = fs::read_dir(user.path(&cached("blobs"))).unwrap();
        let names = Vec::from_iter(blobs.map(|blob| blob.unwrap().file_name()));
        assert_eq!(names, [etag(&files()["config.json"]).as_str()]);
    }
    // This is what a killed process leaves.
    let partial = cached(&format!("blobs/{}.incomplete", etag(&files()[WEIGHTS])));
    user.write(&partial, "rubbish".repeat(1000));
    hub.state().breaks_off = None;
    assert_eq!(chat(&user, &hub, &[]).unwrap(), ANSWER);
    assert!(!user.path(&partial).exists());
}

#[test]
fn files_of_two_commits_are_never_mixed() {
    let (user, hub) = (Folder::new(), Hub::new(files()));
    hub.state().breaks_off = Some(true);
    chat(&user, &hub, &[]).unwrap_err();
    let mut later = files();
    later.insert("generation_config.json".into(), json!({ "eos_token_id": 0 }).to_string().into());
    hub.state().commits.push(later);
    hub.state().breaks_off = None;
    assert_eq!(chat(&user, &hub, &[]).unwrap(), ANSWER);
    assert_eq!(chat(&Folder::new(), &hub, &[]).unwrap(), "2 0 \n");
}

#[test]
fn a_shards_name_stays_a_name() {
    let with_shard = |name: &str| {
        let (mut files, index) = (files(), json!({ "weight_map": { "lm_head.weight": name } }));
        let weights = files.remove(WEIGHTS).unwrap();
        files.extend([(name.into(), weights), (format!("{WEIGHTS}.index.json"), index.to_string().into())]);
        chat(&Folder::new(), &Hub::new(files), &[])
    };
    assert_eq!(with_shard("parts/é 1#?%.safetensors").unwrap(), ANSWER);
    assert!(with_shard("../../1.safetensors").unwrap_err().contains("no name of a file"));
}

#[test]
fn a_renamed_model_is_followed_and_an_unknown_one_is_named() {
    let (user, hub) = (Folder::new(), Hub::new(files()));
    assert_eq!(chat_with("old/name", &user, &hub, &[]).unwrap(), ANSWER);
    assert!(chat_with("owner/other", &user, &hub, &[]).unwrap_err().contains("no such model"));
    for name in ["model", "./model", "owner/model/", "owner/a b", "owner/\x1b[2J"] {
        let error = chat_with(name, &user, &hub, &[]).unwrap_err();
        assert!(error.contains("OWNER/NAME") && !error.contains('\x1b'), "{error}");
    }
}

#[test]
fn a_proxy_is_used_and_silence_ends_the_wait() {
    let mut files = files();
    files.remove(WEIGHTS);
    let (user, hub, silent) = (Folder::new(), Hub::new(files), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    let error =
        chat(&user, &hub, &[("HF_ENDPOINT", &endpoint), ("HF_HUB_DOWNLOAD_TIMEOUT", "1")]).unwrap_err();
    assert!(error.contains("cannot be reached"), "{error}");
    let error = chat(&user, &hub, &[("HF_ENDPOINT", &endpoint), ("http_proxy", &hub.url)]).unwrap_err();
    assert!(error.contains("has no model.safetensors"), "{error}");
    assert!(user.path(&cached("refs/main")).exists());
}
