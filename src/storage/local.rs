//! Folders on a local or mounted file system. Every call goes through a directory descriptor, so a
//! link swapped into the path later leads nowhere.

mod writing;

use std::any::Any;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RawDir, RenameFlags, Uid};
use rustix::io::Errno;

use super::folder::{Folder, Handle};
use super::listing::{DirEntry, EntryKind, Stat};
use super::open_files::OpenFiles;
use super::workers::Workers;
use crate::sync::lock;
use crate::time::Timestamp;

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);
const FOLDER: OFlags = READ.union(OFlags::DIRECTORY);

/// The `statfs` types of file systems whose calls go over a network: NFS, SMB, CIFS, CephFS, Lustre,
/// and FUSE, which mostly serves mounts of remote stores.
const NETWORK_FILE_SYSTEMS: [u32; 6] =
    [0x6969, 0xfe53_4d42, 0xff53_4d42, 0x00c3_6400, 0x0bd0_0bd0, 0x6573_5546];

/// How a symbolic link below a root is treated. The root itself may always be one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Links {
    /// It is not followed, so that it cannot lead a move or a delete out of the root.
    Ignore,
    /// It is followed, because evidence behind a link is still evidence.
    Follow,
}

pub(crate) struct LocalFolder {
    fd: OwnedFd,
    links: Links,
    /// Whether the descriptor must be rewound before it is listed. Listings share its position, so
    /// they take turns.
    listed: Mutex<bool>,
    open_files: Arc<OpenFiles>,
}

/// Opens the local folder `root`.
pub(crate) fn open(root: &Path, links: Links) -> io::Result<Handle> {
    Ok(Arc::new(LocalFolder::open_root(root, links)?))
}

impl LocalFolder {
    pub fn open_root(root: &Path, links: Links) -> io::Result<Self> {
        let fd = fs::open(root, FOLDER, Mode::empty())?;
        Ok(Self { fd, links, listed: Mutex::default(), open_files: OpenFiles::shared() })
    }

    fn of(folder: &dyn Folder) -> io::Result<&Self> {
        let folder: &dyn Any = folder;
        folder.downcast_ref().ok_or_else(|| io::ErrorKind::CrossesDevices.into())
    }

    fn open(&self, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = match self.links {
            Links::Ignore => flags | OFlags::NOFOLLOW,
            Links::Follow => flags,
        };
        Ok(fs::openat(&self.fd, name, flags, Mode::empty())?)
    }

    fn open_folder(&self, name: &OsStr) -> io::Result<Self> {
        let (fd, open_files) = (self.open(name, FOLDER)?, Arc::clone(&self.open_files));
        Ok(Self { fd, links: self.links, listed: Mutex::default(), open_files })
    }

    pub fn raw_stat(&self, name: &OsStr) -> io::Result<fs::Stat> {
        let flags = match self.links {
            Links::Ignore => AtFlags::SYMLINK_NOFOLLOW,
            Links::Follow => AtFlags::empty(),
        };
        Ok(fs::statat(&self.fd, name, flags)?)
    }

    /// The kind of a listed entry, or nothing if it has gone since.
    fn kind(&self, name: &OsStr, listed: FileType) -> io::Result<Option<EntryKind>> {
        let is_followed = listed == FileType::Symlink && self.links == Links::Follow;
        if !is_followed && listed != FileType::Unknown {
            return Ok(Some(kind(listed)));
        }
        match self.stat(name) {
            Ok(stat) => Ok(Some(stat.kind)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            // A dangling link may point into a volume that is not mounted, so it is an error.
            Err(_) if fs::readlinkat(&self.fd, name, Vec::new()).is_ok() => {
                Err(io::Error::other(format!("the link {} points at nothing", name.display())))
            }
            Err(_) => Ok(None),
        }
    }

    /// Takes on another folder's permissions, so that whoever can use that one can use this one,
    /// and nobody else: a sweep by root must not lock the service's user out.
    fn copy_permissions(&self, model: &fs::Stat) {
        // Only root can give a folder away, and some mounts have no owners or modes at all.
        let group = Some(Gid::from_raw(model.st_gid));
        let _ = fs::fchown(&self.fd, Some(Uid::from_raw(model.st_uid)), group)
            .or_else(|_| fs::fchown(&self.fd, None, group));
        let _ = fs::fchmod(&self.fd, Mode::from_raw_mode(model.st_mode) | Mode::RWXU);
    }
}

impl Folder for LocalFolder {
    fn workers(&self) -> Workers {
        match fs::fstatfs(&self.fd) {
            Ok(found) if NETWORK_FILE_SYSTEMS.contains(&(found.f_type as u32)) => Workers::Remote,
            _ => Workers::Local,
        }
    }

    fn check_writable(&self) -> io::Result<()> {
        Ok(fs::accessat(&self.fd, ".", fs::Access::WRITE_OK, AtFlags::empty())?)
    }

    fn child(&self, name: &OsStr) -> io::Result<Handle> {
        Ok(Arc::new(self.open_folder(name)?))
    }

    fn create_child(&self, name: &OsStr, like: &dyn Folder) -> io::Result<Handle> {
        match self.child(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return found,
        }
        let model = fs::fstat(&Self::of(like)?.fd)?;
        match fs::mkdirat(&self.fd, name, Mode::from_raw_mode(model.st_mode) | Mode::RWXU) {
            Err(Errno::EXIST) => return self.child(name),
            made => made?,
        }
        let child = self.open_folder(name)?;
        child.copy_permissions(&model);
        Ok(Arc::new(child))
    }

    fn list(&self, visit: &mut dyn FnMut(DirEntry<'_>)) -> io::Result<()> {
        let mut listed = lock(&self.listed);
        if std::mem::replace(&mut *listed, true) {
            fs::seek(&self.fd, fs::SeekFrom::Start(0))?;
        }
        let mut buffer = [MaybeUninit::uninit(); 64 << 10];
        let mut entries = RawDir::new(&self.fd, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "."
                && name != ".."
                && let Some(kind) = self.kind(name, entry.file_type())?
            {
                visit(DirEntry { name, kind, stat: None });
            }
        }
        Ok(())
    }

    fn stat(&self, name: &OsStr) -> io::Result<Stat> {
        let stat = self.raw_stat(name)?;
        let millis = i128::from(stat.st_mtime) * 1000 + i128::from(stat.st_mtime_nsec) / 1_000_000;
        Ok(Stat {
            kind: kind(FileType::from_raw_mode(stat.st_mode)),
            len: stat.st_size.try_into().unwrap_or(0),
            modified: Timestamp::from_millis(millis.try_into().unwrap_or(i64::MAX)),
        })
    }

    fn read(&self, name: &OsStr, range: Range<u64>) -> io::Result<Box<dyn Read + Send>> {
        // Opening a pipe that took the file's place would otherwise wait for ever.
        let mut file = File::from(self.open(name, READ | OFlags::NONBLOCK)?);
        file.seek(SeekFrom::Start(range.start))?;
        Ok(Box::new(file.take(range.end.saturating_sub(range.start))))
    }

    fn is_being_written(&self, name: &OsStr) -> io::Result<bool> {
        let inodes = self.open_files.named(name);
        Ok(!inodes.is_empty() && inodes.contains(&self.raw_stat(name)?.st_ino))
    }

    fn move_file(&self, name: &OsStr, to: &dyn Folder) -> io::Result<()> {
        Ok(rename_no_replace(self.fd.as_fd(), name, Self::of(to)?.fd.as_fd(), name)?)
    }

    fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.fd, name, AtFlags::empty())?)
    }

    fn remove_empty_folder(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.fd, name, AtFlags::REMOVEDIR)?)
    }
}

/// Renames a file, and fails with `EXIST` instead of replacing another.
fn rename_no_replace(
    from: BorrowedFd<'_>,
    name: &OsStr,
    to: BorrowedFd<'_>,
    new_name: &OsStr,
) -> rustix::io::Result<()> {
    match fs::renameat_with(from, name, to, new_name, RenameFlags::NOREPLACE) {
        // NFS, CephFS and Lustre have no such rename. A hard link never replaces a file either.
        Err(Errno::INVAL) => {
            fs::linkat(from, name, to, new_name, AtFlags::empty())?;
            fs::unlinkat(from, name, AtFlags::empty())
        }
        renamed => renamed,
    }
}

fn kind(file_type: FileType) -> EntryKind {
    match file_type {
        FileType::RegularFile => EntryKind::File,
        FileType::Directory => EntryKind::Folder,
        _ => EntryKind::Other,
    }
}
