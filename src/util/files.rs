//! Reads the text files that an operator writes.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// Room for about 100,000 tenants.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub fn read_text(path: &Path) -> io::Result<String> {
    read_limited(File::open(path)?)
}

pub fn read_limited(file: impl Read) -> io::Result<String> {
    let mut file = file.take(MAX_FILE_BYTES + 1);
    let text = io::read_to_string(&mut file)?;
    if file.limit() == 0 {
        return Err(io::Error::other("the file is larger than the limit of 16 MiB"));
    }
    Ok(text)
}

pub fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
