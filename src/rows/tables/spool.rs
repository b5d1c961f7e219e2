//! Lists that can be longer than memory. All but their last page is in a temporary file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::catalog::{Cause, Error, Result};
use crate::sync::lock;

const PAGE_BYTES: usize = 16 * 1024;

/// A file that several spools share. It is made when it is first needed, and has no name.
#[derive(Clone, Default)]
pub(super) struct SpoolFile(Arc<Mutex<Option<(File, u64)>>>);

impl SpoolFile {
    /// Returns the offset of the bytes.
    fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let mut open = lock(&self.0);
        let (file, length) = match &mut *open {
            Some(open) => open,
            none => none.insert((tempfile::tempfile()?, 0)),
        };
        let offset = *length;
        file.write_all_at(bytes, offset)?;
        *length += bytes.len() as u64;
        Ok(offset)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let open = lock(&self.0);
        let (file, _) = open.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

/// A list that is written from start to end, and then read any number of times.
pub(super) struct Spool<T> {
    file: SpoolFile,
    /// The offset and length of each page in the file.
    pages: Vec<(u64, usize)>,
    last_page: Vec<u8>,
    len: u64,
    items: std::marker::PhantomData<fn(T) -> T>,
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn new(file: &SpoolFile) -> Self {
        let (file, items) = (file.clone(), std::marker::PhantomData);
        Self { file, pages: Vec::new(), last_page: Vec::new(), len: 0, items }
    }

    pub fn push(&mut self, item: &T) -> Result<()> {
        let page = std::mem::take(&mut self.last_page);
        self.last_page = postcard::to_extend(item, page).map_err(scratch_error)?;
        self.len += 1;
        if self.last_page.len() >= PAGE_BYTES {
            let offset = self.file.append(&self.last_page).map_err(scratch_error)?;
            self.pages.push((offset, self.last_page.len()));
            self.last_page.clear();
        }
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn page_count(&self) -> usize {
        self.pages.len() + 1
    }

    pub fn page(&self, index: usize) -> Result<Vec<T>> {
        let stored = self.pages.get(index).map(|&(offset, length)| self.file.read(offset, length));
        let stored = stored.transpose().map_err(scratch_error)?;
        let (mut bytes, mut items) = (stored.as_deref().unwrap_or(&self.last_page), Vec::new());
        while !bytes.is_empty() {
            let (item, rest) = postcard::take_from_bytes(bytes).map_err(scratch_error)?;
            items.push(item);
            bytes = rest;
        }
        Ok(items)
    }

    pub fn iter(&self) -> SpoolReader<'_, T> {
        SpoolReader { spool: self, next_page: 0, page: Vec::new().into_iter() }
    }
}

pub(super) struct SpoolReader<'a, T> {
    spool: &'a Spool<T>,
    next_page: usize,
    page: std::vec::IntoIter<T>,
}

impl<T: Serialize + DeserializeOwned> SpoolReader<'_, T> {
    /// The next item, where another list shows that there must be one.
    pub fn expect_next(&mut self) -> Result<T> {
        self.next()
            .unwrap_or_else(|| Err(scratch_error(io::Error::from(io::ErrorKind::UnexpectedEof))))
    }
}

impl<T: Serialize + DeserializeOwned> Iterator for SpoolReader<'_, T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        while self.page.as_slice().is_empty() && self.next_page < self.spool.page_count() {
            self.next_page += 1;
            match self.spool.page(self.next_page - 1) {
                Ok(page) => self.page = page.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        self.page.next().map(Ok)
    }
}

pub(super) fn scratch_error(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::TemporaryFile(Cause::new(cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spools_that_share_a_file_each_give_back_their_own_items() {
        let file = SpoolFile::default();
        let (mut numbers, mut texts) = (Spool::new(&file), Spool::new(&file));
        for number in 0..30_000_u64 {
            numbers.push(&number).unwrap();
            texts.push(&number.to_string()).unwrap();
        }
        assert!(numbers.page_count() > 2);
        assert!(numbers.iter().map(Result::unwrap).eq(0..30_000));
        assert!(texts.iter().map(Result::unwrap).eq((0..30_000).map(|n| n.to_string())));
    }
}
