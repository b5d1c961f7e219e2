//! Readers that pin versions, and writers that lease files. Either may die.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use lakesweep::lease::{ErrorKind, Existing};
use lakesweep::retention::Version;

use crate::datasets::Key;
use crate::support::HOUR;
use crate::world::World;

const HARD_LIMIT: i64 = 5 * HOUR;

struct Holder {
    name: String,
    renewed_at: i64,
    /// The clock has been past the hard limit since the last renewal.
    has_lapsed: bool,
    is_dead: bool,
    holds: Held,
}

enum Held {
    Pin(Key),
    File { target: PathBuf, file: PathBuf, written: String, checkpointed: Option<String> },
}

#[derive(Default)]
pub struct Holders {
    all: Vec<Holder>,
    begun: u32,
    published: Vec<(PathBuf, String)>,
}

impl Holders {
    /// After a step back, the monitor restarts timers that would otherwise lie in the future.
    pub fn follow(&mut self, now: i64) {
        for holder in &mut self.all {
            holder.renewed_at = holder.renewed_at.min(now);
            holder.has_lapsed |= now - holder.renewed_at >= HARD_LIMIT;
        }
    }

    pub fn pins(&self, key: Key) -> bool {
        self.all.iter().any(|holder| {
            !holder.has_lapsed && matches!(holder.holds, Held::Pin(pin) if pin == key)
        })
    }
}

impl World {
    pub fn use_a_lease(&mut self) {
        let living = (0..self.holders.all.len()).filter(|&index| !self.holders.all[index].is_dead);
        match (self.random.u32(..10), self.random.choice(living.collect::<Vec<_>>())) {
            (0..3, _) | (_, None) => self.begin_a_lease(),
            (3, Some(index)) => self.holders.all[index].is_dead = true,
            (choice, Some(index)) => {
                let holder = self.holders.all.remove(index);
                let holder = self.go_on(holder, choice > 7);
                self.holders.all.extend(holder);
            }
        }
    }

    fn begin_a_lease(&mut self) {
        self.holders.begun += 1;
        let name = format!("holder-{}", self.holders.begun);
        let holds = match self.some_version().filter(|_| self.random.bool()) {
            Some(key @ (id, version)) => {
                if let Err(refusal) =
                    self.manager().pin(&name, &id.to_string().into(), Version(version))
                {
                    return assert_eq!(refusal.kind(), ErrorKind::Lost);
                }
                assert!(self.datasets.is_whole(key), "{key:?} was pinned with holes");
                Held::Pin(key)
            }
            None => {
                let target = self.lake.path("leased").join(&name);
                let file = self.manager().open(&name, &target, Existing::Keep).unwrap().file;
                Held::File { target, file, written: String::new(), checkpointed: None }
            }
        };
        let renewed_at = self.now;
        self.holders.all.push(Holder {
            name,
            renewed_at,
            has_lapsed: false,
            is_dead: false,
            holds,
        });
    }

    /// Writes and checkpoints, or finishes. Returns the holder unless it has finished.
    fn go_on(&mut self, mut holder: Holder, finish: bool) -> Option<Holder> {
        let name = &holder.name;
        let result = match &mut holder.holds {
            Held::Pin(_) if !finish => Ok(()),
            Held::Pin((id, version)) => {
                self.manager().unpin(name, &id.to_string().into(), Version(*version))
            }
            Held::File { target, file, written, .. } if finish => {
                let committed = self.manager().commit(name, file, None, Existing::Keep);
                committed.map(|_| self.holders.published.push((target.clone(), written.clone())))
            }
            Held::File { file, written, checkpointed, .. } => {
                let text = self.random.alphanumeric().to_string();
                written.push_str(&text);
                // The file is gone from here if the holder has been displaced.
                let _ = fs::File::options()
                    .append(true)
                    .open(&file)
                    .map(|mut file| file.write_all(text.as_bytes()));
                match self.random.bool() {
                    true => self
                        .manager()
                        .checkpoint(name, file, None)
                        .map(|_| *checkpointed = Some(written.clone())),
                    false => Ok(()),
                }
            }
        };
        match result {
            Ok(()) => (!finish).then_some(holder),
            Err(refusal) => {
                assert!(holder.has_lapsed, "a live holder was refused: {refusal}");
                Some(Holder { is_dead: true, ..holder })
            }
        }
    }

    pub fn renew_leases(&mut self) {
        for index in 0..self.holders.all.len() {
            let Holder { name, is_dead: false, .. } = &self.holders.all[index] else { continue };
            let name = name.clone();
            let (renewed, holder) = (self.manager().renew(&name), &mut self.holders.all[index]);
            assert!(renewed.is_ok() || holder.has_lapsed, "a live lease was ended");
            match renewed {
                Ok(()) => (holder.renewed_at, holder.has_lapsed) = (self.now, false),
                Err(_) => holder.is_dead = true,
            }
        }
    }

    pub fn audit_leases(&self) {
        let live =
            self.holders.all.iter().filter(|holder| !holder.has_lapsed).filter_map(|holder| {
                if let Held::File { file, written, .. } = &holder.holds {
                    Some((file, written))
                } else {
                    None
                }
            });
        for (file, text) in
            live.chain(self.holders.published.iter().map(|(file, text)| (file, text)))
        {
            assert_eq!(
                fs::read_to_string(file).ok().as_ref(),
                Some(text),
                "{file:?} was leased or published"
            );
        }
    }

    pub fn expect_checkpoints_to_resume(&mut self) {
        assert_eq!(self.sql.number("SELECT count(*) FROM lakesweep_pins"), 0);
        for holder in std::mem::take(&mut self.holders.all) {
            let Held::File { target, file, checkpointed, .. } = holder.holds else { continue };
            assert!(!file.exists(), "{file:?} is an orphan");
            let resumed = self.manager().resume("successor", &target).ok();
            assert_eq!(
                resumed.map(|resumed| fs::read_to_string(resumed.file).unwrap()),
                checkpointed
            );
            self.count("files recovered", 1);
        }
    }
}
