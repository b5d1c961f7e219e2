//! Lists every key below a prefix, many pages at a time.
//!
//! The pages of a listing come one after another, and listing each folder by itself takes a request
//! for every folder. So this lists the keys as one flat sequence, and splits that into ranges at the
//! starts of folders. Each full page pays for two more requests, to find folders or to start a range.
//! That keeps the requests within three times the fewest possible, whatever the tree is like.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, Scope};

use foldhash::HashSet;

use super::client::ObjectClient;
use super::pages::{Object, Page, Pages, Query};
use crate::storage::listing::{Stop, check_stop};
use crate::storage::object_address::Provider;
use crate::storage::workers::REMOTE_CALLS;

/// A range is split only if about this many of its pages are left.
const PAGES_WORTH_SPLITTING: usize = 4;

/// Hands every object below `prefix` to `visit`, from several threads. An object that is written
/// meanwhile may be visited twice.
pub(super) fn scan(
    client: &ObjectClient,
    prefix: &str,
    stop: Stop<'_>,
    visit: &(dyn Fn(&[Object]) + Sync),
) -> io::Result<()> {
    let (spare_requests, idle_threads) = (AtomicUsize::new(0), AtomicUsize::new(REMOTE_CALLS - 1));
    let scan = Scan {
        client,
        prefix,
        stop,
        visit,
        spare_requests,
        idle_threads,
        failure: OnceLock::new(),
    };
    let whole = KeyRange {
        folder: prefix.into(),
        subfolders: Vec::new(),
        has_more_subfolders: true,
        next_keys: Arc::default(),
    };
    thread::scope(|scope| scan.run(scope, None, whole, |_| true));
    scan.failure.into_inner().map_or(Ok(()), Err)
}

struct Scan<'a> {
    client: &'a ObjectClient,
    prefix: &'a str,
    stop: Stop<'a>,
    visit: &'a (dyn Fn(&[Object]) + Sync),
    spare_requests: AtomicUsize,
    idle_threads: AtomicUsize,
    failure: OnceLock<io::Error>,
}

/// What one thread has yet to list.
struct KeyRange {
    /// The folder at whose subfolders the range can be split.
    folder: String,
    /// Those of them that are known and lie ahead, in order.
    subfolders: Vec<String>,
    /// Whether there may be more of them in the range, after the known ones.
    has_more_subfolders: bool,
    /// The first page of the next range. A range ends where it meets one of these keys, and not by
    /// comparing keys, because not every server sorts them as S3 does.
    next_keys: Arc<HashSet<String>>,
}

impl<'a> Scan<'a> {
    /// Lists a range, if `accept` agrees once it has seen the first page.
    fn run<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        start_after: Option<&str>,
        range: KeyRange,
        accept: impl FnOnce(&Page) -> bool,
    ) {
        let mut pages =
            Pages::new(self.client, Query { prefix: self.prefix, start_after, ..Query::default() });
        let listed =
            pages.next_page().map_err(io::Error::from).and_then(|first| match accept(&first) {
                true => self.list_range(scope, range, pages, first),
                false => Ok(()),
            });
        if let Err(error) = listed {
            self.failure.get_or_init(|| error);
        }
        self.idle_threads.fetch_add(1, Relaxed);
    }

    fn list_range<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        mut range: KeyRange,
        mut pages: Pages<'_>,
        mut page: Page,
    ) -> io::Result<()> {
        loop {
            let end = page.objects.iter().position(|object| range.next_keys.contains(&object.key));
            (self.visit)(&page.objects[..end.unwrap_or(page.objects.len())]);
            if end.is_some() || pages.is_done() || self.failure.get().is_some() {
                return Ok(());
            }
            check_stop(self.stop)?;
            self.spare_requests.fetch_add(2, Relaxed);
            let second_half = self
                .split(&mut range, &page.objects)?
                .map(|(start, half)| self.spawn(scope, start, half));
            page = pages.next_page()?;
            // If the second half has not begun, this range still covers it.
            if let Some(first_keys) = second_half.and_then(|begun| begun.recv().ok()) {
                range.next_keys = Arc::new(first_keys);
            }
        }
    }

    /// Starts a range on a new thread, which sends back the keys of its first page.
    fn spawn<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        start: String,
        range: KeyRange,
    ) -> mpsc::Receiver<HashSet<String>> {
        let (sender, receiver) = mpsc::channel();
        scope.spawn(move || {
            let accept = |first: &Page| {
                let keys = first.objects.iter().map(|object| object.key.clone());
                let starts_there =
                    first.objects.first().is_some_and(|object| object.key.starts_with(&start));
                starts_there && { sender }.send(keys.collect()).is_ok()
            };
            self.run(scope, Some(&start), range, accept);
        });
        receiver
    }

    /// Splits off the second half of a range, with where it starts, if that is worth a thread.
    /// `page` is what the range has just listed.
    fn split(
        &self,
        range: &mut KeyRange,
        page: &[Object],
    ) -> io::Result<Option<(String, KeyRange)>> {
        let (Some(first), Some(last)) = (page.first(), page.last()) else { return Ok(None) };
        if self.client.provider == Provider::Azure || self.idle_threads.load(Relaxed) == 0 {
            return Ok(None);
        }
        range.subfolders.retain(|subfolder| *subfolder > last.key);
        if range.subfolders.is_empty() {
            self.find_subfolders(range, &first.key, &last.key)?;
        }
        let same_subfolder = |a: &Object, b: &Object| {
            subfolder_of(&range.folder, &a.key) == subfolder_of(&range.folder, &b.key)
        };
        let subfolders_in_page = page.chunk_by(same_subfolder).count() - 1;
        let is_long = range.has_more_subfolders
            || range.subfolders.len() > PAGES_WORTH_SPLITTING * subfolders_in_page;
        if range.subfolders.is_empty()
            || !is_long
            || !take_one(&self.spare_requests)
            || !take_one(&self.idle_threads)
        {
            return Ok(None);
        }
        let middle = if range.has_more_subfolders {
            range.subfolders.len() - 1
        } else {
            range.subfolders.len() / 2
        };
        let mut subfolders = range.subfolders.split_off(middle);
        let start = subfolders.remove(0);
        let has_more_subfolders = std::mem::take(&mut range.has_more_subfolders);
        let next_keys = Arc::clone(&range.next_keys);
        Ok(Some((
            start,
            KeyRange { folder: range.folder.clone(), subfolders, has_more_subfolders, next_keys },
        )))
    }

    /// Asks for the subfolders after the key `last`. If all of them are known, and a whole page from
    /// `first` on was in the final one, it looks into that one.
    fn find_subfolders(&self, range: &mut KeyRange, first: &str, last: &str) -> io::Result<()> {
        let folder = match range.has_more_subfolders {
            true => Some(range.folder.as_str()),
            false => {
                subfolder_of(&range.folder, last).filter(|subfolder| first.starts_with(subfolder))
            }
        };
        let Some(folder) = folder.map(str::to_owned).filter(|_| take_one(&self.spare_requests))
        else {
            return Ok(());
        };
        let mut pages = Pages::new(
            self.client,
            Query {
                prefix: &folder,
                is_one_folder: true,
                start_after: Some(last),
                page_size: None,
            },
        );
        range.subfolders = pages.next_page()?.folders;
        range.subfolders.retain(|subfolder| subfolder.as_str() > last);
        range.has_more_subfolders = !pages.is_done() && !range.subfolders.is_empty();
        range.folder = folder;
        Ok(())
    }
}

/// The prefix of the subfolder of `folder` that has `key` below it.
fn subfolder_of<'k>(folder: &str, key: &'k str) -> Option<&'k str> {
    let slash = key.strip_prefix(folder)?.find('/')?;
    Some(&key[..=folder.len() + slash])
}

fn take_one(count: &AtomicUsize) -> bool {
    count.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
}
