//! Where a device's tuning tables are kept: a file that processes share, and one that the application ships.
//!
//! The file is replaced whole, so readers need no lock. A writer locks a second file, reads the table again
//! and adds to that, so no entry is lost, and all take the winner of whoever was first.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use wavefuse_ir::comma_separated;

use super::key::{Builds, Key};
use super::table::{Entry, Table, Thoroughness, Unreadable};

/// Some 50,000 entries.
const MAX_TABLE_BYTES: u64 = 64 << 20;

/// A table and what warnings call it.
#[derive(Default)]
struct Layer {
    name: String,
    table: Table,
}

#[derive(Default)]
pub struct Store {
    path: Option<PathBuf>,
    /// What the file held when it was last read, and what could not be written to it.
    kept: Option<Layer>,
    unwritten: Layer,
    shipped: Layer,
    /// What the user has been told.
    warnings: BTreeSet<String>,
}

impl Store {
    /// The file is not touched before it is needed. `shipped` is a table's name and bytes.
    pub fn new(path: Option<PathBuf>, shipped: Option<(&str, &[u8])>) -> Self {
        let mut store = Self { path, ..Self::default() };
        if let Some((name, bytes)) = shipped {
            match Table::parse(bytes) {
                Ok(table) => store.shipped = Layer { name: name.into(), table },
                Err(cause) => store.warn(format!("{name} is not used: {cause}")),
            }
        }
        store
    }

    /// Writes to standard error, unless it has said the same before.
    pub fn warn(&mut self, message: String) {
        if self.warnings.insert(message.clone()) {
            warn(&message);
        }
    }

    /// Has the next use read the file again, to which other processes may have added.
    pub fn refresh(&mut self) {
        self.kept = None;
    }

    pub fn tables(&mut self) -> impl Iterator<Item = &Table> {
        self.layers().into_iter().map(|layer| &layer.table)
    }

    fn layers(&mut self) -> [&Layer; 3] {
        let kept = self.kept.take().unwrap_or_else(|| self.read_file());
        [&self.unwritten, self.kept.insert(kept), &self.shipped]
    }

    fn read_file(&mut self) -> Layer {
        let Some(path) = self.path.clone() else { return Layer::default() };
        let table = read(&path).and_then(|parsed| match parsed {
            Err(Unreadable::Damaged(cause)) => self.locked(&path, |_| false).map_err(|error| {
                io::Error::other(format!("{}, and cannot be moved: {error}", Unreadable::Damaged(cause)))
            }),
            other => other.map_err(io::Error::other),
        });
        let name = path.display().to_string();
        let table = table.inspect_err(|cause| self.warn(format!("{name} is not used: {cause}")));
        Layer { name, table: table.unwrap_or_default() }
    }

    /// The most thorough entry that `is_current`. If there are only others, it warns of them.
    pub fn find(&mut self, key: &Key, is_current: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let entries =
            self.layers().into_iter().flat_map(|layer| layer.table.entries(key).map(|it| (&layer.name, it)));
        let (current, stale): (Vec<_>, Vec<_>) = entries.partition(|(_, entry)| is_current(entry));
        if let Some((_, entry)) = current.into_iter().rev().max_by_key(|(_, entry)| entry.search) {
            return Some(entry.clone());
        }
        let (name, entry) = stale.into_iter().find(|(_, entry)| !entry.retired)?;
        let list =
            |builds: &Builds| comma_separated(builds.iter().map(|(name, build)| format!("{name} {build}")));
        let cause = match entry.builds == key.builds {
            true => "they name routes that the program lacks".into(),
            false => {
                format!("they were timed with {}, and here is {}", list(&entry.builds), list(&key.builds))
            }
        };
        let message = format!("stale entries of {name} are set aside: {cause}");
        self.warn(message);
        None
    }

    /// Adds an entry, unless it is a first run's and another process has added one meanwhile. If the file
    /// cannot be written, the entry holds for this device all the same.
    pub fn record(
        &mut self,
        key: &Key,
        entry: &Entry,
        is_current: impl Fn(&Entry) -> bool,
    ) -> io::Result<()> {
        self.update(|table| {
            let is_late = entry.search == Thoroughness::FirstRun && table.entries(key).any(&is_current);
            (!is_late).then(|| table.insert(key, entry.clone(), &is_current)).is_some()
        })
    }

    /// Changes the table. `change` tells whether it did anything.
    pub fn update(&mut self, change: impl Fn(&mut Table) -> bool) -> io::Result<()> {
        let written = self.path.clone().map(|path| {
            self.kept = Some(Layer { table: self.locked(&path, &change)?, name: path.display().to_string() });
            Ok(())
        });
        if !matches!(written, Some(Ok(()))) {
            change(&mut self.unwritten.table);
        }
        written.unwrap_or(Ok(()))
    }

    /// Reads, changes and writes the file under its lock. A damaged one is first moved aside.
    fn locked(&mut self, path: &Path, change: impl Fn(&mut Table) -> bool) -> io::Result<Table> {
        let path = &fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().filter(|_| is_file_or_absent(path)).ok_or_else(not_a_file)?;
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder)?;
        let lock = File::options().append(true).create(true).open(path.with_added_extension("lock"))?;
        lock.lock()?;

        let mut table = match read(path)? {
            Err(cause @ Unreadable::Damaged(_)) => {
                let names = (1..).map(|number| path.with_added_extension(format!("damaged-{number}")));
                let aside =
                    names.into_iter().find(|name| name.symlink_metadata().is_err()).expect("a name is free");
                fs::rename(path, &aside)?;
                self.warn(format!("{} is set aside as {}: {cause}", path.display(), aside.display()));
                Table::default()
            }
            other => other.map_err(io::Error::other)?,
        };
        if change(&mut table) {
            if fs::metadata(path).is_ok_and(|old| old.permissions().readonly()) {
                return Err(io::Error::other("it is read-only"));
            }
            crate::replace_file(path, |file| file.write_all(table.to_text().as_bytes()))?;
        }
        Ok(table)
    }
}

pub fn warn(message: &str) {
    _ = writeln!(io::stderr(), "warning: {message}");
}

fn is_file_or_absent(path: &Path) -> bool {
    path.is_file() || !path.exists()
}

fn not_a_file() -> io::Error {
    io::Error::other("it is not a regular file")
}

/// The bytes of a table or of a file to import.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    match fs::metadata(path)? {
        metadata if !metadata.is_file() => Err(not_a_file()),
        metadata if metadata.len() > MAX_TABLE_BYTES => Err(io::Error::other(format!(
            "it has more than the {} MiB that a table may",
            MAX_TABLE_BYTES >> 20
        ))),
        _ => fs::read(path),
    }
}

fn read(path: &Path) -> io::Result<Result<Table, Unreadable>> {
    match read_bytes(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Ok(Table::default()))
        }
        bytes => Ok(Table::parse(&bytes?)),
    }
}
