//! The checkpoint's files, from the Hugging Face hub by way of the cache that its own tools use.

use std::path::PathBuf;

use crate::Result;

const OWNER: &str = "sentence-transformers";
const MODEL: &str = "all-MiniLM-L6-v2";

pub fn download(file: &str) -> Result<PathBuf> {
    let advice = "--model takes a folder that holds it";
    Ok(fetch(file).map_err(|error| format!("cannot fetch {file} of {OWNER}/{MODEL}: {error}; {advice}"))?)
}

#[cfg(feature = "hub")]
fn fetch(file: &str) -> Result<PathBuf> {
    let repository = hf_hub::HFClientSync::new()?.model(OWNER, MODEL);
    if let Ok(cached) = repository.download_file().filename(file).local_files_only(true).send() {
        return Ok(cached);
    }
    eprintln!("Downloading {file} of {OWNER}/{MODEL}");
    Ok(repository.download_file().filename(file).send()?)
}

#[cfg(not(feature = "hub"))]
fn fetch(_file: &str) -> Result<PathBuf> {
    Err("this program was built without its `hub` feature".into())
}
