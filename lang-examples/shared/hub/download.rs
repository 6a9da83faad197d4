//! Brings a file into the cache. It gets its name there only when it is whole.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ureq::Body;
use ureq::http::{Method, Response, StatusCode, Uri};

use super::client::{Client, header};
use super::{Repository, is_word};
use crate::{Result, quoted};

const COMMIT: &str = "x-repo-commit";
/// A redirect has this, to describe the file to which it leads.
const LINKED_ETAG: &str = "x-linked-etag";

impl Repository<'_> {
    /// Downloads the file, if the model has it: at `cached_commit`, or else at the latest.
    pub(super) fn download(&self, cached_commit: Option<&str>, file: &str) -> Result<Option<PathBuf>> {
        let client = Client::new()?;
        let describe = |revision: &str| -> Result<_> {
            let url = client.url(self.model, revision, file)?;
            let head = client.ask(Method::HEAD, url.clone(), |it| header(it, LINKED_ETAG).is_some())?;
            Ok((url, head))
        };
        // Some mirrors serve `main` alone, so a commit is asked for only once the model has moved on from it.
        let (mut url, mut head) = describe("main")?;
        if let Some((cached, latest)) = cached_commit.zip(header(&head, COMMIT))
            && cached != latest
        {
            (url, head) = describe(cached)?;
        }

        let commit = header(&head, COMMIT).filter(|commit| is_word(commit));
        // A mirror gives no code, and no commit under which to remember that the file is absent.
        let is_about_file = matches!(header(&head, "x-error-code"), None | Some("EntryNotFound"));
        if head.status() == StatusCode::NOT_FOUND && is_about_file {
            if let Some(commit) = commit {
                // The answer is right even if a read-only cache cannot keep it.
                _ = create(&self.absence_path(commit, file)).and_then(|_| self.keep_commit(commit));
            }
            return Ok(None);
        }
        refuse_failure(&head)?;
        let etag = header(&head, LINKED_ETAG).or_else(|| header(&head, "etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"')).filter(|it| is_word(it));
        let (commit, etag) =
            commit.zip(etag).ok_or("the server names no commit and ETag, so it is no hub")?;

        let (blob, link) = (self.folder.join("blobs").join(etag), self.snapshot_path(commit, file));
        let _lock = self.lock(etag)?;
        if !blob.exists() {
            eprintln!("Fetching {} of {}", quoted(file), self.model);
            fetch(&client, url, &head, &blob)?;
        }
        if !link.exists() {
            // The link is relative, so that the cache can be moved. One that leads nowhere is replaced.
            let up = "../".repeat(1 + file.split('/').count());
            _ = fs::remove_file(&link);
            create_parent(&link)?;
            symlink(format!("{up}blobs/{etag}"), &link).map_err(|error| at(&link, error))?;
        }
        self.keep_commit(commit)?;
        Ok(Some(link))
    }

    /// Waits for any other download of this blob, the Python library's too. The lock lasts while the file is open.
    fn lock(&self, etag: &str) -> Result<File> {
        let name = self.folder.file_name().expect("`new` gave the folder its name");
        let path = self.folder.with_file_name(".locks").join(name).join(format!("{etag}.lock"));
        let file = create(&path)?;
        file.lock().map_err(|error| at(&path, error))?;
        Ok(file)
    }

    fn keep_commit(&self, commit: &str) -> Result<()> {
        if self.cached_commit().is_none() {
            let path = self.folder.join("refs/main");
            create_parent(&path)?;
            fs::write(&path, commit).map_err(|error| at(&path, error))?;
        }
        Ok(())
    }
}

/// Writes the file that `head` describes. What a killed process left of it is written over.
fn fetch(client: &Client, url: Uri, head: &Response<Body>, blob: &Path) -> Result<()> {
    let response = client.ask(Method::GET, url, |_| false)?;
    refuse_failure(&response)?;
    if header(&response, COMMIT).is_some_and(|commit| Some(commit) != header(head, COMMIT)) {
        return Err("the model changed on the hub just now; try again".into());
    }
    let own_size = || header(head, "content-length").filter(|_| head.status().is_success());
    let size = header(head, "x-linked-size").or_else(own_size).and_then(|size| size.parse::<u64>().ok());

    let partial = blob.with_added_extension("incomplete");
    let mut file = create(&partial)?;
    let copied = io::copy(&mut response.into_body().into_reader(), &mut file);
    let whole = copied.and_then(|bytes| match size {
        Some(size) if size != bytes => Err(io::Error::other(format!("{bytes} bytes came, not {size}"))),
        _ => file.sync_all().and_then(|()| fs::rename(&partial, blob)),
    });
    whole.map_err(|error| {
        _ = fs::remove_file(&partial);
        format!("the download to {} broke off: {error}", quoted(blob)).into()
    })
}

fn refuse_failure(response: &Response<Body>) -> Result<()> {
    let status = response.status();
    let advice = match (status.as_u16(), header(response, "x-error-code")) {
        (200..=399, _) => return Ok(()),
        (_, Some("RevisionNotFound")) => ": the commit in the cache is gone, so remove the model from there",
        (401 | 403 | 404, _) => ": there is no such model, or it needs a token with access to it (HF_TOKEN)",
        _ => "",
    };
    Err(format!("the server answered {status}{advice}").into())
}

fn create(path: &Path) -> Result<File> {
    create_parent(path)?;
    Ok(File::create(path).map_err(|error| at(path, error))?)
}

fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().expect("it lies in the cache");
    Ok(fs::create_dir_all(folder).map_err(|error| at(folder, error))?)
}

fn at(path: &Path, error: io::Error) -> String {
    format!("{}: {error}", quoted(path))
}
