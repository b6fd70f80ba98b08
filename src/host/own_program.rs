//! A copy of the running program, for when the host has no other.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use rustix::fs::Mode;

use super::Host;
use crate::base::error::{Context, Result};
use crate::base::paths;
use crate::sys::{durable, optional};

const OWN: &str = "/proc/self/exe";
const CHUNK: usize = 64 << 10;

impl Host {
    /// Copies it to the state directory. It fails if the copy does not run there, as one from a container
    /// may not, and then any earlier one stays.
    pub fn keep_own_program(&self, state: &File, name: &str) -> Result<()> {
        let (path, temporary) = (self.state_dir()?.join(name), durable::temporary_for(name));
        let writing = || format!("writing {}", path.display());
        let is_kept =
            |kept: Option<File>| kept.map_or(Ok(false), |it| have_same_bytes(it, File::open(OWN)?));
        if optional(self.root.open_file(&path)).and_then(is_kept).context(writing)? {
            return Ok(());
        }
        let copy = || {
            let fill = |mut file: &File| io::copy(&mut File::open(OWN)?, &mut file).map(drop);
            durable::prepare_with(state, name, Mode::RWXU, fill).context(writing)?;
            if let Some(runner) = &self.runner {
                runner.run(&format!("{}/{temporary}", paths::STATE_DIR), &["version"], b"")?;
            }
            durable::reveal(state, name).context(writing)
        };
        // It may be what has filled the disk.
        copy().inspect_err(|_| _ = durable::remove(state, &temporary))
    }
}

fn have_same_bytes(a: File, b: File) -> io::Result<bool> {
    let [mut a, mut b] = [a, b].map(|file| BufReader::with_capacity(CHUNK, file));
    loop {
        let (first, second) = (a.fill_buf()?, b.fill_buf()?);
        let length = first.len().min(second.len());
        if length == 0 || first[..length] != second[..length] {
            return Ok(first.is_empty() && second.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}
